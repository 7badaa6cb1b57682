"""Kills training at 100 random moments, and checks that every resumed run ends like an unbroken one."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import rlplug
from rlplug.authoring.sameness import same
from rlplug.runs.folder import RunFolder

# Checkpoints follow each other so closely that many kills land within one.
SETTINGS = {"env": "CartPole-v1", "steps": 6000, "eval_episodes": 1, "checkpoint_seconds": 0.004}


def ending(path: Path) -> Any:
    state = RunFolder(path).read_checkpoint(resumable=True)
    rows = [line.rpartition(",")[0] for line in (path / "metrics.csv").read_text().splitlines()]
    return state["agent"], state["explorer"], rows


if __name__ == "__main__":
    moments, alike, within_save = random.Random(0), 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for agent in ("tabular-q", "dqn"):
            rlplug.train(**SETTINGS, agent=agent, out=Path(scratch, agent))
            for number in range(50):
                path = Path(scratch, f"{agent}{number}")
                code = f"import rlplug; rlplug.train(**{SETTINGS}, agent={agent!r}, out={str(path)!r})"
                with subprocess.Popen([sys.executable, "-c", code]) as process:
                    while not (path / ("run.json" if number < 5 else "checkpoints")).exists():
                        time.sleep(0.001)
                    time.sleep(moments.uniform(0, 0.07))
                    process.kill()
                within_save += any(path.rglob("*.partial"))
                rlplug.resume(path)
                alike += same(ending(path), ending(Path(scratch, agent)))
    print(
        f"\n{alike} of 100 killed runs ended bit for bit like an unbroken one. {within_save} died within a write."
    )
