"""What an agent is given: the facts of its problem, its strategy, and a way to the registry."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rlplug.contracts.task_facts import TaskFacts
from rlplug.errors import RlplugError
from rlplug.spaces.memory import Memory, MemorySettings

if TYPE_CHECKING:
    from rlplug.exploration.explorer import Explorer


def _no_registry(kind: str, name: str) -> Any:
    raise RlplugError(f"Cannot look up the {kind} {name!r}: build this agent with rlplug.make_agent.")


@dataclass(eq=False)
class Task(TaskFacts):
    """The facts of a problem, and what else an agent may call on."""

    explorer: "Explorer | None" = field(default=None, repr=False)
    lookup: Callable[[str, str], Any] = field(default=_no_registry, repr=False)
    """Gives what is registered under a kind and a name, such as a network."""

    def with_memory(self, settings: MemorySettings) -> "Task":
        """The task of an agent that sees more than the environment shows. No model holds for what it sees."""
        memory = Memory(self.observation_space, self.action_space, settings)
        return replace(self, observation_space=memory.space, memory=memory, value_bound=None, n_states=None)

    def require_replay_memory(self, steps: int, bytes_each: int) -> None:
        """Refuse a replay that could not fit in this machine's memory."""
        import psutil

        needed, present = steps * bytes_each, psutil.virtual_memory().total
        if needed > present:
            raise RlplugError(
                f"The replay would need about {needed / 1e9:.1f} GB for {steps:,} steps, and this machine has "
                f"{present / 1e9:.1f} GB. Lower buffer_size, to {present // 2 // bytes_each:,} for example."
            )
