"""Loads plugins one by one, so that a broken one spoils nothing else."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from rlplug.errors import RlplugError, suggest
from rlplug.registry import hooks
from rlplug.registry.entry import Entry, cause


@dataclass
class Plugin:
    name: str
    package: str
    version: str = ""
    entries: list[Entry] = field(default_factory=list)
    failure: str | None = None


class Plugins:
    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("rlplug")
        self.manager.add_hookspecs(hooks)
        self.loaded: dict[str, Plugin] = {}
        for point in sorted(entry_points(group="rlplug"), key=lambda point: (point.name, point.value)):
            metadata = point.dist.metadata if point.dist else {"Name": point.module, "Version": ""}
            name = point.name if point.name not in self.loaded else f"{metadata['Name']}.{point.name}"
            self._add(Plugin(name, metadata["Name"], metadata["Version"]), point.load)
        self.installed = set(self.loaded)

    def add_source(self, source: str | Path) -> None:
        """Import a Python file or a module. Its own exceptions keep their traceback."""
        module = _import(str(source))
        if not self.manager.is_registered(module):
            name = module.__name__ if module.__name__ not in self.loaded else str(source)
            plugin = self._add(Plugin(name, str(source)), lambda: module)
            if plugin.failure:
                raise RlplugError(f"The plugin {source} failed: {plugin.failure}")

    def _add(self, plugin: Plugin, load: Callable[[], Any]) -> Plugin:
        self.loaded[plugin.name] = plugin
        try:
            module = load()
            self.manager.register(module, plugin.name)
            plugin.entries = self._entries(module, plugin.name)
        except (Exception, SystemExit) as error:
            plugin.failure = str(error) if isinstance(error, RlplugError) else cause(error)
            if self.manager.has_plugin(plugin.name):
                self.manager.unregister(name=plugin.name)
        return plugin

    def _entries(self, module: Any, plugin: str) -> list[Entry]:
        entries = []
        for caller in self.manager.get_hookcallers(module) or ():
            if not caller.has_spec():
                known = [name for name in vars(hooks) if name.startswith("rlplug_")]
                raise RlplugError(f"{caller.name} is not a hook. {suggest(caller.name, known)}")
            kind = caller.name.removeprefix("rlplug_").removesuffix("s")
            for implementation in caller.get_hookimpls() if kind in hooks.KINDS else ():
                if implementation.plugin is module:
                    offers = implementation.function()
                    if not isinstance(offers, Mapping) or not all(isinstance(name, str) for name in offers):
                        raise RlplugError(f"{caller.name} should return a dict of names, not {offers!r:.60}.")
                    entries += [Entry(kind, name, plugin, as_offer(offer)) for name, offer in offers.items()]
        return entries


def as_offer(given: Any) -> hooks.Offer:
    return given if isinstance(given, hooks.Offer) else hooks.Offer(given)


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return import_module(source)
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise RlplugError(f"There is no plugin file {source}.")
    name = path.stem
    # Another module may have the file's name. Then the file is imported under a longer one.
    while (spec := _spec_of(name)) and spec.origin != str(path):
        name += "_"
    if name in sys.modules:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its neighbours
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _spec_of(name: str) -> Any:
    try:
        return importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None


def import_module(name: str) -> ModuleType:
    """Import a module that the user named. Like `python -m`, this looks in the working folder too."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise RlplugError(f"{name!r} is neither a module's name nor a .py file.")
    if not _spec_of(name.partition(".")[0]) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise RlplugError(f"There is no module {name!r}. Install its package, or give a .py file.") from None
