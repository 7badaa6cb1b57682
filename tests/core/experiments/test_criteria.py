"""Comparing and tuning by KPIs, constraints and `rank_by`, on a problem whose every score is known."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlplug
from helpers import ROOT, Scripted, write
from rlplug import RlplugError
from rlplug.config.criteria import Criteria
from rlplug.experiments.comparison import Comparison
from rlplug.experiments.judging import Judgement
from rlplug.experiments.results import RunResult

pytestmark = pytest.mark.usefixtures("without_figures", "registered")
BRIEF = {"steps": 8, "eval_episodes": 4, "workers": 0, "diagnose": False}


def heater(heat: float = 1.0, pay: float = 1.0):
    """In each of two steps, level a pays a and costs `heat` * a. Level 0 reports no cost at all."""

    def script(env, action):
        cost = {"cost": heat * int(action)} if action else {}
        return {"reward": pay * float(action), "info": {"noise": abs(int(action) - 2) + env.age, **cost}}

    return Scripted(actions=gymnasium.spaces.Discrete(4), length=2, script=script)


class Level(rlplug.StepAgent):
    class Config(rlplug.StepAgent.Config):
        level: int = 0

    learns = False

    def act(self, obs, mask=None):
        return self.config.level

    explore = act

    def observe(self, transition):
        pass


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, factor: float = -1.0):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Shift(gymnasium.ActionWrapper):
    def __init__(self, env, by: int = 0):
        super().__init__(env)
        self.by = by

    def action(self, action):
        return (action + self.by) % 4


@pytest.fixture
def registered():
    gymnasium.register("Heater-v0", heater, disable_env_checker=True)
    rlplug.register("agent", "level", Level)
    rlplug.register("wrapper", "bonus", Bonus)
    rlplug.register("wrapper", "shift", Shift)


def compare(levels=(0, 1, 2, 3), **settings):
    agents = [{"name": "level", "level": level, "label": f"L{level}"} for level in levels]
    return rlplug.compare(**{"env": "Heater-v0", "agents": agents, "seeds": 1} | BRIEF | settings)


def order(comparison):
    return " ".join(row["agent"] for row in comparison.rows)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "L3 L2 L1 L0"),
        ({"constraints": {"cost": 2}}, "L1 L0 L2 L3"),
        ({"constraints": {"cost": 0}}, "L0 L1 L2 L3"),
        ({"rank_by": {"min": "cost"}}, "L0 L1 L2 L3"),
        ({"rank_by": "noise", "constraints": {"cost": 4}}, "L0 L1 L2 L3"),
        ({"rank_by": "-noise", "constraints": {"cost": 4}}, "L2 L1 L0 L3"),
        ({"rank_by": "wrapped_return", "wrappers": ["bonus"]}, "L0 L1 L2 L3"),
        ({"rank_by": "cost:max"}, "L3 L2 L1 L0"),
    ],
)
def test_those_that_keep_the_limits_come_first_and_then_rank_by_decides(settings, expected):
    found = compare(**settings)
    assert order(found) == expected
    assert found.best.config["agent"]["level"] == int(expected[1])
    assert all(name in str(found) for name in expected.split())


def test_a_winner_that_is_not_known_to_keep_the_limits_comes_with_a_warning():
    found = compare((2, 1), constraints={"cost": 1})
    assert [row["keeps_limits"] for row in found.rows] == [False, False]
    with pytest.warns(UserWarning, match="does not keep the limits"):
        assert found.best.config["agent"]["level"] == 1
    typo = compare((2, 1), constraints={"cots": 1})
    assert all(words in str(typo) for words in ("unknown", "Did you mean cost?"))
    with pytest.warns(UserWarning, match="was not tested"):
        assert typo.best


def summary(seed, score, cost, verdict="kept"):
    kpi = {"label": "cost (sum)", "mean": cost, "standard_error": 0.0, "min": 0.0, "max": 2 * cost}
    played = {"mean_return": score, "standard_error": 0.0, "eval_episodes": 9, "missing_keys": {}}
    return {"seed": seed, "kpis": {"cost": kpi}, "constraints": {"cost": {"verdict": verdict}}} | played


def test_one_costly_seed_is_not_trimmed_away():
    judged = Judgement(
        [summary(n, 1, cost) for n, cost in enumerate([0, 0, 0, 0, 15])],
        Criteria.of([], {"cost": 2}, "return"),
    )
    kpi = judged.kpis["cost (sum)"]
    assert (kpi.scores.estimate, kpi.highest, judged.excess, judged.runs_within_limits) == (3, 30, 0.5, 4)


def test_the_interval_of_a_kpi_covers_its_true_mean():
    rng, criteria, covered = np.random.default_rng(0), Criteria.of({"cost": "sum"}, {}, "return"), 0
    for _ in range(200):
        runs = [summary(n, 0, cost) for n, cost in enumerate(rng.normal(3, 1, 5))]
        low, high = Judgement(runs, criteria).kpis["cost (sum)"].scores.interval()
        covered += low <= 3 <= high
    assert covered >= 0.85 * 200


def test_kpis_both_returns_and_test_envs_reach_the_tables_and_the_files(monkeypatch):
    monkeypatch.setattr("rlplug.experiments.report.robustness_figure", lambda ranking: None)
    variants = {"mild": {"heat": 0.5, "pay": 0.25}, "<hot>": {"heat": 3}}
    settings = {
        "info": {"noise": "max"},
        "constraints": {"cost": 4},
        "wrappers": ["bonus"],
        "test_envs": variants,
    }
    found = compare((1, 2), seeds=5, out="out", **settings)
    assert [(row["return"], row["wrapped_return"]) for row in found.rows] == [(4, -4), (2, -2)]
    noise = next(kpi for kpi in found.kpis if (kpi["kpi"], kpi["agent"]) == ("noise (max)", "L1"))
    assert [noise[key] for key in ("mean", "low", "high", "lowest", "highest")] == [3] * 5
    worst = [(row["measure"], row["variant"], row["score"]) for row in found.test_envs if row["is_worst"]]
    assert worst[:2] == [("return", "mild", 1), ("cost (sum)", "<hot>", 12)]
    assert found.rankings["Heater-v0"].tables()[2].rows[1] == [
        "L2",
        "cost (sum), at most 4",
        2,
        12,
        12,
        "<hot>",
        "<hot> (5 of 5)",
    ]
    costs = found.test_figure().axes[1]
    assert [line.get_ydata()[0] for line in costs.lines] == [2, 12, 12, 1, 6, 6, 4]
    page = Path("out/report.html").read_text()
    assert "&lt;hot&gt;" in page
    assert "<hot>" not in page
    assert len([*csv.DictReader(Path("out/test_envs.csv").read_text().splitlines())]) == 8
    assert str(rlplug.compare("out")) == str(found)


def test_runs_that_are_scored_anew_on_one_problem_share_a_table():
    for level, heat in ((1, 5), (2, 1)):
        env, agent = {"name": "Heater-v0", "heat": heat}, {"name": "level", "level": level}
        rlplug.train(env=env, agent=agent, steps=4, out=f"runs/{level}")
    assert len(rlplug.compare("runs").rankings) == 2
    assert len(rlplug.compare("runs", test_env={"pay": 2}).rankings) == 2
    anew = {"test_env": {"heat": 2}, "constraints": {"cost": 5}, "test_envs": {"hot": {"heat": 9}}}
    found = rlplug.compare("runs", out="out", **anew)
    assert [*found.rankings] == ["Heater-v0 heat=2"]
    assert order(found) == "level from Heater-v0 heat=5 level from Heater-v0 heat=1"
    assert ([kpi["mean"] for kpi in found.kpis], found.test_envs[1]["score"]) == ([4, 8], 18)
    assert str(rlplug.compare("out")) == str(found)


def test_the_commands_show_kpis_and_export_the_winner(command):
    settings = [
        "--set",
        "constraints.cost=2",
        "--set",
        "test_envs.hot.heat=3",
        "--steps",
        8,
        "--env",
        "Heater-v0",
    ]
    train = ["train", *settings, "--agent", "level", "--set", "agent.level=2", "--out", "run"]
    assert "4 ± 0, episodes from 4 to 4; BREAKS the limit of 2" in command(*train).out
    assert "broken" in command(*train, "--overwrite").out.partition("hot")[2]
    assert Path("run-earlier-1/run.json").exists()
    found = rlplug.compare(
        env="breakfastcoffee", agents=["random", "value-iteration"], seeds=1, out="out", **BRIEF
    )
    assert "value-iteration" in json.loads(command("export", "out", "a.onnx", "--json").out)["run"]
    assert rlplug.export(found, "b.onnx").run == found.best.path
    two = compare((1,), envs=["Heater-v0", {"name": "Heater-v0", "pay": 2}], env=None)
    with pytest.raises(RlplugError, match="best_on"):
        assert two.best
    assert two.best_on("Heater-v0 pay=2").summary["mean_return"] == 4


def tune(ranges, trials=10, **settings):
    search = {"trials": trials, "seeds": 1, "confirm_seeds": 1, "ranges": ranges}
    return rlplug.tune(**{"env": "Heater-v0", "agent": "level", "tune": search} | BRIEF | settings)


def test_a_search_keeps_the_limits_and_follows_rank_by(command):
    levels = {"agent.level": [0, 1, 2, 3]}
    found = tune(levels, constraints={"cost": 2}, agent={"name": "level", "level": 3})
    assert (found.options, found.tuned, found.untuned, found.better) == ({"agent.level": 1}, 2, 6, True)
    assert found.keeps_limits == {"tuned": True, "untuned": False}
    quiet = tune(levels, rank_by={"min": "noise"})
    assert (quiet.options, quiet.tuned, quiet.untuned, quiet.better) == ({"agent.level": 2}, 3, 7, True)
    with pytest.raises(RlplugError, match="Did you mean noise"):
        tune(levels, 1, rank_by="noice:max")


@pytest.mark.parametrize("out", [None, "out"])
def test_a_search_of_the_training_environment_is_scored_on_the_unchanged_problem(out):
    """Only a positive `pay` teaches the best level. Scored on its own problem, it would have 600."""
    learner = {"agent": "tabular-q", "exploration": "optimistic", "steps": 300, "out": out}
    found = tune({"env.pay": [-100, 100]}, 4, test_envs={"hot": {"heat": 2}}, **learner)
    assert (found.options, found.tuned) == ({"env.pay": 100}, 6)
    run = rlplug.train("out/best.yaml" if out else found.config)
    assert (run.summary["mean_return"], run.summary["test_envs"]["hot"]["mean_return"]) == (6, 6)
    assert run.summary["training_return"] > 100


def test_a_search_of_a_wrapper_is_scored_behind_the_unchanged_one():
    """Behind its own wrapper, each candidate would learn the best return of 6."""
    learner = {"agent": "tabular-q", "exploration": "optimistic", "steps": 300, "wrappers": ["shift"]}
    found = tune({"wrappers.shift.by": [1, 2]}, 4, out="out", **learner)
    assert (found.options, found.tuned, found.untuned) == ({"wrappers.shift.by": 1}, 4, 6)
    assert found.config["wrappers"] == [{"name": "shift", "by": 1}]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("env.haet", "Did you mean heat"),
        ("wrappers.1.by", r"0 \(shift\)"),
        ("wrappers.0.bye", "Did you mean by"),
    ],
)
def test_a_range_that_names_nothing_is_refused(name, message):
    with pytest.raises(RlplugError, match=message):
        tune({name: [1]}, wrappers=["shift"])


def test_runs_under_constraints_are_reused_until_the_data_of_a_variant_changes():
    source = """
        from pathlib import Path
        import gymnasium
        from gymnasium.envs.classic_control import CartPoleEnv

        class Pole(CartPoleEnv):
            def __init__(self, file=None):
                super().__init__()
                self.file = file

            def step(self, action):
                *result, _ = super().step(action)
                return *result, {"cost": len(Path(self.file).read_text()) if self.file else int(action)}

        gymnasium.register("Pole-v0", Pole, max_episode_steps=5)
    """
    settings = BRIEF | {"env": "Pole-v0", "agent": "tabular-q", "steps": 1500, "seeds": 1, "out": "out"}
    settings |= {"constraints": {"cost": 1}, "test_envs": {"a": {"file": str(write("cost", "1"))}}}
    plugin, reused = write("pole.py", source), []
    for text in ("1", "1", "22"):
        write("cost", text)
        reused.append(rlplug.compare(plugins=plugin, **settings).runs[0].reused)
    assert reused == [False, True, False]


def test_the_best_run_keeps_the_limits_on_every_variant_if_any_run_does():
    [played] = compare((1,), constraints={"cost": 2}, test_envs={"hot": {}}).runs

    def run(seed, score, hot_cost, verdict="kept"):
        scores = summary(seed, score, 1, verdict) | {"test_envs": {"hot": summary(seed, score, hot_cost)}}
        return RunResult("env", "agent", None, seed, played.config, played.summary | scores)

    runs = [run(0, 9, 5), run(1, 8, 0, "unclear"), run(2, 7, 0), run(3, 6, 0)]
    ranking = Comparison(runs).rankings["env"]
    assert (ranking.best.seed, ranking.caution) == (2, None)
    assert "hot (1 of 4)" in str(ranking.tables()[2])
    assert Comparison(runs[:1]).rankings["env"].caution.endswith("on hot.")


def test_the_cold_room_example_runs():
    folder = ROOT / "examples/coldroom"
    brief = BRIEF | {"agents": "thermostat", "seeds": 1}
    found = rlplug.compare(folder / "compare.yaml", plugins=folder / "coldroom.py", **brief)
    bills = {row["variant"]: -row["score"] for row in found.test_envs if row["measure"] == "return"}
    assert 0 < bills["nominal"] < min(bills["hot"], bills["worn"])
    assert found.rows[0]["keeps_limits"]
    assert found.rows[0]["info.bill"] == pytest.approx(-found.rows[0]["return"])
