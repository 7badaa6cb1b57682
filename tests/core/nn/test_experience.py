"""Replays and rollouts, held to returns that are worked out step by step."""

import itertools
import sys

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from helpers import python
from rlplug import RlplugError, Task, Transition, nn
from rlplug.authoring.sameness import same
from rlplug.runs.tensors import read_state, write_state

TASK = Task(spaces.Box(0, 1e4, (1,)), spaces.Discrete(3))
STEPS = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from(["on", "on", "on", "terminated", "truncated", "dropped"])),
    min_size=1,
    max_size=40,
)


def step(obs, next_obs, **fields):
    defaults = {"action": 0, "action_index": 0, "reward": 0.0, "terminated": False, "truncated": False}
    return Transition(obs=obs, next_obs=next_obs, **defaults | fields)


def played(steps):
    """Transitions of three parallel environments. Each observation is a new number. A dropped episode ends unannounced."""
    numbers, latest, transitions = itertools.count(), {}, []
    for index, (copy, end) in enumerate(steps):
        obs = latest.pop(copy) if copy in latest else next(numbers)
        after = next(numbers)
        if end == "on":
            latest[copy] = after
        ends = {"terminated": end == "terminated", "truncated": end == "truncated"}
        fields = {
            "reward": 1.0 + index,
            "action_index": index % 3,
            "action": [index, -index],
            "env_index": copy,
        }
        transitions.append(step(np.float32([obs]), np.float32([after]), **fields, **ends))
    return transitions


def onwards(transitions, obs):
    """The rest of the episode from the observation `obs`."""
    by_start = {int(t.obs[0]): t for t in transitions}
    while obs in by_start:
        yield by_start[obs]
        obs = int(by_start[obs].next_obs[0])


def through_a_file(part, fresh, tmp_path):
    write_state(tmp_path / "part", part.state_dict(), resumable=True)
    fresh.load_state_dict(read_state(tmp_path / "part", resumable=True))
    return fresh


def replay_of(task=TASK, capacity=100, **options):
    return nn.Replay(task, capacity, np.random.default_rng(0), **{"gamma": 0.5} | options)


@given(STEPS, st.integers(1, 4), st.sampled_from([1, 7, 100]), st.sampled_from([None, 0.5]), st.booleans())
def test_n_step_returns_stay_in_their_episode_and_environment(steps, n_steps, capacity, exponent, vectors):
    shape = (2,) if vectors else None
    replay = replay_of(
        capacity=capacity, n_steps=n_steps, n_envs=3, priority_exponent=exponent, action_shape=shape
    )
    transitions = played(steps)
    for transition in transitions:
        replay.add(transition, cut=transition.reward % 5 == 0)
    batch = replay.sample(200, reward_unit=4)
    for row, obs in enumerate(batch.obs.numbers[:, 0].tolist()):
        first, *rest = onwards(transitions, obs)
        taken = [first, *itertools.takewhile(lambda t: t.reward % 5, rest)][:n_steps]
        assert same(batch.action[row], first.action if vectors else first.action_index)
        assert batch.reward[row] == sum(0.5**k * t.reward for k, t in enumerate(taken)) / 4
        assert batch.discount[row] == (0 if taken[-1].terminated else 0.5 ** len(taken))
        assert taken[-1].terminated or batch.next_obs.numbers[row] == taken[-1].next_obs
    assert capacity < 100 or len({*batch.slot}) > 0.8 * len(transitions)


@given(STEPS, st.integers(0, 40), st.sampled_from([7, 100]), st.sampled_from([None, 0.5]))
def test_a_replay_saved_within_episodes_goes_on_exactly(tmp_path, steps, pause, capacity, exponent):
    def fresh():
        return replay_of(capacity=capacity, n_steps=3, n_envs=3, priority_exponent=exponent)

    straight, paused = fresh(), fresh()
    for index, transition in enumerate(played(steps)):
        if index == pause % len(steps):
            paused = through_a_file(paused, fresh(), tmp_path)
        for replay in (straight, paused):
            replay.add(transition)
            batch = replay.sample(3, reuse=True)
            if exponent:
                replay.reprioritize(batch, batch.reward)
    assert same(straight.state_dict(), paused.state_dict())


def test_an_open_episode_that_does_not_go_on_after_loading_counts_as_truncated(tmp_path):
    replay = replay_of(n_steps=5)
    first = replay.add(step([1], [2], reward=1.0))
    replay = through_a_file(replay, replay_of(n_steps=5), tmp_path)
    replay.add(step([7], [8], reward=100.0))
    batch = replay.take([first])
    assert (batch.reward, batch.discount, batch.next_obs.numbers) == (1, 0.5, 2)


def test_priorities_set_how_often_and_how_heavily_a_transition_counts():
    replay = replay_of(priority_exponent=0.5)
    slots = [replay.add(step([0], [0], terminated=True)) for _ in range(3)]
    replay.reprioritize(replay.take(slots), [1.0, -4.0, 25.0])
    batch = replay.sample(8000)
    assert np.bincount(batch.slot) / 8000 == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.002)
    assert [batch.weight[batch.slot == slot][0] for slot in slots] == pytest.approx(
        [1, 1 / 2, 1 / 5], abs=0.002
    )


def test_masks_come_back_and_a_dead_end_is_not_bootstrapped():
    replay = replay_of(Task(spaces.Discrete(3), spaces.Discrete(2), mask_source="info"))
    slots = [
        replay.add(step(0, 1, mask=[1, 0], next_mask=[0, 1])),
        replay.add(step(1, 2, mask=[0, 1], next_mask=[0, 0], truncated=True)),
    ]
    batch = replay.take(slots)
    assert same([batch.mask, batch.next_mask, batch.discount], [[[1, 0], [0, 1]], [[0, 1], [1, 1]], [0.5, 0]])


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1, (2,), np.float16),
        spaces.Box(0, 9, (2, 2), np.int64),
        spaces.Dict(
            view=spaces.Box(0, 1, (2, 12, 12), np.float16),
            cell=spaces.Discrete(5, start=3),
            x=spaces.Box(0, 1),
        ),
    ],
)
def test_a_network_sees_stored_observations_as_it_sees_fresh_ones(space, tmp_path):
    task = Task(space, spaces.Discrete(2))
    space.seed(0)
    seen, replay = [space.sample() for _ in range(5)], replay_of(task)
    slots = [replay.add(step(*pair)) for pair in itertools.pairwise(seen)]
    batch = through_a_file(replay, replay_of(task), tmp_path).take(slots)
    network = nn.Network(task, 2, np.random.default_rng(0), net_arch=[4], device="cpu")
    assert same([network(batch.obs), network(batch.next_obs)], [network(seen[:-1]), network(seen[1:])])


def test_a_replay_feeds_its_normalizer_each_observation_once():
    normalizer = nn.Normalizer(1)
    replay = replay_of(capacity=2000, normalizer=normalizer)
    for number in range(1200):
        replay.add(step([number], [number + 1]))
        if number % 600 == 599:
            replay.sample(1)
    assert normalizer(np.array([[600 + np.arange(1201).std()]])) == pytest.approx(1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may copy a block of memory to enlarge it")
def test_a_wide_replay_peaks_near_what_it_stores_when_it_grows_is_saved_and_is_loaded():
    script = """
import re, sys, numpy as np, gymnasium, pathlib, rlplug
from rlplug import nn
from rlplug.runs.tensors import read_state, write_state

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

task = rlplug.Task(gymnasium.spaces.Box(0, 1, (10_000,)), gymnasium.spaces.Discrete(2))
replay, path, before = nn.Replay(task, 10**6, np.random.default_rng(0), gamma=1), pathlib.Path("state"), peak()
if path.exists():
    replay.load_state_dict(state := read_state(path, resumable=True))
for _ in range(8200 - replay.written):
    obs = np.ones(10_000, np.float32)
    replay.add(rlplug.Transition(obs=obs, action=0, action_index=0, reward=0, next_obs=obs, terminated=True, truncated=False))
write_state(path, replay.state_dict(), resumable=True)
print((peak() - before) / (8200 * 40_000))
"""
    for stage in ("growing", "loading"):
        assert 1 <= float(python("-c", script).stdout) < 1.35, stage


@given(STEPS, st.sampled_from([0, 0.7, 1]))
def test_advantages_are_the_discounted_sum_of_errors(tmp_path, steps, gae_lambda):
    def fresh():
        return nn.Rollout(TASK, len(steps), gamma=0.9, action_shape=(2,))

    rollout, transitions = fresh(), played(steps)
    rollout.add(step([5000], [0], action=[0, 0]))
    rollout.clear()
    for index, transition in enumerate(transitions):
        if index == len(steps) // 2:
            rollout = through_a_file(rollout, fresh(), tmp_path)
        assert not rollout.full
        rollout.add(transition)
    advantages, returns = rollout.advantages(lambda obs: np.sin(obs.numbers), gae_lambda, reward_unit=2)

    def error(t):
        return t.reward / 2 + 0.9 * np.sin(t.next_obs[0]) * (not t.terminated) - np.sin(t.obs[0])

    truth = [
        sum((0.9 * gae_lambda) ** k * error(t) for k, t in enumerate(onwards(transitions, int(first.obs[0]))))
        for first in transitions
    ]
    assert advantages == pytest.approx(truth, rel=1e-5, abs=1e-5)
    assert returns - advantages == pytest.approx([np.sin(t.obs[0]) for t in transitions], abs=1e-6)
    assert same(rollout.take().action, [t.action for t in transitions])
    assert same(rollout.take([-1]).obs.numbers, [transitions[-1].obs])


def test_a_rollout_feeds_a_network_whether_or_not_it_normalizes():
    rollout, rng = nn.Rollout(TASK, 2, gamma=1), np.random.default_rng(0)
    rollout.add(step([2], [4]))
    rollout.add(step([4], [9]))
    raw, normalized = (nn.Network(TASK, 1, rng, normalize=normalize) for normalize in (False, True))
    rollout.feed(raw.normalizer)
    rollout.feed(normalized.normalizer)
    assert raw.normalizer is None
    assert normalized.normalizer.affine[0] == pytest.approx([3])


def test_bad_arguments_are_named():
    replay, rollout, prioritized = replay_of(), nn.Rollout(TASK, 1, gamma=1), replay_of(priority_exponent=1)
    for store in (replay, rollout, prioritized):
        store.add(step([0], [1]))
    broken = replay_of()
    for call, message in [
        (lambda: replay_of().sample(4), "a replay of 0 observations"),
        (lambda: replay_of(n_steps=0), "from 1 up"),
        (lambda: replay.add(step([1], [2], action_index=3)), "3 actions count from 0"),
        (lambda: broken.add(step([1], [2, 3])), "does not fit the task"),
        (lambda: broken.sample(1), "no whole transition"),
        (lambda: replay.take([1]), "slots that hold transitions"),
        (lambda: replay.take([-1]), "slots that hold transitions"),
        (lambda: replay.sample(1, reward_unit=0), "reward_unit"),
        (lambda: replay.reprioritize(replay.sample(1), [1]), "no priorities"),
        (lambda: prioritized.reprioritize(prioritized.sample(2), [1]), r"shape \(2,\)"),
        (lambda: prioritized.reprioritize(prioritized.sample(1), [np.nan]), "diverged"),
        (lambda: replay_of(action_shape=(2,)).add(step([0], [1])), r"shape \(2,\)"),
        (lambda: rollout.add(step([1], [2])), "is full"),
        (lambda: rollout.take([1]), "has 1 rows"),
        (lambda: nn.Rollout(Task(spaces.Discrete(1), spaces.Box(0, 1)), 4, gamma=1), "action_shape"),
        (lambda: rollout.advantages(lambda obs: [1], 1), "value_of"),
    ]:
        with pytest.raises(RlplugError, match=message):
            call()


@pytest.mark.parametrize(
    ("name", "value"), [("after", [5, -1]), ("action", [3, 0]), ("open", [[0, 2]]), ("written", 3)]
)
def test_a_damaged_state_is_refused_before_a_kernel_reads_it(name, value):
    replay = replay_of()
    replay.add(step([0], [1]))
    state = replay.state_dict()
    state["resume"][name] = np.array(value)
    with pytest.raises(ValueError, match="stored"):
        replay_of().load_state_dict(state)
