"""tabular-q on readings of any scale, on rare prizes, and on a prize far from a small one."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, same_agents


class Gauge(gymnasium.Env):
    """Say whether a reading is in the upper half of its range. At first it may keep to a small part of that."""

    action_space = spaces.Discrete(2)

    def __init__(self, low, high, bound=np.inf, wild=0.0, narrow_steps=0, nested=False):
        self.low, self.high, self.wild, self.narrow_steps, self.steps = low, high, wild, narrow_steps, 0
        box, self.nested = spaces.Box(-bound, bound, (1,), np.float64), nested
        self.observation_space = spaces.Dict(mode=spaces.Discrete(2), reading=box) if nested else box

    def show(self, share):
        reading = np.array([self.low + share * (self.high - self.low)])
        return {"mode": 1, "reading": reading} if self.nested else reading

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.share = self.np_random.random() * (0.01 if self.steps < self.narrow_steps else 1)
        return self.show(1e9 if self.np_random.random() < self.wild else self.share), {}

    def step(self, action):
        self.steps += 1
        return self.show(0), float(action == (self.share > 0.5)), True, False, {}


@pytest.mark.parametrize(
    "gauge",
    [
        {"low": 95, "high": 105},
        {"low": 0, "high": 0.04},
        {"low": 0, "high": 3000},
        {"low": 1.7e9, "high": 1.7e9 + 60, "nested": True},
        {"low": 101, "high": 111, "bound": 1000},
        {"low": 95, "high": 105, "wild": 0.02},
        {"low": 95, "high": 105, "narrow_steps": 300},
    ],
    ids=str,
)
def test_bins_follow_the_readings(gauge):
    rlplug.train(env={"name": Gauge, **gauge}, agent="tabular-q", steps=2500, eval_episodes=0, out="run")
    agent, shares = rlplug.load("run").agent, np.linspace(0, 1, 100)
    assert np.mean([agent.act(Gauge(**gauge).show(share)) == (share > 0.5) for share in shares]) > 0.9
    assert all(update.key in agent.rows() for update in agent.first_updates())


@pytest.mark.parametrize(("bound", "options"), [(np.inf, {"fit_bins": False}), (30, {})])
def test_declared_bins_stay_if_asked_or_if_their_bounds_are_fair(bound, options):
    env = {"name": Gauge, "low": -20, "high": 25, "bound": bound}
    agent = rlplug.train(env=env, agent={"name": "tabular-q", **options}, steps=1500, eval_episodes=0).agent
    assert all(agent.key(obs) == agent.task.key(obs) for obs in np.linspace([-20], [25], 9))


class Prices(gymnasium.Env):
    """Name which of three price lists is shown. So many noisy numbers never recur together."""

    action_space = spaces.Discrete(3)

    def __init__(self, dtype):
        self.observation_space = spaces.Box(0, 1000, (6, 5), dtype)
        self.lists = np.random.default_rng(0).uniform(100, 900, (3, 6, 5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(3)
        self.obs = self.np_random.normal(self.lists[self.shown], 15).astype(self.observation_space.dtype)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.shown), True, False, {}


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_many_noisy_numbers_share_a_few_cells_which_export_finds_too(dtype):
    run = rlplug.train(env={"name": Prices, "dtype": dtype}, agent="tabular-q", steps=3000, eval_episodes=50)
    assert run.summary["mean_return"] == 1 and run.summary["states"] <= 20
    rlplug.export(run, "policy.onnx")  # which refuses a graph that chooses otherwise


def test_whole_numbers_that_recur_keep_a_row_each():
    env = Scripted(spaces.Box(0, 999, (1,), np.int64))
    agent = rlplug.train(env=env, agent="tabular-q", steps=20_000, stop_at=1500, eval_episodes=0).agent
    assert agent.key(np.array([517])) == (517,)


@pytest.mark.parametrize("offset", [-1000, 1000])
def test_values_reach_their_true_level_where_nothing_terminates(offset):
    def pay(env, action):
        return {"reward": offset + action, "terminated": False, "truncated": env.age == 10}

    env = Scripted(spaces.Discrete(3), length=10, script=pay)
    agent = rlplug.train(env=env, agent="tabular-q", steps=8000, eval_episodes=0).agent
    best = (offset + 1) / (1 - 0.99)
    assert agent.q_values(0) == pytest.approx([best - 1, best], rel=1e-4)
    assert [*map(agent.act, range(3))] == [1, 1, 1]


def test_a_run_resumes_exactly_before_its_bins_move():
    settings = {"env": {"name": Gauge, "low": 95, "high": 105, "narrow_steps": 300}, "steps": 900}
    settings |= {"agent": "tabular-q", "eval_episodes": 0}
    rlplug.train(**settings, stop_at=250, out="run")
    assert same_agents(rlplug.resume("run", env=Gauge), rlplug.train(**settings))


class Gamble(rlplug.ModelEnv):
    """A sure 1, or 200 with chance 0.01. The prize comes at once, or a step later."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, delayed):
        self.delayed = delayed

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        if state == 1 or action == 0:
            return [(1.0, 0, 200.0 if state else 1.0, True)]
        return [(0.99, 0, 0.0, True), (0.01, 1, 0.0, False) if self.delayed else (0.01, 0, 200.0, True)]


@pytest.mark.parametrize("delayed", [False, True])
def test_a_rare_prize_gets_its_true_value(delayed):
    env = {"name": Gamble, "delayed": delayed}
    runs = [
        rlplug.train(env=env, agent="tabular-q", steps=400_000, seed=s, eval_episodes=0) for s in range(5)
    ]
    assert [run.agent.q_values(0)[1] for run in runs] == pytest.approx([2] * 5, abs=0.3)


class Chain(gymnasium.Env):
    """Going left at the start pays 0.01, and going right at the far end pays 1. It has no model."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        reward = {(0, 0): 0.01, (19, 1): 1.0}.get((self.place, action), 0.0)
        self.place = min(max(self.place + 2 * int(action) - 1, 0), 19)
        return self.place, reward, False, False, {}


def test_a_small_reward_at_the_start_does_not_hide_the_far_end():
    run = rlplug.train(
        env={"name": Chain, "max_episode_steps": 29}, agent="tabular-q", steps=12_000, eval_episodes=1
    )
    assert run.summary["mean_return"] == 10


class Dial(rlplug.ModelEnv):
    """A model whose two states read 100 and 101, and want different actions."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def starts(self):
        return [(0.5, 0), (0.5, 1)]

    def observation(self, state):
        return np.float32([100 + state])

    def outcomes(self, state, action):
        return [(1.0, state, float(action == state), True)]


@pytest.mark.parametrize("strategy", [None, "ucb"])
def test_the_compiled_loop_fits_its_bins_to_the_model(strategy):
    summary = rlplug.train(
        env=Dial, agent="tabular-q", exploration=strategy, steps=1000, eval_episodes=20
    ).summary
    assert (summary["loop"], summary["mean_return"]) == ("compiled", 1)


class Hoard(rlplug.ModelEnv):
    """Selling pays 1 and empties the shelf. Hoarding pays nothing, and its fullest shelf comes as time runs out."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def starts(self):
        return [(1.0, 0)]

    def outcomes(self, state, action):
        return [(1.0, min(state + 1, 3), 0.0, False)] if action else [(1.0, 0, 1.0, False)]


def test_optimism_about_a_state_past_the_time_limit_does_not_last():
    settings = {
        "env": {"name": Hoard, "max_episode_steps": 3},
        "gamma": 0.8,
        "steps": 3000,
        "eval_episodes": 1,
    }
    settings["exploration"] = {"name": "optimistic", "initial_value": 50, "epsilon": 0.2}

    class Stepping(type(rlplug.make_agent("tabular-q", Hoard))):
        def observe(self, transition):
            super().observe(transition)

    compiled, stepped = (rlplug.train(agent=agent, **settings) for agent in ("tabular-q", Stepping))
    assert compiled.summary["mean_return"] == 3
    assert compiled.agent.q_values(0) == pytest.approx([5, 4], abs=0.1)
    assert np.array_equal(compiled.agent.table.q[:3], stepped.agent.table.q[:3])


def test_a_high_table_comes_down_quickly_in_an_endless_model():
    run = rlplug.train(
        env={"name": Hoard, "max_episode_steps": 50}, agent="tabular-q", steps=2000, eval_episodes=1
    )
    assert (run.config["exploration"]["initial_value"], run.summary["regret"]) == pytest.approx((100, 0))
