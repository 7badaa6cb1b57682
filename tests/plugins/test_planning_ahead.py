"""Strategies that plan ahead, and defaults that follow the rewards' scale."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import RlplugError, Transition


class Lock(gymnasium.Env):
    """Only one sequence of `depth` actions pays 1. A wrong action ends the episode, and pays 0.01."""

    action_space = spaces.Discrete(2)

    def __init__(self, depth=14, shown="index"):
        self.code, self.shown = np.random.default_rng(0).integers(2, size=depth), shown
        sizes = {"reading": (1,), "noisy": (40,)}
        self.observation_space = (
            spaces.Box(-np.inf, np.inf, sizes[shown]) if shown in sizes else spaces.Discrete(depth + 1)
        )

    def show(self, level):
        if self.shown == "reading":
            return np.float32([100 + level / 1000])
        if self.shown == "noisy":
            return np.float32(np.eye(40)[level] + self.np_random.normal(0, 0.003, 40))
        return level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = 0
        return self.show(0), {}

    def step(self, action):
        if action != self.code[self.level]:
            return self.show(self.level), 0.01, True, False, {}
        self.level += 1
        opened = self.level == len(self.code)
        return self.show(self.level), float(opened), opened, False, {}


def openings(run):
    return sum(row["episodes"] * (row["mean_return"] - 0.01) / 0.99 for row in run.metrics if row["episodes"])


@pytest.mark.parametrize(
    ("agent", "shown", "strategy"),
    [
        ("dqn", "reading", "optimistic"),
        ("dqn", "noisy", "ucb"),
        ("tabular-q", "index", "ucb"),
        ("sb3-dqn", "index", "optimistic"),
    ],
)
def test_a_prize_twenty_steps_away_is_found_only_by_planning(agent, shown, strategy):
    env = {"name": Lock, "depth": 20, "shown": shown}
    # The networks do not learn here, so it is the strategy alone that finds the way.
    agent = agent if agent == "tabular-q" else quick(agent, learning_starts=10**6)
    planning, present = (
        rlplug.train(
            env=env,
            agent=agent,
            exploration={"name": strategy, "plan_ahead": plans},
            steps=1500,
            eval_episodes=0,
        )
        for plans in (True, False)
    )
    assert openings(planning) > 0.99
    assert openings(present) < 0.01


SMALL_DQN = {"name": "dqn", "net_arch": [32], "train_freq": 2}


# With returns of several steps, dqn's values stay up to about 0.06 off here even after twice the steps.
@pytest.mark.parametrize(
    ("agent", "tolerance"), [("tabular-q", 0.03), (SMALL_DQN | {"n_steps": 1}, 0.03), (SMALL_DQN, 0.08)]
)
def test_returns_and_q_values_are_those_of_the_true_reward_while_the_bonus_is_large(agent, tolerance):
    strategy = {"name": "optimistic", "weight": 1.0}
    run = rlplug.train(
        env={"name": Lock, "depth": 6}, agent=agent, exploration=strategy, gamma=0.9, steps=4000
    )
    assert run.summary["mean_return"] == 1
    assert all(0.0099 < row["mean_return"] <= 1 for row in run.metrics if row["episodes"])
    for level, right in enumerate(Lock(6).code):
        q = run.agent.q_values(level)
        assert [q[right], q[1 - right]] == pytest.approx([0.9 ** (5 - level), 0.01], abs=tolerance)


class Seeking(rlplug.Exploration):
    """Paid for reaching the fourth level, which pays no reward."""

    def step_bonus(self, transition, visits):
        return float(transition.next_obs == 4 and not transition.terminated)

    def select(self, choice):
        self.seen = choice.q
        return int(choice.q.argmax())


def test_an_outside_strategy_sees_the_discounted_sum_of_its_own_bonuses():
    run = rlplug.train(
        env={"name": Lock, "depth": 5}, agent="tabular-q", exploration=Seeking, gamma=0.5, steps=600
    )
    agent, first = run.agent, Lock(5).code[0]
    agent.explore(0)
    assert agent.q_values(0)[first] == pytest.approx(0.5**4, abs=1e-4)
    assert (agent.explorer.strategy().seen - agent.q_values(0))[[first, 1 - first]] == pytest.approx(
        [0.5**3, 0]
    )


@pytest.mark.parametrize("bonus", [np.nan, None])
def test_a_bonus_that_is_no_number_is_refused(bonus):
    broken = type("Broken", (Seeking,), {"step_bonus": lambda *_: bonus})
    with pytest.raises(RlplugError, match=r"Broken\.step_bonus should give a finite number"):
        rlplug.train(env=Lock, agent="tabular-q", exploration=broken, steps=5)


def test_idling_does_not_outbid_the_way_to_breakfast():
    runs = [
        rlplug.train(
            env="breakfastcoffee",
            agent="tabular-q",
            exploration="ucb",
            steps=20_000,
            seed=seed,
            eval_episodes=0,
        )
        for seed in range(5)
    ]
    assert [run.summary["regret"] for run in runs] == pytest.approx([0] * 5, abs=0.4)


def test_an_action_that_is_never_legal_lures_nobody():
    agent = rlplug.train(
        env=Scripted(spaces.Discrete(1), mask=[1, 0]), agent="tabular-q", exploration="ucb", steps=300
    ).agent
    assert agent.explorer.bonuses.lookahead.values(0)[0] < 5


def test_parallel_environments_resume_exactly_while_their_places_are_merged():
    settings = {
        "env": "CartPole-v1",
        "agent": quick("dqn", n_envs=3),
        "exploration": "ucb",
        "eval_episodes": 0,
    }
    unbroken = rlplug.train(**settings, steps=900)
    counts = unbroken.agent.explorer.state_dict()["counts"]
    assert len(counts) <= 256
    assert counts.sum() == 900
    rlplug.train(**settings, steps=900, stop_at=450, out="run")
    assert same_agents(rlplug.resume("run"), unbroken)


@pytest.mark.parametrize("strategy", ["softmax", "optimistic", "ucb"])
@pytest.mark.parametrize("agent", ["tabular-q", quick("dqn", learning_starts=0, learning_rate=0.02)])
@pytest.mark.parametrize("unit", [500, 1e-4])
def test_defaults_find_the_better_of_two_sure_rewards_of_any_size(strategy, agent, unit):
    for better in (0, 1):  # one of which is not the first to be tried
        pay = lambda env, action: {"reward": unit * (1 + (action == better))}  # noqa: B023, E731
        env = Scripted(spaces.Discrete(1), length=1, script=pay)
        run = rlplug.train(env=env, agent=agent, exploration=strategy, steps=300, eval_episodes=0)
        assert run.agent.act(0) == better


def test_a_temperature_that_is_given_is_in_units_of_q_and_the_default_in_rewards():
    def odds(**options):
        table = {"name": "tabular-q", "initial_q": [[500, 1000]], "learning_rate": 0}
        agent = rlplug.make_agent(
            table, Scripted(spaces.Discrete(1)), exploration={"name": "softmax", **options}
        )
        ends = {"next_obs": 0, "terminated": True, "truncated": False}
        agent.observe(Transition(obs=0, action=0, action_index=0, reward=-2000.0, **ends))
        worse, better = agent.explorer.probabilities(0, None, agent.q_values)
        return np.log(better / worse)

    assert odds(temperature=250) == pytest.approx(2)
    assert odds() == pytest.approx(500 / 2000)


def test_a_run_stored_before_planning_goes_on_without_it():
    settings = {"env": "CartPole-v1", "steps": 300, "eval_episodes": 0}
    settings["agent"] = {"name": "tabular-q", "fit_bins": False}
    settings["exploration"] = {"name": "optimistic", "plan_ahead": False}
    rlplug.train(**settings, stop_at=100, out="run")
    record = json.loads(Path("run/run.json").read_text())
    del record["config"]["exploration"]["plan_ahead"], record["config"]["exploration"]["weight"]
    Path("run/run.json").write_text(json.dumps(record))
    assert same_agents(rlplug.resume("run"), rlplug.train(**settings))
    assert rlplug.load("run").agent.q_values(np.float32([4, 0, 0, 0])) == pytest.approx([100, 100])


def test_tune_leaves_alone_the_relative_option_that_a_given_one_replaces():
    agent, strategy = (
        {"name": "tabular-q", "exponent": 1, "double": False},
        {"name": "softmax", "temperature": 1},
    )
    with pytest.raises(RlplugError, match="nothing to tune"):
        rlplug.tune(env=Lock, agent=agent, exploration=strategy, steps=20, workers=0)
