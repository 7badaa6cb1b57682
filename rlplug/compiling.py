"""Importing this gives compiled code a place to be cached, and makes a first run say why it waits."""

import atexit
import os
import shutil
import sys
import tempfile
from typing import Any

import numba
from numba.core import event

_ADVICE = "RLPLUG_COMPILING_ADVICE"  # a variable of the environment, so that workers inherit it


class _Notice(event.Listener):
    """Given once, on a terminal or in a notebook, unless the advice is empty."""

    given = os.environ.get(_ADVICE) == ""

    def on_start(self, event: Any) -> None:
        ours = event.data["dispatcher"].py_func.__module__.startswith("rlplug")
        if ours and not self.given and sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self.given = True
            advice = os.environ.get(_ADVICE, "Only a first run has to wait for this.")
            # A worker writes over its parent's progress bar.
            print(f"\rrlplug is compiling its kernels. {advice:46}", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


def _ensure_a_cache() -> None:
    """numba refuses to run where neither the install nor the home can be written, as in many containers."""
    try:
        numba.njit(cache=True)(_ensure_a_cache)
    except RuntimeError:
        # The cache holds code, so it must not be in a place that other users could prepare.
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="rlplug-")
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
        os.environ[_ADVICE] = "To keep them, set NUMBA_CACHE_DIR to a folder."


_ensure_a_cache()
event.register("numba:compile", _Notice())
