import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, fake_install, python
from rlplug import RlplugError

_PLUGIN = """
from rlplug import Offer, hookimpl

@hookimpl
def rlplug_agents():
    return {"absent": Offer("nowhere:Agent"), "heavy": Offer("heavy:Heavy", automatic=False), "broken": Offer("broken:Broken"),
            "raising": Offer("offering:Raising"), "variant": Offer("offering:Variant"), "keen": Offer("offering:Keen")}
"""
_OFFERING = """
from rlplug_tabular.q_learning import TabularQ

class Variant(TabularQ):
    pass

class Raising(TabularQ):
    @classmethod
    def suitability(cls, task):
        return 1 / 0

class Keen(TabularQ):
    @classmethod
    def suitability(cls, task):
        return 9 if task.n_actions == 6 else 0
"""


@pytest.mark.parametrize(
    ("observations", "actions", "expected"),
    [
        (spaces.Discrete(5), spaces.Discrete(2), "tabular-q"),
        (spaces.Box(-1, 1, (2,)), spaces.Discrete(2), "dqn"),
        (spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([6] * 5), "ppo"),
        (spaces.Discrete(5), spaces.Box(-1, 1, (2,)), "sac"),
        (spaces.Discrete(5), spaces.Dict(choice=spaces.Discrete(2), amount=spaces.Box(0, 1)), "ppo"),
    ],
)
def test_train_chooses_an_agent_and_says_which(observations, actions, expected):
    run = rlplug.train(env=Scripted(observations, actions), steps=1, eval_episodes=0)
    assert run.summary["agent"] == expected and run.config["agent"]["name"].startswith(expected)
    assert f"{expected} was chosen" in run.summary["notes"][0]


def test_options_and_a_strategy_go_to_the_chosen_agent():
    run = rlplug.train(env="FrozenLake-v1", overrides=["agent.double=true"], steps=5, eval_episodes=0)
    assert run.agent.config.double
    with pytest.raises(RlplugError, match="No agent that takes an exploration strategy"):
        rlplug.train(env="Pendulum-v1", exploration="softmax")
    with pytest.raises(
        RlplugError, match=r"No agent offers itself.*\n  dqn, ppo, tabular-q: obs is Text, which cannot"
    ):
        rlplug.train(env=Scripted(spaces.Text(3)))


def test_compare_takes_those_that_suit_each_environment_and_the_baseline():
    found = rlplug.compare(
        envs=["FrozenLake-v1", "Pendulum-v1"], steps=2, seeds=1, eval_episodes=1, workers=0
    )
    assert [run.agent for run in found.runs] == ["tabular-q", "dqn", "ppo", "random", "sac", "ppo", "random"]


def test_choosing_imports_nothing_heavy_and_passes_over_broken_plugins(tmp_path):
    fake_install(tmp_path, "mixed", _PLUGIN)
    (tmp_path / "heavy.py").write_text("import torch")
    (tmp_path / "broken.py").write_text("raise SystemExit('no licence')")
    (tmp_path / "offering.py").write_text(_OFFERING)
    script = """if True:
        import sys, rlplug
        print([type(rlplug.make_agent(None, env)).__name__ for env in ("FrozenLake-v1", "Taxi-v4")])
        print(sorted({"torch", "stable_baselines3"} & sys.modules.keys()))"""
    done = python("-c", script, env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout.splitlines() == ["['TabularQ', 'Keen']", "[]"]
    assert "broken was passed over" in done.stderr and "raising was passed over" in done.stderr
