"""The base of agents that are built from the toolkit's parts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

from rlplug.contracts.abilities import Migratable
from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.contracts.training import Training
from rlplug.nn import migrations
from rlplug.nn.experience.hindsight import HindsightOptions, why_no_hindsight
from rlplug.nn.experience.replay import Replay
from rlplug.nn.network import Network
from rlplug.nn.options import NetworkOptions, network_defaults, why_network_does_not_fit


class DeepAgent(Agent, Migratable):
    """An agent that saves the attributes named in `saved`, and looks after the networks and replays among them.

    Put it before the other base, as in `class Mine(DeepAgent, QAgent)`.
    """

    class Config(NetworkOptions, Agent.Config):
        pass

    takes_sets = True
    saved: ClassVar[tuple[str, ...]] = ()
    """Attributes that hold a part with a `state_dict`, a list of such parts, an array or a JSON value."""
    inherited_options: ClassVar[tuple[str, ...]] = tuple(
        name for name in NetworkOptions.model_fields if name not in ("device", "precision", "threads")
    )

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        options = config if isinstance(config, NetworkOptions) else NetworkOptions.parse({}, "Network")
        # A stored run opens without its environment. If it goes on, its replay says what is missing.
        relabels = isinstance(config, HindsightOptions) and config.hindsight and not task.stored_format
        if relabels and (reason := why_no_hindsight(task)):
            return f"hindsight cannot relabel its steps: {reason}"
        return super().unfit(task, config) or why_network_does_not_fit(task, options, 1)

    @classmethod
    def default_options(cls, task: Task, config: Any, source: Self | None) -> dict[str, Any]:
        own = network_defaults(task, config) if isinstance(config, NetworkOptions) else {}
        if isinstance(config, HindsightOptions):  # a subclass's own defaults may depend on it
            is_given = "hindsight" in config.model_fields_set
            own["hindsight"] = config.hindsight if is_given else why_no_hindsight(task) is None
        return super().default_options(task, config, source) | own

    @classmethod
    def migrate_options(cls, options: dict[str, Any], format: int, task: Task) -> dict[str, Any]:
        return (
            migrations.options(options, format, task) if issubclass(cls.Config, NetworkOptions) else options
        )

    def learn(self, training: Training) -> None:
        with self.running(training):
            super().learn(training)  # type: ignore[safe-super]

    @contextmanager
    def running(self, training: Training) -> Iterator[None]:
        """Refuse a missing device or a replay that cannot fit, and set the networks' thread counts."""
        with ExitStack() as stack:
            for part in self._parts_of_type(Network):
                if training.step == 0:  # a run from a GPU may go on anywhere
                    part.require_device()
                stack.enter_context(part.running())
            for part in self._parts_of_type(Replay):
                part.require_memory(frames_shared=training.stacks_frames)
            yield

    def _parts_of_type(self, kind: type) -> list[Any]:
        values = [getattr(self, name) for name in self.saved]
        parts = [part for value in values for part in (value if _is_list_of_parts(value) else [value])]
        return [part for part in parts if isinstance(part, kind)]

    def summary(self) -> dict[str, Any]:
        networks = self._parts_of_type(Network)
        return {"backend": networks[0].backend} if networks else {}

    def state_dict(self) -> dict[str, Any]:
        if not self.saved:
            return super().state_dict()
        return {name: _state_of(getattr(self, name)) for name in self.saved}

    def take_over(self, state: dict[str, Any]) -> None:
        """Take the saved parts. Counts and arrays stay this agent's own."""
        values = {name: getattr(self, name) for name in self.saved}
        own = {
            name: value for name, value in values.items() if not (_is_part(value) or _is_list_of_parts(value))
        }
        self.load_state_dict(state | own)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            value = getattr(self, name)
            if _is_part(value):
                value.load_state_dict(state[name])
            elif _is_list_of_parts(value):
                for part, saved in zip(value, state[name], strict=True):
                    part.load_state_dict(saved)
            else:
                setattr(self, name, state[name])


def _is_part(value: Any) -> bool:
    return hasattr(value, "state_dict")


def _is_list_of_parts(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_part, value))


def _state_of(value: Any) -> Any:
    if _is_list_of_parts(value):
        return [*map(_state_of, value)]
    return value.state_dict() if _is_part(value) else value
