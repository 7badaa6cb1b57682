"""`memory` on outside suites, with nothing else set, and what it costs a step.

It needs popgym and bsuite. Trials were on seeds from 100 up. These runs use seeds from 0.
"""

import os
import statistics
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, row

import rlplug

FIRST_SEED, SEEDS = int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 3))


def position_only_cart_pole() -> gymnasium.Env:
    from popgym.envs.position_only_cartpole import PositionOnlyCartPoleEasy

    return PositionOnlyCartPoleEasy()


def repeat_previous() -> gymnasium.Env:
    from popgym.envs.repeat_previous import RepeatPreviousEasy

    return RepeatPreviousEasy()


class Bsuite(gymnasium.Env):
    """A bsuite task. Its last reward is the one that depends on the agent, so `info` reports that alone."""

    def __init__(self, build: Any) -> None:
        self.build, self.task = build, build(0)
        size = int(np.prod(self.task.observation_spec().shape))
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = spaces.Discrete(self.task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.task = self.build(seed % 2**32)
        return self.task.reset().observation.ravel(), {}

    def step(self, action: int) -> Any:
        step = self.task.step(action)
        return step.observation.ravel(), step.reward, step.last(), False, {"last_reward": step.reward}


def memory_len() -> gymnasium.Env:
    from bsuite.environments.memory_chain import MemoryChain

    return Bsuite(lambda seed: MemoryChain(memory_length=30, num_bits=1, seed=seed))


def umbrella_length() -> gymnasium.Env:
    from bsuite.environments.umbrella_chain import UmbrellaChain

    return Bsuite(lambda seed: UmbrellaChain(chain_length=12, n_distractor=20, seed=seed))


# Each task's steps, its target, and whether it needs `memory`. The umbrella's observation says all there is,
# and its steps are bsuite's own budget of 10,000 episodes.
TASKS = {
    position_only_cart_pole: (200_000, 0.95, True),
    repeat_previous: (200_000, 0.95, True),
    memory_len: (100_000, 0.9, True),
    umbrella_length: (120_000, 0.9, False),
}


def measure(env: Any, agent: str, seeds: int = SEEDS) -> None:
    steps, target, memory = TASKS[env]
    scores, began, is_bsuite = [], time.process_time(), env in (memory_len, umbrella_length)
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        how = {"eval_episodes": 300, "info": ["last_reward"]} if is_bsuite else {"eval_episodes": 50}
        summary = rlplug.train(env=env, agent=agent, memory=memory, steps=steps, seed=seed, **how).summary
        scores.append(summary["info"]["last_reward"] if is_bsuite else summary["mean_return"])
    row(
        *(env.__name__, agent, "on" if memory else "off", f"{steps:,}", target),
        f"{sum(score >= target for score in scores)} of {seeds}",
        ", ".join(f"{score:.2f}" for score in scores),
        f"{(time.process_time() - began) / seeds:.0f}",
    )


def _header() -> None:
    header("Task", "Agent", "memory", "Steps", "Target", "Seeds that pass", "Scores", "CPU s")


def popgym() -> None:
    _header()
    for env in (position_only_cart_pole, repeat_previous):
        for agent in os.environ.get("AGENTS", "dqn ppo").split():
            measure(env, agent)


def chain() -> None:
    _header()
    measure(memory_len, "dqn")


def umbrella() -> None:
    _header()
    measure(umbrella_length, "dqn")


def peer() -> None:
    """SB3's PPO, with its defaults and one seed."""
    _header()
    for env in TASKS:
        measure(env, "sb3-ppo", seeds=1)


class _Idle(rlplug.StepAgent):
    """Learns nothing, so that only the loop is timed."""

    def act(self, obs: Any, mask: Any = None) -> int:
        return 0

    def observe(self, transition: rlplug.Transition) -> None:
        pass


def cost() -> None:
    def microseconds(env: str, **settings: Any) -> float:
        began = time.process_time()
        rlplug.train(env=env, agent=_Idle, steps=20_000, eval_episodes=0, diagnose=False, **settings)
        return (time.process_time() - began) / 20_000 * 1e6

    header("Environment", "µs a step", "with memory", "with finite_horizon")
    for env in ("CartPole-v1", "FrozenLake-v1"):
        variants = [{}, {"memory": True}, {"finite_horizon": True}]
        row(
            env, *(f"{statistics.median(microseconds(env, **how) for _ in range(3)):.1f}" for how in variants)
        )


if __name__ == "__main__":
    chosen([popgym, chain, umbrella, peer, cost])
