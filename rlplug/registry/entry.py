"""Defines an entry of the catalog, which is one offer under one name."""

import inspect
import pkgutil
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from rlplug.errors import RlplugError, cause
from rlplug.registry.hooks import Offer


@dataclass(frozen=True)
class Entry:
    """An entry is an offer with its kind, name and plugin."""

    kind: str
    name: str
    plugin: str
    offer: Offer

    @property
    def qualified_name(self) -> str:
        return f"{self.name}@{self.plugin}"

    @property
    def summary(self) -> str:
        if self.offer.summary or isinstance(self.offer.target, str):
            return self.offer.summary
        target = getattr(self.offer.target, "entry_point", self.offer.target)  # Gymnasium's are specs
        return "" if isinstance(target, str) else inspect.cleandoc(target.__doc__ or "").partition("\n")[0]

    @property
    def missing(self) -> list[str]:
        """Return the packages to install before this can be used."""
        return [package for module, package in (self.offer.requires or {}).items() if not spec_of(module)]

    def load(self) -> Any:
        if self.missing:
            raise RlplugError(f"{self.name} needs more packages: pip install {' '.join(self.missing)}")
        target = self.offer.target
        if isinstance(target, str):
            try:
                target = pkgutil.resolve_name(target)
            except Exception as error:
                raise RlplugError(
                    f"The plugin {self.plugin} cannot load its {self.kind} {self.name}: {cause(error)}"
                ) from error
        return target


def spec_of(module: str) -> Any:
    """Return a module's spec, or None if the module or its package is missing."""
    try:
        return find_spec(module)
    except ImportError, ValueError:
        return None
