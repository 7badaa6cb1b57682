"""Converts a trained agent for SB3's tools, and a trained SB3 model for rlplug's."""

import annotationlib
import inspect
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from rlplug import Agent, RlplugError, Task, Training
from rlplug_sb3.policies import Policy, episode_policy, has_distribution, normalized
from rlplug_sb3.traced import traced_predict


class _Predictor:
    """A wrapper that gives an agent the `predict` method of an SB3 model."""

    def __init__(self, agent: Agent) -> None:
        self.observation_space, self.action_space = agent.task.env_spaces
        self._agent, self._rng = agent, np.random.default_rng(agent.task.seed)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Act on one observation or a batch. `state` carries each episode's policy."""
        task = self._agent.task
        leaf = (task.memory or task).observations.leaves[0]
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
            self._new_policy(deterministic) if state is None or start else state[i]
            for i, start in enumerate(starts)
        ]
        actions = [policy(obs, mask) for policy, obs, mask in zip(policies, rows, masks)]
        if not batched:
            return actions[0], policies
        nested = isinstance(self.action_space, spaces.Tuple | spaces.Dict)
        return np.fromiter(actions, object) if nested else np.array(actions), policies

    def _new_policy(self, deterministic: bool) -> Policy:
        """Return a policy for one episode. As in SB3, it is greedy if the agent has nothing to sample."""
        sampling = None if deterministic else self._agent.sampling_policy(self._rng)
        return sampling or self._agent.policy(self._rng)


def _row(space: Any, batch: Any, index: int) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _row(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_row(part, batch[place], index) for place, part in enumerate(space))
    return int(batch[index]) if isinstance(space, spaces.Discrete) else batch[index]


def as_sb3(agent: Agent) -> Any:
    """Return an object with SB3's `predict`, for `evaluate_policy` and whatever else calls that."""
    return _Predictor(agent)


class _TrainedModel(Agent):
    """An SB3 model as an agent that only acts."""

    learns = False
    takes_entry_masks = True

    def __init__(self, model: Any) -> None:
        signature = inspect.signature(model.predict, annotation_format=annotationlib.Format.FORWARDREF)
        self.uses_masks = "action_masks" in signature.parameters  # type: ignore[misc]
        super().__init__(
            Task(model.observation_space, model.action_space, gamma=model.gamma),
            self.Config(gamma=model.gamma),
        )
        self.model, self.has_memory = model, hasattr(model.policy, "lstm_actor")

    def checked(self, obs: Any) -> Any:
        return obs  # the model's space may have an image's channels elsewhere, and SB3 checks for itself

    def learn(self, training: Training) -> None:
        raise RlplugError("A model from from_sb3 is for acting. To train, use an agent such as sb3-ppo.")

    def _predict(self, obs: Any, mask: Any, state: Any, deterministic: bool) -> tuple[Any, Any]:
        masks = {}
        if self.uses_masks and (legal := self.task.mask_for(obs, mask)) is not None:
            masks["action_masks"] = self.task.actions.entry_flags(legal)
        obs = normalized(self.model, obs)
        action, state = self.model.predict(obs, state, deterministic=deterministic, **masks)
        return int(action) if isinstance(self.task.action_space, spaces.Discrete) else action, state

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._predict(obs, mask, None, True)[0]

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        flags = self.task.actions.entry_flags(mask) if self.uses_masks and mask is not None else None
        return traced_predict(self.model, obs, flags, graph)

    def policy(self, rng: np.random.Generator) -> Policy:
        return episode_policy(self._predict, self.model, None) if self.has_memory else self.act

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        if has_distribution(self.model):
            return episode_policy(self._predict, self.model, rng)
        if not hasattr(self.model, "exploration_rate"):
            return None
        draw, epsilon = self.task.actions.sampler(rng), self.model.exploration_rate

        def choose(obs: Any, mask: Any = None) -> Any:
            return draw(None) if rng.random() < epsilon else self.act(obs, mask)

        return choose


def _was_normalized(model: Any) -> bool:
    """Return whether the last observations that SB3 saved show that the model trained behind `VecNormalize`."""
    seen, original = model._last_obs, model._last_original_obs
    if original is None:
        return False
    if not isinstance(model, OffPolicyAlgorithm):
        return True  # only `VecNormalize` makes an on-policy model keep an original observation
    # An off-policy model always keeps one. Without `VecNormalize` it is that of the step before, so the two
    # differ either way. But then the environment gave both, and both are in its space.
    space = model.observation_space
    return seen is not None and _is_within(space, original) and not _is_within(space, seen)


def _is_within(space: Any, batch: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return all(_is_within(part, batch[key]) for key, part in space.items())
    return not isinstance(space, spaces.Box) or (
        batch.dtype == space.dtype and all(row in space for row in batch)
    )


def from_sb3(model: Any) -> Agent:
    """Return a trained SB3 model as an agent, to evaluate, play and compare."""
    if model.get_vec_normalize_env() is None and _was_normalized(model):
        raise RlplugError(
            "This model trained behind VecNormalize, and was loaded without its statistics. Load both: "
            f'{type(model).__name__}.load("model.zip", env=VecNormalize.load("vecnormalize.pkl", '
            "DummyVecEnv([make_env]))), with the file that VecNormalize.save wrote."
        )
    return _TrainedModel(model)
