import os

# Two test processes share the cores. Thread pools that spin would only slow both.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import signal
import sys

import gymnasium
import pytest
from hypothesis import HealthCheck, settings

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


@pytest.fixture(autouse=True)
def own_folder_and_registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered = dict(gymnasium.registry)
    catalog.cache_clear()
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(registered)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
