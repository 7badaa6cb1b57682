"""Defines `ModelEnv`, the short way to write a finite environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import Env, spaces

from rlplug.errors import RlplugError
from rlplug.mdp.model import MAX_STATES, Model
from rlplug.mdp.outcomes import Outcome, pick
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.masks import KEY


class ModelEnv(Env[Any, Any], ABC):
    """A finite environment. A subclass gives the two spaces, `starts` and `outcomes`, which supply the rest.

    A state is any hashable value, such as an integer or a tuple of them.
    """

    state: Any = None
    action_names: Sequence[str] | None = None
    grid: Sequence[str] | None = None
    """For a grid world whose observation is `row * width + column`: its map, one string a row."""

    @abstractmethod
    def starts(self) -> Sequence[tuple[float, Any]]:
        """Return the start states, each after its probability."""

    @abstractmethod
    def outcomes(self, state: Any, action: Any) -> Sequence[Outcome]:
        """Return an ordered list of (probability, next state, reward, terminated). It depends on nothing else."""

    def observation(self, state: Any) -> Any:
        space = self.observation_space
        if isinstance(space, spaces.Discrete | spaces.Tuple):
            return state
        if isinstance(space, spaces.Dict):
            raise RlplugError(
                f"{type(self).__name__} has a Dict space, so it must define observation(state)."
            )
        return np.array(state, space.dtype)

    def legal_actions(self, state: Any) -> Sequence[bool] | None:
        """Return a flag for each action, which becomes `info["action_mask"]`, or None for no masks."""
        return None

    def state_name(self, state: Any) -> str:
        return str(state)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        starts = self.starts()
        try:
            self.state = pick(starts, self.np_random.random())[1]
        except TypeError, LookupError:
            raise RlplugError(
                f"starts should give a list of (probability, state), but it gives {starts!r:.120}."
            ) from None
        return self.observation(self.state), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(self.action_space, spaces.Discrete):
            action = int(action)
        # One draw for each step and each reset. Compiled loops do the same, and so meet the same episodes.
        _, self.state, reward, terminated = pick(self.outcomes(self.state, action), self.np_random.random())
        return self.observation(self.state), float(reward), bool(terminated), False, self._info()

    def _info(self) -> dict[str, Any]:
        legal = self.legal_actions(self.state)
        return {} if legal is None else {KEY: np.array(legal, np.int8)}

    def exact_model(self, max_states: int = MAX_STATES) -> Model | None:
        """Return the model, or None if a subclass has its own `step` or `reset`, which `outcomes` may not describe."""
        own_methods = (getattr(getattr(self, name), "__func__", None) for name in ("step", "reset"))
        coder = ActionCoder(self.action_space)
        if tuple(own_methods) != (ModelEnv.step, ModelEnv.reset) or coder.why_not_enumerable():
            return None
        actions, starts = [*map(coder.action, range(coder.count or 0))], self.starts()
        masked = len(starts) > 0 and self.legal_actions(starts[0][1]) is not None
        outcomes, legal_in = self.outcomes, lru_cache(1)(self.legal_actions)

        def outcomes_of(state: Any, index: int) -> Sequence[Outcome]:
            # `outcomes` need not cope with an action that `legal_actions` rules out.
            legal = legal_in(state) if masked else None
            return outcomes(state, actions[index]) if legal is None or legal[index] else ()

        return Model.explore(
            starts,
            outcomes if coder.are_indices and not masked else outcomes_of,
            len(actions),
            mask_of=legal_in if masked else None,
            max_states=max_states,
            observation_of=self.observation,
            state_name=self.state_name,
            action_names=self.action_names,
            grid=self.grid,
        )
