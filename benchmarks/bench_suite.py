"""Thirty outside tasks with nothing set but the agent, beside `sb3-ppo` with the same CPU time.

A score is 0 for random play and 1 for the task's reference. The first agent of each task is the one that rlplug
picks. `python bench_suite.py --seed 1 --share 0.1 Hopper-v5` runs one task on a tenth of its budget.
"""

import argparse
import logging
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from bench_boards import arcade_game, grid_world
from bench_memory import Bsuite, memory_len, position_only_cart_pole, repeat_previous, umbrella_length
from timing import header, row

import rlplug


class Entry(NamedTuple):
    env: str | Callable[[], gymnasium.Env]
    steps: int
    reference: float
    """Gymnasium's threshold, a published score, or the best that is possible, as the comments say."""
    held_out: bool = False
    memory: bool = False


def repeat_first() -> gymnasium.Env:
    from popgym.envs.repeat_first import RepeatFirstEasy

    return RepeatFirstEasy()


def catch() -> gymnasium.Env:
    from bsuite.environments.catch import Catch

    return Bsuite(lambda seed: Catch(seed=seed))


def _registered(name: str, steps: int, reference: float | None = None, held_out: bool = False) -> Any:
    return name, Entry(name, steps, reference or gymnasium.spec(name).reward_threshold, held_out)


SUITE: dict[str, Entry] = dict(
    [
        # Gymnasium's thresholds
        _registered("CartPole-v1", 100_000),
        _registered("Acrobot-v1", 100_000),
        _registered("MountainCar-v0", 120_000),
        _registered("MountainCarContinuous-v0", 50_000),
        _registered("Taxi-v4", 200_000),
        _registered("LunarLander-v3", 300_000),
        _registered("LunarLanderContinuous-v3", 150_000),
        _registered("BipedalWalker-v3", 300_000),
        _registered("InvertedPendulum-v5", 30_000, held_out=True),
        _registered("InvertedDoublePendulum-v5", 50_000, held_out=True),
        _registered("Reacher-v5", 50_000, held_out=True),
        _registered("Swimmer-v5", 100_000, held_out=True),
        # RL Zoo's SAC; and SAC at 300,000 steps, from SimbaV2's results
        _registered("Pendulum-v1", 20_000, -157),
        _registered("Hopper-v5", 300_000, 2160),
        _registered("HalfCheetah-v5", 300_000, 8593),
        # MinAtar's DQN after a million steps
        ("Breakout", Entry(partial(arcade_game, "breakout"), 1_000_000, 9)),
        ("Asterix", Entry(partial(arcade_game, "asterix"), 1_000_000, 7)),
        ("SpaceInvaders", Entry(partial(arcade_game, "space_invaders"), 1_000_000, 33)),
        # The most that an episode can pay
        ("LavaGapS7", Entry(partial(grid_world, "LavaGapS7"), 300_000, 1)),
        ("DoorKey-6x6", Entry(partial(grid_world, "DoorKey-6x6"), 300_000, 1)),
        ("KeyCorridorS3R1", Entry(partial(grid_world, "KeyCorridorS3R1"), 300_000, 1, held_out=True)),
        ("Unlock", Entry(partial(grid_world, "Unlock"), 300_000, 1, held_out=True)),
        (
            "Dynamic-Obstacles-6x6",
            Entry(partial(grid_world, "Dynamic-Obstacles-6x6"), 100_000, 1, held_out=True),
        ),
        ("LavaCrossingS9N1", Entry(partial(grid_world, "LavaCrossingS9N1"), 300_000, 1, held_out=True)),
        ("PositionOnlyCartPoleEasy", Entry(position_only_cart_pole, 200_000, 1, memory=True)),
        ("RepeatPreviousEasy", Entry(repeat_previous, 200_000, 1, memory=True)),
        ("RepeatFirstEasy", Entry(repeat_first, 100_000, 1, held_out=True, memory=True)),
        ("memory_len", Entry(memory_len, 100_000, 1, memory=True)),
        ("umbrella_length", Entry(umbrella_length, 120_000, 1)),
        ("catch", Entry(catch, 50_000, 1, held_out=True)),
    ]
)


def _trained(task: Entry, agent: str | None, steps: int, seed: int) -> tuple[str, float, float]:
    """Return the agent's name, its mean return, and the CPU seconds of its training."""
    settings = {"env": task.env, "agent": agent, "memory": task.memory, "seed": seed}
    began = time.process_time()
    run = rlplug.train(**settings, steps=steps, eval_episodes=0, diagnose=False)
    seconds = time.process_time() - began
    episodes = 1000 if task.env is umbrella_length else 100  # most of its rewards are noise
    return run.summary["agent"], run.evaluate(episodes).mean_return, seconds


def judge(name: str, seed: int, share: float) -> list[str]:
    logging.disable(logging.WARNING)
    task = SUITE[name]
    steps, random = int(task.steps * share), _trained(task._replace(memory=False), "random", 1, seed)[1]
    rlplug.train(env=task.env, memory=task.memory, steps=300, eval_episodes=0, diagnose=False)  # compiles
    picked, first, seconds = _trained(task, None, steps, seed)
    returns = {picked: first}
    is_continuous = isinstance(rlplug.make_env(task.env).action_space, gymnasium.spaces.Box)
    for agent in {"ppo", "sac" if is_continuous else "dqn"} - {picked}:
        returns[agent] = _trained(task, agent, steps, seed)[1]
    for _ in range(2):  # the first run includes torch's start
        per_step = _trained(task, "sb3-ppo", 2048, seed)[2] / 2048
    peer = _trained(task, "sb3-ppo", max(int(seconds / per_step), 2048), seed)[1]

    def score(mean_return: float) -> float:
        return (mean_return - random) / (task.reference - random)

    ours = ", ".join(f"{agent} {score(value):.2f}" for agent, value in returns.items())
    best = max(map(score, returns.values()))
    is_near_best = score(first) >= best - 0.1 * abs(best)
    return [name, f"{steps:,}", ours, "yes" if is_near_best else "no", f"{score(peer):.2f}", f"{seconds:.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*SUITE])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1.0, help="of each task's budget")
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    with ProcessPoolExecutor(given.workers) as pool:
        pending = {name: pool.submit(judge, name, given.seed, given.share) for name in given.tasks}
        for held_out, title in ((False, "Used in tuning"), (True, "Held out")):
            header(title, "Steps", "Scores", "The pick has 90% of the best", "`sb3-ppo`", "CPU seconds")
            for name, cells in pending.items():
                if SUITE[name].held_out == held_out:
                    row(*cells.result())
