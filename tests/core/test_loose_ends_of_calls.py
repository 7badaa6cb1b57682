"""A caller's own Ctrl-C, and configs that were written for another command."""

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


def test_compare_refuses_a_key_beside_its_plural():
    with pytest.raises(rlplug.RlplugError, match="Give agent or agents, not both"):
        rlplug.compare({"env": "FrozenLake-v1", "agent": "dqn", "agents": ["random"]})


def test_compare_takes_a_config_for_tune_as_its_untuned_start():
    config = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 10, "tune": {"trials": 3}}
    found = rlplug.compare(config, seeds=1, eval_episodes=1, workers=0)
    assert [(row["agent"], row["steps"]) for row in found.rows] == [("tabular-q", 10)]
