"""Sets: an update beside torch's, what time and memory grow with, and `examples/dispatch` beside its rules.

`python bench_sets.py updates growth` takes a minute. `python bench_sets.py ppo_on_jobs 100 101` trains with those
seeds. Times are CPU seconds of one thread.
"""

import runpy
import sys
import time
import tracemalloc
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from timing import chosen, header, row

import rlplug
from rlplug import Task, Transition, nn

SEEDS = [int(word) for word in sys.argv[1:] if word.isdigit()] or [100, 101, 102, 103, 104]
STEPS, EPISODES, BATCH = 300_000, 200, 128
FEATURES = 4


def least_seconds(work: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.process_time()
        for _ in range(10):
            work()
        return (time.process_time() - began) / 10

    return min(once() for _ in range(15))


def task_of(most: int) -> Task:
    return Task(spaces.Sequence(spaces.Box(-9, 9, (FEATURES,)), stack=True), spaces.Discrete(most))


def replay_of(task: Task, counts: Any) -> nn.Replay:
    rng = np.random.default_rng(0)
    replay = nn.Replay(task, 10**6, rng, gamma=0.99)
    step: dict[str, Any] = {
        "action": 0,
        "action_index": 0,
        "reward": 0.0,
        "terminated": False,
        "truncated": False,
    }
    for obs, next_obs in pairwise(rng.standard_normal((count, FEATURES), np.float32) for count in counts):
        replay.add(Transition(obs=obs, next_obs=next_obs, **step))
    return replay


def update_seconds(most: int, counts: Any, compiled: bool = True) -> float:
    """Time a forward pass, a backward pass and Adam's step for `ppo`'s actor."""
    task, rng = task_of(most), np.random.default_rng(0)
    network = nn.Network(task, most, rng, net_arch=[64, 64], compiled=compiled, device="cpu", threads=1)
    optimiser, obs = nn.Optimiser([network], 0.5), replay_of(task, counts).sample(BATCH).obs
    gradient = rng.standard_normal((BATCH, most), np.float32)

    def update() -> None:
        network.forward(obs)
        network.backward(gradient)
        optimiser.step(1e-4)

    with network.running():
        return least_seconds(update)


def plain_torch_seconds(rows: int) -> float:
    """Time the same update written in plain torch, for sets of one size, which need no padding or masks."""
    modules = torch.nn
    encoder = modules.Sequential(
        modules.Linear(FEATURES + 1, 32), modules.ReLU(), modules.RMSNorm(32, elementwise_affine=False),
        modules.Linear(32, 32), modules.ReLU(),
    )  # fmt: skip
    head = modules.Sequential(
        modules.Linear(65, 64), modules.ReLU(), modules.RMSNorm(64, elementwise_affine=False),
        modules.Linear(64, 64), modules.ReLU(), modules.RMSNorm(64, elementwise_affine=False), modules.Linear(64, 33),
    )  # fmt: skip
    weights = [*encoder.parameters(), *head.parameters()]
    adam = torch.optim.Adam(weights, 1e-4, fused=True)
    obs, gradient = torch.randn(BATCH, rows, FEATURES + 1), torch.randn(BATCH, rows, 1)

    def update() -> None:
        encoded = encoder(obs)
        query = head(torch.cat([encoded.mean(1), encoded.amax(1), obs[:, 0, -1:]], 1))[:, :, None]
        adam.zero_grad()
        torch.baddbmm(query[:, -1:], encoded, query[:, :-1]).backward(gradient)
        torch.nn.utils.clip_grad_norm_(weights, 0.5)
        adam.step()

    torch.set_num_threads(1)
    return least_seconds(update)


def updates() -> None:
    header("Rows", "Compiled, ms", "The torch back end's time over that", "Plain torch's")
    for rows in (5, 20, 100):
        ours, theirs = (update_seconds(rows, [rows] * 300, compiled) for compiled in (True, False))
        row(rows, f"{ours * 1e3:.2f}", f"{theirs / ours:.1f}", f"{plain_torch_seconds(rows) / ours:.1f}")
    ours, theirs = (update_seconds(20, [*range(1, 21)] * 15, compiled) for compiled in (True, False))
    row("1 to 20", f"{ours * 1e3:.2f}", f"{theirs / ours:.1f}", "")


def growth() -> None:
    header("Rows", "Most rows", "Update, ms", "Replay, bytes a step")
    for rows, most in ((10, 10), (10, 1000), (100, 1000), (1000, 1000)):
        seconds = update_seconds(most, [rows] * 300)
        tracemalloc.start()
        replay = replay_of(task_of(most), [rows] * 5000)
        row(rows, most, f"{seconds * 1e3:.2f}", tracemalloc.get_traced_memory()[0] // replay.filled)
        tracemalloc.stop()


def beside_rule(agent: str, problem: str, option: str, sizes: tuple[int, int], rule: str) -> None:
    """Train on the first size. Each cell is the mean cost over the same test episodes, as a share of the rule's."""
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/dispatch/dispatch.py"))
    envs = [{"name": example[problem], option: size} for size in sizes]
    usual = [rlplug.evaluate(example[rule], env, EPISODES, seed=1).mean_return for env in envs]
    header(
        f"{agent}, seed",
        *(f"{size} {option} ({rule}: {-mean:.2f})" for size, mean in zip(sizes, usual)),
        "Seconds",
    )
    for seed in SEEDS:
        began = time.process_time()
        run = rlplug.train(env=envs[0], agent=agent, steps=STEPS, seed=seed, eval_episodes=0)
        spent = time.process_time() - began
        found = [rlplug.evaluate(run.agent, env, EPISODES, seed=1).mean_return for env in envs]
        row(seed, *(f"{ours / theirs:.3f}" for ours, theirs in zip(found, usual)), f"{spent:.0f}")


def ppo_on_jobs() -> None:
    beside_rule("ppo", "Tardiness", "jobs", (20, 40), "atc")


def dqn_on_jobs() -> None:
    beside_rule("dqn", "Tardiness", "jobs", (20, 40), "atc")


def ppo_on_tours() -> None:
    beside_rule("ppo", "Tour", "cities", (20, 50), "nearest")


if __name__ == "__main__":
    chosen([updates, growth, ppo_on_jobs, dqn_on_jobs, ppo_on_tours])
