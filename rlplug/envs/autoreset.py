"""Steps a vector environment in any of Gymnasium's autoreset modes, and checks all that comes out."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode

from rlplug.contracts.task import Task
from rlplug.envs.rewards import own_rewards_reader
from rlplug.envs.vector_api import Info, autoreset_mode, info_rows
from rlplug.envs.vector_masks import VectorMasks
from rlplug.errors import RlplugError
from rlplug.spaces.batches import Batcher
from rlplug.spaces.guards import BadValue, BatchGuard
from rlplug.spaces.leaves import leaves

_NO_ROWS = np.zeros(0, np.intp)
_SEEDS = 2**30  # a simulator in C takes 32 bits with a sign, and adds each environment's index


class VectorStep(NamedTuple):
    """One step of all environments. One that was only reset in it has no reward, and has not ended."""

    played: Any
    swapped: np.ndarray
    """The rows whose actions were illegal."""
    next_obs: Any
    """This has the true final observation where an episode ended."""
    next_mask: np.ndarray | None
    reward: np.ndarray
    own_reward: np.ndarray
    """The reward beneath the wrappers that reshape it for learning."""
    terminated: np.ndarray
    truncated: np.ndarray
    ended: np.ndarray
    """The rows whose episodes ended."""
    begun: np.ndarray
    """The rows in which the stepper's `obs` is now the first of an episode."""
    info: Info


class Stepper:
    """Converts each autoreset mode to one convention. It raises a `BadValue` for what the spaces do not allow.

    Under next-step autoreset, an environment whose episode has ended sits out one step. With `whole` it is reset at
    once instead, by the option `reset_mask`.
    """

    def __init__(self, vector: Any, task: Task, *, whole: bool = False) -> None:
        self.vector, self.n, self._mode = vector, int(vector.num_envs), autoreset_mode(vector)
        self._resets_ended = self._mode is AutoresetMode.DISABLED or (
            whole and self._mode is AutoresetMode.NEXT_STEP
        )
        self._space = vector.single_observation_space
        self._observations, self._actions = Batcher(self._space), Batcher(task.action_space)
        self._guard = BatchGuard(self._space)
        self._reward_guard = BatchGuard(Box(-np.inf, np.inf, (), np.float64), "the reward")
        self._masks = VectorMasks(vector, task) if task.masked else None
        self._own_rewards = own_rewards_reader(vector)
        self._all, self._every_row = np.ones(self.n, np.bool_), np.arange(self.n)
        some = (
            task.actions.action(0)
            if task.actions.count
            else task.actions.sampler(np.random.default_rng(0))(None)
        )
        self.any_actions = self._actions.stack([some] * self.n)
        self.obs: Any = None
        """What each environment acts on next. It is None before the first reset."""
        self.mask: np.ndarray | None = None
        self.resetting = _NO_ROWS
        """The rows that the next step only resets."""
        self.reset_info: Info = {}
        """The `info` that came with the latest first observations."""

    def reset(self, seed: int | None, options: dict[str, Any] | None = None) -> None:
        """Reset all environments."""
        given = {"options": options} if options else {}
        result = self.vector.reset(seed=None if seed is None else seed % _SEEDS, **given)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise RlplugError("A vector environment's reset should give (obs, info).")
        self.start_from(self._guard(result[0], self.n), result[1])

    def start_from(self, obs: Any, info: Info) -> None:
        """Go on from a reset that gave these checked observations."""
        self.obs, self.reset_info, self.resetting = obs, info, _NO_ROWS
        if self._masks:
            self.mask = self._masks.read(self.obs, self.reset_info, self._all)
            self._masks.require_a_choice(self.mask)

    def step(self, actions: Any, rows: np.ndarray) -> VectorStep:
        """Play the checked `actions` in these rows, and some legal action in each other one."""
        played, swapped = actions, _NO_ROWS
        if len(rows) < self.n:
            played = self._actions.replaced(self.any_actions, rows, actions)
        if self._masks:
            assert self.mask is not None
            played, swapped = self._masks.legal(played, self.mask)
        result = self.vector.step(self._actions.take(played, self._every_row))  # it may change them in place
        if not (isinstance(result, tuple) and len(result) == 5):
            raise RlplugError(
                "A vector environment's step should give (obs, reward, terminated, truncated, info)."
            )
        obs, reward, info = self._guard(result[0], self.n), self._reward_guard(result[1], self.n), result[4]
        own = self._own_rewards(reward) if self._own_rewards else reward
        terminated, truncated = self._flags(result[2], "terminated"), self._flags(result[3], "truncated")
        begun = self.resetting
        if len(begun):
            reward[begun] = own[begun] = terminated[begun] = truncated[begun] = 0
            self.reset_info = info
        ended = (terminated | truncated).nonzero()[0]

        self.obs, self.resetting = obs, _NO_ROWS
        if self._mode is AutoresetMode.SAME_STEP and len(ended):
            next_obs, next_mask = self._finals(info, ended, terminated, truncated)
            begun, self.reset_info = ended, info
        else:
            next_obs, next_mask = obs, self._masks.read(obs, info, ~terminated) if self._masks else None
            self.mask = next_mask
            if len(ended) and self._resets_ended:
                self._reset_rows(begun := ended)
            elif len(ended):
                self.resetting = ended
                if next_mask is not None:  # a truncation's mask need not allow anything
                    self.mask = next_mask | truncated[:, None]
        if self._masks:
            assert self.mask is not None
            self._masks.require_a_choice(self.mask)
        return VectorStep(
            played, swapped, next_obs, next_mask, reward, own, terminated, truncated, ended, begun, info
        )

    def infos(self, step: VectorStep) -> list[dict[str, Any]]:
        """Return each environment's `info` for this step, which is its final one where an episode ended."""
        rows = info_rows(step.info, self.n)
        if self._mode is AutoresetMode.SAME_STEP:
            for row in step.ended.tolist():
                rows[row] = rows[row].get("final_info", rows[row])
        return rows

    def _flags(self, given: Any, name: str) -> np.ndarray:
        flags = np.array(given, np.bool_)
        if flags.shape != (self.n,):
            raise BadValue(name, given, f"which does not have a flag for each of {self.n} environments")
        return flags

    def _finals(
        self, info: Info, ended: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> tuple[Any, np.ndarray | None]:
        """Return a same-step autoreset's next observations and masks, and set the masks to act under."""
        next_obs = self._observations.replaced(self.obs, ended, self._final_observations(info, ended))
        if not self._masks:
            return next_obs, None
        self.mask = self._masks.read(self.obs, info, self._all)
        if isinstance(info, dict):
            final_info: Info = info.get("final_info", {})
        else:
            final_info = [row.get("final_info", {}) for row in info]
        final_masks = self._masks.read_final(next_obs, final_info, truncated & ~terminated)
        return next_obs, np.where((terminated | truncated)[:, None], final_masks, self.mask)

    def _final_observations(self, info: Info, ended: np.ndarray) -> Any:
        finals = info.get("final_obs") if isinstance(info, dict) else [row.get("final_obs") for row in info]
        is_listed = isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object)
        if finals is None or (is_listed and any(finals[row] is None for row in ended)):
            raise RlplugError(
                "An episode ended under same-step autoreset, and info has no final observation. Put it under "
                '"final_obs", or in a VecEnv under "terminal_observation".'
            )
        if not is_listed:  # one batch, whose other rows may hold anything
            return self._guarded_rows(self._observations.take(finals, ended), ended)
        return self._guard.stacked([finals[row] for row in ended], ended)

    def _guarded_rows(self, batch: Any, rows: np.ndarray) -> Any:
        try:
            return self._guard(batch, len(rows))
        except BadValue as fault:
            raise fault if fault.row is None else fault.in_row(int(rows[fault.row])) from None

    def _reset_rows(self, rows: np.ndarray) -> None:
        flags, observations = np.isin(self._every_row, rows), self._observations
        obs, self.reset_info = self.vector.reset(options={"reset_mask": flags.copy()})
        parts = leaves(self._space)
        if len(parts[0].of(obs)) == self.n:  # EnvPool and ALE give only the rows that were reset
            obs = self._guard(obs, self.n)
            if self._mode is AutoresetMode.NEXT_STEP:  # so nothing says that it knows the option
                others = (~flags).nonzero()[0]
                now, before = observations.take(obs, others), observations.take(self.obs, others)
                if not all(np.array_equal(part.of(now), part.of(before)) for part in parts):
                    raise RlplugError(
                        "This agent needs a step of every environment each time, and the vector environment ignores "
                        'options["reset_mask"]. Pass its class or a function that builds it, or set n_envs to 1.'
                    )
            obs = observations.take(obs, rows)
        self.obs = observations.replaced(self.obs, rows, self._guarded_rows(obs, rows))
        if self._masks:
            assert self.mask is not None
            self.mask = np.where(
                flags[:, None], self._masks.read(self.obs, self.reset_info, flags), self.mask
            )
