"""Defines `GoalFunctions`, the functions by which a goal-conditioned environment judges a step for any goal."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlplug.config.values import NotData, decode, encode
from rlplug.errors import RlplugError, cause

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


def has_goals(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def encoded_info(info: dict[str, Any] | None) -> Any:
    """Return a copy of `info` that a checkpoint can hold. Entries that are objects, and no data, are left out."""
    kept = []
    for entry in (info or {}).items():
        with suppress(NotData):
            kept.append(encode(list(entry), keep_arrays=True))
    return kept


def decoded_info(encoded: Any) -> dict[str, Any]:
    return dict(decode(encoded))


@dataclass(frozen=True)
class GoalFunctions:
    """An environment's `compute_reward` and, if it has one, its `compute_terminated`.

    They are called for one step at a time, since the protocol does not promise that they take batches.
    """

    compute_reward: Callable[[Any, Any, Any], Any]
    compute_terminated: Callable[[Any, Any, Any], Any] | None

    def __deepcopy__(self, memo: dict[int, Any]) -> "GoalFunctions":
        return self  # a copy of an agent needs no copy of the environment

    def outcome(self, achieved: Any, desired: Any, info: dict[str, Any]) -> tuple[float, bool]:
        """Return the reward of a step that achieved one goal while another was desired, and whether it terminates."""
        name = "compute_reward"
        try:
            reward = float(np.asarray(self.compute_reward(achieved, desired, info)).item())
            if not math.isfinite(reward):
                raise ValueError(f"it gave {reward}")
            name = "compute_terminated"
            return reward, bool(self.compute_terminated and self.compute_terminated(achieved, desired, info))
        except Exception as error:
            raise RlplugError(
                f"{name}({achieved!r:.80}, {desired!r:.80}, info) failed: {cause(error)}"
            ) from error

    def disagreement(
        self, next_obs: Any, reward: float, terminated: bool, info: dict[str, Any]
    ) -> str | None:
        """Say how the functions contradict a real step, or return None if they do not."""
        computed, terminates = self.outcome(next_obs[ACHIEVED], next_obs[DESIRED], info)
        if not math.isclose(computed, reward, rel_tol=1e-3, abs_tol=1e-6):  # observations may be rounded
            return (
                f"compute_reward gave {computed:g} for a step whose reward was {reward:g}. It may depend on its "
                "arguments only, and a wrapper that changes rewards or goals needs a compute_reward of its own"
            )
        if terminates and not terminated:
            return "compute_terminated gave True for a step that did not terminate"
        return None


def without_environment() -> GoalFunctions | str:
    return "the agent was built or loaded without its environment. Go on with rlplug.resume, or with init"
