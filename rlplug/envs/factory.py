"""Builds a problem's environments, so that each is untouched and keeps out of the others' way."""

import gc
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.contracts.task import Task
from rlplug.envs.builder import NUM_ENVS, EnvBuilder
from rlplug.envs.layers import vector_beneath
from rlplug.envs.managed import ManagedEnv, open_env, with_env_index
from rlplug.envs.probe import Probe, ProbeRollout, SecondEnv
from rlplug.envs.rewards import lives_wrapper
from rlplug.envs.snapshot import MAPPINGS, SEQUENCES, Snapshot, differing, digest_of, is_a, name_of
from rlplug.envs.subprocess_env import SubprocessEnv, Worker
from rlplug.errors import RlplugError, cause
from rlplug.seeding import global_states, own_global_generators

_LARGE_BYTES = 2**25
_USE_ENV_INDEX = (
    "If each needs a port or a file of its own, give the constructor the parameter env_index and derive it from that. "
    "Random numbers will not do, since every constructor gets the same ones."
)


class ResetSnapshot:
    """Digests of an environment after a reset with seed 0. It holds none of the environment's data."""

    def __init__(self, env: ManagedEnv) -> None:
        with own_global_generators(0):
            self.obs, self.info = env.reset(seed=0)
            snapshot = Snapshot(env.env)
            self.draws = digest_of([snapshot.generators(), global_states()])
            """Differs between two snapshots if one reset drew more random numbers than the other."""
        self.as_built, self.after_reset = env.as_built.digests(), snapshot.digests()
        self.obs_digest = digest_of(self.obs)
        hashed = [node for node in snapshot.nodes.values() if node.digest is not None]
        self.size = sum(sys.getsizeof(node.value) for node in hashed)
        self.opaque = [
            name_of(node.path) for node in hashed if not is_a(node.value, (np.ndarray, *MAPPINGS, *SEQUENCES))
        ]
        """The names of libraries' objects, such as MuJoCo's data, whose timers differ with each reset."""
        self.iterators = [name_of(node.path) for node in snapshot.nodes.values() if node.only_advances]


class EnvFactory:
    """Opens fresh instances of a problem's environment, in this process or in subprocesses.

    `first` is a snapshot of `first_env`, which the factory takes over. Unless it has a model, it then keeps no
    environment open, so one of which only a single instance can exist at a time will do.
    """

    def __init__(
        self,
        builder: EnvBuilder,
        options: dict[str, Any],
        task: Task,
        first_env: ManagedEnv,
        first: ResetSnapshot,
    ) -> None:
        self._builder, self._options, self._task = builder, options, task
        self._as_built, self._after_reset = first.as_built, first.after_reset
        self._is_large = first.size > _LARGE_BYTES
        self._is_vector = vector_beneath(first_env) is not None
        self._has_lives = lives_wrapper(first_env) is not None
        self.volatile: list[str] = []
        """These attributes differ between two new environments after the same reset, as a process id does."""
        self.carries_state = False
        """This is True if two resets with the same seed left the environment in different states."""
        self._guard = first_env.guard
        """This is the `FileGuard` of the latest environment, or of one that has written a file."""
        self.varying_attributes: set[str] = set()
        """The attributes in which two new environments were seen to differ."""
        self._primed = self._may_leak = False
        # With a model, an environment keeps nothing between episodes and holds nothing open.
        is_plain = not (options or builder.given or self.writes_files) and Path.cwd() == builder.folder
        self._reuses_envs = task.has_model and is_plain
        self._spare = [first_env] if self._reuses_envs else []
        if not self._reuses_envs:
            with closing(first_env):
                again = ResetSnapshot(first_env)
            self._compare(first, again, type(first_env.unwrapped).__name__)

    def _compare(self, first: ResetSnapshot, again: ResetSnapshot, inner_name: str) -> None:
        """Find out from two resets with the same seed what the environment carries between episodes."""
        carried = differing(first.after_reset, again.after_reset)
        self.carries_state = bool(carried) or first.obs_digest != again.obs_digest
        if (
            self.is_single_instance and self._is_vector
        ):  # such as EnvPool, which takes no seed after it is built
            return
        if self.is_single_instance:
            # A wrapper may well count episodes. That changes nothing for the agent unless the observation shows it.
            moved = [
                name for name in carried if name.startswith(f"{inner_name}.") and name not in first.opaque
            ]
            moved += first.iterators
            if moved or first.obs_digest != again.obs_digest:
                raise RlplugError(
                    f"{self._builder.name} is one instance that cannot be copied, and "
                    f"{', '.join(moved[:3]) or 'its observation'} moves on with each reset, so no score would start "
                    "where training did. Pass its name, its class or a function that builds it."
                )
            return
        if self.carries_state:  # which a new environment should not have
            with closing(self._build()) as env:
                other = ResetSnapshot(env)
            self.volatile = differing(first.after_reset, other.after_reset)
            self._may_leak = bool(self.volatile) or other.obs_digest != first.obs_digest
            self.varying_attributes.update(differing(other.as_built, first.as_built))
        # An environment may draw its problem at its first reset. What the next reset changes is no such draw.
        drawn = {
            name
            for name, value in first.after_reset.items()
            if value is not None and first.as_built.get(name) is None
        }
        self._primed = (
            first.draws != again.draws and bool(drawn) and drawn.isdisjoint([*carried, *self.volatile])
        )

    @property
    def is_single_instance(self) -> bool:
        """Say whether the user gave one instance that cannot be copied."""
        return self._builder.given is not None and not self._builder.given.can_be_copied

    @property
    def writes_files(self) -> bool:
        return self._guard is not None and self._guard.has_written

    def _build(self, **how: Any) -> ManagedEnv:
        if self._is_large:  # a closed one whose attributes form a cycle would stay in memory beside it
            gc.collect()
        env = open_env(self._builder, self._options, primed=self._primed, **how)
        if env.guard and not self.writes_files:
            self._guard = env.guard
        return env

    def open(self, **how: Any) -> ManagedEnv:
        """Open an environment in this process, which the caller closes. `how` is as for `open_env`."""
        is_reused = self._reuses_envs and not (how or self.writes_files)
        env = self._spare.pop() if is_reused and self._spare else self._build(**how)
        if not self._builder.given and (names := differing(env.as_built.digests(), self._as_built)):
            self.varying_attributes.update(names)
            if vars(self).get("second_env") in (None, SecondEnv.ANOTHER_PROBLEM):
                env.close()
                self._refuse_another_problem(names)
                env = self._build(**how)
        if is_reused:
            env.release = partial(self._take_back, env)
        return env

    def open_vector(self, n: int, **how: Any) -> ManagedEnv:
        """Open a vector environment of `n`, unless its size is fixed. Of a plain id, open its `vector_entry_point`."""
        builder = self._builder if self._is_vector else self._builder.as_vector()
        assert builder
        if not builder.takes_num_envs:
            return self.open(**how)
        return open_env(builder, self._options | {NUM_ENVS: n}, primed=self._primed, **how)

    def _take_back(self, env: ManagedEnv) -> None:
        if env.guard:
            env.guard.put_back()
        if env not in self._spare:  # an agent may close what the core closes too
            self._spare.append(env)

    def _refuse_another_problem(self, names: list[str]) -> None:
        """Refuse instances that play differently. Attributes such as a port may differ."""
        if self.second_env is SecondEnv.ANOTHER_PROBLEM:
            raise RlplugError(
                f"The instances of {self._builder.name} differ, so no score would hold: they are built with other "
                f"values of {', '.join(names[:5])}, and play otherwise. Let the constructor draw from "
                "self.np_random, or from a generator with a fixed seed."
            )

    def needs_a_process(self, *, beside_others: bool) -> bool:
        """Say whether another environment in this process would share state with earlier or open ones."""
        if self._task.has_model or not (beside_others or self._may_leak):
            return False
        if self.second_env is not SecondEnv.SAME:  # it may be merely noisy, and then this process will do
            return self.can_run_in_subprocess
        return beside_others and self.envs_interfere

    def open_isolated(self, *, beside_others: bool = False) -> ManagedEnv | SubprocessEnv:
        """Open an environment that shares no state with any other, in a subprocess if need be."""
        return self.open_subprocess() if self.needs_a_process(beside_others=beside_others) else self.open()

    def open_subprocess(self, worker: Worker | None = None, **how: Any) -> SubprocessEnv:
        """Open an environment in the process `worker`, or in a new one."""
        with ExitStack() as stack:
            options = stack.enter_context(with_env_index(self._builder, self._options))
            build = partial(self._shipped, options, primed=self._primed, **how)
            env = SubprocessEnv(worker or Worker(), build, self._task, self._has_lives)
            env.release = stack.pop_all().close
        return env

    @cached_property
    def _shipped(self) -> Callable[..., ManagedEnv]:
        from rlplug.envs.shipping import Registrations, dumps

        registrations = Registrations([], for_factories=callable(self._builder.env.target))
        builder = partial(registrations.unpack, dumps(self._builder))
        return lambda options, **how: open_env(builder(), options, **how)

    @property
    def can_run_in_subprocess(self) -> bool:
        """Say whether another process could build an environment."""
        try:
            return not self.is_single_instance and self._shipped is not None
        except RlplugError:
            return False

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._build, self._task, self._after_reset)

    @property
    def rollout(self) -> ProbeRollout:
        return self._probe.first

    @cached_property
    def second_env(self) -> SecondEnv:
        return self._probe.second_env(attributes_vary=bool(self.varying_attributes))

    @cached_property
    def envs_interfere(self) -> bool:
        return self._probe.envs_interfere()

    def require_copyable(self, purpose: str) -> None:
        if self.is_single_instance:
            raise RlplugError(
                f"{purpose} needs a second environment, and {self._builder.name} is one instance "
                "that cannot be copied. Pass its name, its class or a function that builds it."
            )

    def require_coexistence(self, other: "EnvFactory", purpose: str) -> None:
        """Refuse `purpose` unless an instance of `other` can be open beside one of this factory's."""
        if other._builder.given is self._builder.given:
            self.require_copyable(purpose)
        other.open().close()
        with closing(self.open()):
            try:
                other._build().close()
            except Exception as error:
                raise RlplugError(
                    f"{purpose} needs a second instance of {other._builder.name} beside the first, and building it "
                    f"failed: {cause(error)}. {_USE_ENV_INDEX}"
                ) from error
        other.require_isolation(purpose)  # it plays a little, which is safe only before training

    def require_isolation(self, purpose: str) -> None:
        """Refuse environments that disturb each other even from processes of their own."""
        if self._envs_share_resources:
            raise RlplugError(
                f"{purpose} needs several instances of {self._builder.name} at once, and they disturb each other, even "
                f"from processes of their own. {_USE_ENV_INDEX}"
            )

    @cached_property
    def _envs_share_resources(self) -> bool:
        if self._task.has_model:
            return False
        if self.second_env is not SecondEnv.SAME:  # then no rollout can tell
            return self._builder.draws_when_built and not self._builder.takes_env_index
        try:
            in_one_process = self.envs_interfere
        except Exception:  # a simulator of which a process can have only one
            in_one_process = True
        return (
            in_one_process and self.can_run_in_subprocess and self._probe.envs_interfere(self.open_subprocess)
        )
