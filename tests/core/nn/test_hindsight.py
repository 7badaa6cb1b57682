"""Hindsight replay, held to what each sampled row must be by the episodes that were played."""

import itertools
import json
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import same_agents
from rlplug import RlplugError, Task, Transition, nn
from rlplug.authoring.sameness import same
from rlplug.contracts.goal_functions import GoalFunctions
from rlplug.runs.tensors import read_state, write_state

REAL_GOAL = 999
PLAYS = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from(["on"] * 5 + ["terminated", "truncated", "dropped"])),
    min_size=1,
    max_size=30,
)


def pays(achieved, desired, info):
    return 1000.0 * np.ravel(desired)[0] + np.ravel(achieved)[0] + info["toll"][0]


def ends(achieved, desired, info):
    return np.array_equal(achieved, desired)


def task_of(categorical=False, **more):
    goal = spaces.Discrete(1000) if categorical else spaces.Box(0, 1000, (1,))
    space = spaces.Dict(a=spaces.Discrete(2), achieved_goal=goal, b=spaces.Box(0, 1), desired_goal=goal)
    return Task(space, spaces.Discrete(2), goal_functions=lambda: GoalFunctions(pays, ends), **more)


def played(play, categorical=False):
    """Return transitions by the number that they start from. Each observation achieves a new number."""

    def obs(number):
        goals = [value if categorical else np.float32([value]) for value in (number, REAL_GOAL)]
        return {"a": 1, "achieved_goal": goals[0], "b": np.float32([0.5]), "desired_goal": goals[1]}

    numbers, latest, transitions = itertools.count(), {}, {}
    for env_index, end in play:
        start, following = latest.pop(env_index) if env_index in latest else next(numbers), next(numbers)
        if end == "on":
            latest[env_index] = following
        info = {"toll": np.array([start / 64]), "simulator": object()}
        transitions[start] = Transition(
            obs=obs(start),
            action=0,
            action_index=start % 2,
            reward=pays(following, REAL_GOAL, info),
            next_obs=obs(following),
            terminated=end == "terminated",
            truncated=end == "truncated",
            env_index=env_index,
            info=info,
        )
    return transitions


def onwards(transitions, start):
    while start in transitions:
        yield transitions[start]
        start = reached(transitions[start])


def reached(transition):
    return int(np.ravel(transition.next_obs["achieved_goal"])[0])


def goals_in(inputs):
    """Return each row's achieved and desired goal, and check that the parts around them are untouched."""
    if inputs.codes.shape[1] == 3:
        assert (inputs.codes[:, 0] == 1).all() and (inputs.numbers == 0.5).all()
        return (inputs.codes[:, 1:] - [2, 1002]).tolist()
    assert (inputs.codes == 1).all() and (inputs.numbers[:, 1] == 0.5).all()
    return inputs.numbers[:, [0, 2]].tolist()


def replay_of(task, capacity=100, **options):
    return nn.Replay(task, capacity, np.random.default_rng(0), gamma=0.5, n_envs=2, hindsight=True, **options)


@settings(max_examples=40)
@given(PLAYS, st.integers(1, 3), st.sampled_from([1, 7, 100]), st.sampled_from([None, 0.5]), st.booleans())
def test_each_row_has_its_real_goal_or_one_that_its_episode_went_on_to_achieve(
    play, n_steps, capacity, exponent, categorical
):
    replay = replay_of(task_of(categorical), capacity, n_steps=n_steps, priority_exponent=exponent)
    transitions = played(play, categorical)
    for transition in transitions.values():
        replay.add(transition)
    batch = replay.sample(60, reward_unit=4)
    for row, ((start, goal), following) in enumerate(zip(goals_in(batch.obs), goals_in(batch.next_obs))):
        rest = [*onwards(transitions, start)]
        assert goal in [REAL_GOAL, *map(reached, rest)]
        taken = rest[: n_steps if goal == REAL_GOAL else 1]
        rewards = [0.5**k * pays(reached(step), goal, step.info) for k, step in enumerate(taken)]
        assert batch.reward[row] == sum(rewards) / 4 and batch.action[row] == start % 2
        if taken[-1].terminated or reached(taken[-1]) == goal:
            assert batch.discount[row] == 0
        else:
            assert batch.discount[row] == 0.5 ** len(taken) and following == [reached(taken[-1]), goal]


def test_goals_are_drawn_evenly_from_the_rest_of_the_episode_once_it_has_ended():
    replay = replay_of(task_of(), n_sampled_goal=3000)
    *going_on, last = played([(0, "on"), (0, "on"), (0, "truncated")]).values()
    for transition in going_on:
        replay.add(transition)
    assert {goal for _, goal in goals_in(replay.sample(50).obs)} == {REAL_GOAL}
    replay.add(last)
    counts = Counter(goal for start, goal in goals_in(replay.sample(9000).obs) if start == 0)
    assert [counts[goal] for goal in (1, 2, 3)] == pytest.approx([1000] * 3, rel=0.12)


def test_four_rows_in_five_are_relabelled_and_keep_their_penalty():
    task, scale = task_of(multipliers=np.array([1.0])), nn.RewardScale()
    replay = replay_of(task, reward_scale=scale)
    [transition] = played([(0, "truncated")]).values()
    transition.costs, transition.reward = np.array([2.0]), transition.reward - 2
    replay.add(transition)
    task.multipliers[0] = 3
    counts = Counter(replay.sample(5000).reward.tolist())
    assert counts == pytest.approx({1001 - 6: 4000, 999_001 - 6: 1000}, rel=0.1)
    assert not same(scale.state_dict(), nn.RewardScale().state_dict())


def test_an_episode_that_never_ends_is_relabelled_in_parts():
    replay = replay_of(task_of(), 2000)
    for transition in played([(0, "on")] * 1000).values():
        transition.reward = pays(reached(transition), REAL_GOAL, transition.info)
        replay.add(transition)
    assert any(goal != REAL_GOAL for _, goal in goals_in(replay.sample(20).obs))


@settings(max_examples=20)
@given(PLAYS, st.integers(0, 30), st.sampled_from([7, 100]), st.booleans())
def test_a_replay_saved_within_episodes_relabels_them_alike(tmp_path, play, pause, capacity, categorical):
    straight, paused, loaded = (replay_of(task_of(categorical), capacity, n_steps=2) for _ in range(3))
    for index, transition in enumerate(played(play, categorical).values()):
        if index == pause % len(play):
            write_state(tmp_path / "replay", paused.state_dict(), resumable=True)
            (paused := loaded).load_state_dict(read_state(tmp_path / "replay", resumable=True))
        for replay in (straight, paused):
            replay.add(transition)
        first, second = straight.sample(8), paused.sample(8)
        assert goals_in(first.obs) == goals_in(second.obs) and same(first.reward, second.reward)


def test_a_step_that_the_functions_contradict_keeps_its_goal_and_many_are_refused():
    replay = replay_of(task_of())
    *few, last = played([(0, "truncated")] * 11).values()
    for transition in few:
        transition.reward *= 10
        replay.add(transition)
    assert {goal for _, goal in goals_in(replay.sample(50).obs)} == {REAL_GOAL}
    last.reward = 5.0
    with pytest.raises(
        RlplugError, match=r"11 of 11 steps: compute_reward gave .* reward was 5.*hindsight=false"
    ):
        replay.add(last)


class Line(gymnasium.Env):
    """A walk to a place that is drawn for each episode. Its reward needs `info`."""

    observation_space = spaces.Dict(achieved_goal=spaces.Box(-9, 9), desired_goal=spaces.Box(-9, 9))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1) if continuous else spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = np.float32([0]), np.float32([self.np_random.integers(-3, 4)]), 0
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place, self.steps = self.place + np.float32(action), self.steps + 1
        info = {"effort": float(np.abs(action).sum())}
        reward = self.compute_reward(self.place, self.goal, info)
        return {"achieved_goal": self.place, "desired_goal": self.goal}, reward, False, self.steps == 7, info

    def compute_reward(self, achieved, desired, info):
        return -float(abs(achieved - desired)[0] > 0.5) - 0.1 * info["effort"]


class Stateful(Line):
    def compute_reward(self, achieved, desired, info):
        return float(self.place[0])


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class DoubledThroughout(Doubled):
    def compute_reward(self, *arguments):
        return 2 * self.env.get_wrapper_attr("compute_reward")(*arguments)


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("CartPole-v1", {}, "no Dict with achieved_goal and desired_goal"),
        (Line, {"wrappers": [Doubled]}, "a wrapper that changes rewards or goals"),
        (Stateful, {}, "may depend on its arguments only"),
        (Line, {"memory": True}, "does not work with memory"),
    ],
)
def test_it_is_off_where_it_would_be_wrong_and_refused_if_asked_for(env, settings, reason):
    assert rlplug.make_agent("dqn", env, **settings).config.hindsight is False
    with pytest.raises(RlplugError, match=reason):
        rlplug.make_agent({"name": "dqn", "hindsight": True}, env, **settings)


@pytest.mark.parametrize(("name", "n_envs"), [("dqn", 3), ("sac", 1)])
def test_it_is_on_with_the_protocol_and_resumes_exactly(name, n_envs):
    env = {"name": Line, "continuous": name == "sac"}
    agent = {"name": name, "n_envs": n_envs, "net_arch": [8], "batch_size": 8}
    options = {"env": env, "wrappers": [DoubledThroughout], "agent": agent, "steps": 300, "eval_episodes": 0}
    straight = rlplug.train(**options)
    assert straight.config["agent"]["hindsight"] is True
    rlplug.train(**options, stop_at=150, out="run")
    objects = {"env": Line, "wrappers": [DoubledThroughout]}
    assert rlplug.load("run", **objects).agent.config.hindsight
    assert same_agents(rlplug.resume("run", **objects), straight)
    assert straight.agent.replay.hindsight.columns.relabelled.sum() > 250


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_run_that_was_stored_without_the_option_goes_on_without_it(name):
    env = {"name": Line, "continuous": name == "sac"}
    rlplug.train(env=env, agent={"name": name, "hindsight": False}, steps=14, eval_episodes=0, out="run")
    record = json.loads(Path("run/run.json").read_text())
    del record["config"]["agent"]["hindsight"], record["config"]["agent"]["n_sampled_goal"]
    Path("run/run.json").write_text(json.dumps(record))
    assert rlplug.resume("run", env=Line, steps=28).agent.replay.hindsight is None


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_it_relabels_the_steps_of_a_vector_environment(mode):
    def build(num_envs):
        return gymnasium.vector.SyncVectorEnv([lambda: Line(continuous=True)] * num_envs, autoreset_mode=mode)

    agent = {"name": "sac", "n_envs": 3, "learning_starts": 200}
    batch = rlplug.train(env=build, agent=agent, steps=105, eval_episodes=0).agent.replay.sample(200)
    places, goals = batch.next_obs.numbers.T
    relabelled = goals != goals.round()
    expected = -1.0 * (abs(places - goals) > 0.5) - 0.1 * abs(batch.action[:, 0])
    assert relabelled.mean() > 0.6 and batch.reward[relabelled] == pytest.approx(
        expected[relabelled], abs=1e-6
    )
