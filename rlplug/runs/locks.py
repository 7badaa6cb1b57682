"""Keeps two processes out of one folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlplug.errors import RlplugError

LOCK, LEASE = ".lock", ".lease"
LEASE_SECONDS = 10.0
"""Where the file system has no locks, the holder renews a lease, which a killed one loses after this long."""
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_PROBE_SECONDS = 0.2  # `is_locked` holds a free lock for an instant


@contextmanager
def locked(folder: Path, wait: float = 0.0) -> Iterator[None]:
    """Hold `folder`, after waiting up to `wait` seconds for it. A process that is killed lets go of it."""
    from filelock import Timeout

    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _system_lock(folder, wait + _PROBE_SECONDS) or _lease(folder, wait)
    except Timeout:
        raise RlplugError(f"{folder} is in use by another process. Name another folder.") from None
    except OSError as error:
        raise RlplugError(f"Cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    from filelock import Timeout

    try:
        lock = _system_lock(folder, 0) if (folder / LOCK).exists() else None
    except OSError as error:  # a folder that cannot be written, say
        return isinstance(error, Timeout)
    if lock:
        lock.release()
    return not lock and (folder / LEASE).exists()


def _system_lock(folder: Path, wait: float) -> Any:
    """Acquire the system's lock, or give None where the file system has none."""
    from filelock import FileLock

    # filelock's own fallback is a marker that only the machine which made it can break.
    lock = FileLock(folder / LOCK, timeout=wait, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    return lock


def _lease(folder: Path, wait: float) -> Any:
    from filelock import SoftFileLease

    lease = SoftFileLease(folder / LEASE, lease_duration=LEASE_SECONDS, timeout=wait + 1.5 * LEASE_SECONDS)
    lease.acquire()
    return lease
