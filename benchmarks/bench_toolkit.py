"""The toolkit beside plain torch, and the agents that are built on it beside dqn. All run on one thread."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from timing import chosen, header, medians, row

import rlplug
from rlplug import nn

EXAMPLES = Path(__file__).parent.parent / "examples"


def _agents() -> dict[str, Any]:
    sys.path += [str(EXAMPLES / "rlplug-munchausen"), str(EXAMPLES / "rlplug-c51")]
    from rlplug_c51.agent import C51
    from rlplug_munchausen.agent import Munchausen

    return {"dqn": "dqn", "munchausen": Munchausen, "c51": C51}


def _toolkit_updates(hidden: list[int], rows: int, count: int) -> Any:
    task, rng = rlplug.Task(spaces.Box(-1, 1, (8,)), spaces.Discrete(2)), np.random.default_rng(0)
    network = nn.Network(task, 1, rng, net_arch=hidden, n_extra=2, layer_norm=False, device="cpu", threads=1)
    optimiser = nn.Optimiser([network], 10)
    obs, actions, targets = (rng.random((rows, size), np.float32) for size in (8, 2, 1))

    def work() -> None:
        for _ in range(count):
            network.backward(2 * (network.forward(obs, actions) - targets) / rows)
            optimiser.step(1e-4)

    return work


def _torch_updates(hidden: list[int], rows: int, count: int) -> Any:
    import torch

    torch.set_num_threads(1)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    module = torch.nn.Sequential(linear(10, hidden[0]), relu(), linear(*hidden), relu(), linear(hidden[1], 1))
    optimiser = torch.optim.Adam(module.parameters(), 1e-4, fused=True)
    inputs, targets = torch.rand(rows, 10), torch.rand(rows, 1)

    def work() -> None:
        for _ in range(count):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(module(inputs), targets).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 10)
            optimiser.step()

    return work


def updates() -> None:
    header("A critic's layers, batch", "Toolkit, µs an update", "torch", "Ratio")
    for hidden, rows, count in [([64, 64], 100, 1000), ([128, 128], 128, 500), ([256, 256], 256, 200)]:
        sides = [build(hidden, rows, count) for build in (_toolkit_updates, _torch_updates)]
        ours, theirs = (1e6 * took / count for took in medians(*sides))
        row(f"{hidden[0]}×{hidden[1]}, {rows}", f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")


def example_speed() -> None:
    header("Environment", "Agent", "Steps/s", "Share of dqn's")
    agents, steps = _agents(), 20_000
    for env in ("CartPole-v1", "Acrobot-v1"):
        train = partial(rlplug.train, env=env, steps=steps, eval_episodes=0)
        took = medians(*(partial(train, agent=agent) for agent in agents.values()))
        for name, seconds in zip(agents, took):
            row(env, name, f"{steps / seconds:,.0f}", f"{took[0] / seconds:.0%}")


def example_learning() -> None:
    header("Environment (threshold)", "Steps", "Agent", "Seeds that pass", "Lowest", "Median")
    for env, steps, threshold in [("CartPole-v1", 50_000, 475), ("Acrobot-v1", 100_000, -100)]:
        for name, agent in list(_agents().items())[1:]:
            train = partial(rlplug.train, env=env, agent=agent, steps=steps, eval_episodes=100)
            scores = np.array([train(seed=seed).summary["mean_return"] for seed in range(10)])
            passed = f"{(scores >= threshold).sum()} of 10"
            row(
                f"{env} ({threshold})",
                f"{steps:,}",
                name,
                passed,
                f"{scores.min():.0f}",
                f"{np.median(scores):.0f}",
            )


if __name__ == "__main__":
    chosen([updates, example_speed, example_learning])
