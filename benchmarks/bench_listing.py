"""Times `rlplug runs` on 1,000 saved runs, ten of which are damaged: python benchmarks/bench_listing.py"""

import json
import resource
import shutil
import tempfile
from pathlib import Path

from timing import medians, python

import rlplug

RUNS, DAMAGED_EVERY, REPEATS = 1_000, 100, 3


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        first = rlplug.train(env="CartPole-v1", agent="dqn", steps=2_000, out=Path(folder, "0")).path
        for number in range(1, RUNS):
            copy = shutil.copytree(first, Path(folder, str(number)))
            if number % DAMAGED_EVERY == 1:
                (copy / "run.json").write_text('{"format": 3, "conf')
        listed = json.loads(python("-m", "rlplug", "runs", folder, "--json"))
        before = children_seconds()
        [seconds] = medians(
            lambda: python("-m", "rlplug", "runs", folder, "--sort", "score"), repeats=REPEATS
        )
        cpu = (children_seconds() - before) / REPEATS
    unreadable = sum(run["status"] == "unreadable" for run in listed)
    print(f"{len(listed):,} runs, {unreadable} unreadable: {seconds:.2f} s, of which {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
