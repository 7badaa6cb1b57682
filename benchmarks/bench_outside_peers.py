"""SB3's PPO, with its defaults and one seed, on the outside problems of bench_memory.py.

It gets the same budgets, and the same `memory`.
"""

import time
from typing import Any

from bench_memory import memory_len, position_only_cart_pole, repeat_previous, umbrella_length
from timing import chosen, header, row

import rlplug


def measure(name: str, env: Any, steps: int, **settings: Any) -> None:
    began = time.process_time()
    summary = rlplug.train(env=env, agent="sb3-ppo", steps=steps, eval_episodes=100, **settings).summary
    score = summary["info"].get("last_reward", summary["mean_return"])
    row(name, f"{steps:,}", f"{score:.2f}", f"{time.process_time() - began:.0f}")


def memory() -> None:
    header("Task", "Steps", "Score", "CPU s")
    measure("umbrella_length", umbrella_length, 120_000, info=["last_reward"])
    measure("memory_len", memory_len, 100_000, info=["last_reward"], memory=True)
    for env in (position_only_cart_pole, repeat_previous):
        measure(env.__name__, env, 200_000, memory=True)


if __name__ == "__main__":
    chosen([memory])
