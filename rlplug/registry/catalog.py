"""Turns a name, as a user types it, into the one entry that it means."""

import re
from functools import cache
from typing import Any

from rlplug.errors import RlplugError, closest, normal_name, suggest
from rlplug.registry.discovery import DISABLE, Plugins, as_offer, import_module
from rlplug.registry.entry import Entry
from rlplug.registry.hooks import KINDS, Offer

_VERSION = re.compile(r"-v\d+$")


class Catalog:
    """The catalog finds by name all that plugins, `register` and Gymnasium offer."""

    def __init__(self) -> None:
        self.plugins = Plugins()
        self.registered: dict[tuple[str, str], Entry] = {}

    def register(self, kind: str, name: str, target: Any) -> None:
        kind = as_kind(kind)
        self.registered[kind, normal_name(name)] = Entry(kind, name, "local", as_offer(target))

    def offered(self, kind: str) -> list[Entry]:
        """Return what plugins and `register` offer, without Gymnasium's own."""
        offered = [entry for plugin in self.plugins.loaded.values() for entry in plugin.entries]
        return [entry for entry in [*offered, *self.registered.values()] if entry.kind == kind]

    def entries(self, kind: str) -> list[Entry]:
        own = self.offered(kind)
        # rlplug.gym copies plugins' environments into Gymnasium's registry. That is no clash.
        names = {entry.name for entry in own}
        return own + [entry for entry in _gymnasium_entries(kind) if entry.name not in names]

    def find(self, kind: str, name: str) -> Entry:
        if kind == "env" and ":" in name:
            module, _, name = name.partition(":")
            import_module(module.strip().removesuffix(".py"))
        matches = self.matches(kind, name)
        if not matches:
            raise RlplugError(self._unknown(kind, name))
        if len(matches) > 1:
            clash = len({normal_name(entry.name) for entry in matches}) < len(matches)
            choices = " or ".join(entry.qualified_name if clash else entry.name for entry in matches)
            raise RlplugError(f"{name!r} could mean more than one {kind}. Write {choices}.")
        return matches[0]

    def matches(self, kind: str, name: str) -> list[Entry]:
        wanted, _, plugin = normal_name(name).partition("@")
        entries = [entry for entry in self.entries(kind) if plugin in ("", normal_name(entry.plugin))]
        exact = [entry for entry in entries if normal_name(entry.name) == wanted]
        if exact or kind != "env":
            return exact
        any_version = [entry for entry in entries if wanted == _VERSION.sub("", normal_name(entry.name))]
        return any_version or [entry for entry in entries if wanted in _short_forms(entry.name)]

    def unambiguous_name(self, entry: Entry) -> str:
        return entry.name if len(self.matches(entry.kind, entry.name)) == 1 else entry.qualified_name

    def name_of(self, kind: str, cls: type) -> str | None:
        """Return the name under which a class is offered, or None."""
        for entry in self.offered(kind):
            if entry.offer.target in (cls, f"{cls.__module__}:{cls.__qualname__}"):
                return self.unambiguous_name(entry)
        return None

    def _unknown(self, kind: str, name: str) -> str:
        names = [entry.name for entry in self.entries(kind)]
        bare, _, plugin = name.partition("@")
        lines = [f"There is no {kind} named {name!r}."]
        if plugin and (others := self.matches(kind, bare)):
            lines[0] += f" Did you mean {' or '.join(entry.qualified_name for entry in others)}?"
        elif kind != "env":
            lines[0] += f" {suggest(bare, names)}"
            if self.plugins.sources and not closest(bare, names):
                lines.append(
                    f'A plugin file must name its own, as in rlplug.register("{kind}", "mine", mine).'
                )
        elif versions := self.matches(kind, _VERSION.sub("", normal_name(bare))):
            lines[0] += f" The current version is {versions[-1].name}."
        else:
            full_names = {
                form: full for full in sorted(names, key=len, reverse=True) for form in _short_forms(full)
            }
            if close := dict.fromkeys(full_names[form] for form in closest(bare, full_names)):
                lines[0] += f" Did you mean {' or '.join(close)}?"
            if bare.endswith(".py"):
                lines.append(
                    f"For a file that calls gymnasium.register, write --plugin {bare} and the id it gives."
                )
            elif self.plugins.sources and not close:
                lines.append('A plugin file must register it, as in gymnasium.register("MyEnv-v0", MyEnv).')
            else:
                lines.append(
                    f"If a package or file registers it, write MODULE:{bare} or add --plugin MODULE."
                )
        lines += [f"The plugin {name} is switched off by {DISABLE}." for name in self.plugins.disabled]
        failed = [plugin for plugin in self.plugins.loaded.values() if plugin.failure]
        lines += [f"The plugin {p.name} ({p.package}) may offer it, but failed: {p.failure}" for p in failed]
        return "\n".join(lines)


def _gymnasium_entries(kind: str) -> list[Entry]:
    if kind not in ("env", "wrapper"):
        return []
    import gymnasium

    if kind == "env":
        return [Entry(kind, name, "gymnasium", Offer(spec)) for name, spec in gymnasium.registry.items()]
    names = [name for name in gymnasium.wrappers.__all__ if name[0].isupper()]
    return [Entry(kind, name, "gymnasium", Offer(f"gymnasium.wrappers:{name}")) for name in names]


def _short_forms(env_id: str) -> list[str]:
    """Return an environment's id with and without its namespace and its version."""
    full = normal_name(env_id)
    return [form for name in (full, full.rpartition("/")[2]) for form in (name, _VERSION.sub("", name))]


def as_kind(word: str) -> str:
    kind = word.lower().removesuffix("s").replace("environment", "env")
    if kind not in KINDS:
        raise RlplugError(f"{word!r} is not a kind of plugin. {suggest(word, KINDS)}")
    return kind


@cache
def catalog() -> Catalog:
    return Catalog()


def lookup(kind: str, name: str) -> Any:
    """Import and return what is offered under a kind and a name."""
    return catalog().find(kind, name).load()
