"""Actions as discrete and continuous dimensions, their masks, and what is played in place of an illegal one."""

import copy
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick
from rlplug import RlplugError, Task
from rlplug.contracts.guarding import unswapped
from rlplug.envs.counter import StepCounter
from rlplug.envs.monitor import Monitor
from rlplug.spaces.actions import ActionCoder, playable_action_space
from rlplug.spaces.guards import BadValue
from rlplug.spaces.masks import as_mask, legal_swap

ORDER = spaces.Dict(
    item=spaces.Discrete(3, start=1), amount=spaces.Box(np.float32([18, 5, 0]), np.float32([26, 5, 100]))
)


def test_an_action_is_composed_of_its_dimensions_and_split_again():
    actions = Task(spaces.Discrete(1), ORDER).actions
    assert (actions.sizes, actions.n_numbers, actions.count) == ([3], 2, None)
    action = actions.compose([2], [0.5, -1])
    assert (action["item"], action["amount"].tolist()) == (3, [24, 5, 0])
    assert [part.tolist() for part in actions.split(action)] == [[2], [0.5, -1]]
    assert actions.compose([0], np.float32([7, -7]))["amount"].tolist() == [26, 5, 0]
    with pytest.raises(RlplugError, match="has 1 discrete and 2 continuous dimensions, not 2 and 2"):
        actions.compose([0, 0], [0, 0])


def test_a_wide_box_of_integers_is_continuous():
    actions = ActionCoder(spaces.Box(0, 10**6, (1,), np.int32))
    assert (actions.sizes, actions.compose([], [0.5]).tolist()) == ([], [750_000])


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_bounds_that_mean_nothing_are_not_scaled(bound):
    actions = ActionCoder(spaces.Dict(push=spaces.Box(-bound, bound, (1,))))
    with pytest.raises(RlplugError, match=r"bounds of action\['push'\].*say nothing about its range"):
        actions.compose([], [0.0])
    assert abs(actions.sampler(np.random.default_rng(0))(None)["push"]) < 10


def test_the_bounds_beneath_clip_action_are_found():
    clipped = gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1"))
    assert playable_action_space(gymnasium.wrappers.TimeLimit(clipped, 5)) == spaces.Box(-2, 2, (1,))
    shifted = gymnasium.wrappers.TransformAction(clipped, lambda a: a + 1, spaces.Box(-3, 1, (1,)))
    assert playable_action_space(shifted) == spaces.Box(-3, 1, (1,))


def test_continuous_values_past_their_bounds_are_clipped_before_they_are_played():
    played = []
    env = Scripted(
        actions=spaces.Box(18, 26, (2,)), script=lambda env, action: played.append(action.tolist())
    )
    run = rlplug.train(env=env, agent=lambda obs, mask: [0, 99], steps=2, eval_episodes=0)
    assert played == [[18, 26]] * 2 == [run.agent.act(0).tolist()] * 2


def test_masks_may_be_nested_as_for_gymnasiums_sample():
    space = spaces.Dict(z=spaces.MultiDiscrete([2, 3]), a=spaces.Tuple([ORDER["amount"], spaces.Discrete(2)]))
    actions, z = ActionCoder(space), (np.int8([0, 1]), np.int8([1, 0, 1]))
    assert as_mask({"z": z, "a": (None, [1, 0])}, actions).tolist() == [1, 0, 0, 1, 1, 0, 1]
    assert as_mask({"z": z}, actions).tolist() == [1, 1, 0, 1, 1, 0, 1]
    for bad, message in (
        ({"y": z}, "keys are not"),
        ({"z": z[::-1]}, r"\[2, 3\] categories"),
        ([1] * 6, "7 categories"),
    ):
        with pytest.raises(BadValue, match=message):
            as_mask(bad, actions)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4).filter(any), min_size=2, max_size=3))
def test_a_swap_keeps_legal_categories_in_either_form_of_mask(flags):
    actions = ActionCoder(spaces.MultiDiscrete([len(dimension) for dimension in flags]))
    masks = [as_mask(tuple(flags), actions, keep_per_dimension=keep) for keep in (True, False)]
    for chosen in itertools.product(*(range(len(dimension)) for dimension in flags)):
        expected = [
            next(
                category % len(dimension)
                for category in itertools.count(first)
                if dimension[category % len(dimension)]
            )
            for first, dimension in zip(chosen, flags)
        ]
        for mask in masks:
            swap = legal_swap(actions, np.array(chosen), mask)
            assert swap is None if expected == list(chosen) else swap.tolist() == expected
            assert actions.entry_flags(mask).tolist() == [flag for dimension in flags for flag in dimension]


def test_a_swap_keeps_the_continuous_dimensions():
    swap = legal_swap(
        ActionCoder(ORDER), {"item": 3, "amount": np.float32([20.1, 5, 7])}, np.bool_([0, 1, 0])
    )
    assert (swap["item"], swap["amount"].tolist()) == (2, np.float32([20.1, 5, 7]).tolist())


def masked_by_method(nvec, flags, script=None):
    env = Scripted(spaces.Box(0, 1, (1,)), spaces.MultiDiscrete(nvec), script=script)
    env.action_masks = lambda: np.array(flags)
    return env


def test_only_the_illegal_category_is_swapped_and_the_monitor_counts_it():
    played = []
    env = masked_by_method(
        [4] * 4, [1, 1, 1, 0, *[1] * 12], lambda env, action: played.append(action.tolist())
    )
    run = rlplug.train(env=env, agent=lambda obs, mask: [3, 2, 1, 3], steps=3, eval_episodes=0)
    assert (played, run.summary["swapped_actions"]) == ([[0, 2, 1, 3]] * 3, 3)
    tally, policy = StepCounter(), run.agent.policy(np.random.default_rng(0))
    monitor = Monitor(env, run.agent.task, tally, 0)
    obs = monitor.reset()[0]
    for which, count in ((policy, 0), (unswapped(policy), 1)):
        monitor.step(which(obs, monitor.mask))
        assert (played[-1], tally.swapped_actions) == ([0, 2, 1, 3], count)


@pytest.mark.parametrize("agent", ["random", "tabular-q", "dqn", "sb3-dqn", "sb3-ppo", "sb3-maskable-ppo"])
def test_a_mask_of_either_length_reads_the_same_in_training_and_acting(agent):
    """On [2, 2], these flags allow only [1, 0] per dimension, and only [0, 1] and [1, 0] as a list."""
    played = set()
    env = masked_by_method([2, 2], [0, 1, 1, 0], lambda env, action: played.add(tuple(action.tolist())))
    rlplug.train(env=env, agent=quick(agent), steps=64, out="run")
    loaded = rlplug.load("run").agent
    played |= {tuple(loaded.act([x], env.action_masks()).tolist()) for x in np.linspace(0, 1, 20)}
    assert played == {(1, 0)}


def test_eight_dimensions_stay_apart_for_agents_that_list_nothing():
    flags, shown = [0, 0, 1, 1, 0, 0] * 8, []

    def check(env, action):
        assert set(action.tolist()) <= {2, 3}

    def first_legal(obs, mask):
        shown.append(mask.tolist())
        return mask.reshape(8, 6).argmax(axis=1)

    for agent in (first_legal, "random", quick("sb3-maskable-ppo"), quick("sb3-ppo")):
        run = rlplug.train(
            env=masked_by_method([6] * 8, flags, check), agent=agent, steps=32, eval_episodes=1
        )
        assert run.summary["masks"] == ("used" if run.agent.uses_masks else "swapped")
    assert shown[0] == flags
    with pytest.raises(RlplugError, match=r"1,679,616(.|\n)*Agents that can: .*sb3-maskable-ppo"):
        rlplug.train(env=masked_by_method([6] * 8, flags), agent="dqn")
    with pytest.raises(RlplugError, match="allows nothing"):
        rlplug.train(env=masked_by_method([6] * 8, [*flags[:42], *[0] * 6]), agent="random")


@pytest.mark.parametrize(
    ("per_dimension", "expected"), [(False, [0, 0, 0, 1, 0, 1]), (True, [0, 1, 1, 0, 1])]
)
def test_a_plugins_agent_gets_listed_masks_unless_it_takes_them_per_dimension(per_dimension, expected):
    seen = []

    class Looking(rlplug.StepAgent):
        uses_masks, takes_entry_masks, learns = True, per_dimension, False

        def act(self, obs, mask=None):
            seen.append(mask.tolist())
            return [1, 0]

        def observe(self, transition):
            seen.extend([transition.mask.tolist(), transition.next_mask.tolist()])

    env = masked_by_method([2, 3], [0, 1, 1, 0, 1])
    agent = rlplug.train(env=env, agent=Looking, steps=3, eval_episodes=0).agent
    copy.deepcopy(agent).act([0.5], env.action_masks())
    assert seen == [expected] * 10


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-dqn", "sb3-ppo"])
@pytest.mark.parametrize(
    ("seen", "done"),
    [
        (spaces.Discrete(255, start=1, dtype=np.uint8), spaces.Discrete(255, start=1, dtype=np.uint8)),
        (spaces.MultiDiscrete([100, 100], np.int8), spaces.MultiDiscrete([100, 30], np.int8)),
    ],
)
def test_sizes_may_add_up_past_a_small_dtype(agent, seen, done):
    run = rlplug.train(env=Scripted(seen, done), agent=quick(agent), steps=64, eval_episodes=1, out="run")
    assert run.summary["updates"] > 0
    assert rlplug.load("run").agent.task.observation_space.dtype == seen.dtype
