"""A KeyboardInterrupt that the caller's own code raises loses nothing."""

import pytest

import rlplug
from stateful import Curriculum


def test_a_keyboard_interrupt_from_the_callers_own_handler_keeps_the_run():
    class Interrupting(Curriculum):
        taken = 0

        def step(self, action):
            self.taken += 1
            if self.taken == 290:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(KeyboardInterrupt) as caught:
        rlplug.train(env=Interrupting, agent="tabular-q", steps=320, out="run")
    kept = rlplug.load("run")
    assert (kept.steps, kept.summary["status"], caught.value.run.steps) == (289, "interrupted", 289)
