"""ppo's and sac's one default configuration each, and the time that SB3 needs with RL Zoo's presets.

The defaults were chosen on seeds from 100 up, and never ran on Walker2d or LunarLanderContinuous. These runs
use seeds from 0, one thread each. Times are CPU seconds of training. SB3's are scaled up from a short run.
Name environments after the part, as in `sac Hopper-v5`, to run only those.
"""

import statistics
import sys
import time
from typing import Any

import gymnasium
import own_envs  # noqa: F401
import psutil
import torch
from timing import chosen, header, row

import rlplug

# What bears on SB3's speed in the presets of rl_zoo3 2.9.2. Elsewhere it has SB3's defaults.
_WIDE = {"policy_kwargs": {"net_arch": [400, 300]}}
_LANDER = {"n_envs": 16, "n_steps": 1024, "batch_size": 64, "n_epochs": 4}
TARGETS: dict[str, dict[str, tuple[int, float, int, dict[str, Any]]]] = {
    # steps, the score to reach, seeds, and SB3's options
    "sac": {
        "Pendulum-v1": (20_000, -170, 10, {}),
        "MountainCarContinuous-v0": (
            50_000,
            90,
            10,
            {
                "batch_size": 512,
                "train_freq": 32,
                "gradient_steps": 32,
                "use_sde": True,
                "policy_kwargs": {"net_arch": [64, 64]},
            },
        ),
        "LunarLanderContinuous-v3": (150_000, 200, 10, _WIDE),
        "BipedalWalker-v3": (
            500_000,
            280,
            5,
            _WIDE | {"train_freq": 64, "gradient_steps": 64, "use_sde": True},
        ),
        "Hopper-v5": (300_000, 2500, 5, {}),
        "Walker2d-v5": (300_000, 2500, 5, {}),
        "HalfCheetah-v5": (300_000, 6000, 5, {}),
    },
    "ppo": {
        "CartPole-v1": (100_000, 475, 10, {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20}),
        "Acrobot-v1": (300_000, -100, 10, {"n_envs": 16, "n_steps": 256, "n_epochs": 4, "normalize": True}),
        "Pendulum-v1": (
            200_000,
            -200,
            10,
            {"n_envs": 4, "n_steps": 1024, "use_sde": True, "sde_sample_freq": 4},
        ),
        "LunarLander-v3": (500_000, 200, 10, _LANDER),
        "LunarLanderContinuous-v3": (1_000_000, 200, 10, _LANDER),
        "Hopper-v5": (
            1_000_000,
            2000,
            5,
            {
                "n_steps": 512,
                "batch_size": 32,
                "n_epochs": 5,
                "normalize": True,
                "policy_kwargs": {"net_arch": [256, 256]},
            },
        ),
    },
}


def trained(env: str, agent: Any, steps: int, seed: int = 0) -> tuple[rlplug.Run, float]:
    began = time.process_time()
    run = rlplug.train(env=env, agent=agent, steps=steps, seed=seed, eval_episodes=0)
    return run, time.process_time() - began


def sb3_seconds(agent: str, env: str, steps: int, options: dict[str, Any]) -> float:
    """From whole rollouts of PPO, or from SAC's steps after its warm-up. Zoo's longest one is left out too."""
    if agent == "ppo":
        short = max(options.get("n_envs", 1) * options["n_steps"], 4096)
        trained(env, {"name": "sb3-ppo", "n_steps": 64}, 64)
        return trained(env, {"name": "sb3-ppo", **options}, short)[1] * steps / short
    options = {"name": "sb3-sac", "learning_starts": 0, **options}
    trained(env, options, 8)
    return trained(env, options, 256)[1] / 256 * (steps - 10_000 * (steps > 50_000))


def env_seconds(name: str, steps: int) -> float:
    """What the environment alone takes, under random actions. No agent can be quicker."""
    env = gymnasium.make(name)
    actions = [env.action_space.sample() for _ in range(5000)]
    env.reset(seed=0)
    began = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - began) * steps / len(actions)


def table(agent: str) -> None:
    header(agent, "Steps", "Goal", "Seeds that pass", "Scores", "s", "Environment's s", "SB3's s", "Ratio")
    torch.set_num_threads(1)
    trained("Pendulum-v1", agent, 300)  # compiles
    for env in [name for name in sys.argv if name in TARGETS[agent]] or TARGETS[agent]:
        steps, goal, seeds, preset = TARGETS[agent][env]
        scores, times = [], []
        for seed in range(seeds):
            run, took = trained(env, agent, steps, seed)
            scores.append(run.evaluate(100 if env == "Pendulum-v1" else 20).mean_return)
            times.append(took)
            print(f"{env}, seed {seed}: {scores[-1]:.0f} in {took:.0f} s", file=sys.stderr)
        ours, theirs = statistics.mean(times), sb3_seconds(agent, env, steps, preset)
        passed = f"{sum(score >= goal for score in scores)} of {seeds}"
        listed = ", ".join(f"{score:.0f}" for score in sorted(scores))
        row(
            env,
            f"{steps:,}",
            goal,
            passed,
            listed,
            f"{ours:.1f}",
            f"{env_seconds(env, steps):.1f}",
            f"{theirs:.0f}",
            f"{theirs / ours:.1f}",
        )


def sac() -> None:
    table("sac")


def ppo() -> None:
    table("ppo")


def inventory() -> None:
    header("Inventory of eight items, 100,000 steps", "Scores", "s")
    torch.set_num_threads(1)
    for agent, seeds in (("ppo", 5), ("sb3-maskable-ppo", 2)):
        trained("Inventory-v0", agent, 100)
        runs, times = zip(*(trained("Inventory-v0", agent, 100_000, seed) for seed in range(seeds)))
        row(
            agent,
            ", ".join(f"{run.evaluate(20).mean_return:.0f}" for run in runs),
            f"{statistics.mean(times):.1f}",
        )


def memory() -> None:
    header("Agent", "Steps", "MB in use at the end", "After ten times the steps")
    for agent, steps in (({"name": "ppo"}, 50_000), ({"name": "sac", "buffer_size": 10_000}, 10_000)):
        used = []
        for budget in (steps, 10 * steps):
            run = trained("Pendulum-v1", agent, budget)[0]
            used.append(f"{psutil.Process().memory_info().rss / 1e6:.1f}")
            del run
        row(agent["name"], f"{steps:,}", *used)


if __name__ == "__main__":
    chosen([ppo, sac, inventory, memory])
