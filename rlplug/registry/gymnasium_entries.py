"""Gymnasium's own environments and wrappers, as entries."""

from rlplug.registry.entry import Entry
from rlplug.registry.hooks import Offer

PLUGIN = "gymnasium"


def gymnasium_entries(kind: str) -> list[Entry]:
    if kind not in ("env", "wrapper"):
        return []
    import gymnasium

    if kind == "env":
        return [Entry(kind, name, PLUGIN, Offer(spec)) for name, spec in gymnasium.registry.items()]
    names = [name for name in gymnasium.wrappers.__all__ if name[0].isupper()]
    return [Entry(kind, name, PLUGIN, Offer(f"gymnasium.wrappers:{name}")) for name in names]
