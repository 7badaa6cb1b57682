"""Findings on planted faults and on problems that learn, and what curves and findings cost."""

import gc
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
from rlplug.diagnostics.collector import EpisodeCollector
from rlplug.runs.folder import RunFolder
from rlplug.training import trainer
from rlplug.training.metrics import Metrics
from rlplug_dqn.agent import Dqn
from rlplug_tabular.q_learning import TabularQ

SEEDS = range(5)
SOUND = [
    *[(env, "tabular-q", {}) for env in ("FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1")],
    *[(env, "tabular-q", {}) for env in ("Blackjack-v1", "BreakfastCoffee-v0", "Depot-v0")],
    ({"name": "Depot-v0", "max_episode_steps": 30}, "dqn", {"steps": 30_000}),
    ("CartPole-v1", "dqn", {}),
    ("Acrobot-v1", "dqn", {"steps": 50_000}),
    ("Boiler-v0", "dqn", {"steps": 20_000}),
    ("CartPole-v1", "ppo", {"steps": 50_000}),
    ("Pendulum-v1", "sac", {"steps": 10_000}),
    (Corridor, "dqn", {"steps": 20_000}),
    (Machine, "tabular-q", {"steps": 20_000, "finite_horizon": True}),
    ({"name": Tiles, "masked": True}, "dqn", {"steps": 20_000}),
]
COSTED = [("Taxi-v4", "tabular-q", 15), ("FrozenLake-v1", "tabular-q", 15), ("CartPole-v1", "dqn", 5)]
WORK = [
    (TabularQ, "_log_progress"),
    (Dqn, "_log_update"),
    (Metrics, "add_actions"),
    (Metrics, "state_dict"),
    (Metrics, "load_state_dict"),
    (Metrics, "rows"),
    (RunFolder, "write_metrics"),
    (EpisodeCollector, "_loop_in"),
    (trainer, "diagnose"),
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
    """The agents log once a run, and actions are not looked at."""
    with (
        patch("rlplug_tabular.q_learning._LOGS", 1),
        patch("rlplug_dqn.agent._LOGS", 1),
        patch.object(Metrics, "add_actions", lambda *arguments: None),
    ):
        yield


@contextmanager
def _timing_the_work(spent: list[float]) -> Iterator[None]:
    """Some of these had work to do before there were any curves, and that is counted too."""

    def timed(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            began = time.thread_time()
            try:
                return function(*arguments)
            finally:
                spent.append(time.thread_time() - began)

        return call

    with ExitStack() as stack:
        for owner, name in WORK:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        yield


def _cpu_seconds(**settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        gc.collect()
        began = time.process_time()
        rlplug.train(**settings, out=f"{folder}/run")
        return time.process_time() - began


def cost() -> None:
    """Whole saved runs take turns with and without. That is noisy, so the work itself is timed too."""
    header("Default run", "Seconds", "Share spent on curves and findings", "More than without them")
    for env, agent, repeats in COSTED:
        _cpu_seconds(env=env, agent=agent, steps=2_000)
        rounds = []
        for _ in range(repeats):
            with _without_curves():
                without = _cpu_seconds(env=env, agent=agent, diagnose=False)
            with _timing_the_work(spent := []):
                full = _cpu_seconds(env=env, agent=agent)
            rounds.append((full, sum(spent) / full, full / without - 1))
        seconds, share, more = map(statistics.median, zip(*rounds))
        row(f"{agent} on {env}", f"{seconds:.2f}", f"{share:.1%}", f"{more:+.1%}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen([faults, sound, cost])
