"""Opens, steps, saves and restores the parallel environments that a run trains on."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from rlplug.config.values import decode, encode
from rlplug.contracts.task import Task
from rlplug.contracts.training import Batches, Copies, Stepping
from rlplug.envs.counter import StepCounter
from rlplug.envs.monitor import Monitor
from rlplug.envs.probe import SecondEnv
from rlplug.envs.problem import Problem
from rlplug.envs.resuming import restore
from rlplug.envs.snapshot import digest_of
from rlplug.envs.stacking import StackedEnvs
from rlplug.envs.subprocess_env import SubprocessEnv, Worker
from rlplug.envs.vector_monitor import VectorCopies
from rlplug.envs.vector_training import VectorTrainingEnv, restores_exactly
from rlplug.errors import RlplugError
from rlplug.runs.checkpoint import NO_STATE, ResumeState, SavedEnv
from rlplug.seeding import stream_seed
from rlplug.spaces.memory import History

SECONDS_TO_START = 0.3
"""Roughly how long a subprocess takes to start."""


class TrainingEnv(Monitor):
    """A monitor whose environment can be saved in a checkpoint, and restored from one."""

    def __init__(self, env: Any, task: Task, counter: StepCounter, seed: int, volatile: list[str]) -> None:
        super().__init__(env, task, counter, seed)
        self.managed, self._volatile = env, volatile
        self._first_seed: int | None = None
        self._latest_state = NO_STATE
        self.obs: Any = None
        """The latest observation that `ParallelEnvs` has seen, or None if a reset is due."""
        self.wants_journal = False
        self.journal: SavedEnv | None = None
        """This holds the state before this episode's reset and the actions since, for a resume to replay."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        first_seed = self._seed if seed is None else seed
        result = super().reset(seed=seed, options=options)
        if self._first_seed is None:
            self._first_seed = first_seed or 0
            self.managed.mark_start()
        return result

    def begin_reset(self, seed: int | None) -> None:
        """Let an environment in another process start on the reset that follows."""
        if self.episode_ended and seed is None:
            self.journal = self._state() if self.wants_journal else None
        if isinstance(self.managed, SubprocessEnv) and self._lives is None:
            self.managed.announce_reset(self._seed if seed is None else seed)

    def _state(self, without_nans: bool = False) -> SavedEnv | None:
        if self._first_seed is None:
            return None
        try:
            state = self.managed.save_state(without_nans, self._volatile)
        except Exception:  # it may be stepping in another thread. The agent is saved anyway
            state = self._latest_state._replace(unkept=[{"path": ["its latest state"], "needed": False}])
        if state is None:
            return None
        self._latest_state = state
        return SavedEnv(self._first_seed, state, actions=[])

    def saved(self, *, within_step: bool, failed: bool) -> SavedEnv | None:
        """Give what a resume needs, without a failure's NaNs. Within a step the journal is of no use."""
        if self.episode_ended or within_step or not self.journal:
            return self._state(failed)
        return self.journal._replace(
            actions=encode(self.journal.actions), obs=digest_of(encode(self.obs, keep_arrays=True))
        )

    def restore(self, saved: SavedEnv, task: Task, *, is_own: bool) -> list[str]:
        """Restore the saved state, and give the names of what could not be restored.

        Another environment's state gives it that one's level, say, and leaves it episodes of its own.
        """
        own_seed = self._seed
        self.reset(seed=saved.first_seed)
        unkept = self.managed.apply(restore, saved.state, task, saved.first_seed, self._volatile)
        self._latest_state = saved.state
        self.episode_ended, self._seed = True, None if is_own else own_seed
        return unkept

    def replay(self, saved: SavedEnv) -> bool:
        """Replay the saved episode's actions without counting them, and say if the observation is the saved one."""
        counted, self._counter = self._counter, StepCounter()
        self.obs = self.reset()[0]
        for action in decode(saved.actions):
            if self.obs is None and not self.episode_ended:
                self.obs = self.reset()[0]  # after a lost life
            if self.obs is not None:
                obs, _, terminated, truncated, _ = self.step(action)
                self.obs = None if terminated or truncated else obs
        self._counter = counted
        return not self.episode_ended and digest_of(encode(self.obs, keep_arrays=True)) == saved.obs


class TrainingEnvWithMemory(TrainingEnv):
    """Shows the agent what its task's memory adds. That is a function of the episode, so a replay restores it."""

    def __init__(self, env: Any, task: Task, counter: StepCounter, seed: int, volatile: list[str]) -> None:
        super().__init__(env, task, counter, seed, volatile)
        assert task.memory
        self.observation_space, self._memory = task.observation_space, task.memory
        self._history = History(task.memory)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        obs, info = super().reset(seed=seed, options=options)
        self._history = History(self._memory)
        obs = self._history.see(obs)
        self.start = obs, self.mask
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = super().step(action)
        return self._history.after(self.played, result)


class ParallelEnvs:
    """A run's environments, as the protocol `rlplug.Copies` describes them. The first is in this process."""

    def __init__(self, problem: Problem, task: Task, counter: StepCounter, *, itself: bool) -> None:
        self.envs: list[Any] = []
        """A `TrainingEnv` for each plain environment, or else one `VectorTrainingEnv`."""
        self._vector: VectorTrainingEnv | None = None
        self._restores_exactly = False
        self._problem, self._task, self._counter = problem, task, counter
        self._itself = itself
        self._remote: list[TrainingEnv] = []
        self._idle: list[Worker] = []
        self.reset_infos: list[dict[str, Any]] = []
        self.unkept: set[str] = set()
        """These are the names of the attributes that a resume could not restore."""

    @property
    def n_envs(self) -> int:
        return self._vector.n if self._vector else len(self.envs)

    def as_copies(self) -> Copies:
        return VectorCopies(self._vector, self._task) if self._vector else self

    def as_batches(self) -> Batches:
        return self._vector or StackedEnvs(self, self._task)

    def open(self, n: int, subprocesses: bool | None, stepping: Stepping, resume: ResumeState | None) -> None:
        """Open environments until there are `n`: one vector environment if it can serve, and else plain ones."""
        saved = next(iter(resume.envs), None) if resume else None
        saved = saved if saved and saved.episodes is not None else None
        if self._vector:
            raise RlplugError(
                f"The vector environment is open with {self.n_envs} environments, and cannot have {n}."
            )
        if (
            not self.envs
            and n > 1
            and self._serves_as_vector(n, subprocesses, stepping, was_vector=bool(saved))
        ):
            self._open_vector(n, saved, whole=stepping is Stepping.WHOLE)
        else:
            self._open_plain(n, subprocesses)

    def _serves_as_vector(
        self, n: int, subprocesses: bool | None, stepping: Stepping, *, was_vector: bool
    ) -> bool:
        problem = self._problem
        if not problem.num_envs:  # a run goes on with the kind of environment that it began on
            wants_vector = (
                stepping is Stepping.ARRAYS and not subprocesses and (was_vector or not self._counter.step)
            )
            return wants_vector and problem.has_vector_form
        if n != problem.num_envs and not problem.builder.takes_num_envs:
            raise RlplugError(
                f"n_envs is {n}, but {problem.name} has {problem.num_envs} environments. Leave n_envs out, or pass "
                "a class or function that takes num_envs."
            )
        if stepping is Stepping.WHOLE:
            return problem.gives_whole_batches or problem.factory.is_single_instance
        return stepping is not Stepping.APART

    def _open_vector(self, n: int, saved: SavedEnv | None, *, whole: bool) -> None:
        factory, task = self._problem.factory, self._task
        if saved and saved.episodes and not factory.is_single_instance:
            open_env = partial(factory.open_vector, n)
            self._restores_exactly = restores_exactly(open_env, self._problem.task(0), factory.volatile)
        managed = factory.open_vector(n, trains_from=self._counter.step, itself=self._itself)
        with ExitStack() as stack:
            stack.callback(managed.close)
            if task.is_warm:  # what the agent was given holds only under these statistics
                managed.freeze(task.wrapper_statistics)
            vector = VectorTrainingEnv(managed, task, self._counter, factory.volatile, whole=whole)
            if not saved:
                vector.begin(self._seed_of(0))
            stack.pop_all()
        self._vector, self.envs = vector, [vector]

    def _seed_of(self, index: int) -> int:
        step = self._counter.step
        return stream_seed(self._task.seed, f"env from step {step}" if step else "env", index)

    def _open_plain(self, n: int, subprocesses: bool | None) -> None:
        """Each environment is seeded by its index, so that its episodes are its own."""
        factory, step = self._problem.factory, self._counter.step
        remote = own_globals = False
        if n > 1:
            remote = self._uses_subprocesses(n, subprocesses)
            own_globals = not self._problem.model and factory.rollout.draws_from_globals
        for index in range(len(self.envs), n):
            if index and remote:
                worker = self._idle.pop() if self._idle else None
                env: Any = factory.open_subprocess(worker, trains_from=step, own_globals=own_globals)
            else:
                env = factory.open(
                    trains_from=step, itself=self._itself and not index, own_globals=own_globals
                )
            if self._task.is_warm:  # what the agent was given holds only under these statistics
                env.freeze(self._task.wrapper_statistics)
            monitor = TrainingEnvWithMemory if self._task.memory else TrainingEnv
            self.envs.append(monitor(env, self._task, self._counter, self._seed_of(index), factory.volatile))
            self.reset_infos.append({})
        self._remote = [env for env in self.envs if isinstance(env.managed, SubprocessEnv)]

    def _uses_subprocesses(self, n: int, wanted: bool | None) -> bool:
        factory = self._problem.factory
        factory.require_copyable("n_envs")
        pays = wanted if wanted is not None else self._subprocesses_pay(n)
        if pays:  # they start while the checks below wait for the environment
            self._idle += [Worker() for _ in range(max(len(self.envs), 1), n)]
        if not self.envs and wanted:
            factory.require_isolation("n_envs")
        elif not self.envs:
            factory.require_coexistence(factory, "n_envs")
        if pays or not factory.needs_a_process(beside_others=True):
            return pays
        if wanted is False and factory.second_env is SecondEnv.SAME:
            raise RlplugError(
                f"Instances of {self._problem.name} share state in one process, so they need subprocesses."
            )
        return wanted is None

    def _subprocesses_pay(self, n: int) -> bool:
        factory = self._problem.factory
        if self._problem.model or not factory.rollout.is_slow:
            return False
        seconds_in_steps = factory.rollout.step_seconds * (self._task.steps - self._counter.step)
        return seconds_in_steps > 4 * n * SECONDS_TO_START and factory.can_run_in_subprocess

    def close(self) -> None:
        with ExitStack() as stack:
            for env in self.envs:
                stack.callback(env.close)
            for worker in self._idle:
                stack.callback(worker.close)
            for env in self._remote:
                env.managed.hang_up()

    def observations(self, seeds: Sequence[int | None] | None = None) -> list[Any]:
        envs = self.envs
        due = [index for index, env in enumerate(envs) if seeds or env.obs is None]
        for index in due:
            envs[index].begin_reset(seeds[index] if seeds else None)
        for index in due:
            envs[index].obs, self.reset_infos[index] = envs[index].reset(seed=seeds[index] if seeds else None)
        return [env.obs for env in envs]

    @property
    def masks(self) -> list[Any]:
        return [env.mask for env in self.envs]

    def step(self, actions: Sequence[Any]) -> list[tuple[Any, float, bool, bool, dict[str, Any]]]:
        if self._remote:
            for env, action in zip(self.envs, actions):
                env.announce(action)
        results = []
        for env, action in zip(self.envs, actions):
            if env.journal:
                env.journal.actions.append(action)
            results.append(result := env.step(action))
            env.obs = None if result[2] or result[3] else result[0]
        return results

    def keep_journals(self, wanted: bool) -> None:
        """Have each environment record its next episode, since they never all end one at a checkpoint's step."""
        for env in () if self._vector else self.envs:
            env.wants_journal, env.journal = wanted, env.journal if wanted else None

    def can_be_restored(self) -> bool:
        """Say whether every environment is between episodes or has a journal of its episode."""
        return bool(self._vector) or all(env.episode_ended or env.journal for env in self.envs)

    def saved(self, *, within_step: bool, failed: bool) -> list[SavedEnv | None]:
        """Give each environment's state, or None where it cannot be had."""
        return [env.saved(within_step=within_step, failed=failed) for env in self.envs]

    def model_generator_state(self) -> Any:
        return (
            self.envs[0].np_random.bit_generator.state
            if self.envs and self._problem.model and not self._vector
            else None
        )

    def restore(self, resume: ResumeState, first: int, *, replay: bool) -> str | None:
        """Restore the environments from index `first` on, and say why any episode could not be continued."""
        if self._vector:
            return self._restore_vector(self._vector, resume, replay=replay)
        why_inexact = None
        for index, env in list(enumerate(self.envs))[first:]:
            env.largest_reward = resume.largest_reward
            own = resume.envs[index] if index < len(resume.envs) else None
            if saved := own or next(iter(resume.envs), None):
                self.unkept.update(env.restore(saved, self._problem.task(0), is_own=saved is own))
            elif resume.generator and index == 0:
                env.restore(SavedEnv(0, NO_STATE, []), self._problem.task(0), is_own=True)
                env.np_random.bit_generator.state = resume.generator
            if not (replay and own and own.obs is not None):
                continue
            if not env.replay(own):
                env.obs, why_inexact = None, "the environment did not repeat the episode that it was in"
            elif self._task.explorer:
                self._task.explorer.continue_episode(index)
        return why_inexact

    def _restore_vector(self, vector: VectorTrainingEnv, resume: ResumeState, *, replay: bool) -> str | None:
        saved = next(iter(resume.envs), None)
        if saved and saved.episodes is not None:
            self.unkept.update(vector.restore(saved, self._problem.task(0)))
        vector.largest_reward = resume.largest_reward
        if replay and saved and saved.episodes and self._restores_exactly and not self.unkept:
            vector.load_state_dict(saved.episodes)
            for index in range(vector.n if self._task.explorer else 0):
                self._task.explorer.continue_episode(index)  # type: ignore[union-attr]
            return None
        vector.reset(self._seed_of(0))
        return "the vector environment cannot be restored within its episodes" if replay else None
