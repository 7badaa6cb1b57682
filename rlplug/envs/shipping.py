"""Carries a value to another process, along with the plugins and registrations that it relies on."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium

from rlplug.envs.builder import env_spec
from rlplug.errors import RlplugError, cause
from rlplug.registry.catalog import catalog
from rlplug.registry.discovery import import_module


class Registrations:
    """What this process has that a fresh one lacks. The bytes pass between our own processes only."""

    def __init__(self, env_names: Iterable[Any], *, for_factories: bool) -> None:
        self._sources = [
            (source, Path(source).read_bytes() if source.endswith(".py") else None)
            for source in catalog().plugins.sources
        ]
        names = [name for name in env_names if isinstance(name, str)]
        self._modules = [name.rpartition(":")[0].removesuffix(".py") for name in names if ":" in name]
        entries = [catalog().find("env", name) for name in names]
        specs = [env_spec(entry) for entry in entries if entry.plugin == "gymnasium"]
        self._registrations = dumps((catalog().registered, specs))
        # A factory may make any id that its program has registered.
        self._other_specs = [*_other_specs()] if for_factories else []
        self._token = hashlib.sha256(repr(vars(self)).encode()).digest()

    def install(self) -> None:
        if self._token in _installed:
            return
        for source, content in self._sources:
            if content is not None and not (Path(source).is_file() and Path(source).read_bytes() == content):
                copy = Path(tempfile.mkdtemp(prefix="rlplug-"), Path(source).name)  # on another machine
                copy.write_bytes(content)
                source = str(copy)
            catalog().plugins.add_source(source)
        for module in self._modules:
            import_module(module)
        registered, specs = cloudpickle.loads(self._registrations)
        catalog().registered.update(registered)
        for payload in self._other_specs:
            with suppress(Exception):
                specs.append(cloudpickle.loads(payload))
        gymnasium.registry.update({spec.id: spec for spec in specs if spec.id not in gymnasium.registry})
        _installed.add(self._token)

    def unpack(self, payload: bytes) -> Any:
        self.install()
        return cloudpickle.loads(payload)


_installed: set[bytes] = set()


def _other_specs() -> Iterator[bytes]:
    """Serialise each spec separately, since one that cannot be sent may not be needed."""
    for spec in gymnasium.registry.values():
        with suppress(Exception):
            yield cloudpickle.dumps(spec)


def dumps(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise RlplugError(
            f"Cannot send the environment or agent to another process ({cause(error)}). "
            "Pass its class or name rather than a built object, or stay in this process with workers=0."
        ) from error
