"""Importing this makes a first run say why it waits, on a terminal or in a notebook."""

import sys
from typing import Any

from numba.core import event


class _Notice(event.Listener):
    given = False

    def on_start(self, event: Any) -> None:
        ours = event.data["dispatcher"].py_func.__module__.startswith("rlplug")
        if ours and not self.given and sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self.given = True
            print("rlplug is compiling its kernels. Only a first run has to wait for this.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Notice())
