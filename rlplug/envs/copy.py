"""One copy of an environment, with all that the core asks of it beyond `reset` and `step`."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import Wrapper

from rlplug.contracts.seeding import global_states, seed_global_generators, set_global_states, stream_seed
from rlplug.envs import normalization
from rlplug.envs.attributes import keep_attributes_quick, seed_generator
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.gym_api import checked_reset
from rlplug.envs.layers import Env, layers, layers_of
from rlplug.envs.normalization import Statistics
from rlplug.envs.scenarios import Scenarios
from rlplug.envs.state import State


class Copy(Wrapper[Any, Any, Any, Any]):
    """A copy in this process. `RemoteCopy` has the same methods for one in another.

    `built` is what the builder gave, and `env` is that or a wrapper of ours around it.
    """

    def __init__(self, env: Env, release: Callable[[], None], built: Env) -> None:
        super().__init__(env)
        self.step = env.step  # type: ignore[method-assign]  # so that this layer costs a step nothing
        self.as_built = State(built)
        self.pending_reset: Any = None
        """The result of a reset that was only looked at, and that the next one hands on."""
        self.release = release
        self._generators = self.as_built.generators()
        self._scenarios = layers_of(env, Scenarios)
        self._start: State | None = None
        for layer in layers(self):
            keep_attributes_quick(layer)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """A seed reaches the generators that the environment made itself too."""
        for number, generator in enumerate(self._generators if seed is not None else ()):
            seed_generator(generator, stream_seed(seed or 0, "own generator", number))
        if self.pending_reset:
            result, self.pending_reset = self.pending_reset, None
            return result
        return checked_reset(self.env, seed=seed, options=options)

    def close(self) -> None:
        self.release()

    def take_turn(self, number: int) -> None:
        """Let the next reset begin the scenario of this number, going round after the last."""
        for scenarios in self._scenarios:
            scenarios.turn = number

    def statistics(self) -> Statistics:
        return normalization.statistics_of(self.env)

    def freeze(self, statistics: Statistics) -> None:
        normalization.freeze(self.env, statistics)

    def mark_start(self) -> None:
        """Call after the first reset. What is there by then, such as loaded data, a new copy has as well."""
        self._start = State(self.env, ask_layers=True)

    def changes(self) -> tuple[list[Any], list[str]] | None:
        """What has changed since `mark_start`, and the names of what cannot be kept. None if that is unknown."""
        return self._start.changes() if self._start else None

    def apply(self, changes: list[Any]) -> None:
        assert self._start
        self._start.apply(changes)


def open_copy(
    builder: EnvBuilder,
    options: dict[str, Any],
    first_draws: Sequence[Any] = (),
    *,
    itself: bool = False,
    own_globals: bool = False,
) -> Copy:
    env, release = builder.open(itself=itself, **options)
    copy = Copy(OwnGlobalGenerators(env) if own_globals else env, release, built=env)
    copy.as_built.apply([*first_draws])
    return copy


class OwnGlobalGenerators(Wrapper[Any, Any, Any, Any]):
    """Gives one of several copies global generators of its own, as it would have in a process of its own."""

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
