import shutil
import sys
from pathlib import Path

import pytest

import rlplug
from helpers import cli, fake_install, python, write
from rlplug import RlplugError
from rlplug.registry.catalog import catalog

OFFER = "import rlplug\n@rlplug.hookimpl\ndef rlplug_agents():\n    return {%r: %r}\n"
RANDOM = "rlplug_tabular.random_agent:RandomAgent"
MAZE = """
import gymnasium
from gymnasium.envs.toy_text import FrozenLakeEnv

class Maze(FrozenLakeEnv):
    pass

gymnasium.register("Maze-v0", Maze, max_episode_steps=9)
"""


def train(agent="random", env="FrozenLake-v1", **settings):
    return rlplug.train(env=env, agent=agent, steps=5, eval_episodes=1, **settings)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('no CUDA')", "ImportError: no CUDA"),
        ("import sys; sys.exit('bye')", "SystemExit: bye"),
        ("import rlplug\n@rlplug.hookimpl\ndef rlplug_agents(): 1 / 0", "ZeroDivisionError"),
        ("import rlplug\n@rlplug.hookimpl\ndef rlplug_agnets(): return {}", "Did you mean rlplug_agents"),
        ("def rlplug_agents(): return {}", "lacks the decorator"),
        ("import rlplug\n@rlplug.hookimpl\ndef rlplug_agents(): return ['mine']", "should return a dict"),
        ("RLPLUG_API = 99", "needs plugin API 99"),
    ],
)
def test_a_broken_plugin_spoils_nothing_and_is_reported(source, cause):
    fake_install("site", "broken", source, version="3.1")
    assert train().steps == 5
    [listed] = [plugin for plugin in rlplug.available("plugins") if plugin["failure"]]
    assert (listed["package"], listed["version"]) == ("plugin-broken", "3.1")
    assert cause in listed["failure"]
    with pytest.raises(RlplugError, match=cause):
        train("mine")


@pytest.mark.parametrize(
    ("target", "cause"),
    [("nowhere:Agent", "No module named 'nowhere'"), ("pathlib:Path", "not a subclass of rlplug.Agent")],
)
def test_a_bad_target_is_reported_against_its_plugin(target, cause):
    fake_install("site", "late", OFFER % ("mine", target))
    with pytest.raises(RlplugError, match=f"plugin late.*{cause}"):
        train("mine")


def test_a_clash_names_both_and_a_stored_run_keeps_its_own():
    train("dqn", out="before")
    fake_install("site", "rival", OFFER % ("DQN", RANDOM))
    catalog.cache_clear()
    with pytest.raises(RlplugError, match="dqn@dqn or DQN@rival"):
        train("dqn")
    assert type(train("dqn@rival").agent).__name__ == "RandomAgent"
    assert type(rlplug.load("before").agent).__name__ == "Dqn"


def test_a_package_twice_on_the_path_and_a_repeated_cell_are_no_clash():
    fake_install("site", "twice", OFFER % ("mine", RANDOM))
    sys.path.append(str(shutil.copytree("site", Path("again").resolve())))
    assert train("mine").steps == 5
    for action in (1, 2):
        rlplug.register("agent", "cell", lambda obs, mask, action=action: action)
    assert train("cell").agent.act(0) == 2


def test_a_plugin_can_be_switched_off(monkeypatch):
    fake_install("site", "loud", "raise SystemExit")
    monkeypatch.setenv("RLPLUG_DISABLE", "loud, SB3")
    assert not any(plugin["failure"] for plugin in rlplug.available("plugins"))
    with pytest.raises(RlplugError, match="sb3 is switched off"):
        train("sb3-ppo")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "Did you mean CartPole-v1"),
        ({"env": "Taxi-v3"}, "current version is Taxi-v4"),
        ({"env": "MiniGrid-Empty-5x5-v0"}, "MODULE:MiniGrid-Empty-5x5-v0"),
        ({"env": "CartPole"}, "CartPole-v0 or CartPole-v1"),
        ({"env": "nowhere:Maze-v0"}, "no module 'nowhere'"),
        ({"env": {"name": "FrozenLake-v1", "is_slipery": False}}, "Did you mean is_slippery"),
        ({"env": {"name": "breakfast", "walk_minuts": 3}}, "Did you mean walk_minutes"),
        ({"agent": "tabularq"}, "Did you mean tabular-q"),
        ({"agent": {"name": "dqn", "learning_rat": 1}}, "Did you mean learning_rate"),
        ({"agent": {"name": "sb3-ppo", "policy_kwargs": {"netarch": [4]}}}, "Did you mean net_arch"),
        ({"agent": "dqn", "exploration": "softmx"}, "Did you mean softmax"),
        ({"wrappers": ["TimeLimt"]}, "Did you mean TimeLimit"),
        ({"wrappers": ["TimeLimit"]}, "max_episode_steps is required"),
    ],
)
def test_a_wrong_name_gets_the_closest_and_leaves_no_folder(settings, message):
    with pytest.raises(RlplugError, match=message):
        train(**settings, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "way",
    [{"env": "mazes:Maze-v0"}, {"env": "maze", "plugins": "mazes"}, {"env": "maze", "plugins": ["mazes.py"]}],
)
def test_a_module_that_only_knows_gymnasium_is_a_plugin(way):
    write("mazes.py", MAZE)
    assert train(**way).summary["env"] == "Maze-v0"


def test_a_plugin_file_may_share_its_name_with_a_module():
    write("random.py", MAZE)
    assert train(env="maze", plugins="random.py").steps == 5
    assert hasattr(sys.modules["random"], "getstate")


def test_plain_gymnasium_reaches_plugins_environments():
    code = "import gymnasium; print(gymnasium.make('rlplug.gym:rlplug/Breakfast-v0').spec.max_episode_steps)"
    assert python("-c", f"{code}; import rlplug; rlplug.make_env('breakfast')").stdout == "60\n"


def test_a_missing_extra_is_listed_with_what_to_install():
    fake_install(
        "site",
        "needy",
        "import rlplug\n@rlplug.hookimpl\ndef rlplug_agents(): return {'mine': rlplug.Offer('a:b', 'Mine.', {'absent_module': 'absent-package'})}",
    )
    assert "Mine. Needs: pip install absent-package" in cli("list", env={"PYTHONPATH": "site"}).stdout
    with pytest.raises(RlplugError, match="pip install absent-package"):
        train("mine")


def test_a_plugin_may_require_a_submodule_of_what_is_not_installed():
    offer = rlplug.Offer("absent.agents:Mine", requires={"absent.agents": "absent-agents"})
    rlplug.register("agent", "mine", offer)
    assert rlplug.available("agents")[-1]["missing"] == ["absent-agents"]
