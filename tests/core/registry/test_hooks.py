"""Hooks behave as pluggy defines them."""

import pytest

import rlplug
from helpers import fake_install

HEAD = "import rlplug\nfrom rlplug import hookimpl\nseen = []\n"


def names():
    assert not [plugin["failure"] for plugin in rlplug.available("plugins") if plugin["failure"]]
    return {offer["name"] for offer in rlplug.available("agents")}


def test_a_wrapper_sees_and_changes_what_all_plugins_offer():
    wrapper = """
@hookimpl(wrapper=True)
def rlplug_agents():
    answers = yield
    offers = {name: offer for answer in answers for name, offer in answer.items()}
    return [{name: offer for name, offer in offers.items() if name != "dqn"}, {"chance": offers["random"]}]
"""
    fake_install("site", "alias", HEAD + wrapper.replace('offers["random"]', 'offers.get("random", "a:b")'))
    assert {"chance", "random", "dqn"} & names() == {"chance", "random"}
    for name in ("chance@alias", "random@tabular"):
        assert type(rlplug.make_agent(name, "CartPole-v1")).__name__ == "RandomAgent"


@pytest.mark.parametrize(
    "source",
    [
        "@hookimpl(wrapper=True)\ndef rlplug_model(env):\n    model = yield\n    seen.append(model.n_states)\n    return model",
        "@hookimpl(hookwrapper=True)\ndef rlplug_model():\n    outcome = yield\n    seen.append(outcome.get_result().n_states)",
        "@hookimpl(tryfirst=True)\ndef rlplug_model(env=None, mine=2):\n    seen.append(env.nrow**mine)",
    ],
)
def test_wrappers_and_arguments_with_defaults_work_in_the_model_hook(source):
    fake_install("site", "watcher", HEAD + source)
    assert rlplug.solve("FrozenLake-v1").start_value == pytest.approx(0.542026, abs=1e-6)
    assert __import__("plugin_watcher").seen == [16]


@pytest.mark.parametrize(
    "source",
    [
        "@hookimpl(tryfirst=True)\ndef rlplug_model(): 1 / 0",
        "@hookimpl(wrapper=True)\ndef rlplug_model():\n    yield\n    1 / 0",
    ],
)
def test_a_model_hook_that_raises_is_passed_over(source):
    fake_install("site", "faulty", HEAD + source)
    with pytest.warns(UserWarning, match="faulty failed in rlplug_model: ZeroDivisionError"):
        assert rlplug.solve("FrozenLake-v1").model.n_states == 16


def test_an_optional_hook_may_be_unknown_and_a_hook_may_offer_nothing():
    source = """
@hookimpl(optionalhook=True)
def rlplug_of_a_later_release(anything): ...

@hookimpl
def rlplug_envs(): ...

@hookimpl
def rlplug_agents(name="mine"):
    return {name: "rlplug_tabular.random_agent:RandomAgent"}
"""
    fake_install("site", "ahead", HEAD + source)
    assert "mine" in names()
