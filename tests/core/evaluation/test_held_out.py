"""`eval_env`, `test_env` and `reset_options`."""

import json
from collections import Counter
from pathlib import Path

import pytest
from gymnasium import spaces

import rlplug
from helpers import ROOT, Scripted, same_agents, write
from rlplug import RlplugError
from stateful import Days, OneStep, zero


class Fading(rlplug.StepAgent):
    """Takes action 1 from step 40 to step 60, and action 0 before and after."""

    class Config(rlplug.StepAgent.Config):
        until: int = 60

    steps = 0

    def act(self, obs, mask=None):
        return int(40 <= self.steps <= self.config.until)

    def observe(self, transition):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


HELD_OUT = {
    "env": {"name": Days, "first": 0, "per_action": -1},
    "eval_env": {"first": 100, "per_action": 1},
    "test_env": {"per_action": 10, "reset_options": [{"day": 200}, {"day": 202}]},
}


def test_the_run_returns_scores_and_loads_the_best_on_eval_env():
    run = rlplug.train(**HELD_OUT, agent=Fading, steps=100, out="run")
    assert {row["eval_return"] for row in run.metrics} == {None, 109.5, 110.5}
    assert (run.steps, run.summary["best"], run.summary["mean_return"]) == (
        100,
        {"return": 211, "step": 60},
        211,
    )
    objects = {"env": Days, "agent": Fading}
    loaded, last = rlplug.load("run", **objects), rlplug.load("run", checkpoint="last", **objects)
    assert same_agents(run, loaded)
    assert (loaded.summary, loaded.metrics) == (run.summary, run.metrics)
    assert (loaded.evaluate().mean_return, last.evaluate().mean_return) == (211, 201)
    assert "mean_return" not in last.summary
    assert rlplug.resume("run", steps=150, **objects).summary["best"] == run.summary["best"]


def test_nothing_is_chosen_on_test_env_and_nothing_scored_on_eval_env():
    settings = {"env": HELD_OUT["env"], "agent": Fading, "steps": 100}
    assert rlplug.train(**settings, test_env=HELD_OUT["test_env"]).summary["mean_return"] == 201
    assert rlplug.train(**settings, eval_env=HELD_OUT["eval_env"]).summary["mean_return"] == 8.5
    assert rlplug.train(**settings, eval_env=HELD_OUT["eval_env"], target_return=110).steps == 40


def test_a_search_chooses_on_eval_env_and_confirms_on_test_env():
    search = {"ranges": {"agent.until": [0, 60]}, "trials": 4, "seeds": 1}
    tuning = rlplug.tune(**HELD_OUT, agent={"name": Fading, "until": 0}, steps=100, tune=search, workers=0)
    assert (tuning.options, tuning.tuned, tuning.untuned, tuning.clear) == (
        {"agent.until": 60},
        211,
        201,
        True,
    )
    assert tuning.config["test_env"] == HELD_OUT["test_env"]


@pytest.mark.parametrize(("episodes", "rounds"), [(1, 1), (20, 2), (100, 14)])
def test_training_draws_scenarios_and_an_evaluation_plays_each_equally_often(episodes, rounds):
    env = {"name": Days, "reset_options": {"sweep": {"day": 7}}}
    run = rlplug.train(env=env, agent=zero, steps=420, eval_episodes=episodes)
    drawn = Counter(row["mean_return"] for row in run.metrics)
    assert drawn.keys() == {*range(7)} and max(drawn.values()) < 90
    assert run.evaluate().returns == [*range(7)] * rounds
    # One round cannot tell the days' differences from chance. The variance of 0 to 6 is 14 / 3.
    assert run.summary["standard_error"] == (0 if rounds > 1 else pytest.approx((14 / 3 / 7) ** 0.5))
    assert rlplug.evaluate(zero, {"name": Days(), "reset_options": {"day": 9}}, 2).returns == [9, 9]


@pytest.mark.parametrize("given", [3, [], [1, 2], {"sweep": {"day": 0}}, {"sweep": {"a": 2000, "b": 2000}}])
def test_bad_scenarios_are_named(given):
    with pytest.raises(RlplugError, match="reset_options"):
        rlplug.train(env={"name": Days, "reset_options": given}, agent=zero)


@pytest.mark.parametrize("key", ["eval_env", "test_env"])
@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"observations": spaces.Discrete(4)}, "observation_space"),
        ({"actions": spaces.Box(-2, 2, (1,))}, "action_space"),
        ({"lenght": 3}, "Did you mean length"),
        ("CartPole-v1", "action_space"),
    ],
)
def test_a_held_out_problem_that_does_not_fit_is_refused_before_training(key, variant, message):
    steps = []
    env = {
        "name": Scripted,
        "actions": spaces.Box(-1, 1, (1,)),
        "script": lambda env, action: steps.append(action),
    }
    with pytest.raises(RlplugError, match=f"{key}: .*{message}"):
        rlplug.train(env=env, agent="random", out="run", **{key: variant})
    assert (steps, Path("run").exists()) == ([], False)


def test_flags_name_held_out_problems_and_finished_runs_are_scored_on_a_variant(command, without_figures):
    plugin = ["--plugin", ROOT / "tests/stateful.py"]
    grid = ["--env", "days", "--agent", "random", "tabular-q", "--steps", 20, "--seeds", 2]

    def returns(*words):
        printed = command("compare", *words, *plugin, "--workers", 1, "--json").out
        return [row["return"] for row in json.loads(printed)["rows"]]

    assert returns(*grid, "--test-env", "{first: 100}", "--out", "grid") == [149.5] * 2
    assert (
        returns("grid", "--set", "test_env.first=200", "--set", "eval_episodes=2", "--out", "later")
        == [200.5] * 2
    )
    assert [rlplug.compare(folder).rows[0]["return"] for folder in ("grid", "later")] == [149.5, 200.5]
    assert "first=200" in str(rlplug.compare("later"))
    with pytest.raises(RlplugError, match="no steps"):
        rlplug.compare("grid", steps=5)


def test_a_folder_makes_no_held_out_module_be_imported():
    rlplug.train(env="Days-v0", test_env="Days-v0", agent="random", out="run")
    write("trap.py", "open('sprung', 'w')")
    record = json.loads(Path("run/run.json").read_text())
    record["config"]["test_env"]["name"] = "trap:Days-v0"
    write("run/run.json", json.dumps(record))
    with pytest.raises(RlplugError, match="which is not here"):
        rlplug.load("run").evaluate()
    assert not Path("sprung").exists()


def test_each_environment_of_a_grid_may_hold_out_its_own():
    class Flat(OneStep):
        def __init__(self, level=0):
            self.level = level

        def pay(self, action):
            return self.level

    envs = [{"name": Flat, "test_env": {"level": 3}}, {"name": Days, "test_env": {"first": 7}}]
    rows = rlplug.compare(envs=envs, agents=zero, seeds=1, eval_episodes=1, workers=0).rows
    assert [row["return"] for row in rows] == [3, 7]
