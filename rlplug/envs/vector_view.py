"""Shows a vector environment as plain ones, for all that plays whole episodes: scores, checks and agents of one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from rlplug.config.run import object_name
from rlplug.contracts.task import Task
from rlplug.contracts.unbatching import Rows
from rlplug.envs.autoreset import Stepper, VectorStep
from rlplug.envs.layers import vector_layers
from rlplug.envs.vector_api import FromVecEnv, attribute_owner, autoreset_mode, info_rows, masks_method
from rlplug.errors import RlplugError
from rlplug.spaces.guards import BadValue
from rlplug.spaces.masks import find_mask_source

_MASKS = "action_masks"


class VectorView(Env[Any, Any]):
    """A plain environment that plays each episode in another row of `vector`, from a reset of all of them.

    The other rows take some legal action meanwhile, unless one is announced for them.
    """

    _taps_rewards = _shows_vector = True

    def __init__(self, vector: Any) -> None:
        self.__name__ = object_name(vector)
        self.masks, self.picks_row = "auto", True
        """The config's settings, by which the idle rows keep to their masks."""
        self.row, self.paid = -1, 0.0
        self.announced: dict[int, Any] = {}
        self.show(vector if isinstance(vector, VectorEnv) else FromVecEnv(vector))

    def show(self, vector: Any) -> None:
        """Take `vector`, which may be a wrapper around the present one."""
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if not hasattr(vector, name):
                raise RlplugError(
                    f"{self.__name__} is a vector environment, so it needs the attribute {name}."
                )
        autoreset_mode(vector)
        self.vector, self.metadata, self.render_mode = vector, vector.metadata, vector.render_mode
        self.observation_space, self.action_space = (
            vector.single_observation_space,
            vector.single_action_space,
        )
        self.stepper: Any = None
        self._playing: _Playing | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what the next reset makes anew. Its functions would go on reading the original."""
        return vars(self) | {"stepper": None, "_playing": None}

    def state_dict(self) -> dict[str, Any]:
        return {"row": self.row}  # all else is set by a reset, and the vector environment is saved apart

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.row = state["row"]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.row, self.announced = (self.row + 1 if seed is None else seed) % self.vector.num_envs, {}
        try:
            if self._playing:
                self.stepper.reset(seed, options)
                self._playing = _Playing(self.stepper, self._playing.rows)
            else:
                self._first_reset(seed, options)
        except BadValue as fault:
            raise RlplugError(f"At a reset, {fault.place}{fault}.") from None
        return self.first(self.row)

    def _first_reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Only a reset shows where the masks are."""
        task = Task(self.observation_space, self.action_space, picks_row=self.picks_row)
        unmasked, rows = Stepper(self.vector, task), Rows(task)
        unmasked.reset(seed, options)
        self._playing = _Playing(unmasked, rows)
        task.mask_source, task.keeps_entry_masks = find_mask_source(self, self.masks, self.first(0)[1]), True
        self.stepper = Stepper(self.vector, task)
        self.stepper.start_from(unmasked.obs, unmasked.reset_info)
        self._playing = _Playing(self.stepper, rows)

    def step(self, action: Any) -> Any:
        assert self._playing, "Call reset before step."
        announced, self.announced = self.announced | {self.row: action}, {}
        rows = sorted(announced)
        actions = self._playing.rows.actions.stack([announced[row] for row in rows])
        try:
            self._playing.advance(actions, np.array(rows))
        except BadValue as fault:  # the monitor adds the step
            fault.args = (f"{fault.place}{fault}",)
            raise
        *result, own_reward = self.result(self.row)
        self.paid += own_reward
        return tuple(result)

    def first(self, row: int) -> tuple[Any, dict[str, Any]]:
        """Return the result of the latest reset in this row."""
        assert self._playing
        return self._playing.observation(row), self._playing.info(row)

    def result(self, row: int) -> tuple[Any, float, bool, bool, dict[str, Any], float]:
        """Return the result of the latest step in this row, and then the reward beneath the wrappers."""
        playing = self._playing
        assert playing and playing.step
        step = playing.step
        ends = bool(step.terminated[row]), bool(step.truncated[row])
        return (
            playing.observation(row),
            float(step.reward[row]),
            *ends,
            playing.info(row),
            float(step.own_reward[row]),
        )

    def masks_in(self, row: int) -> Any:
        assert self._playing
        return self._playing.masks(row)

    def has_wrapper_attr(self, name: str) -> bool:
        if name == _MASKS:
            return masks_method(self.vector) is not None
        return hasattr(self, name) or attribute_owner(self.vector, name) is not None

    def get_wrapper_attr(self, name: str) -> Any:
        if name == _MASKS and self.has_wrapper_attr(name):
            return lambda: self.masks_in(self.row)
        owner: Any = None if hasattr(self, name) else attribute_owner(self.vector, name)
        is_sub_env = owner is not None and not any(owner is layer for layer in vector_layers(self.vector))
        return owner.get_wrapper_attr(name) if is_sub_env else getattr(self if owner is None else owner, name)

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[self.row]

    def close(self) -> None:
        self.vector.close()


class _Playing:
    """The latest results of all rows since one reset. Each kind is split into rows when it is first asked for."""

    def __init__(self, stepper: Stepper, rows: Rows) -> None:
        self.stepper, self.rows = stepper, rows
        self.step: VectorStep | None = None
        self._infos: Sequence[dict[str, Any]] | None = None
        self._masks: Any = None

    def advance(self, actions: Any, rows: np.ndarray) -> None:
        self.step, self._infos, self._masks = self.stepper.step(actions, rows), None, None

    def observation(self, row: int) -> Any:
        return self.rows.observations.member(self.step.next_obs if self.step else self.stepper.obs, row)

    def info(self, row: int) -> dict[str, Any]:
        if self._infos is None:
            stepper = self.stepper
            self._infos = stepper.infos(self.step) if self.step else info_rows(stepper.reset_info, stepper.n)
        return self._infos[row]

    def masks(self, row: int) -> Any:
        """Return the row of `action_masks()`. After a step it is as the stepper read it, before any autoreset."""
        if self.step and self.step.next_mask is not None:
            return self.rows.masks(self.step.next_mask[row : row + 1], 1)[0]
        if self._masks is None:
            self._masks = (masks_method(self.stepper.vector) or list)()
        return self._masks[row]


class RowEnv(Env[Any, Any]):
    """One row of an open vector environment. The first resets all, and each announces its action before any steps."""

    _taps_rewards = True

    def __init__(self, managed: Any, row: int) -> None:
        self.observation_space, self.action_space = managed.observation_space, managed.action_space
        self._managed, self._view, self._row = managed, managed.unwrapped, row
        self.paid = 0.0

    def freeze(self, statistics: Any) -> None:
        if not self._row:
            self._managed.freeze(statistics)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not self._row:
            self._managed.reset(seed=seed, options=options)
        return self._view.first(self._row)

    def announce(self, action: Any) -> None:
        self._view.announced[self._row] = action

    def step(self, action: Any) -> Any:
        if self._row in self._view.announced:  # so no other row has taken this step for it
            self._view.row = self._row
            self._managed.step(action)
        *result, own_reward = self._view.result(self._row)
        self.paid += own_reward
        return tuple(result)

    def action_masks(self) -> Any:
        return self._view.masks_in(self._row)

    def close(self) -> None:
        if not self._row:
            self._managed.close()
