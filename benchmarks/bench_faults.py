"""Sets off random faults in train, compare and tune, repeats the same call, and checks what was lost. Linux only."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from faulty_env import FAULT
from timing import header, row

import rlplug
from rlplug.envs.snapshot import digest_of
from rlplug.runs.folder import RunFolder

KINDS = (
    "exception",
    "NaN",
    "SIGINT",
    "SIGTERM",
    "SIGTERM to the group",
    "SIGTERM in a hung step",
    "SIGKILL",
    "full disk",
)
PERIOD = 0.25  # seconds between checkpoints
PLUGIN = str(Path(__file__).with_name("faulty_env.py"))


def settings(verb: str, subprocesses: bool, agent: str) -> dict[str, Any]:
    copies = {"n_envs": 2, "subprocesses": True} if subprocesses else {}
    small = {"net_arch": [16], "batch_size": 16, **copies} if agent == "dqn" else {}
    search = {
        "trials": 2,
        "seeds": 1,
        "confirm_seeds": 1,
        "ranges": {"agent.gamma": {"low": 0.5, "high": 0.9}},
    }
    own = {"train": {}, "compare": {"seeds": 2}, "tune": {"tune": search}}[verb]
    common = {
        "env": "Ladder-v0",
        "plugins": PLUGIN,
        "steps": 1600,
        "eval_episodes": 3,
        "checkpoint_seconds": PERIOD,
    }
    return common | own | {"agent": {"name": agent, **small}}


def ending(verb: str, given: dict[str, Any], out: Any, finished: bool = False) -> tuple[Any, float]:
    """All that the call gives, and the reward per step at its end, which shows the curriculum's level."""
    if verb == "train":
        found = rlplug.load(out) if finished else rlplug.train(**given, out=out)
    else:
        found = getattr(rlplug, verb)(**given, out=out, workers=0)
    if verb == "tune":
        return (found.options, found.tuned, found.untuned, found.trials), 0.0
    runs = [found] if verb == "train" else [rlplug.load(run.path) for run in found.runs]
    weights = [digest_of(RunFolder(run.path).read_checkpoint().agent) for run in runs]
    curves = [[(row["step"], row["mean_return"]) for row in run.metrics] for run in runs]
    return (weights, curves), min(
        [row for row in run.metrics if row["episodes"]][-1]["reward_per_step"] for run in runs
    )


@cache
def unbroken(verb: str, subprocesses: bool, agent: str) -> tuple[Any, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return ending(verb, settings(verb, subprocesses, agent), Path(scratch, "out"))


def processes_left(session: int) -> int:
    def is_left(process: psutil.Process) -> bool:
        try:
            return os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
        except OSError, psutil.Error:
            return False

    deadline = time.monotonic() + 10
    while (left := [*filter(is_left, psutil.process_iter())]) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    return len(left)


def one_fault(number: int) -> dict[str, Any]:
    rng = random.Random(number)
    verb, kind, subprocesses = rng.choice(["train", "compare", "tune"]), rng.choice(KINDS), rng.random() < 0.5
    agent = "dqn" if subprocesses else rng.choice(["tabular-q", "dqn"])
    given = settings(verb, subprocesses, agent)
    with tempfile.TemporaryDirectory() as scratch:
        out, fault = Path(scratch, "out"), Path(scratch, "fault.txt")
        fault.write_text(kind)
        step = rng.randrange(30, 700 if subprocesses else 1400)
        call = f"rlplug.{verb}(**{given}, out={str(out)!r}{'' if verb == 'train' else ', workers=1'})"
        code = f"import rlplug, signal; signal.signal(signal.SIGINT, signal.default_int_handler); {call}"
        process = subprocess.Popen(
            [sys.executable, "-c", code],
            env=os.environ | {FAULT: str(fault), f"{FAULT}_STEP": str(step)},
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # A passing fault in the random steps before training stops nothing.
        finished = process.wait(120) == 0
        left, when = processes_left(process.pid), float(fault.with_suffix(".when").read_text())
        lost, called_exact = 0.0, True
        for folder in (RunFolder(path.parent) for path in out.rglob("run.json")):
            if not folder.read_record().is_finished:
                saved = folder.step_checkpoints() or [folder.path / "run.json"]
                lost = max(lost, when - saved[-1].stat().st_mtime)
                called_exact &= not (folder.step_checkpoints() and folder.read_checkpoint().trainer.inexact)
        (result, level), (expected, expected_level) = (
            ending(verb, given, out, finished),
            unbroken(verb, subprocesses, agent),
        )
    checks = {"left": left, "called exact": called_exact, "exact": called_exact and result == expected}
    return {"kind": kind, "verb": verb, "lost": lost, "fell back": level < expected_level - 2.2, **checks}


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        faults = list(pool.map(one_fault, range(*map(int, sys.argv[1:] or [200]))))
    by_kind = defaultdict(list)
    for fault in faults:
        by_kind[fault["kind"]].append(fault)
    header(
        "Fault",
        "Count",
        "Most lost, s",
        "Processes left",
        "Curriculum fell back",
        "Called exact",
        "Bit for bit",
    )
    for kind in filter(by_kind.get, KINDS):
        totals = (
            sum(fault[key] for fault in by_kind[kind])
            for key in ("left", "fell back", "called exact", "exact")
        )
        row(kind, len(by_kind[kind]), f"{max(fault['lost'] for fault in by_kind[kind]):.2f}", *totals)
    print(
        f"\nA checkpoint was due every {PERIOD} s. Calls: {dict(Counter(fault['verb'] for fault in faults))}"
    )
    for number, fault in enumerate(faults):
        if fault["left"] or fault["fell back"] or fault["called exact"] != fault["exact"]:
            print(number, fault)
