"""Runs first in each process that a test starts, where collecting garbage would take a fifth of the time."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)  # or the exit would walk all of numba and torch
