"""Defines the counter that monitors report their steps to."""

from collections import deque
from collections.abc import Callable
from typing import Any

from rlplug.envs.kpis import EpisodeKpis


class StepCounter:
    """Counts the steps and swapped actions of all the monitors that share it."""

    def __init__(self) -> None:
        self.step = self.swapped_actions = 0
        self.agent_is_idle = False
        """This is True while the agent waits for an environment or is evaluated, so that it can be saved."""
        self.saving = False
        """This is True while the watchdog's thread saves. A monitor then calls `wait_for_save`."""
        self.note_action: Callable[[Any], None] = deque(maxlen=0).append
        """This takes each action that is played. It is a container's method, as a Python call costs too much."""
        self.note_actions: Callable[[list[Any]], None] = deque(maxlen=0).extend
        self.checks_observations = False

    def check_observation(self, first: Any, obs: Any, ended: bool) -> None:
        """Called while `checks_observations`, with each step's observation and its episode's first."""

    def end_episode(self, episode_return: float, length: int, kpis: EpisodeKpis | None) -> None:
        """Called after the step that ended an episode was counted."""

    def wait_for_save(self) -> None:
        """Return once `saving` is over."""
