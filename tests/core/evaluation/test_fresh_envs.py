"""Every score starts from the same place, on the same problem."""

import json
import random
import secrets
import socket
import threading
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

import rlplug
from helpers import CONTINUOUS, QUICK, ROOT, Scripted, episode_rows, python, quick, same_agents, write
from rlplug import RlplugError
from stateful import Days, OneStep, one, zero

FIRST_20_DAYS = 9.5


def test_every_agent_has_one_score_in_the_summary_in_evaluate_and_in_a_new_process():
    found = {}
    for name in QUICK:
        env = {"name": "Days-v0", "continuous": name in CONTINUOUS, "per_action": 0.25}
        run = rlplug.train(env=env, agent=quick(name), steps=64, seed=3, out=name)
        found[name] = run.summary["mean_return"]
        assert run.evaluate().mean_return == found[name] == pytest.approx(FIRST_20_DAYS, abs=0.25)
    script = f"""
        import contextlib
        from rlplug.cli.main import app
        for name in {[*QUICK]}:
            with contextlib.suppress(SystemExit):
                app(["eval", name, "--json", "--plugin", {str(ROOT / "tests/stateful.py")!r}])
    """
    printed = python(write("evaluate.py", script)).stdout.replace("}\n{", "},{")
    assert [score["mean_return"] for score in json.loads(f"[{printed}]")] == [*found.values()]


class Locked(Days):
    """Cannot be copied."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


@pytest.mark.parametrize("make", [lambda: Days, Days], ids=["class", "instance"])
def test_training_and_scoring_begin_on_day_0(make):
    env = make()
    run = rlplug.train(env=env, agent="tabular-q", steps=100)
    assert (run.metrics[0]["mean_return"], run.metrics[-1]["mean_return"]) == (0, 99)
    assert run.summary["mean_return"] == run.evaluate().mean_return == FIRST_20_DAYS
    assert env is Days or env.next_day == 100  # the user's object is where training left it
    env = make()
    assert [rlplug.evaluate(rule, env, 20).mean_return for rule in (zero, one)] == [FIRST_20_DAYS] * 2


@pytest.mark.parametrize("make", [lambda: Days, Days], ids=["class", "instance"])
def test_agents_that_change_nothing_tie(make):
    found = rlplug.compare(
        envs=[make()], agents=["tabular-q", "random"], steps=1234, diagnose=False, workers=0
    )
    assert [row["return"] for row in found.rows] == [49.5, 49.5]
    assert (found.pairs[0]["chance"], found.pairs[0]["clear"]) == (0.5, False)


def test_an_instance_that_moves_on_and_cannot_be_copied_is_refused():
    class Streamed(OneStep):
        def __init__(self):
            self.days = (day for day in range(10**6))

        def reset(self, **arguments):
            self.day = next(self.days)
            return super().reset(**arguments)

        def pay(self, action):
            return self.day

    for env, name in ((Streamed(), "Streamed.days"), (Locked(), "Locked.day")):
        with pytest.raises(RlplugError, match=f"cannot be copied, and .*{name}.*Pass its name, its class"):
            rlplug.train(env=env, agent="tabular-q", steps=100)
    assert rlplug.train(env=Streamed, agent="tabular-q", steps=100).summary["mean_return"] == FIRST_20_DAYS


def test_an_instance_that_cannot_be_copied_serves_itself_if_a_reset_leaves_it_as_new():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    env.unwrapped.lock = threading.Lock()
    given, named = (rlplug.train(env=each, agent="tabular-q", steps=300) for each in (env, "CartPole-v1"))
    assert given.evaluate().returns == named.evaluate().returns
    assert "scored as training left it" in given.summary["notes"][0]


def test_an_option_that_the_environment_uses_up_is_whole_for_each_instance():
    class Popping(OneStep):
        def __init__(self, prizes):
            self.prizes = prizes

        def pay(self, action):
            return self.prizes.pop()

    run = rlplug.train(
        env={"name": Popping, "prizes": [*range(50)]}, agent="random", steps=40, eval_episodes=2
    )
    assert (run.summary["mean_return"], len(run.config["env"]["prizes"])) == (48.5, 50)


def bandit(draw):
    class Bandit(OneStep):
        action_space = spaces.Discrete(10)

        def __init__(self):
            self.best = int(draw(self))

        def pay(self, action):
            return action == self.best

    return Bandit


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.integers(10),
        lambda env: np.random.default_rng().integers(10),
        lambda env: np.random.RandomState().randint(10),
        lambda env: spaces.Discrete(10).sample(),
        lambda env: random.randrange(10),
    ],
)
def test_a_constructor_that_draws_builds_one_problem(draw):
    env = bandit(draw)
    run = rlplug.train(env=env, agent="tabular-q", steps=500, out="run")
    assert run.summary["mean_return"] == rlplug.load("run", env=env).evaluate().mean_return == 1


def test_instances_that_are_other_problems_are_refused_and_those_with_other_ports_are_not():
    arms = iter(range(1000))
    with pytest.raises(RlplugError, match=r"instances of Bandit differ.*Bandit\.best"):
        rlplug.train(env=bandit(lambda env: next(arms) % 10), agent="tabular-q", out="run")

    class Stamped(Days):
        def __init__(self):
            super().__init__()
            self.began, self.token = time.time(), secrets.token_hex()

    assert rlplug.train(env=Stamped, agent="random").summary["mean_return"] == FIRST_20_DAYS


@pytest.mark.parametrize("make", [np.random.default_rng, lambda: np.random.default_rng(7), random.Random])
def test_an_environments_own_generator_follows_the_seed(make):
    class Own(OneStep):
        def __init__(self):
            self.rng = make()

        def pay(self, action):
            return self.rng.random()

    first, again, other = (rlplug.train(env=Own, agent=zero, steps=20, seed=seed) for seed in (0, 0, 1))
    assert first.summary["mean_return"] == again.summary["mean_return"] == first.evaluate().mean_return
    assert (
        len({first.summary["mean_return"], first.summary["training_return"], other.summary["mean_return"]})
        == 3
    )


SHARED = """
import gymnasium

SIMULATOR = {"x": 0, "day": -1}

class Shared(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(30), gymnasium.spaces.Discrete(2)

    def __init__(self, days=False):
        self.days = days

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        SIMULATOR.update(x=0, day=SIMULATOR["day"] + 1)
        self.day = SIMULATOR["day"] if self.days else 0
        return 0, {}

    def step(self, action):
        SIMULATOR["x"] = min(29, SIMULATOR["x"] + 1 + action)
        return SIMULATOR["x"], float(self.day or action), SIMULATOR["x"] > 20, False, {}

gymnasium.register("Shared-v0", Shared)
"""


def test_evaluating_on_a_shared_simulator_leaves_training_alone_and_check_finds_it():
    settings = {"env": "shared", "plugins": write("shared.py", SHARED), "agent": "tabular-q", "steps": 300}
    assert same_agents(rlplug.train(**settings), rlplug.train(**settings, eval_every=137))
    assert rlplug.check("shared").failed == ["instances are alike and independent"]


def test_check_passes_an_environment_that_walks_through_its_data():
    class Seen(Days):
        observation_space = spaces.Discrete(365)

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0] + self.day, {}

    assert rlplug.check(lambda: Seen(per_action=1))


def test_a_cursor_in_a_module_gives_one_score():
    run = rlplug.train(env={"name": "shared", "days": True}, plugins=write("shared.py", SHARED), agent=zero)
    assert run.summary["mean_return"] == run.evaluate().mean_return == 21 * FIRST_20_DAYS


def test_where_one_instance_can_exist_a_run_is_scored_and_a_refusal_closes_it():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()

    class Served(Days):
        def __init__(self):
            super().__init__()
            self.server = socket.create_server(address)
            opened.append(self.server)

        def close(self):
            self.server.close()

    opened = []
    run = rlplug.train(env=Served, agent="tabular-q", steps=50)
    assert run.summary["mean_return"] == run.evaluate().mean_return == FIRST_20_DAYS
    assert not rlplug.compare(envs=Served, agents=["random", zero], seeds=2, workers=0).failures
    for refused, message in (
        ({"agent": "sb3-sac"}, "cannot run"),
        ({"masks": "legal"}, "no key"),
        ({"wrappers": [lambda env: None]}, "not a gymnasium.Env"),
        ({"eval_every": 10}, "second instance of Served beside the first.*OSError"),
    ):
        with pytest.raises(RlplugError, match=message):
            rlplug.train(**{"env": Served, "agent": "random"} | refused)
    assert {server.fileno() for server in opened} == {-1}


def normalized_pole():
    return NormalizeReward(NormalizeObservation(gymnasium.make("CartPole-v1")))


@pytest.mark.parametrize(
    "problem",
    [
        {"env": normalized_pole},
        {"env": "CartPole-v1", "wrappers": ["NormalizeObservation", "NormalizeReward"]},
    ],
)
def test_normalising_wrappers_keep_their_statistics_and_hide_no_reward(problem):
    straight = rlplug.train(**problem, agent=quick("dqn"), steps=1500)
    rlplug.train(**problem, agent=quick("dqn"), steps=1500, stop_at=700, out="run")
    run = rlplug.resume("run", env=problem["env"])
    assert same_agents(run, straight)
    assert all(row["mean_return"] == row["mean_length"] for row in run.metrics)
    loaded = rlplug.load("run", env=problem["env"])
    assert run.summary["mean_return"] == run.summary["mean_length"] == loaded.evaluate().mean_return
    assert rlplug.evaluate(loaded.agent, episodes=20, **problem).mean_return == run.summary["mean_return"]
    env = loaded.make_env()
    env.reset()
    assert env.get_wrapper_attr("obs_rms").count == pytest.approx(1500 + run.summary["episodes"] + 1, abs=1)
    with pytest.raises(RlplugError, match="trained behind 1 NormalizeObservation"):
        rlplug.evaluate(loaded.agent, "CartPole-v1")


class Lives(OneStep):
    """Three lives of 11 steps, the first of which pays nothing."""

    def __init__(self):
        self.ale = self

    def lives(self):
        return 3 - self.age // 11

    def reset(self, **arguments):
        self.age = 0
        return super().reset(**arguments)

    def step(self, action):
        self.age += 1
        return 0, float(self.age % 11 != 1), self.age == 33, False, {}


@pytest.mark.parametrize(
    "problem", [{"env": Lives, "wrappers": [EpisodicLifeEnv]}, {"env": lambda: EpisodicLifeEnv(Lives())}]
)
@pytest.mark.parametrize("agent", ["tabular-q", "sb3-ppo"])
def test_a_game_of_three_lives_is_one_episode(problem, agent):
    run = rlplug.train(**problem, agent=quick(agent), steps=128)
    assert [row["mean_return"] for row in episode_rows(run)] == [30] * 4
    assert run.evaluate(3).returns == [30] * 3


def test_a_leading_time_limit_replaces_one_beneath_registered_wrappers():
    spec = gymnasium.wrappers.RecordEpisodeStatistics.wrapper_spec(buffer_length=5)
    gymnasium.register(
        "Limited-v0", lambda: Scripted(length=99), max_episode_steps=10, additional_wrappers=(spec,)
    )
    instance = gymnasium.make("Limited-v0")
    for env in ("Limited-v0", instance):
        run = rlplug.train(env=env, wrappers=[{"name": "TimeLimit", "max_episode_steps": 50}], agent="random")
        assert run.summary["mean_length"] == run.metrics[0]["mean_length"] == 50
    assert rlplug.evaluate("random", instance, 1).lengths == [10]


class Dice(rlplug.ModelEnv):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, draw):
        self.draw = draw

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(1.0, 1, float(self.draw(self)), True)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: env.np_random.random() < 1e-9,
        lambda env: random.random() < 1e-9,
        lambda env: np.random.default_rng().random() < 1e-9,
        lambda env: secrets.randbits(50),
    ],
)
def test_outcomes_that_are_drawn_make_no_exact_model(draw):
    with pytest.raises(RlplugError, match="drawn at random"):
        rlplug.solve({"name": Dice, "draw": draw})
    assert rlplug.solve({"name": Dice, "draw": lambda env: 3}).start_value == 3
