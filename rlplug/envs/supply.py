"""Hands out copies of an environment that nothing has touched, and that keep out of each other's way."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property, partial
from typing import Any

from rlplug.config.values import decode
from rlplug.contracts.seeding import own_global_generators
from rlplug.contracts.task import Task
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.copy import Copy, open_copy
from rlplug.envs.look import Look, differing
from rlplug.envs.probe import Probe, SecondCopy, Walk
from rlplug.envs.remote import RemoteCopy
from rlplug.envs.rewards import lives_wrapper
from rlplug.envs.state import is_within, name_of
from rlplug.errors import RlplugError, cause


class Supply:
    """Takes over `looked_at`, the copy of which `look` was taken, and from then on holds no copy open.

    So an environment of which only one can exist at a time will do.
    """

    def __init__(
        self, builder: EnvBuilder, options: dict[str, Any], task: Task, looked_at: Copy, look: Look
    ) -> None:
        self._builder, self._options, self._task = builder, options, task
        self._as_built, self._after_reset = look.as_built, look.after_reset
        self._has_lives = lives_wrapper(looked_at) is not None
        steady, portable = (
            look.as_built.items() & look.after_reset.items(),
            looked_at.as_built.portable_names(),
        )
        self.settings = {name: digest for name, digest in steady if name in portable}
        """Digests of the attributes that every copy is built with, and that a reset leaves alone."""
        self.renewed: list[str] = []
        """The attributes that each reset makes anew, so that nothing in them is carried over."""
        self.volatile: list[str] = []
        """What differs between two new copies after the same reset, such as a temporary folder or a process id."""
        self._first_draws: list[Any] = []
        self.carries_state = False
        """Whether a second reset with the same seed left the copy otherwise than the first."""
        self._may_leak = self._built_otherwise = False
        # With a model, an environment keeps nothing between episodes and holds nothing open.
        self._reuses_copies = task.has_model and not options and builder.given is None
        self._spare: list[Copy] = []
        if self.iterators and not builder.scenarios:
            looked_at.pending_reset = look.obs, look.info  # it cannot be taken back, so it begins an episode
        if self._reuses_copies or looked_at.pending_reset:
            self._spare.append(looked_at)
            return
        with closing(looked_at):
            again = Look(looked_at)
        self.renewed = look.renewed_by(again)
        self.carries_state = not look.is_like(again)
        if self.carries_state:  # which a new copy should not have
            with closing(self._new_copy()) as env:
                self._may_leak = not look.is_like(other := Look(env))
            self._built_otherwise = other.as_built != look.as_built
            self.volatile = differing(look.after_reset, other.after_reset)
        if look.draws != again.draws:
            self._first_draws = self._drawn_at_first_reset(differing(look.after_reset, again.after_reset))

    def _drawn_at_first_reset(self, carried: list[str]) -> list[Any]:
        """An environment may draw its problem when it is first reset. Every copy then gets this one's."""
        with closing(self._new_copy()) as env, own_global_generators(0):
            env.env.reset(seed=0)  # beneath the copy, so that a generator with a fixed seed keeps it
            changes, unkept = env.as_built.changes(only_new=True)
        names = {name_of(decode(change["path"])) for change in changes}
        # If the next reset changes any of it, it is the start of a walk, such as an order to take days in.
        return [] if unkept or any(is_within(name, names) for name in [*carried, *self.volatile]) else changes

    @property
    def iterators(self) -> list[str]:
        """Of an environment that came built: the names of what can be neither copied nor set back."""
        return self._builder.given.iterators if self._builder.given else []

    def _new_copy(self, *, itself: bool = False, own_globals: bool = False) -> Copy:
        return open_copy(
            self._builder, self._options, self._first_draws, itself=itself, own_globals=own_globals
        )

    def open(self, *, itself: bool = False, own_globals: bool = False) -> Copy:
        """A copy in this process, to be closed. `itself` asks for the very object, if the user gave one."""
        env = self._spare.pop() if self._spare else self._new_copy(itself=itself, own_globals=own_globals)
        if not self._builder.given and (names := differing(env.as_built.digests(), self._as_built)):
            self._built_otherwise = True
            self.settings = {name: digest for name, digest in self.settings.items() if name not in names}
            if vars(self).get("second_copy") in (None, SecondCopy.ANOTHER_PROBLEM):
                env.close()
                self._refuse_another_problem(names)
                env = self._new_copy(own_globals=own_globals)
        if self._reuses_copies:
            env.release = partial(self._take_back, env)
        return env

    def _take_back(self, env: Copy) -> None:
        if env not in self._spare:  # an agent may close what the core closes too
            self._spare.append(env)

    def _refuse_another_problem(self, names: list[str]) -> None:
        """Copies may well differ in a port or a time, so it is how they play that decides."""
        if self.second_copy is SecondCopy.ANOTHER_PROBLEM:
            raise RlplugError(
                f"The copies of {self._builder.name} differ, so no score would hold: they are built with other "
                f"values of {', '.join(names[:5])}, and play otherwise. Let the constructor draw from "
                "self.np_random, or from a generator with a fixed seed."
            )

    def needs_a_process(self, *, beside_others: bool) -> bool:
        """Whether a further copy in this process would find, or disturb, state that copies share."""
        if self._task.has_model or not (beside_others or self._may_leak):
            return False
        if self.second_copy is not SecondCopy.SAME:  # it may be merely noisy, and then this process will do
            return self.can_be_shipped
        return beside_others and self.copies_interfere

    def open_apart(self, *, beside_others: bool = False) -> Copy | RemoteCopy:
        """A copy that shares no state with any other."""
        return self.open_remote() if self.needs_a_process(beside_others=beside_others) else self.open()

    def open_remote(self, *, own_globals: bool = False) -> RemoteCopy:
        return RemoteCopy(partial(self._shipped, own_globals), self._task, self._has_lives)

    @cached_property
    def _shipped(self) -> Callable[[bool], Copy]:
        from rlplug.envs.shipping import Registrations, dumps

        registrations = Registrations([], for_factories=callable(self._builder.env.target))
        builder, options = partial(registrations.unpack, dumps(self._builder)), self._options
        first_draws = self._first_draws
        return lambda own_globals: open_copy(builder(), options, first_draws, own_globals=own_globals)

    @property
    def can_be_shipped(self) -> bool:
        """Whether another process could build a copy."""
        try:
            return (self._builder.given is None or self._builder.given.can_be_copied) and bool(self._shipped)
        except RlplugError:
            return False

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._new_copy, self._task, self._after_reset)

    @property
    def walk(self) -> Walk:
        return self._probe.first

    @cached_property
    def second_copy(self) -> SecondCopy:
        return self._probe.second_copy(built_otherwise=self._built_otherwise)

    @cached_property
    def copies_interfere(self) -> bool:
        return self._probe.copies_interfere()

    def require_copyable(self, purpose: str) -> None:
        if self._builder.given and not self._builder.given.can_be_copied:
            raise RlplugError(
                f"{purpose} needs a second copy of the environment, and {self._builder.name} is one instance "
                "that cannot be copied. Pass its name, its class or a function that builds it."
            )

    def require_beside(self, other: "Supply", purpose: str) -> None:
        """Refuse, before any training, what needs a copy of `other` beside ours where only one can exist."""
        if other._builder.given is self._builder.given:
            self.require_copyable(purpose)
        other.open().close()
        with closing(self.open()):
            try:
                other.open().close()
            except Exception as error:
                raise RlplugError(
                    f"{purpose} needs a second copy of {other._builder.name} beside the first, and building it "
                    f"failed: {cause(error)}"
                ) from error
        other.needs_a_process(beside_others=True)  # it plays a little, which is safe only before training
