import itertools
import warnings
from functools import cache

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import sparse
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import rlplug

FAMILY = ["BreakfastCoffee", "Breakfast", "BreakfastClock", "BreakfastChaos"]
WAIT, WAKE, COFFEE, TOAST, EGGS = range(5)
solved = cache(rlplug.solve)


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("masked", [False, True])
def test_both_checkers_pass_without_a_warning(name, masked):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(rlplug.make_env(name, action_mask=masked).unwrapped)
        check_for_sb3(rlplug.make_env(name, action_mask=masked))


@pytest.mark.parametrize(
    ("timetable", "expected"),
    [
        ({0: COFFEE, 2: WAKE, 6: EGGS, 9: TOAST}, 30),
        # The owner sits from minute 10 until the coffee is done at 13. By then toast is cold, and eggs are 4 minutes old.
        ({0: WAKE, 1: COFFEE, 2: TOAST, 3: EGGS}, -3 * 2 + 10 + 0 + 10 * (1 - 4 / 6)),
    ],
)
def test_mornings_worked_out_on_paper(timetable, expected):
    env = rlplug.make_env("breakfast", dawdle_chance=0)
    env.reset(seed=0)
    total, ended, minute = 0, False, 0
    while not ended:
        _, reward, ended, _, _ = env.step(timetable.get(minute, WAIT))
        total, minute = total + reward, minute + 1
    assert total == pytest.approx(expected)


@pytest.mark.parametrize("name", FAMILY)
@pytest.mark.parametrize("wake_first", [True, False])
def test_timing_matters(name, wake_first):
    solution, kitchen = solved(name), rlplug.make_env(name).unwrapped.kitchen

    def naive(state):
        ready = all(dish.heat(stage) is not None for dish, stage in zip(kitchen.dishes, state[1:]))
        wanted = [WAKE] * (wake_first or ready) + list(range(COFFEE, len(kitchen.action_names)))
        return next((action for action in wanted if kitchen.has_effect(state, action)), WAIT)

    assert solution.value_of([*map(naive, solution.model.states)]) < 0.75 * solution.start_value


def test_in_chaos_every_fixed_timetable_loses():
    """A timetable's regret is the sum of its minutes' expected regrets, so a bad start rules out all its sequels."""
    solution, margin = solved("BreakfastChaos"), 0.5
    model, gaps = solution.model, solution.values[:, None] - solution.q
    assert model.n_states >= 100_000
    pairs = np.repeat(np.arange(len(model.offsets) - 1), np.diff(model.offsets))
    going = model.next_state >= 0
    moves = sparse.csr_array((model.probability[going], (pairs[going], model.next_state[going])))
    frontier = [(model.start_state, np.ones(1), 0.0)]
    for _ in range(30):
        survivors = {}
        for (states, weights, regret), action in itertools.product(frontier, range(model.n_actions)):
            if (total := regret + weights @ gaps[states, action]) < margin:
                after = (
                    sparse.csr_array(weights[None]) @ moves[states * model.n_actions + action]
                ).sorted_indices()
                survivors[after.indices.tobytes(), after.data.round(12).tobytes(), round(total, 9)] = (
                    after.indices,
                    0.99 * after.data,
                    total,
                )
        frontier = list(survivors.values())
    assert not frontier


def test_the_coffee_table_fits_on_a_slide_and_masks_cost_nothing():
    assert solved("BreakfastCoffee").model.n_states <= 30
    masked = rlplug.solve({"name": "breakfast", "action_mask": True})
    assert masked.start_value == pytest.approx(solved("Breakfast").start_value)
    assert not masked.model.mask.all()


@pytest.mark.parametrize("name", FAMILY)
def test_both_renderings_tell_states_apart(name):
    text, picture = (rlplug.make_env(name, render_mode=mode).unwrapped for mode in ("ansi", "rgb_array"))
    text.reset(seed=0)
    rng, states = np.random.default_rng(0), set()
    for _ in range(40):
        states.add(text.state)
        if text.step(rng.integers(text.action_space.n))[2]:
            states.add(text.state)
            text.reset()
    drawn = []
    for text.state in states:
        picture.state = text.state
        drawn.append((text.render(), picture.render().tobytes()))
    assert [len(set(column)) for column in zip(*drawn)] == [len(states)] * 2


def test_a_built_kitchen_serves_an_own_loop():
    env = rlplug.make_env("BreakfastCoffee-v0")
    assert rlplug.make_agent("tabular-q", env).act(env.reset(seed=0)[0]) in env.action_space
