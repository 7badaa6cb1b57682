"""Loads plugins one by one, so that a broken one spoils nothing else."""

import importlib
import importlib.util
import inspect
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from rlplug.errors import RlplugError, cause, normal_name, suggest
from rlplug.registry import hooks
from rlplug.registry.entry import Entry, spec_of

DISABLE = "RLPLUG_DISABLE"


@dataclass
class Plugin:
    """This records what one plugin offers, or why it failed."""

    name: str
    package: str
    version: str = ""
    entries: list[Entry] = field(default_factory=list)
    failure: str | None = None
    seconds: float = 0.0


class Plugins:
    """This loads and holds the installed plugins, and the files and modules that the user has added."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("rlplug")
        self.manager.add_hookspecs(hooks)
        self.loaded: dict[str, Plugin] = {}
        self.sources: list[str] = []
        self.started_at = time.time()
        self.imported_at: dict[str, float] = {}
        """This says when `add_source` imported each file."""
        self._user_modules = _UserModules()
        self.disabled: list[str] = []
        self._offered: dict[str, list[Entry]] = {}
        """These are each plugin's entries before any wrapper has seen them."""
        unwanted = {normal_name(name) for name in os.environ.get(DISABLE, "").split(",")}
        for point in sorted(entry_points(group="rlplug"), key=lambda point: (point.name, point.value)):
            metadata = point.dist.metadata if point.dist else {"Name": point.module, "Version": ""}
            name = point.name if point.name not in self.loaded else f"{metadata['Name']}.{point.name}"
            if unwanted & {normal_name(name), normal_name(metadata["Name"])}:
                self.disabled.append(name)
            else:
                self._add(Plugin(name, metadata["Name"], metadata["Version"]), point.load)
        self.installed = set(self.loaded)

    def add_source(self, source: str | Path) -> None:
        """Import a Python file or a module. Its own exceptions keep their traceback."""
        self.reload_edited()
        self._add_source(str(source))

    def reload_edited(self) -> None:
        """Import the user's plugins anew if one was edited, so that this process runs what a new worker would."""
        if not self._user_modules.were_edited():
            return
        for name in self.loaded.keys() - self.installed:
            self.manager.unregister(name=name)
            del self.loaded[name], self._offered[name]
        self._apply_wrappers()
        self._user_modules.forget()
        self.sources = [path for path in self.sources if not path.endswith(".py") or Path(path).is_file()]
        for source in self.sources:
            self._add_source(source)
        self._user_modules.mark_current()  # not before, so that a file which raises is tried again

    def _add_source(self, source: str) -> None:
        known, now = set(sys.modules), time.time()
        try:
            module = _import(source)
        finally:
            self._user_modules.watch(source, known)
        files = [
            vars(sys.modules[name]).get("__file__")
            for name in sys.modules.keys() - known
            if sys.modules[name]
        ]
        self.imported_at |= dict.fromkeys(filter(None, files), now)
        if not self.manager.is_registered(module):
            name = module.__name__ if module.__name__ not in self.loaded else source
            plugin = self._add(Plugin(name, source), lambda: module)
            if plugin.failure:
                del self.loaded[name]
                raise RlplugError(f"The plugin {source} failed: {plugin.failure}")
            if (stored := str(module.__file__) if source.endswith(".py") else source) not in self.sources:
                self.sources.append(stored)

    def _add(self, plugin: Plugin, load: Callable[[], Any]) -> Plugin:
        self.loaded[plugin.name] = plugin
        began = time.perf_counter()
        try:
            module = load()
            if (needed := getattr(module, "RLPLUG_API", hooks.API)) > hooks.API:
                raise RlplugError(
                    f"It needs plugin API {needed}, and this rlplug has {hooks.API}. Upgrade rlplug."
                )
            self.manager.register(module, plugin.name)
            plugin.entries = self._offered[plugin.name] = self._entries(module, plugin.name)
            self._apply_wrappers()
        except (Exception, SystemExit) as error:
            plugin.failure, plugin.entries = cause(error), []
            self._offered.pop(plugin.name, None)
            if self.manager.has_plugin(plugin.name):
                self.manager.unregister(name=plugin.name)
        plugin.seconds = time.perf_counter() - began
        return plugin

    def model(self, env: Any, max_states: int) -> Any:
        return self._first_answer("rlplug_model", env=env, max_states=max_states)

    def as_agent(self, model: Any) -> Any:
        return self._first_answer("rlplug_as_agent", model=model)

    def pinned_options(self, env: Any) -> Any:
        return self._first_answer("rlplug_pinned_options", env=env)

    def _first_answer(self, hook: str, **arguments: Any) -> Any:
        """These hooks see every environment, so a plugin that raises is noted and passed over."""
        caller = getattr(self.manager.hook, hook)
        wrappers = [found for found in caller.get_hookimpls() if _is_wrapper(found)]
        try:
            return caller(**arguments)
        except RlplugError:
            raise
        except Exception as error:  # the others are shielded one by one, so this comes from a wrapper
            _warn_of_failure(" or ".join(found.plugin_name for found in wrappers), hook, error)
        return self.manager.subset_hook_caller(hook, [found.plugin for found in wrappers])(**arguments)

    def _entries(self, module: Any, plugin: str) -> list[Entry]:
        """Check the module's hooks, and ask those that offer names."""
        entries, callers = [], self.manager.get_hookcallers(module) or []
        for name in (vars(hooks).keys() & dir(module)) - {caller.name for caller in callers}:
            if name.startswith("rlplug_"):
                raise RlplugError(f"{name} lacks the decorator @rlplug.hookimpl.")
        for caller in dict.fromkeys(callers):
            own: list[Any] = [found for found in caller.get_hookimpls() if found.plugin is module]
            if not caller.has_spec():
                if all(found.optionalhook for found in own):
                    continue
                known = [name for name in vars(hooks) if name.startswith("rlplug_")]
                raise RlplugError(f"{caller.name} is not a hook. {suggest(caller.name, known)}")
            kind = caller.name.removeprefix("rlplug_").removesuffix("s")
            for found in own:
                if _is_wrapper(found):
                    continue
                if kind not in hooks.KINDS:
                    found.function = partial(_shielded, plugin, caller.name, found.function)
                    continue
                offers = _checked_offers(caller.name, found.function())
                entries += [Entry(kind, name, plugin, as_offer(offer)) for name, offer in offers.items()]
                found.function = partial(dict, offers)  # wrappers get the answer that was given here
        return entries

    def _apply_wrappers(self) -> None:
        """Let hook wrappers add to, replace or drop what is on offer. What they bring counts as theirs."""
        entries = [entry for offered in self._offered.values() for entry in offered]
        for kind in hooks.KINDS:
            caller = getattr(self.manager.hook, f"rlplug_{kind}s")
            if wrappers := [found.plugin_name for found in caller.get_hookimpls() if _is_wrapper(found)]:
                before = [entry for entry in entries if entry.kind == kind]
                entries = [entry for entry in entries if entry.kind != kind]
                answers = caller()
                if not isinstance(answers, list):
                    raise RlplugError(
                        f"A wrapper of {caller.name} should return a list, not {answers!r:.60}."
                    )
                for offers in answers:
                    for name, offer in _checked_offers(caller.name, offers).items():
                        brought = Entry(kind, name, wrappers[-1], as_offer(offer))
                        same = (old for old in before if (old.name, old.offer) == (name, brought.offer))
                        entries.append(next(same, brought))
        for name in self._offered:
            self.loaded[name].entries = [entry for entry in entries if entry.plugin == name]


class _UserModules:
    """This notices edits of the user's plugin files, and of the modules beside them that they import."""

    def __init__(self) -> None:
        self._imported: dict[str, tuple[Path, bytes]] = {}
        self._are_forgotten = False

    def watch(self, source: str, known: set[str]) -> None:
        """Note what importing `source` has added to the modules that were `known`."""
        own_file = Path(source).expanduser().resolve() if source.endswith(".py") else None
        folder = own_file.parent if own_file else Path.cwd()
        for name, module in [*sys.modules.items()]:
            file, package = inspect.getattr_static(module, "__file__", None), name.partition(".")[0]
            if not isinstance(file, str) or name in self._imported or name == "__main__":
                continue
            is_neighbour = package not in known and (
                Path(file) == folder / f"{package}.py" or Path(file).is_relative_to(folder / package)
            )
            if file.endswith(".py") and (is_neighbour or file == str(own_file)):
                self._imported[name] = Path(file), Path(file).read_bytes()

    def were_edited(self) -> bool:
        files = self._imported.values()
        return self._are_forgotten or any(path.is_file() and path.read_bytes() != old for path, old in files)

    def forget(self) -> None:
        """Let the next import read each of them again."""
        packages = {name.partition(".")[0] for name in self._imported}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
        for path, _ in self._imported.values():
            with suppress(OSError):  # Python's bytecode would hide an edit of equal length in the same second
                Path(importlib.util.cache_from_source(str(path))).unlink()
        importlib.invalidate_caches()
        self._imported, self._are_forgotten = {}, True

    def mark_current(self) -> None:
        self._are_forgotten = False


def _is_wrapper(implementation: pluggy.HookImpl) -> bool:
    return implementation.wrapper or implementation.hookwrapper


def _checked_offers(hook: str, offers: Any) -> Mapping[str, Any]:
    if offers is None:
        return {}
    if not isinstance(offers, Mapping) or not all(isinstance(name, str) for name in offers):
        raise RlplugError(f"{hook} should return a dict of names, not {offers!r:.60}.")
    return offers


def _shielded(plugin: str, hook: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    try:
        return function(*arguments, **named)
    except RlplugError:
        raise
    except Exception as error:
        _warn_of_failure(plugin, hook, error)
        return None


def _warn_of_failure(plugin: str, hook: str, error: Exception) -> None:
    warnings.warn(f"The plugin {plugin} failed in {hook}: {cause(error)}", stacklevel=1)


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
    while (spec := spec_of(name)) and spec.origin != str(path):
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


def import_module(name: str) -> ModuleType:
    """Import a module that the user named. Like `python -m`, this looks in the working folder too."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise RlplugError(f"{name!r} is neither a module's name nor a .py file.")
    if not spec_of(name.partition(".")[0]) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise RlplugError(f"There is no module {name!r}. Install its package, or give a .py file.") from None
