"""The wide table, agents side by side, and rounding noise."""

import numpy as np
import pytest

import rlplug
from rlplug import RlplugError
from rlplug.views.tables import solution_table
from rlplug.views.values import QValues

LAKE = {"name": "FrozenLake-v1", "is_slippery": False}


def always_up(obs, mask):
    return 3


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_noise_is_zero_and_decides_nothing_in_any_unit(unit):
    values = QValues(unit * np.array([[-8.6e-15, 3e-16, -1], [5, 5 + 1e-14, -np.inf], [1e-6, 0, -1e9]]))
    assert [values.best(state) for state in range(3)] == [[0, 1], [0, 1], [0]]
    assert (values.row(0), values.row(1)[2], values.row(2)[0]) == ([0, 0, -unit], None, 1e-6 * unit)


def test_the_solvers_noise_is_not_printed():
    solution = rlplug.solve("breakfastcoffee")
    assert ((solution.q != 0) & (abs(solution.q) < 1e-9)).any()
    assert "e-" not in str(solution_table(solution))
    assert solution_table(solution).rows[2][1:] == ["any", 0, 0, 0]


def test_the_wide_table_has_a_row_for_each_state_that_an_episode_can_be_in():
    run = rlplug.train(env=LAKE, agent="tabular-q", steps=50, gamma=0.5)
    rows = rlplug.table(run, wide=True).records()
    assert len(rows) == 16 - 4 - 1  # but for the holes and the goal
    assert sum(row["visits"] for row in rows) == 50
    assert (rows[0]["optimal"], rows[-1]["optimal"]) == ("down or right", "right")
    assert [rows[0][f"Q {name}"] for name in ("left", "down", "right", "up")] == [*run.agent.q_values(0)]


def test_the_wide_table_needs_no_model():
    run = rlplug.train(env="Blackjack-v1", agent="tabular-q", steps=50, eval_episodes=0)
    found = rlplug.table(run, wide=True)
    assert (found.columns, len(found.rows)) == (
        ["state", "Q 0", "Q 1", "greedy", "visits"],
        len(run.agent.rows()),
    )


@pytest.mark.parametrize("out", [None, "saved"])
def test_a_comparison_puts_its_agents_next_to_the_optimum(out, without_figures):
    agents = ["tabular-q", "value-iteration", always_up]
    found = rlplug.compare(
        env=LAKE, agents=agents, steps=60, gamma=0.5, seeds=2, eval_episodes=1, workers=0, out=out
    )
    start = ["(0, 0)", "down or right", "any (!)", "down or right", "up (!)"]
    assert found.table().rows[0] == start
    last = found.table("q").records()[-2]  # one step to the right of it is the goal
    assert (last["action"], last["optimal"], last["Q*"], last["value-iteration"]) == ("right", "*", 1, 1)
    assert sum(row["tabular-q"] for row in found.table("visits", seed=1).records()) == 60
    with pytest.raises(RlplugError, match="no finished run of seed 7"):
        found.table(seed=7)
    with pytest.raises(RlplugError, match="Did you mean visits"):
        found.table("visit")
    assert (found.best.summary["agent"], found.best.summary["mean_return"]) == ("value-iteration", 1)


def test_the_command_takes_a_run_or_a_comparison(command, without_figures):
    rlplug.compare(env=LAKE, agents="tabular-q", steps=9, seeds=1, eval_episodes=1, workers=0, out="saved")
    assert command("table", "saved", "--show", "q", "--csv").out.startswith(
        "state,action,optimal,Q*,tabular-q\n"
    )
    assert "for one run" in command("table", "saved", "--wide", code=2).err
