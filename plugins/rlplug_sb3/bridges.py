"""Trained agents, from rlplug to SB3's tools and back."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug import Agent, RlplugError, Task, Training


class _Predictor:
    def __init__(self, agent: Agent) -> None:
        self.observation_space, self.action_space = agent.task.observation_space, agent.task.action_space
        self._agent, self._rng = agent, np.random.default_rng(agent.task.seed)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act greedily on one observation or a batch. `state` carries each episode's policy."""
        leaf = self._agent.task.observations.leaves[0]
        first = np.asarray(leaf.of(observation))
        batched = first.ndim > len(leaf.space.shape)
        rows = (
            [_row(self.observation_space, observation, i) for i in range(len(first))]
            if batched
            else [observation]
        )
        masks = [None] * len(rows) if action_masks is None else np.reshape(action_masks, (len(rows), -1))
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(rows))
        policies = [
            self._agent.policy(self._rng) if state is None or start else state[i]
            for i, start in enumerate(starts)
        ]
        actions = [policy(obs, mask) for policy, obs, mask in zip(policies, rows, masks)]
        if not batched:
            return actions[0], policies
        nested = isinstance(self.action_space, spaces.Tuple | spaces.Dict)
        return np.fromiter(actions, object) if nested else np.array(actions), policies


def _row(space: Any, batch: Any, index: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _row(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(part, batch[place], index) for place, part in enumerate(space))
    return int(batch[index]) if isinstance(space, spaces.Discrete) else batch[index]


def as_sb3(agent: Agent) -> Any:
    """An object with SB3's `predict`, for `evaluate_policy` and whatever else calls that."""
    return _Predictor(agent)


class _Trained(Agent):
    learns = False

    def __init__(self, model: Any) -> None:
        self.uses_masks = "action_masks" in inspect.signature(model.predict).parameters  # type: ignore[misc]
        super().__init__(
            Task(model.observation_space, model.action_space, gamma=model.gamma),
            self.Config(gamma=model.gamma),
        )
        del self.act  # the check that it adds would refuse images whose channels SB3 has moved
        self.model = model

    def learn(self, training: Training) -> None:
        raise RlplugError("A model from from_sb3 is for acting. To train, use an agent such as sb3-ppo.")

    def _predict(self, obs: Any, mask: Any, memory: Any) -> tuple[Any, Any]:
        if normalizer := self.model.get_vec_normalize_env():
            obs = normalizer.normalize_obs(obs)
        masks = {"action_masks": mask} if self.uses_masks and mask is not None else {}
        if masks and isinstance(self.task.action_space, spaces.MultiDiscrete):
            # sb3-contrib masks such a space entry by entry.
            grid = np.reshape(mask, self.task.actions.sizes)
            entries = [
                np.moveaxis(grid, axis, 0).reshape(size, -1).any(axis=1)
                for axis, size in enumerate(grid.shape)
            ]
            masks = {"action_masks": np.concatenate(entries)}
        action, memory = self.model.predict(obs, memory, deterministic=True, **masks)
        return int(action) if isinstance(self.task.action_space, spaces.Discrete) else action, memory

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._predict(obs, mask, None)[0]


class _TrainedRecurrent(_Trained):
    def policy(self, rng: np.random.Generator) -> Callable[[Any, Any], Any]:
        memory = None

        def remembering(obs: Any, mask: Any) -> Any:
            nonlocal memory
            action, memory = self._predict(obs, mask, memory)
            return action

        return remembering


def from_sb3(model: Any) -> Agent:
    """A trained SB3 model as an agent, to evaluate, play and compare."""
    return (_TrainedRecurrent if hasattr(model.policy, "lstm_actor") else _Trained)(model)
