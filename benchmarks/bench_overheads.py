"""What rlplug itself costs: the SB3 adapter, checkpoints, workers and plugins."""

import os
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import psutil
from timing import chosen, header, medians, python, row, seconds

import rlplug
from rlplug.training.checkpointing import CheckpointCallback


def adapter() -> None:
    import stable_baselines3 as sb3
    import torch

    torch.set_num_threads(1)
    header("Agent", "Through rlplug, s", "Plain SB3, s", "Ratio")
    for name, algorithm in (("sb3-ppo", sb3.PPO), ("sb3-dqn", sb3.DQN)):
        ours = partial(rlplug.train, env="CartPole-v1", agent=name, eval_episodes=0)
        ours(steps=200)
        times = medians(
            partial(ours, steps=10_240),
            lambda algorithm=algorithm: algorithm("MlpPolicy", "CartPole-v1", seed=0).learn(10_240),
            repeats=5,
        )
        row(name, *(f"{part:.2f}" for part in times), f"{times[0] / times[1]:.3f}")


def checkpoints() -> None:
    header("Run", "Whole run, s", "Saving, s", "Share")
    spent: list[float] = []
    save = CheckpointCallback.save
    CheckpointCallback.save = lambda callback, **how: spent.append(seconds(lambda: save(callback, **how)))
    pong = {
        "config": Path(__file__).resolve().parent.parent / "examples/pong.yaml",
        "steps": 25_000,
        "eval_episodes": 0,
    }
    for label, settings in {
        "tabular-q, Breakfast": {"env": "breakfast", "agent": "tabular-q"},
        "tabular-q, CartPole": {"env": "CartPole-v1", "agent": "tabular-q"},
        "dqn, CartPole": {"env": "CartPole-v1", "agent": "dqn"},
        "dqn, Pong, 25,000 steps": pong,
    }.items():
        spent.clear()
        whole = seconds(partial(rlplug.train, **settings, out=True))
        row(label, f"{whole:.2f}", f"{sum(spent):.3f}", f"{sum(spent) / whole:.1%}")
    CheckpointCallback.save = save


def scaling() -> None:
    header("dqn on CartPole, replay of 20,000", "s", "Memory at the end, MB")
    for steps in (1000, 50_000, 500_000):
        took = seconds(
            partial(
                rlplug.train,
                env="CartPole-v1",
                agent={"name": "dqn", "buffer_size": 20_000},
                steps=steps,
                eval_episodes=0,
                out=True,
            )
        )
        if steps > 1000:
            row(f"{steps:,} steps", f"{took:.2f}", f"{psutil.Process().memory_info().rss / 1e6:.0f}")


def workers() -> None:
    grid = partial(rlplug.compare, envs="CartPole-v1", agents="dqn", seeds=12, steps=80_000, eval_episodes=10)
    one, two = (seconds(partial(grid, workers=count)) for count in (1, 2))
    print(f"\n12 dqn runs: {one:.1f} s with one worker and {two:.1f} s with two, a ratio of {one / two:.2f}")
    began = time.perf_counter()
    found = rlplug.compare(
        envs="FrozenLake-v1",
        agents="tabular-q",
        seeds=1000,
        steps=10_000,
        eval_episodes=10,
        workers=1,
        out="many",
    )
    overhead = time.perf_counter() - began - sum(run.summary["seconds"] for run in found.runs)
    size = Path("many/report.html").stat().st_size
    print(
        f"1,000 short runs, saved, on one worker: {overhead:.1f} ms a run besides training. "
        f"Report: {size / 1e3:.0f} kB"
    )


def plugins() -> None:
    for number in range(200):
        offer = f"import rlplug\n@rlplug.hookimpl\ndef rlplug_agents():\n    return {{'a{number}': 'b:C'}}\n"
        info = Path(f"site/light{number}-1.0.dist-info")
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: light{number}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[rlplug]\nlight{number} = light{number}\n")
        Path(f"site/light{number}.py").write_text(offer if number else "raise ImportError")
    listing = partial(python, "-m", "rlplug", "list", env=os.environ | {"PYTHONPATH": "site"})
    ours, theirs = medians(listing, partial(python, "-c", "import torch"), repeats=7)
    print(
        f"\nrlplug list with 200 plugins: {ours:.2f} s. "
        f"Importing torch: {theirs:.2f} s. Ratio: {ours / theirs:.2f}"
    )


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        chosen([adapter, checkpoints, scaling, workers, plugins])
