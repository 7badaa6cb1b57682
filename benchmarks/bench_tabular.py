"""tabular-q against a plain NumPy loop, its regret, and the solver on a million states."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from timing import chosen, header, medians, row

import rlplug


def lake() -> Any:
    """A 12 x 12 lake. A wrapper of rewards leaves no model to go by."""
    return gymnasium.wrappers.TransformReward(
        gymnasium.make("FrozenLake-v1", desc=generate_random_map(12, 0.9, seed=0)), float
    )


def plain_loop(make: Callable[[], Any], steps: int) -> None:
    env = make()
    rng, q = np.random.default_rng(0), np.zeros((env.observation_space.n, env.action_space.n))
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        action = int(rng.integers(q.shape[1])) if rng.random() < 0.1 else int(q[state].argmax())
        after, reward, terminated, truncated, _ = env.step(action)
        q[state, action] += 0.1 * (reward + (0 if terminated else 0.99 * q[after].max()) - q[state, action])
        state = env.reset()[0] if terminated or truncated else after


def speed() -> None:
    header("Environment", "Loop", "rlplug, steps/s", "NumPy, steps/s", "Ratio")
    # The same algorithm as the plain loop: epsilon 0.1, a constant rate, no masks.
    same = {"agent": {"name": "tabular-q", "learning_rate": 0.1}, "masks": "off", "eval_episodes": 0}
    same |= {"exploration": {"name": "epsilon-greedy", "epsilon": 0.1}}
    for name, steps, settings in [
        ("Taxi-v4", 20_000_000, same),
        ("FrozenLake8x8-v1", 20_000_000, same),
        ("Taxi-v4", 20_000_000, {"agent": "tabular-q", "eval_episodes": 0}),
        ("FrozenLake8x8-v1", 20_000_000, {"agent": "tabular-q", "eval_episodes": 0}),
    ]:
        train = partial(rlplug.train, env=name, **settings)
        loop = train(steps=10).summary["loop"] + ("" if settings is same else ", default settings")
        ours, theirs = medians(
            partial(train, steps=steps),
            partial(plain_loop, partial(gymnasium.make, name), 200_000),
            repeats=5,
        )
        row(
            name,
            loop,
            f"{steps / ours:,.0f}",
            f"{200_000 / theirs:,.0f}",
            f"{steps / ours * theirs / 200_000:.3g}",
        )


def through_step() -> None:
    """Whole calls of 200,000 steps with nothing set, on environments that have no model."""
    header("Environment", "Strategy", "rlplug, steps/s", "NumPy, steps/s", "Ratio")
    for name, make in {
        "A 12 x 12 lake behind a wrapper": lake,
        "Taxi-v4, fickle": partial(gymnasium.make, "Taxi-v4", fickle_passenger=True),
    }.items():
        train = partial(rlplug.train, env=make, agent="tabular-q", eval_episodes=0)
        strategy = train().config["exploration"]["name"]
        ours, theirs = medians(train, partial(plain_loop, make, 200_000), repeats=3)
        row(name, strategy, f"{200_000 / ours:,.0f}", f"{200_000 / theirs:,.0f}", f"{theirs / ours:.3g}")


def regret() -> None:
    header("Environment", "Seeds under 1%", "Worst regret", "Longest training, s")
    for env in (
        "BreakfastCoffee",
        "Breakfast",
        "BreakfastClock",
        "Taxi-v4",
        "FrozenLake8x8-v1",
        "CliffWalking-v1",
    ):
        runs = rlplug.compare(envs=env, agents="tabular-q", seeds=10, eval_episodes=1, workers=0).runs
        shares = [run.summary["regret"] / abs(run.summary["optimal_value"]) for run in runs]
        longest = max(run.summary["seconds"] for run in runs)
        row(env, f"{sum(share < 0.01 for share in shares)} of 10", f"{max(shares):.2%}", f"{longest:.1f}")


class Field(rlplug.ModelEnv):
    """A slippery 1000 x 1000 grid with a goal in the far corner."""

    observation_space, action_space = spaces.Discrete(10**6), spaces.Discrete(4)

    def starts(self) -> list[Any]:
        return [(1.0, 0)]

    def outcomes(self, state: int, action: int) -> list[Any]:
        column = state % 1000
        around = (
            state + (column < 999),
            state + 1000 * (state < 999_000),
            state - (column > 0),
            state - 1000 * (state > 999),
        )
        ahead, left, right = around[action], around[action - 1], around[action - 3]
        return [
            (0.8, ahead, -1.0, ahead == 999_999),
            (0.1, left, -1.0, left == 999_999),
            (0.1, right, -1.0, right == 999_999),
        ]


class Scramble(Field):
    """A million states that jump about for ever, with no order for sweeps to exploit."""

    def outcomes(self, state: int, action: int) -> list[Any]:
        after = (state * 7919 + action * 104_729 + 1) % 999_983
        return [
            (0.5, after, after % 97 / 97, False),
            (0.3, after * after % 999_983, 0.0, False),
            (0.2, state + 1 if state < 999_999 else 0, 0.0, False),
        ]


def solver() -> None:
    header("Model", "States", "Outcomes", "Build and solve, s", "Peak memory, GB")
    rlplug.solve("FrozenLake-v1")
    for env in (Field, Scramble):
        began, peak = time.perf_counter(), 0
        with ThreadPoolExecutor(1) as thread:
            solving = thread.submit(rlplug.solve, env)
            while not wait([solving], 0.05).done:
                peak = max(peak, psutil.Process().memory_info().rss)
        sizes = f"{solving.result().model.n_states:,}", f"{len(solving.result().model.reward):,}"
        row(env.__doc__, *sizes, f"{time.perf_counter() - began:.1f}", f"{peak / 1e9:.2f}")
        del solving


if __name__ == "__main__":
    chosen([speed, through_step, regret, solver])
