"""What recorders count into."""

from collections import deque
from collections.abc import Callable
from typing import Any


class StepCounter:
    """The steps, swaps and episodes of all the monitors that share it."""

    def __init__(self) -> None:
        self.step = self.swapped_actions = 0
        self.may_save = False
        """True while the agent waits for the environment, so that another thread finds it whole."""
        self.saving = False
        """True while that thread saves. A monitor then hands nothing on until `wait_for_save` returns."""
        self.note_action: Callable[[Any], None] = deque(maxlen=0).append
        """Given each action that is played. It is a container's own method, as a call in Python costs too much."""
        self.checks_observations = False

    def check_observation(self, first: Any, obs: Any, ended: bool) -> None:
        """While `checks_observations`, given each step's observation after the first of its episode."""

    def end_episode(self, episode_return: float, length: int, info: dict[str, Any]) -> None:
        """Called after the step that ended an episode was counted."""

    def wait_for_save(self) -> None:
        """Returns once `saving` is over."""
