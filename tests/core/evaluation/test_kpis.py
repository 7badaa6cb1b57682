"""KPIs from `info`, `rank_by`, `test_envs` and `overwrite`."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlplug
from helpers import Scripted
from rlplug import RlplugError


def stay(obs, mask):
    return 0


def reporting(*infos):
    return lambda: Scripted(length=len(infos), script=lambda env, action: {"info": infos[env.age - 1]})


@pytest.mark.parametrize("seed", range(5))
def test_reductions_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    numbers, zones = rng.normal(size=7), rng.normal(size=(7, 3))
    kinds = [float, np.float64, np.array, lambda x: [x]]
    infos = [{"x": kinds[rng.integers(4)](x), "plant": {"zones": z}} for x, z in zip(numbers, zones)]
    every = ["sum", "mean", "min", "max", "last"]
    info = {"x": every, "plant": {"zones": every}, "plant.zones.1": every}
    found = rlplug.evaluate(stay, reporting(*infos), 2, info=info).kpis.values()
    expected = {
        f"{key} ({how})": np.mean(values[-1]) if how == "last" else getattr(np, how)(values)
        for key, values in {"x": numbers, "plant.zones": zones, "plant.zones.1": zones[:, 1]}.items()
        for how in every
    }
    assert {kpi.label: kpi.mean for kpi in found} == pytest.approx(expected)


def test_a_bare_key_has_its_last_value_and_its_sum():
    found = rlplug.evaluate(stay, reporting({"cost": 1}, {"cost": True}, {}), 2, info=["cost"])
    assert found.info == {"cost": 0, "cost:sum": 2}
    assert [kpi.label for kpi in found.kpis.values()] == ["cost (last)", "cost (sum)"]


def test_episodes_without_a_reading_are_left_out_of_a_minimum_and_count_in_a_sum():
    def script(env, action):
        return {"info": {"gap": 4.0 if env.steps % 2 else np.nan}}

    config = {"env": lambda: Scripted(length=1, script=script), "info": {"gap": ["min", "sum"]}}
    run = rlplug.train(**config, agent="random", steps=1000, eval_episodes=4)
    assert run.evaluate().kpis["gap"].values == [4, None, 4, None]
    assert run.summary["info"] == {"gap": 4, "gap:sum": 2}
    assert {(row["info/gap"], row["info/gap:sum"]) for row in run.metrics} == {(4, 2)}


def test_a_key_that_never_appears_gets_the_nearest_names():
    env = reporting({"violations": 1, "plant": {"energy": 2}}, {})
    summary = rlplug.train(env=env, agent="random", steps=4, info=["violation", "energy"]).summary
    assert summary["info"] == {"violation": None, "energy": None}
    assert [note.rpartition(". ")[2] for note in summary["notes"]] == [
        "Did you mean plant.energy?",
        "Did you mean violations?",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"info": {"end": "avg"}}, "'avg' is no reduction"),
        ({"info": {"end": "sum"}}, "'won'. Name a key that holds numbers"),
        ({"info": ["plant"]}, "Name one of its keys: plant.energy"),
        ({"info": ["end"], "rank_by": "-end"}, "-end:last or -end:sum"),
        ({"rank_by": {"least": "end"}}, "min: KEY"),
        ({"constraints": ["cost"]}, "should map keys"),
        ({"constraints": {"cost": "few"}}, "valid number"),
        ({"constraints": {"cost": 1}}, "should be finite"),
        ({"test_envs": ["hot"]}, "should map names"),
        ({"test_envs": {"hot": "CartPole-v1"}}, "test_envs.hot: "),
    ],
)
def test_mistakes_are_named(settings, message):
    env = reporting({"end": "won", "plant": {"energy": 1}, "cost": np.nan})
    with pytest.raises(RlplugError, match=message):
        rlplug.train(env=env, agent="random", steps=3, **settings)


def test_both_returns_are_given_where_a_wrapper_changes_rewards():
    config = {
        "env": lambda: Scripted(script=lambda env, action: {"reward": 3.0}),
        "agent": "random",
        "steps": 1,
    }
    summary = rlplug.train(**config, wrappers=[{"name": "ClipReward", "max_reward": 1}]).summary
    assert (summary["mean_return"], summary["wrapped_return"]["mean"]) == (15, 5)
    assert rlplug.train(**config, wrappers=["FlattenObservation"]).summary["wrapped_return"] is None


class Ageing(rlplug.StepAgent):
    """Its action rises by one every ten steps."""

    steps = 0

    def act(self, obs, mask=None):
        return min(self.steps // 10, 4)

    def observe(self, transition):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class Dial(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(5)

    def __init__(self, ambient=0, api_key=""):
        self.ambient = ambient

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {"error": abs(action - 2) + self.ambient}


@pytest.mark.parametrize(("rank_by", "action"), [("return", 4), ({"min": "error"}, 2), ("wrapped_return", 1)])
def test_rank_by_chooses_the_policy_that_a_run_gives(rank_by, action):
    wrappers = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: -abs(reward - 1))]
    rlplug.train(env=Dial, wrappers=wrappers, agent=Ageing, steps=50, rank_by=rank_by, out="run")
    assert rlplug.load("run", agent=Ageing).agent.act(0) == action


def test_named_variants_are_scored_and_keep_their_secrets():
    variants = {"nominal": {}, "hot": {"ambient": 30, "api_key": "hunter2x"}}
    rlplug.train(env=Dial, agent=Ageing, steps=20, info={"error": "max"}, test_envs=variants, out="run")
    assert "hunter2x" not in Path("run/run.json").read_text()
    run = rlplug.resume("run", steps=40, env=Dial, agent=Ageing, test_envs=variants)
    assert {name: found["info"]["error"] for name, found in run.summary["test_envs"].items()} == {
        "nominal": 2,
        "hot": 32,
    }


def test_overwrite_moves_the_earlier_run_aside():
    for steps in (10, 20):
        rlplug.train(env=Dial, agent="random", steps=steps, out="run", overwrite=True)
    with pytest.raises(RlplugError, match="unknown option"):
        rlplug.train(env=Dial, agent="random", step=30, out="run", overwrite=True)
    assert [rlplug.load(path).steps for path in ("run-earlier-1", "run")] == [10, 20]
