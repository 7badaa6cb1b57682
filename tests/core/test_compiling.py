"""Where compiled code is kept. A file in the way stands for a folder that cannot be written, also by root."""

import shutil
import sys
from pathlib import Path

import pytest

from helpers import ROOT, python, write

SOLVE = """
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    import rlplug
    value = rlplug.solve("FrozenLake-v1").start_value
print(round(value, 6), "compiled" if compiled.buffer else "cached", rlplug.__file__)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes its cache folder from XDG_CACHE_HOME")
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install_runs_and_caches_where_it_can(home_is_writable):
    shutil.copytree(ROOT / "rlplug", "rlplug", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(Path("rlplug").rglob("__init__.py")):
        write(module.with_name("__pycache__"), "")
    if not home_is_writable:
        write("home", "")
    Path("tmp").mkdir()
    env = {"XDG_CACHE_HOME": str(Path("home").resolve()), "NUMBA_CACHE_DIR": "", "TMPDIR": "tmp"}
    copy = Path("rlplug/__init__.py").resolve()
    assert python("-c", SOLVE, env=env).stdout == f"0.542026 compiled {copy}\n"
    second = "cached" if home_is_writable else "compiled"
    assert python("-c", SOLVE, env=env).stdout == f"0.542026 {second} {copy}\n"
    assert not any(Path("tmp").iterdir())


def test_only_a_first_run_says_that_it_compiles():
    in_a_notebook = "import sys; sys.modules['ipykernel'] = sys" + SOLVE
    first, second = (python("-c", in_a_notebook, env={"NUMBA_CACHE_DIR": "cache"}).stderr for _ in range(2))
    assert first.strip() == "rlplug is compiling its kernels. Only a first run has to wait for this."
    assert second == ""
