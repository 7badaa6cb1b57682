"""Runs the demo, and draws the manual's pictures anew."""

import shutil
import tempfile
import time
from pathlib import Path

from timing import chosen

import rlplug

ROOT = Path(__file__).resolve().parent.parent
IMAGES = ROOT / "docs/images"


def demo() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        comparison = rlplug.compare(ROOT / "examples/demo.yaml", out=scratch)
        print(f"\n{comparison}\nThe demo took {time.perf_counter() - began:.0f} s.")
        shutil.copyfile(next(Path(scratch).glob("figure-*.png")), IMAGES / "demo.png")


def robots() -> None:
    for env, file in (("breakfast", "breakfast.gif"), ("breakfastchaos", "chaos.gif")):
        rlplug.play(rlplug.train(env=env, agent="value-iteration"), gif=IMAGES / file)


if __name__ == "__main__":
    chosen([demo, robots])
