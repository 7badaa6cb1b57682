"""Wraps an environment that a run has opened, with all that the core asks of it beyond `reset` and `step`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from gymnasium import Wrapper

from rlplug.envs import normalization
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.files import FileGuard
from rlplug.envs.gym_api import adapted_step, checked_reset
from rlplug.envs.layers import Env, layers_of
from rlplug.envs.normalization import Statistics
from rlplug.envs.scenarios import Scenarios
from rlplug.envs.snapshot import Snapshot, opaque_layers, seed_generator
from rlplug.envs.state import MAX_ITEMS, save_state
from rlplug.errors import RlplugError
from rlplug.runs.checkpoint import EnvState
from rlplug.seeding import (
    global_states,
    owns_global_generators,
    seed_global_generators,
    set_global_states,
    stream_seed,
)


class ManagedEnv(Wrapper[Any, Any, Any, Any]):
    """An environment in this process. `SubprocessEnv` has the same methods for one in another.

    `guard` is around each call, unless this is the environment whose logs the user expects.
    """

    def __init__(self, env: Env, release: Callable[[], None], guard: FileGuard | None = None) -> None:
        super().__init__(env)
        self.release, self.guard = release, guard
        self._reset = guard.around(checked_reset) if guard else checked_reset
        if guard:
            guard.keeps_removed = False
        self.as_built = Snapshot(env.env if isinstance(env, OwnGlobalGenerators) else env)
        self._generators = self.as_built.generators()
        self._scenarios = layers_of(env, Scenarios)
        self._inner = env.unwrapped
        self._declared_actions = self._inner.action_space
        self.start: Snapshot | None = None

    def step(self, action: Any) -> Any:
        """Take a step. Once one has had Gymnasium's five values, the others go straight to the environment."""
        guarded: Any = self.guard.around if self.guard else lambda call: call
        result, has_six_values = guarded(adapted_step)(self.env, action)
        if not has_six_values:
            self.step = guarded(self.env.step)  # type: ignore[method-assign]
        return result

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment. A seed also seeds the generators that the environment made itself."""
        for number, generator in enumerate(self._generators if seed is not None else ()):
            seed_generator(generator, stream_seed(seed or 0, "own generator", number))
        self._require_declared_actions()
        result = self._reset(self.env, seed, options)
        self._require_declared_actions()
        return result

    def _require_declared_actions(self) -> None:
        space = self._inner.action_space
        if space is not self._declared_actions:
            if space != self._declared_actions:
                raise RlplugError(
                    f"{type(self._inner).__name__} changed its action_space from {self._declared_actions} to {space}, "
                    "and an agent has one for good. Declare every action in the constructor, and rule some out with "
                    'masks in info["action_mask"]. For amounts, take a share of the present limit.'
                )
            self._declared_actions = space

    def close(self) -> None:
        self.release()

    def set_scenario(self, number: int) -> None:
        """Let the next reset begin the scenario of this number, going round after the last."""
        for scenarios in self._scenarios:
            scenarios.turn = number

    def statistics(self) -> Statistics:
        return normalization.statistics_of(self.env)

    def freeze(self, statistics: Statistics) -> None:
        normalization.freeze(self.env, statistics)

    def mark_start(self) -> None:
        """Take the snapshot against which changes are saved. Call this after the first reset."""
        self.start = Snapshot(self.env, MAX_ITEMS)

    def find_generators(self) -> None:
        self._generators = [
            item for item in Snapshot(self.env).generators() if item is not self._inner.np_random
        ]

    def save_state(self, failed: bool, left_out: Sequence[str]) -> EnvState | None:
        """Return what has changed since `mark_start`, or None before that was called."""
        if not self.start:
            return None
        # Their attributes mirror a simulator's memory or another process, and a copy would cut that tie.
        opaque = opaque_layers(self.start, self.env)
        state = save_state(self.start, failed, [*left_out, *opaque])
        return state._replace(unkept=[*state.unkept, *({"path": [name], "needed": False} for name in opaque)])

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function(env, *arguments)` in the environment's process."""
        return function(self, *arguments)


def open_env(
    builder: EnvBuilder,
    options: dict[str, Any],
    *,
    trains_from: int | None = None,
    itself: bool = False,
    own_globals: bool = False,
    primed: bool = False,
) -> ManagedEnv:
    """Build an environment. `trains_from` is the step from which a run trains on it, if it does.

    With `primed`, it has had one reset, in which every such environment has drawn the same random numbers.
    """
    guard = None if trains_from == 0 else FileGuard(f"before-{trains_from}" if trains_from else "training")
    with ExitStack() as stack:
        # An environment may call `os.chdir`. Beside other threads, one of those may be the one that moves.
        if owns_global_generators():
            stack.callback(_return_to, Path.cwd())
            _return_to(builder.folder)
        if guard and trains_from is None:
            stack.callback(guard.put_back)
        options = stack.enter_context(with_env_index(builder, options))
        with guard or nullcontext():
            env, release = builder.open(options, trains_from=trains_from, itself=itself, primed=primed)

        @stack.callback
        def close() -> None:
            if guard:
                guard.keeps_removed = True
            with guard or nullcontext():
                release()

        opened = ManagedEnv(OwnGlobalGenerators(env) if own_globals else env, release, guard)
        opened.release = stack.pop_all().close
    return opened


_open_indices: set[int] = set()
_lock = threading.Lock()


@contextmanager
def with_env_index(builder: EnvBuilder, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Add the lowest `env_index` that no open environment has to `options`, if the constructor takes one."""
    if not builder.takes_env_index or "env_index" in options:
        yield options
        return
    with _lock:
        _open_indices.add(index := next(number for number in count() if number not in _open_indices))
    try:
        yield options | {"env_index": index}
    finally:
        _open_indices.discard(index)


def _return_to(folder: Path) -> None:
    with suppress(OSError):  # it may have been an earlier environment's temporary folder
        os.chdir(folder)


class OwnGlobalGenerators(Wrapper[Any, Any, Any, Any]):
    """Gives one of several environments global generators of its own, as it would have in a process of its own."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._states = global_states()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        def seeded_reset() -> Any:
            if seed is not None:
                seed_global_generators(seed)
            return self.env.reset(seed=seed, options=options)

        return self._with_own(seeded_reset)

    def step(self, action: Any) -> Any:
        return self._with_own(lambda: self.env.step(action))

    def _with_own(self, call: Callable[[], Any]) -> Any:
        outside = global_states()
        set_global_states(self._states)
        try:
            return call()
        finally:
            self._states = global_states()
            set_global_states(outside)
