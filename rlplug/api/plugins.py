"""Loads plugins, and registers and lists their names."""

import os
from collections.abc import Iterable
from os import PathLike
from typing import Any

from rlplug.errors import RlplugError
from rlplug.registry.catalog import as_kind, catalog

Sources = str | PathLike[str] | Iterable[str | PathLike[str]]
PLUGINS = "RLPLUG_PLUGINS"


def use_plugins(plugins: Sources) -> list[str]:
    """Load the plugins in the variable `RLPLUG_PLUGINS` and then those that are given, and return them all."""
    standing = [source.strip() for source in os.environ.get(PLUGINS, "").split(",") if source.strip()]
    given = [str(source) for source in ([plugins] if isinstance(plugins, str | PathLike) else plugins)]
    catalog().plugins.reload_edited()
    sources = [*dict.fromkeys([*standing, *given])]
    for source in sources:
        try:
            catalog().plugins.add_source(source)
        except RlplugError as error:
            if source in standing:
                error.add_note(f"It is named in the environment variable {PLUGINS}.")
            raise
    return sources


def register(kind: str, name: str, target: Any) -> None:
    """Offer `target` under `name` in this process. Registering a name again replaces it."""
    catalog().register(kind, name, target)


def available(kind: str, plugins: Sources = (), *, gymnasium: bool = True) -> list[dict[str, Any]]:
    """List the agents, explorations, envs, wrappers, networks, observers or plugins, and import none."""
    use_plugins(plugins)
    if kind.lower() in ("plugin", "plugins"):
        return [
            {
                "name": plugin.name,
                "package": plugin.package,
                "version": plugin.version,
                "offers": [entry.name for entry in plugin.entries],
                "seconds": plugin.seconds,
                "failure": plugin.failure,
            }
            for plugin in catalog().plugins.loaded.values()
        ]
    entries = catalog().entries if gymnasium else catalog().offered
    return [
        {"name": entry.name, "plugin": entry.plugin, "summary": entry.summary, "missing": entry.missing}
        for entry in entries(as_kind(kind))
    ]
