"""Defines the monitor of a vector environment, which does on arrays what `Monitor` does for a plain one."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from rlplug.config.values import decode, encode
from rlplug.contracts.goal_functions import has_goals
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transitions
from rlplug.contracts.unbatching import Rows
from rlplug.envs.autoreset import Stepper, VectorStep
from rlplug.envs.counter import StepCounter
from rlplug.envs.kpis import KpiAccumulator
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.vector_api import info_rows
from rlplug.envs.vector_view import VectorView
from rlplug.errors import RlplugError
from rlplug.spaces.batches import Batcher
from rlplug.spaces.guards import BadValue
from rlplug.spaces.histories import Histories
from rlplug.spaces.masks import mask_key


class VectorMonitor:
    """A vector environment as `Batches`. It counts steps and episodes, and adds the memory and the costs.

    It has those attributes of a `Monitor` that the trainer reads, for all environments together.
    """

    def __init__(self, managed: ManagedEnv, task: Task, counter: StepCounter, *, whole: bool = False) -> None:
        self.managed, self._task, self._counter = managed, task, counter
        self._view = cast(VectorView, managed.unwrapped)
        self.stepper = Stepper(self._view.vector, task, whole=whole)
        self.n = n = self.stepper.n
        self._step = managed.guard.around(self.stepper.step) if managed.guard else self.stepper.step
        self._rows, self._raw = Rows(task), Batcher(managed.observation_space)
        self._histories = Histories(task.memory, n) if task.memory else None
        self._kpis = [KpiAccumulator(task.criteria) for _ in range(n)] if task.criteria.kpis else []
        self.kpis = self._kpis[0] if self._kpis else None
        self.keeps_infos = has_goals(task.observation_space)
        """Whether each batch has its rows' `info`."""
        source = task.mask_source
        self._records_masks = (
            source is not None
            and mask_key(source) is None
            and not task.memory
            and task.observations.is_finite
        )
        self._every_row = np.arange(n)
        self._returns, self._lengths = np.zeros(n), np.zeros(n, np.int64)
        self._lowest, self._highest, self._largest = np.zeros((3, n))
        self._firsts: list[Any] = []
        """Each episode's first observation, for as long as the counter checks observations."""
        self.obs: Any = None
        """What the agent sees of each environment."""
        self.start: tuple[Any, np.ndarray | None] | None = None
        self._pending: tuple[Any, np.ndarray | None, np.ndarray] = None, None, self._every_row

    @property
    def episode_return(self) -> float:
        return float(self._returns.sum())

    @property
    def raw_reward_range(self) -> tuple[float, float]:
        return float(self._lowest.min()), float(self._highest.max())

    @property
    def largest_reward(self) -> float:
        return float(self._largest.max())

    @largest_reward.setter
    def largest_reward(self, size: float) -> None:
        self._largest[:] = size

    def has_wrapper_attr(self, name: str) -> bool:
        return self.managed.has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return self.managed.get_wrapper_attr(name)

    def close(self) -> None:
        self.managed.close()

    def reset(self, seed: int | None) -> None:
        """Begin an episode in every environment."""
        counter = self._counter
        try:
            counter.agent_is_idle = True
            self.managed.reset(seed=seed)
        finally:
            counter.agent_is_idle = False
        if counter.saving:
            counter.wait_for_save()
        self.stepper.start_from(self._view.stepper.obs, self._view.stepper.reset_info)
        self._begin_episodes(self._every_row)

    def pending(self, most: int) -> tuple[Any, np.ndarray | None, np.ndarray]:
        obs, mask, rows = self.obs, self.stepper.mask, self._every_row
        if len(resetting := self.stepper.resetting) == self.n:  # as after a time limit that all share
            self._advance(self._rows.actions.take(self.stepper.any_actions, rows[:0]), rows[:0])
            return self.pending(most)
        if len(resetting) or most < self.n:
            acts = np.ones(self.n, np.bool_)
            acts[resetting] = False
            rows = acts.nonzero()[0][:most]
            obs, mask = self._rows.observations.take(obs, rows), None if mask is None else mask[rows]
        self._pending = obs, mask, rows
        return self._pending

    def step(self, actions: Any) -> Transitions:
        obs, mask, rows = self._pending
        step, next_obs, costs, infos = self._advance(actions, rows)
        reward, terminated, truncated, next_mask = (
            step.reward,
            step.terminated,
            step.truncated,
            step.next_mask,
        )
        if self._histories and self._histories.has_horizon:
            terminated, truncated = terminated | truncated, np.zeros_like(truncated)
        if len(rows) < self.n:
            next_obs = self._rows.observations.take(next_obs, rows)
            reward, terminated, truncated = reward[rows], terminated[rows], truncated[rows]
            next_mask = None if next_mask is None else next_mask[rows]
        return Transitions(
            obs=obs,
            mask=mask,
            action=actions,
            action_index=self._task.actions.indices(actions, len(rows)),
            reward=reward,
            next_obs=next_obs,
            next_mask=next_mask,
            terminated=terminated,
            truncated=truncated,
            env_index=rows,
            costs=costs,
            info=infos if self.keeps_infos else None,
        )

    def _advance(
        self, actions: Any, rows: np.ndarray
    ) -> tuple[VectorStep, Any, np.ndarray | None, list[Any]]:
        """Take a step, of which these rows count. Give it with the agent's next observations, the costs and infos."""
        counter, stepper = self._counter, self.stepper
        try:
            counter.agent_is_idle = True
            step = self._step(actions, rows)
        except BadValue as fault:
            number = counter.step + 1 + int(rows.searchsorted(fault.row or 0))
            raise RlplugError(f"At step {number}, {fault.place}{fault}.") from None
        finally:
            counter.agent_is_idle = False
        if counter.saving:
            counter.wait_for_save()

        self._returns += step.own_reward
        self._lengths += 1
        np.minimum(self._lowest, step.own_reward, out=self._lowest)
        np.maximum(self._highest, step.own_reward, out=self._highest)
        infos, costs = [], None
        if self._kpis or self.keeps_infos:
            every_info = stepper.infos(step)
            infos = [every_info[row] for row in rows.tolist()]
        if self._kpis and len(rows):
            step, costs = self._with_kpis(step, rows, infos)
        np.maximum(self._largest, np.abs(step.reward), out=self._largest)
        self._count(step, actions, rows)
        self.obs = next_obs = (
            self._histories.after(step.played, step.next_obs) if self._histories else step.next_obs
        )
        if len(step.begun):
            self._begin_episodes(step.begun)
        elif self._records_masks:
            self._record_masks()
        return step, next_obs, costs, infos

    def _with_kpis(
        self, step: VectorStep, rows: np.ndarray, infos: list[Any]
    ) -> tuple[VectorStep, np.ndarray | None]:
        """Add the step to each row's KPIs. Under constraints, give the costs and take their penalty off."""
        rewards, multipliers = step.reward[rows].tolist(), self._task.multipliers
        amounts = [self._kpis[row].add(*given) for row, *given in zip(rows.tolist(), infos, rewards)]
        if multipliers is None:
            return step, None
        costs, reward = np.array(amounts)[:, : len(multipliers)], step.reward.copy()
        reward[rows] -= costs @ multipliers
        return step._replace(reward=reward), costs

    def _count(self, step: VectorStep, actions: Any, rows: np.ndarray) -> None:
        """Report the rows as so many steps of plain environments, one after the other."""
        counter, before, batches = self._counter, self._counter.step, self._rows.actions
        if len(step.swapped):
            counter.swapped_actions += int(np.isin(step.swapped, rows).sum())
            actions = batches.take(step.played, rows)
        if counter.checks_observations:
            observations, ended = self._raw.split(step.next_obs), step.terminated | step.truncated
            for row in rows.tolist():
                if counter.checks_observations:
                    counter.check_observation(self._firsts[row], observations[row], bool(ended[row]))
        if len(ended := step.ended):
            places, returns, lengths = rows.searchsorted(ended), self._returns[ended], self._lengths[ended]
            for row, place, total, length in zip(
                *(each.tolist() for each in (ended, places, returns, lengths))
            ):
                if place < len(rows):  # otherwise the budget has cut it off
                    counter.step = before + place + 1
                    counter.end_episode(total, length, self._kpis[row].episode() if self._kpis else None)
        counter.step = before + len(rows)
        counter.note_actions(actions.tolist() if type(actions) is np.ndarray else batches.split(actions))

    def _begin_episodes(self, rows: np.ndarray) -> None:
        stepper = self.stepper
        self._returns[rows] = self._lengths[rows] = 0
        self.obs = self._histories.begin(rows, stepper.obs) if self._histories else stepper.obs
        for row in rows.tolist() if self._kpis else ():
            self._kpis[row].begin_episode()
        self._note_starts(rows)
        if self._records_masks:
            self._record_masks()

    def _note_starts(self, rows: np.ndarray) -> None:
        stepper = self.stepper
        if rows[0] == 0:
            mask = None if stepper.mask is None else self._rows.masks(stepper.mask[:1], 1)[0]
            self.start = self._rows.observations.member(self.obs, 0), mask
        if self._counter.checks_observations:
            now = self._raw.split(stepper.obs)
            self._firsts = self._firsts or now
            for row in rows.tolist():
                self._firsts[row] = now[row]

    def _record_masks(self) -> None:
        task, stepper = self._task, self.stepper
        assert stepper.mask is not None
        resetting = {*stepper.resetting.tolist()}
        for row, (obs, mask) in enumerate(zip(self._raw.split(stepper.obs), stepper.mask)):
            if row not in resetting:
                task.known_masks.add(task.key(obs), mask)

    def state_dict(self) -> dict[str, Any]:
        """Return the episodes so far, which a resume goes on with once the environment's own state is restored."""
        stepper = self.stepper
        state = {
            "next": (stepper.obs, stepper.mask, stepper.resetting),
            "seen": self.obs if self._histories else None,
            "returns": self._returns,
            "lengths": self._lengths,
            "histories": self._histories and self._histories.state_dict(),
            "kpis": [kpis.state_dict() for kpis in self._kpis],
        }
        return encode(state, keep_arrays=True)

    def load_state_dict(self, encoded: dict[str, Any]) -> None:
        state, stepper = decode(encoded), self.stepper
        stepper.obs, stepper.mask, stepper.resetting = state["next"]
        self.obs = state["seen"] if self._histories else stepper.obs
        self._returns[:], self._lengths[:] = state["returns"], state["lengths"]
        if self._histories:
            self._histories.load_state_dict(state["histories"])
        for kpis, saved in zip(self._kpis, state["kpis"]):
            kpis.load_state_dict(saved)
        self._note_starts(self._every_row)


class VectorCopies:
    """A vector environment as `Copies`, for an agent that wants lists. Its monitor gives whole batches."""

    def __init__(self, monitor: VectorMonitor, task: Task) -> None:
        self._monitor, self._task, self._rows = monitor, task, Rows(task)
        monitor.keeps_infos = True
        self.envs: Sequence[Any] = [monitor] * monitor.n
        self.masks: list[Any] = []

    @property
    def reset_infos(self) -> list[dict[str, Any]]:
        return info_rows(self._monitor.stepper.reset_info, self._monitor.n)

    def observations(self, seeds: Sequence[int | None] | None = None) -> list[Any]:
        monitor = self._monitor
        if seeds:
            monitor.reset(seeds[0])
        obs, mask, _ = monitor.pending(monitor.n)
        self.masks = self._rows.masks(mask, monitor.n)
        return self._rows.observations.split(obs)

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, float, bool, bool, dict[str, Any]]]:
        rows = self._rows
        self._monitor.pending(len(actions))
        batch = self._monitor.step(rows.actions.stack([*map(self._task.checked_action, actions)]))
        self.masks = rows.masks(batch.next_mask, len(batch))
        ends = batch.terminated.tolist(), batch.truncated.tolist()
        return [*zip(rows.observations.split(batch.next_obs), batch.reward.tolist(), *ends, batch.info or ())]
