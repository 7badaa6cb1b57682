"""Facts of this process, and a way to keep it from outliving the one that started it."""

import os
import signal
import sysconfig
import threading
import time
from collections.abc import Callable

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
"""The folders of the standard library and of installed packages, which hold none of the user's own code."""
STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)


def when_parent_dies(parent: int, action: Callable[[], object]) -> None:
    """Call `action` from a thread as soon as the process `parent` is gone, and then end this process."""

    def is_alive() -> bool:
        if os.name == "posix":
            return os.getppid() == parent
        import psutil

        return psutil.pid_exists(parent)

    def watch() -> None:
        while is_alive():
            time.sleep(0.1)
        try:
            action()
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="rlplug parent", daemon=True).start()
