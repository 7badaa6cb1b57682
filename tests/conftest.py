import os

# Two test processes share the cores. Thread pools that spin would only slow both.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import gc
import signal
import sys
import time

import gymnasium
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from rlplug.registry.catalog import catalog

# A shell's background job inherits an ignored SIGINT, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test cuts the power, and thousands of flushes would each wait for the disk.
os.fsync = lambda file: None

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws literals from the project's modules that are imported by then, so its examples
# would depend on the tests that ran before. It has no setting for that.
providers.is_local_module_file = lambda path: False


def pytest_collection_finish():
    """A full collection would walk all of torch, and hold up every thread meanwhile."""
    gc.freeze()


class Clock:
    """Each reading takes a microsecond. Other time passes only by `spend`."""

    now = 0.0

    def __call__(self):
        self.now += 1e-6
        return self.now

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    """Stands in for the clock by which rlplug times environments, so that this machine's speed decides nothing."""
    monkeypatch.setattr(time, "perf_counter", clock := Clock())
    return clock


@pytest.fixture(autouse=True)
def own_folder_and_registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered, imported = dict(gymnasium.registry), set(sys.modules)
    catalog.cache_clear()
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(registered)
    for name in set(sys.modules) - imported:
        if str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
