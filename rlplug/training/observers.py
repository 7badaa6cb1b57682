"""Tells observers about a run, and keeps their failures away from it."""

import warnings
from collections.abc import Mapping
from typing import Any

from rlplug.contracts.observer import Observer
from rlplug.errors import cause


class Observers:
    """A run's observers. It is false once there are none."""

    def __init__(self, observers: Mapping[str, Observer]) -> None:
        self._observers = dict(observers)
        self.failures: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._observers)

    def tell(self, event: str, *arguments: Any) -> None:
        for name, observer in list(self._observers.items()):
            try:
                getattr(observer, event)(*arguments)
            except Exception as error:
                del self._observers[name]
                self.failures.append(f"The observer {name} failed in {event} and was dropped: {cause(error)}")
                warnings.warn(self.failures[-1], stacklevel=1)
