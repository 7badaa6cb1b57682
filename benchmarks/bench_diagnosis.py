"""Findings on planted faults and on problems that learn, and what curves and findings cost."""

import logging
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import own_envs  # noqa: F401  it registers its environments
from planted_faults import FAULTS, Corridor, Machine, Tiles
from timing import chosen, header, row

import rlplug
from rlplug.contracts.agent import Agent
from rlplug.training.action_curves import ActionCurves

SEEDS = range(5)
SOUND = [
    *[(env, "tabular-q", {}) for env in ("FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1")],
    *[(env, "tabular-q", {}) for env in ("Blackjack-v1", "BreakfastCoffee-v0", "Depot-v0")],
    ("CartPole-v1", "dqn", {}),
    ("Acrobot-v1", "dqn", {"steps": 50_000}),
    ("Boiler-v0", "dqn", {"steps": 20_000}),
    ("CartPole-v1", "ppo", {"steps": 50_000}),
    ("Pendulum-v1", "sac", {"steps": 10_000}),
    (Corridor, "dqn", {"steps": 20_000}),
    (Machine, "tabular-q", {"steps": 20_000, "finite_horizon": True}),
    ({"name": Tiles, "masked": True}, "dqn", {"steps": 20_000}),
]


def _counted(runs: list[rlplug.Run]) -> str:
    kinds = Counter(found.name for run in runs for found in run.findings)
    return ", ".join(f"{name} ({count})" for name, count in kinds.items()) or "none"


def faults() -> None:
    header("Fault, after 20,000 steps", "Right finding", "Seeds that get it", "All findings")
    for fault, (right, settings) in FAULTS.items():
        runs = [rlplug.train(**settings, steps=20_000, seed=seed) for seed in SEEDS]
        hits = sum(right in [found.name for found in run.findings] for run in runs)
        row(fault, right, f"{hits} of {len(runs)}", _counted(runs))


def sound() -> None:
    header("Problem", "Agent", "Returns", "Findings")
    for env, agent, settings in SOUND:
        runs = [rlplug.train(env=env, agent=agent, seed=seed, **settings) for seed in SEEDS[:3]]
        returns = ", ".join(f"{run.summary['mean_return']:.3g}" for run in runs)
        row(runs[0].summary["env"], agent, returns, _counted(runs))


@contextmanager
def _without_curves() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(patch.object(Agent, "log", lambda self, **values: None))
        stack.enter_context(patch.object(ActionCurves, "flush", lambda self, step: self.played.clear()))
        stack.enter_context(patch.object(ActionCurves, "add_indices", lambda self, step, indices: None))
        yield


def _cpu_seconds(**settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        rlplug.train(**settings, out=f"{folder}/run")
        return time.process_time() - began


def cost(repeats: int = 9) -> None:
    """Whole saved runs take turns with and without. The machine's noise only adds, so the least of each counts too."""
    header("Run", "Seconds without", "More with, median of pairs", "More with, least of each")
    for env, agent in [("Taxi-v4", "tabular-q"), ("FrozenLake-v1", "tabular-q"), ("CartPole-v1", "dqn")]:
        _cpu_seconds(env=env, agent=agent, steps=2_000)
        pairs = []
        for _ in range(repeats):
            with _without_curves():
                without = _cpu_seconds(env=env, agent=agent, diagnose=False)
            pairs.append((without, _cpu_seconds(env=env, agent=agent)))
        least = [min(column) for column in zip(*pairs)]
        typical = statistics.median(full / without - 1 for without, full in pairs)
        row(f"{agent} on {env}", f"{least[0]:.2f}", f"{typical:.1%}", f"{least[1] / least[0] - 1:.1%}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen([faults, sound, cost])
