"""The cache of compiled kernels. A file in the way stands for a folder that cannot be written, also by root."""

import errno
import gc
import importlib
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from helpers import ROOT, python, write
from rlplug.kernels import njit

SOLVE = """
import sys
sys.modules["ipykernel"] = sys  # as in a notebook, where somebody waits
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    import rlplug
    value = rlplug.solve("FrozenLake-v1").start_value
print(round(value, 6), "compiled" if compiled.buffer else "cached", rlplug.__file__)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes its cache folder from XDG_CACHE_HOME")
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install_caches_where_it_can_and_says_when_it_compiles(home_is_writable):
    shutil.copytree(ROOT / "rlplug", "rlplug", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(Path("rlplug").rglob("__init__.py")):
        write(module.with_name("__pycache__"), "")
    if not home_is_writable:
        write("home", "")
    Path("tmp").mkdir()
    env = {"XDG_CACHE_HOME": str(Path("home").resolve()), "NUMBA_CACHE_DIR": "", "TMPDIR": "tmp"}
    copy = Path("rlplug/__init__.py").resolve()
    first, second = (python("-c", SOLVE, env=env) for _ in range(2))
    assert first.stdout == f"0.542026 compiled {copy}\n"
    notice = first.stderr.strip()
    if home_is_writable:
        assert notice == "rlplug is compiling its kernels. Only a first run has to wait for this."
        assert (second.stdout, second.stderr) == (f"0.542026 cached {copy}\n", "")
    else:
        assert notice == "rlplug is compiling its kernels. To keep them, set NUMBA_CACHE_DIR to a folder."
        assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    assert not any(Path("tmp").iterdir())


def test_numba_and_the_import_system_are_as_they_were_for_everybody_else():
    script = """if True:
        import os, sys, numba
        from numba.core import caching

        def state():
            classes = [{**vars(cls)} for cls in vars(caching).values() if isinstance(cls, type) and "caching" in cls.__module__]
            settings = {name: value for name, value in vars(numba.config).items() if name.isupper()}
            return classes, settings, {**os.environ}, sys.meta_path[:]

        before = state()
        import rlplug.kernels
        print(state() == before)"""
    assert python("-c", script).stdout == "True\n"


STRATEGY = """
import numba, rlplug, rlplug.kernels
from pack import rule

@{decorator}
def kernel(q, mask, counts, options, memory, rng):
    return rule.action()

class Fixed(rlplug.Exploration):
    kernel = kernel
"""
SELECT = """
import gymnasium, numpy as np, rlplug
from pack.strategy import Fixed

task = rlplug.Task(gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(30))
with event.install_recorder("numba:compile") as compiled:
    action = Fixed(task, None).rule.select(np.zeros(30), np.ones(30, bool), np.zeros(30), 0)
print(action, "compiled" if compiled.buffer else "cached")
"""


@pytest.mark.parametrize(
    "decorator", ["rlplug.kernels.njit(cache=True)", "numba.njit(rlplug.kernels.STRATEGY, cache=True)"]
)
def test_no_kernel_outlives_a_change_in_what_it_calls(decorator):
    write("pack/__init__.py", "")
    write("pack/strategy.py", STRATEGY.format(decorator=decorator))
    write(
        "pack/rule.py",
        "import numba\nfrom pack.sizes import SIZE\n@numba.njit(cache=True)\ndef action(): return SIZE + 1",
    )

    def run(size):
        write("pack/sizes.py", f"SIZE = {size}")
        return python("-B", "-c", "from numba.core import event" + SELECT).stdout.split()

    assert run(10)[0] == "11"
    assert run(20) == ["21", "compiled"]
    assert run(20) == ["21", "cached"]


def constant_kernel(value):
    """A kernel as a new process would make it, if `value` had been edited in another file."""
    return njit(cache=True)(runpy.run_path("constant.py", {"VALUE": value})["constant"])


@pytest.mark.parametrize("failing", ["mkdir", "write_bytes", "replace"])
def test_a_kernel_runs_with_its_new_code_when_the_cache_cannot_be_written(failing, monkeypatch):
    def full(path, *arguments, **options):
        if failing == "write_bytes":
            with path.open("wb") as file:
                file.write(arguments[0][:100])
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    write("constant.py", "def constant(): return VALUE")
    first = constant_kernel(1)
    assert first() == 1
    files = [*Path(first.stats.cache_path).iterdir()]
    with monkeypatch.context() as patch:
        patch.setattr(Path, failing, full)
        assert constant_kernel(2)() == 2
    assert [*Path(first.stats.cache_path).iterdir()] == files
    later = [constant_kernel(2) for _ in range(2)]
    assert [(kernel(), len(kernel.stats.cache_hits)) for kernel in later] == [(2, 0), (2, 1)]


@pytest.mark.parametrize("kept", [0, 64, 1000])
def test_a_cache_file_that_was_cut_short_is_compiled_anew(kept):
    write("constant.py", "def constant(): return VALUE")
    first = constant_kernel(1)
    assert first() == 1
    (file,) = Path(first.stats.cache_path).iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert constant_kernel(1)() == 1


def test_a_kernel_compiles_anew_when_the_module_of_its_callee_was_renamed(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write("caller.py", "def caller(): return callee(3)")
    module = importlib.import_module("caller")
    for name in ("old_callee", "new_callee"):
        write(f"{name}.py", "import numpy as np\ndef callee(n): return np.ones(n).sum()")
        importlib.invalidate_caches()
        module.callee = njit(importlib.import_module(name).callee)
        assert njit(cache=True)(module.caller)() == 3
        del sys.modules[name], module.callee
        Path(f"{name}.py").unlink()
        gc.collect()  # numba remembers a module for as long as its kernels live
