"""Storing a step of several environments at once, held to storing it row by row."""

from dataclasses import fields, replace

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given, settings
from hypothesis import strategies as st

from rlplug import RlplugError, Task, Transition, Transitions, nn
from rlplug.authoring.sameness import same

N_ENVS = 3
SPACES = [
    spaces.Box(0, 1, (2,)),
    spaces.Box(0, 1, (3,), np.float64),
    spaces.Box(0, 1, (2, 2), np.int8),
    spaces.Discrete(3, start=2),
    spaces.Dict(
        a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float16)])
    ),
    spaces.Dict(view=spaces.Box(0, 255, (2, 10, 10), np.uint8), cell=spaces.Discrete(4)),
]
ENDS = ["on", "on", "on", "terminated", "truncated", "dropped", "absent"]
PLAYS = st.lists(st.tuples(*[st.sampled_from(ENDS)] * N_ENVS), min_size=1, max_size=12)


def played(space, play):
    """Yield each step's transitions. An absent environment has no row, and a dropped episode ends unannounced."""
    rng, latest = np.random.default_rng(0), {}
    space.seed(0)
    for ends in play:
        rows = []
        for env_index, end in enumerate(ends):
            if end == "absent":
                continue
            obs, mask = latest.pop(env_index, None) or (space.sample(), rng.random(3) < 0.7)
            following = space.sample(), rng.random(3) < 0.7
            if end == "on":
                latest[env_index] = following
            rows.append(
                Transition(
                    obs=obs,
                    mask=mask,
                    action=rng.random(2),
                    action_index=int(rng.integers(3)),
                    reward=rng.random(),
                    next_obs=following[0],
                    next_mask=following[1],
                    terminated=end == "terminated",
                    truncated=end == "truncated",
                    env_index=env_index,
                )
            )
        if rows:
            yield rows


def batched(space, rows):
    columns = {field.name: [getattr(row, field.name, None) for row in rows] for field in fields(Transitions)}
    arrays = {name: np.array(values) for name, values in columns.items() if values[0] is not None}
    for name in ("obs", "next_obs"):
        arrays[name] = concatenate(space, columns[name], create_empty_array(space, len(rows)))
    return Transitions(**arrays)


def contents(part):
    state = part.state_dict()["resume"]
    frames = state["observations"]["frames"]
    frames[:] = map(list, frames)
    return state


@pytest.mark.parametrize("space", SPACES)
@settings(max_examples=25)
@given(PLAYS, st.sampled_from([1, 5, 100]), st.sampled_from([None, 0.5]), st.booleans(), st.booleans())
def test_arrays_fill_a_replay_and_a_rollout_as_rows_do(space, play, capacity, exponent, masked, vectors):
    task = Task(space, spaces.Discrete(3), mask_source="info" if masked else None)
    options = {"gamma": 0.5, "action_shape": (2,) if vectors else None}
    replays = [
        nn.Replay(task, capacity, np.random.default_rng(0), priority_exponent=exponent, **options)
        for _ in range(3)
    ]
    rollouts = [nn.Rollout(task, 40, **options) for _ in range(2)]
    by_rows, by_arrays, by_turns = replays
    for index, rows in enumerate(played(space, play)):
        arrays = batched(space, rows)
        slots = [by_rows.add(row, cut=row.reward > 0.5) for row in rows]
        assert by_arrays.add_arrays(arrays, cut=arrays.reward > 0.5).tolist() == slots
        if index % 2:
            by_turns.add_arrays(arrays, cut=arrays.reward > 0.5)
        else:
            assert [by_turns.add(row, cut=row.reward > 0.5) for row in rows] == slots
        for row in rows:
            rollouts[0].add(row)
        rollouts[1].add_arrays(arrays)
    assert same(contents(by_rows), contents(by_arrays)) and same(contents(by_rows), contents(by_turns))
    assert same(*map(contents, rollouts))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action_index": [0, 1, 3]}, "action_index = 3"),
        ({"env_index": [0, 1, -1]}, "env_index = -1"),
        ({"terminated": [True]}, r"terminated should be numbers of shape \(3,\)"),
        ({"mask": np.ones((3, 2))}, r"mask should be numbers of shape \(3, 3\)"),
        ({"next_obs": np.zeros((2, 2))}, "2 next_obs"),
        ({"obs": np.zeros((3, 5))}, "observations of Box"),
    ],
)
def test_arrays_that_do_not_fit_are_named_and_nothing_is_stored(change, message):
    rollout = nn.Rollout(Task(SPACES[0], spaces.Discrete(3), mask_source="info"), 5, gamma=1)
    arrays = batched(SPACES[0], next(played(SPACES[0], [["on"] * 3])))
    rollout.add_arrays(batched(SPACES[0], next(played(SPACES[0], [["on"]]))))
    before = contents(rollout)
    with pytest.raises(RlplugError, match=message):
        rollout.add_arrays(replace(arrays, **change))
    assert same(contents(rollout), before)
    rollout.add_arrays(arrays)
    with pytest.raises(RlplugError, match="holds 4 of 5 steps, so 3 more do not fit"):
        rollout.add_arrays(arrays)


@pytest.mark.parametrize("space", [SPACES[0], SPACES[-1]])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_rewards_get_the_multipliers_and_the_offset_of_the_moment(space, as_arrays):
    task = Task(space, spaces.Discrete(3), multipliers=np.zeros(2))
    replay = nn.Replay(task, 10, np.random.default_rng(0), gamma=0.5, n_steps=2)
    rollout = nn.Rollout(task, 2, gamma=0.5)
    costs, slots = np.array([[1.0, 2.0], [4.0, 0.0]]), []
    for [row], reward, cost in zip(played(space, [["on"], ["terminated"]]), [10.0, 20.0], costs):
        task.multipliers += 1
        row = replace(row, reward=reward - task.multipliers @ cost, costs=cost)
        slots += [*replay.add_arrays(batched(space, [row]))] if as_arrays else [replay.add(row)]
        rollout.add_arrays(batched(space, [row])) if as_arrays else rollout.add(row)
    task.multipliers[:] = 0.5, 3
    replay.reward_offset = rollout.reward_offset = 1
    first, second = 10 - 0.5 - 6 - 1, 20 - 2 - 1
    returns = [(first + 0.5 * second) / 4, second / 4]
    assert replay.take(slots, reward_unit=4).reward.tolist() == returns
    assert rollout.take().reward.tolist() == [first, second]
    assert rollout.advantages(lambda obs: np.zeros(len(obs)), 1, reward_unit=4)[1].tolist() == returns
