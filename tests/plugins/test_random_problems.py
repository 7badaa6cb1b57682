"""A slice of the random problems on which the defaults are judged, and the centring that some of them need."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from random_problems import RandomProblem

import rlplug
from helpers import Scripted
from rlplug import Transition, Transitions, nn


def test_the_exact_score_agrees_with_played_episodes():
    problem = RandomProblem(5)  # its observations are discrete
    tables = [
        dict(zip(problem.labels, choices)) for choices in np.random.default_rng(0).integers(2, size=(3, 12))
    ]
    scores = [problem.score(table.get) for table in tables]
    returns = [
        rlplug.evaluate(lambda obs, mask, t=table: int(t[obs]), problem, episodes=2000).mean_return
        for table in tables
    ]
    # A score is the return on another scale, so both put the third policy at the same place between the other two.
    place = [(values[2] - values[0]) / (values[1] - values[0]) for values in (scores, returns)]
    assert place[0] == pytest.approx(place[1], abs=0.15)


@pytest.mark.parametrize(
    ("agent", "number"), [("tabular-q", 2000), ("dqn", 2002), ("ppo", 2003), ("sac", 2004)]
)
def test_defaults_reach_the_optimum(agent, number):
    problem = RandomProblem(number, continuous=agent == "sac")
    run = rlplug.train(env=problem, agent=agent, steps=10_000, eval_episodes=0, diagnose=False)
    assert problem.score(run.agent.act) >= 0.9


def test_a_large_constant_in_every_reward_hides_neither_the_best_action_nor_its_value():
    def script(env, action):
        return {"reward": 1000.0 + action}

    env = Scripted(spaces.Discrete(1), length=1, script=script)
    agent = rlplug.train(env=env, agent={"name": "dqn", "net_arch": [16]}, steps=3000, eval_episodes=0).agent
    assert agent.q_values(0) == pytest.approx([1000, 1001], abs=0.02)


def episodes_of(lengths_and_ends, rng):
    for length, terminates in lengths_and_ends:
        for age in range(1, length + 1):
            ends = age == length
            yield 500 + rng.normal(), ends and terminates, ends and not terminates


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(2, 4), st.booleans()), min_size=2, max_size=5))
def test_rewards_are_centred_only_where_no_policy_could_gain_by_the_offset(episodes):
    singly, batched = nn.RewardScale(), nn.RewardScale()
    fields = dict.fromkeys(("obs", "action", "action_index", "next_obs"), 0)
    for reward, terminated, truncated in episodes_of(episodes, np.random.default_rng(0)):
        step = {"reward": reward, "terminated": terminated, "truncated": truncated, "env_index": 2}
        singly.observe(Transition(**fields, **step))
        batched.observe_arrays(
            Transitions(**fields, **{name: np.array([value]) for name, value in step.items()})
        )
    singly.refresh(), batched.refresh()
    ends = {length for length, terminates in episodes if terminates}
    outlasts = any(length >= end for length, terminates in episodes for end in ends if not terminates)
    is_harmless = len(ends) <= 1 and not outlasts
    assert (singly.offset, singly.unit) == pytest.approx((batched.offset, batched.unit))
    assert 490 < singly.offset < 503 and singly.unit < 5 if is_harmless else singly.offset == 0
