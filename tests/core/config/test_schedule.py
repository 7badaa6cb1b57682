import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from rlplug import RlplugError, Schedule


def test_values_worked_out_on_paper():
    linear = Schedule.model_validate({"start": 1, "end": 0.2, "fraction": 0.5}).fixed(200)
    assert [linear(step) for step in (0, 25, 100, 10**6)] == pytest.approx([1, 0.8, 0.2, 0.2])
    exponential = Schedule.model_validate({"start": 1, "end": 0.01, "steps": 10, "shape": "exponential"})
    assert exponential(5) == pytest.approx(0.1)


@given(
    st.floats(1e-6, 10),
    st.floats(1e-6, 10),
    st.integers(1, 1000),
    st.integers(0, 2000),
    st.sampled_from(["linear", "exponential"]),
)
def test_a_schedule_stays_between_its_ends_and_survives_storing(start, end, steps, step, shape):
    schedule = Schedule(start=start, end=end, steps=steps, shape=shape)
    assert min(start, end) * (1 - 1e-9) <= schedule(step) <= max(start, end) * (1 + 1e-9)
    assert Schedule.model_validate(schedule.model_dump())(step) == schedule(step)


def test_a_run_fixes_fractions_to_steps():
    strategy = {"name": "softmax", "temperature": {"start": 1.0, "end": 0.01, "fraction": 0.5}}
    run = rlplug.train(env="FrozenLake-v1", agent="tabular-q", exploration=strategy, steps=400)
    assert run.config["exploration"]["temperature"] == {"start": 1.0, "end": 0.01, "steps": 200}


@pytest.mark.parametrize(
    ("epsilon", "message"),
    [
        (2, "between 0 and 1"),
        ({"start": 1, "end": 0, "shape": "exponential"}, "cannot start or end at 0"),
        ({"start": 1, "end": 0, "steps": 5, "fraction": 0.5}, "not both"),
        ({"start": 1, "ende": 0}, "'epsilon.ende'. Did you mean end"),
    ],
)
def test_a_bad_schedule_is_refused(epsilon, message):
    with pytest.raises(RlplugError, match=message):
        rlplug.train(env="FrozenLake-v1", agent="tabular-q", exploration={"epsilon": epsilon})
