import os

# Two test processes share the cores. Thread pools that spin would only slow both.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import gc
import signal
import sys
import time
from functools import cache
from importlib.metadata import entry_points
from types import SimpleNamespace

import gymnasium
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from helpers import ROOT
from rlplug.cli.main import main
from rlplug.plans import provenance
from rlplug.registry import discovery
from rlplug.registry.catalog import catalog

# A shell's background job inherits an ignored SIGINT, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The processes that tests start find the sitecustomize.py in this folder.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/startup")])
)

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
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def installed_plugins_are_listed_once():
    """Each test has a new catalog, which would read every package's metadata. Tests install only onto new paths."""
    usual_path = list(sys.path)
    usual = [
        SimpleNamespace(
            name=point.name,
            value=point.value,
            load=point.load,
            dist=SimpleNamespace(metadata=point.dist.metadata),
        )
        for point in entry_points(group="rlplug")
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            discovery,
            "entry_points",
            lambda group: usual if sys.path == usual_path else entry_points(group=group),
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def own_classes_are_hashed_once():
    """Each run would hash the checkout's packages anew, which no test edits. An installed rlplug does it once too."""
    folders = tuple(f"{ROOT / name}{os.sep}" for name in ("rlplug", "plugins", "envs"))
    anew, once = provenance._fingerprint, cache(provenance._fingerprint)

    def fingerprint(target):
        file = str(getattr(provenance._module_of(target), "__file__", ""))
        return (once if isinstance(target, type) and file.startswith(folders) else anew)(target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provenance, "_fingerprint", fingerprint)
        yield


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


@pytest.fixture
def command(monkeypatch, capfd):
    """Like `helpers.cli`, but in this process."""

    def run(*words, code=0):
        monkeypatch.setattr("sys.argv", ["rlplug", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert ended.value.code == code, printed
        return printed

    return run


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of a small comparison's time, so the report's figures are left empty."""
    monkeypatch.setattr("rlplug.experiments.report.ranking_figure", lambda *arguments: None)
    monkeypatch.setattr("rlplug.experiments.report.logged_figure", lambda agent: None)
    monkeypatch.setattr("rlplug.experiments.report.figure_bytes", lambda figure, kind: b"")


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
