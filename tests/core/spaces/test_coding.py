import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlplug import Task
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.images import image_layout
from rlplug.spaces.masks import as_mask
from rlplug.spaces.observations import ObservationCoder
from rlplug.spaces.storage import space_from_state, space_state

FINITE = st.recursive(
    st.one_of(
        st.builds(spaces.Discrete, st.integers(1, 3), start=st.integers(-5, 5)),
        st.builds(lambda start: spaces.MultiDiscrete([[2], [3]], start=[[start], [1]]), st.integers(-5, 5)),
        st.builds(spaces.MultiBinary, st.integers(1, 2)),
    ),
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("zab"), parts, min_size=1, max_size=2).map(spaces.Dict),
    ),
    max_leaves=3,
)


@given(FINITE)
def test_indices_keys_and_features_are_one_to_one_with_a_finite_space(space):
    actions, observations = ActionCoder(space), ObservationCoder(space)
    members = [actions.action(index) for index in range(actions.count)]
    assert all(member in space for member in members)
    assert [*map(actions.index, members)] == list(range(actions.count))
    assert len({*map(observations.key, members)}) == actions.count
    assert len({observations.features(member).tobytes() for member in members}) == actions.count
    assert observations.features(members[-1]).sum() == spaces.flatten(space, members[-1]).sum()
    assert space_from_state(space_state(space)) == space


def test_the_order_of_dict_keys_does_not_matter():
    parts = {"b": spaces.Discrete(2), "a": spaces.Box(-1, 1, (2,)), "c": spaces.Discrete(3)}
    obs = {"c": 2, "a": np.array([0.5, -0.5]), "b": 0}
    for order in ("bac", "cab"):
        task = Task(spaces.Dict([(key, parts[key]) for key in order]), spaces.Discrete(2))
        assert task.features(obs).tolist() == [0.5, -0.5, 1, 0, 0, 0, 1]


def test_bins_divide_a_range_and_cope_without_one():
    key = ObservationCoder(spaces.Box(np.float32([0, -np.inf]), np.float32([1, np.inf]))).keyer(4)
    assert [key([x, 0])[0] for x in (0, 0.24, 0.26, 0.99, 1)] == [0, 0, 1, 3, 3]
    unbounded = [key([0, x])[1] for x in (-1e6, -100, -0.01, 0.01, 100, 1e6)]
    assert unbounded == sorted(set(unbounded))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((48, 48, 3), (3, 48, 48)),
        ((3, 48, 48), (3, 48, 48)),
        ((84, 84), (1, 84, 84)),
        ((4, 40, 50, 3), (12, 40, 50)),
        ((4, 4, 6), None),
    ],
)
def test_image_layouts(shape, expected):
    layout = image_layout(spaces.Box(0, 255, shape, np.uint8))
    assert (layout and layout.channels_first) == expected


def test_a_per_dimension_mask_becomes_a_mask_over_all_combinations():
    coder = ActionCoder(spaces.MultiDiscrete([2, 3]))
    for given_mask in ([0, 1, 1, 0, 1], (np.array([0, 1]), np.array([1, 0, 1]))):
        assert [coder.action(i).tolist() for i in np.flatnonzero(as_mask(given_mask, coder))] == [
            [1, 0],
            [1, 2],
        ]
