import json
import runpy
from pathlib import Path

import gymnasium
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import ROOT, Scripted, same_agents, without_timings
from rlplug.cli.main import main

planted = runpy.run_path(str(ROOT / "benchmarks/planted_faults.py"))
FAULTS, Corridor, Machine, Quiz, corridor = map(
    planted.get, ["FAULTS", "Corridor", "Machine", "Quiz", "corridor"]
)
TABLE = {"agent": "tabular-q", "steps": 2000}

# Random play has a budget in seconds, and what it had no time for is no finding.
pytestmark = pytest.mark.usefixtures("clock")


def names(run):
    return [found.name for found in run.findings]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_gets_its_finding(fault):
    right, config = FAULTS[fault]
    assert right in names(rlplug.train(**config, steps=6000))


@pytest.mark.parametrize(
    "config",
    [
        {"env": Corridor},
        {"env": Corridor, "wrappers": [{"name": "TransformReward", "func": lambda reward: 100 * reward}]},
        {"env": Machine, "finite_horizon": True},
        {"env": "Blackjack-v1", "steps": 50_000},
        {"env": "CliffWalking-v1", "steps": 100_000},
    ],
)
def test_a_run_that_learns_has_no_finding(config):
    assert rlplug.train(**TABLE | config).findings == []


class Shop(gymnasium.Env):
    """Ten steps, in each of which the action that the observation names pays a little more, or is safe."""

    action_space = observation_space = spaces.Discrete(2)

    def __init__(self, context=False, noise=0.0, crash=0.0, idle=False):
        self.context, self.noise, self.crash, self.idle = context, noise, crash, idle

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.wanted = 0, int(self.np_random.integers(2))
        return self.wanted, {}

    def step(self, action):
        rng, is_right = self.np_random, action == self.wanted
        reward = (1 - 0.2 * is_right if self.crash else is_right) + self.noise * rng.exponential()
        reward -= 1000 * (rng.random() < self.crash and not is_right) + 2 * (self.idle and self.wanted)
        self.age, self.wanted = self.age + 1, self.wanted if self.context else int(rng.integers(2))
        return self.wanted, float(reward), False, self.age == 10, {}


@pytest.mark.parametrize(
    "options", [{"context": True}, {"context": True, "idle": True}, {"noise": 8}, {"crash": 0.002}], ids=str
)
def test_an_optimal_policy_has_no_finding(options):
    runs = [
        rlplug.train(env={"name": Shop, **options}, agent="tabular-q", steps=6000, seed=s) for s in range(4)
    ]
    optimal = [run for run in runs if [*map(run.agent.act, range(2))] == [0, 1]]
    assert len(optimal) > 1 and not any(run.findings for run in optimal)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([(0.0, 1.0, 0.5), (1.0, 200.0, 0.01), (500.0, 1000.0, 1.0)]))
def test_a_bandit_that_is_played_well_has_no_finding(seed, arms):
    sure, prize, chance = arms

    def pay(env, action):
        return {"reward": prize * (env.np_random.random() < chance) if action else sure}

    env = lambda: Scripted(spaces.Discrete(1), length=1, script=pay)  # noqa: E731
    run = rlplug.train(env=env, **TABLE, exploration={"name": "epsilon-greedy", "epsilon": 0.5}, seed=seed)
    assert run.findings == [] or run.agent.act(0) == 0


def test_a_policy_may_rest_at_its_goal():
    class Resting(Corridor):
        def step(self, action):
            obs = super().step(action)[0]
            return obs, -self.place / 10, False, self.age == 30, {}

    run = rlplug.train(env=Resting, **TABLE)
    assert run.summary["mean_return"] > -1 and run.findings == []


def test_an_endless_task_is_diagnosed_by_its_reward_per_step():
    def endless(pay):
        return lambda: Scripted(length=10**9, script=lambda env, action: {"reward": pay(env, action)})

    config = TABLE | {"steps": 3000, "eval_episodes": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlplug.evaluation.evaluator.HORIZON", 2000)
        patch.setattr("rlplug.diagnostics.checks.HORIZON", 2000)
        assert names(rlplug.train(env=endless(lambda env, _: env.np_random.random()), **config)) == [
            "ignored-actions"
        ]
        assert names(rlplug.train(env=endless(lambda _, action: float(action)), **config)) == []


def test_findings_reach_the_terminal_the_folder_python_and_a_comparison(capfd, caplog, monkeypatch):
    gymnasium.register("Machine-v0", Machine)
    words = "rlplug train --env Machine-v0 --agent tabular-q --steps 2000 --out run"
    monkeypatch.setattr("sys.argv", words.split())
    with pytest.raises(SystemExit):
        main()
    assert " ".join(capfd.readouterr().out.split()).count("set finite_horizon: true") == 1 and not caplog.text
    [stored] = json.loads(Path("run/run.json").read_text())["summary"]["findings"]
    assert [vars(found) for found in rlplug.load("run").findings] == [stored]
    assert rlplug.train(env="Machine-v0", **TABLE).findings[0].seen == stored["seen"]
    assert stored["fix"] in caplog.text
    rlplug.compare(envs=["Machine-v0"], agents=["tabular-q"], steps=2000, seeds=2, workers=0, out="both")
    page = Path("both/report.html").read_text()
    assert "tabular-q, in 2 of 2 runs: The agent values" in page and 'class="logged"' in page


class Counted(Quiz):
    """Only one can exist at a time. It notes the steps of each."""

    steps, is_open = [], False

    def __init__(self):
        if Counted.is_open:
            raise OSError("The port is in use.")
        Counted.is_open = True
        self.steps.append(0)

    def step(self, action):
        self.steps[-1] += 1
        return super().step(action)

    def close(self):
        Counted.is_open = False


@pytest.fixture(autouse=True)
def no_copies_yet():
    Counted.steps, Counted.is_open = [], False


def test_diagnosis_changes_no_result_and_needs_one_copy_at_a_time():
    run, plain = (rlplug.train(env=Counted, **TABLE, diagnose=wanted) for wanted in (True, False))
    assert Counted.steps.count(2000) == 2 < len(Counted.steps) and plain.findings == []
    assert same_agents(run, plain) and without_timings(run.metrics) == without_timings(plain.metrics)
    assert run.summary | {"findings": [], "seconds": 0} == plain.summary | {"seconds": 0}
    assert run.evaluate().mean_return == run.summary["mean_return"] and not Counted.is_open


def test_a_slow_environment_is_not_played_any_further(clock):
    class Slow(Counted):
        def step(self, action):
            clock.spend(0.02 * (self.steps[-2:-1] == [2000]))  # once training is over
            return super().step(action)

    rlplug.train(env=Slow, **TABLE, eval_episodes=1)
    assert Counted.steps[-2:] == [2000, 10]


def test_an_environment_that_writes_files_gets_no_random_episodes_in_them():
    class Logging(Quiz):
        def reset(self, **options):
            with Path("episodes.txt").open("a") as file:
                file.write("x")
            return super().reset(**options)

    sizes = []
    for wanted in (False, True):
        rlplug.train(env=Logging, **TABLE, diagnose=wanted)
        sizes.append(Path("episodes.txt").stat().st_size)
    assert sizes[1] == 2 * sizes[0]


def test_an_environment_that_fails_under_random_play_loses_nothing():
    class Fragile(Counted):
        def step(self, action):
            if self.steps[-3:-1] == [2000, 200]:
                raise OSError("The simulator has gone.")
            return super().step(action)

    run = rlplug.train(env=Fragile, **TABLE)
    assert (run.summary["status"], Counted.is_open) == ("finished", False) and 0 in Counted.steps[-3:]


def test_a_resumed_run_has_the_findings_of_an_unbroken_one():
    config = TABLE | {"env": corridor("frozen")}
    rlplug.train(**config, stop_at=1900, out="run")
    assert rlplug.resume("run", env=Corridor).findings == rlplug.train(**config).findings != []


@pytest.mark.parametrize(
    ("env", "failed"),
    [
        (corridor(None), []),
        (corridor("unpaid"), []),
        (planted["Pump"], []),
        (corridor("frozen"), ["observations change"]),
        (lambda: Shop(context=True), []),
        (corridor("deaf"), ["actions matter"]),
        (planted["Market"], ["actions matter"]),
    ],
)
def test_check_finds_what_needs_no_training(env, failed):
    target = (lambda: Corridor(env["fault"])) if isinstance(env, dict) else env
    assert rlplug.check(target).failed == failed


def test_check_waits_for_an_effect_that_shows_only_at_the_end():
    def pay(env, action):
        env.total = action + (env.total if env.age > 1 else 0)
        return {"reward": float(env.total) * (env.age == 1440)}

    assert "actions matter" not in rlplug.check(lambda: Scripted(length=1440, script=pay)).failed
