import sys

import pytest
from pydantic import Field

import rlplug
from helpers import Scripted, write
from rlplug import RlplugError
from rlplug.registry.catalog import catalog


class Dial(rlplug.Exploration):
    class Config(rlplug.Exploration.Config):
        setting: float = Field(0.0)

    search_space = {"setting": {"low": 0, "high": 1}}

    def select(self, choice):
        return int(abs(self.config.setting - 0.7) < 0.15)  # only there is the paying action ever tried


def search(trials, **more):
    def env():
        return Scripted(length=1, script=lambda env, action: {"reward": float(action)})

    return rlplug.tune(
        env=env, agent="tabular-q", exploration=Dial, steps=30, tune={"trials": trials}, **more
    )


def test_the_search_finds_the_known_best_prunes_and_confirms():
    tuning = search(24, workers=0)
    assert tuning.options["exploration.setting"] == pytest.approx(0.7, abs=0.15)
    assert (tuning.tuned, tuning.untuned, tuning.chance, tuning.clear) == (1, 0, 1, True)
    assert sum(tuning.trials.values()) == 24


def test_a_search_resumes_prunes_and_writes_a_config_for_train():
    ranges = {
        "agent.learning_rate": {"low": 0.001, "high": 1.0, "log": True},
        "exploration.epsilon": [0.01, 0.5],
    }
    settings = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 20_000, "eval_episodes": 1}
    whole = rlplug.tune(**settings, tune={"trials": 16, "ranges": ranges}, workers=2)
    rlplug.tune(**settings, tune={"trials": 8, "ranges": ranges}, workers=0, out="out")
    reported = []
    resumed = rlplug.tune(
        **settings,
        tune={"trials": 16, "ranges": ranges},
        workers=0,
        out="out",
        progress=lambda *p: reported.append(p[0]),
    )
    assert reported == [8, 12]
    assert (resumed.options, resumed.trials) == (whole.options, whole.trials)
    assert resumed.trials["pruned"] > 0
    rlplug.train("out/best.yaml", out="run")
    assert rlplug.load("run").config["agent"]["learning_rate"] == resumed.options["agent.learning_rate"]


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"agent.exponet": [1]}, "Did you mean exponent"),
        ({"gamma": [0.5]}, "should look like"),
        ({"agent.exponent": {"low": 0.5, "high": 2}}, "exponent = 2"),
    ],
)
def test_bad_ranges_are_refused_before_the_search(ranges, message):
    with pytest.raises(RlplugError, match=message):
        rlplug.tune(env="FrozenLake-v1", agent="tabular-q", tune={"ranges": ranges})


def test_the_settings_of_a_search_are_a_mapping():
    with pytest.raises(RlplugError, match="tune = 5"):
        rlplug.tune(env="FrozenLake-v1", tune=5)


def test_the_best_config_of_a_search_names_the_module_of_its_environment():
    source = """
        import gymnasium
        gymnasium.register("Pond-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", max_episode_steps=5)
    """
    write("pond.py", source)
    search = {"trials": 1, "seeds": 1, "confirm_seeds": 1, "ranges": {"agent.gamma": [0.5]}}
    tuning = rlplug.tune(env="pond:Pond-v0", agent="random", steps=5, eval_episodes=1, tune=search, workers=0)
    del sys.modules["pond"], sys.modules["gymnasium"].registry["Pond-v0"]
    catalog.cache_clear()
    assert rlplug.train(tuning.config).summary["env"] == "Pond-v0"
