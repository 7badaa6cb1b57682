"""What the benchmarks share. Each prints ratios to a peer that is timed in the same run."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(*contenders: Callable[[], Any], repeats: int = 3) -> list[float]:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[seconds(work) for work in contenders] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds)]


def python(*words: Any, **options: Any) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def at_each_thread_count(script: str, **given: Any) -> list[Any]:
    """The last line, as JSON, of `script measure` on one thread and on several, each in a process of its own."""
    results = []
    for threads in sorted({1, min(os.cpu_count() or 1, 4)}):
        settings = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
        if threads == 1:
            settings["XLA_FLAGS"] = (
                f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_multi_thread_eigen=false".strip()
            )
        printed = python(
            script, "measure", json.dumps(given | {"threads": threads}), env=os.environ | settings
        )
        results.append(json.loads(printed.splitlines()[-1]))
    return results


def header(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def chosen(parts: Sequence[Callable[[], None]]) -> None:
    """Run the parts that the command line names, or all of them."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
