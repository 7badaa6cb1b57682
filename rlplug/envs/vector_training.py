"""Saves and restores a vector environment that a run trains on, and finds out whether that is exact."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from rlplug.config.values import NotData
from rlplug.contracts.task import Task
from rlplug.envs.counter import StepCounter
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.resuming import restore
from rlplug.envs.snapshot import digest_of
from rlplug.envs.vector_monitor import VectorMonitor
from rlplug.runs.checkpoint import NO_STATE, SavedEnv
from rlplug.seeding import own_global_generators
from rlplug.spaces.batches import Batcher

_TRIAL_STEPS = 30


class VectorTrainingEnv(VectorMonitor):
    """Its episodes never end together, so it is saved within them: all its attributes, and the monitor's state."""

    def __init__(
        self,
        managed: ManagedEnv,
        task: Task,
        counter: StepCounter,
        volatile: list[str],
        *,
        whole: bool = False,
    ) -> None:
        super().__init__(managed, task, counter, whole=whole)
        self._volatile, self._first_seed = volatile, 0
        self._latest_state = NO_STATE

    def begin(self, seed: int) -> None:
        """Take the first reset, against which changes are saved."""
        self._first_seed = seed
        self.reset(seed)
        self.managed.mark_start()

    def saved(self, *, within_step: bool, failed: bool) -> SavedEnv:
        episodes: dict[str, Any] = {}
        try:
            self._latest_state = state = self.managed.save_state(failed, self._volatile) or NO_STATE
        except Exception:  # it may be stepping in another thread. The agent is saved anyway
            state = self._latest_state._replace(unkept=[{"path": ["its latest state"], "needed": False}])
        with suppress(NotData):  # observations such as graphs
            episodes = {} if within_step or state.unkept else self.state_dict()
        return SavedEnv(self._first_seed, state, actions=[], episodes=episodes)

    def restore(self, saved: SavedEnv, task: Task) -> list[str]:
        """Restore the environment's attributes, and give the names of those that could not be restored."""
        self.begin(saved.first_seed)
        self._latest_state = saved.state
        return restore(self.managed, saved.state, task, saved.first_seed, self._volatile)


def restores_exactly(open_env: Callable[[], ManagedEnv], task: Task, volatile: list[str]) -> bool:
    """Try on new instances whether a restored one plays on as the saved one does. State may hide in a closure."""

    def play(env: VectorTrainingEnv, seed: int) -> list[int | None]:
        draw, actions, digests = (
            task.actions.sampler(np.random.default_rng(seed)),
            Batcher(task.action_space),
            [],
        )
        with own_global_generators(seed):
            for _ in range(_TRIAL_STEPS):
                rows = env.pending(env.n)[2]
                batch = env.step(actions.stack([draw(None)] * len(rows)))
                digests.append(digest_of([batch.next_obs, batch.reward, batch.env_index]))
        return digests

    with closing(open_env()) as managed:
        first = VectorTrainingEnv(managed, task, StepCounter(), volatile)
        first.begin(0)
        play(first, 0)
        saved = first.saved(within_step=False, failed=False)
        expected = play(first, 1)
    with closing(open_env()) as managed:
        second = VectorTrainingEnv(managed, task, StepCounter(), volatile)
        if not saved.episodes or second.restore(saved, task):
            return False
        second.load_state_dict(saved.episodes)
        return play(second, 1) == expected
