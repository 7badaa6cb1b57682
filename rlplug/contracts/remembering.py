"""Carries an agent's memory through an episode that is played outside training."""

import copy
from collections.abc import Callable
from typing import Any

from gymnasium import Env, Wrapper

from rlplug.contracts.task import Task
from rlplug.spaces.masks import legal_swap
from rlplug.spaces.memory import History


class PolicyWithMemory:
    """A policy for one episode. It takes the environment's observations, and shows `choose` the agent's."""

    def __init__(self, task: Task, choose: Callable[[Any, Any], Any]) -> None:
        assert task.memory
        self._task, self.choose = task, choose
        self.history = History(task.memory)
        self.seen: Any = None
        """What the agent saw at the latest call."""

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        task = self._task
        self.seen = self.history.see(task.checked_env_obs(obs))
        legal = task.mask_for(self.seen, mask)
        action = task.checked_action(self.choose(self.seen, legal), legal)
        # It remembers what is played, as in training. The swap itself is left to whoever counts swaps.
        swap = None if legal is None else legal_swap(task.actions, action, legal)
        self.history.note(action if swap is None else swap)
        return action


class WithMemory(Wrapper[Any, Any, Any, Any]):
    """Shows an environment as an agent with memory sees it, for a user's own loop."""

    def __init__(self, env: Env[Any, Any], task: Task) -> None:
        super().__init__(env)
        assert task.memory
        self.observation_space, self._task, self._memory = task.observation_space, task, task.memory
        self._history = History(task.memory)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._history = History(self._memory)
        return self._history.see(self._task.checked_env_obs(obs)), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        action = self._task.checked_action(action)
        obs, *rest = self.env.step(copy.deepcopy(action))  # `step` may change it in place
        return self._history.after(action, (self._task.checked_env_obs(obs), *rest))
