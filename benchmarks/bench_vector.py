"""Vector environments and lists of plain ones, beside SB3, SBX and rejax with the same settings, warm.

Every timing has a process of its own, because JAX and torch would share their thread pools otherwise. Each side is
timed at its best thread count, and nothing is evaluated. Name rows to run only those: `bench_vector.py ppo dqn`.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import gymnasium
import numpy as np
import psutil
from bench_dqn_speed import AS_SB3 as DQN_AS_SB3
from bench_dqn_speed import SHARED as DQN_SHARED
from bench_policy_speed import AS_SB3
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AutoresetMode, VectorEnv
from timing import WITHOUT_AVX512, at_each_thread_count, chosen, header, python, row, seconds

BARE: dict[str, Any] = {"eval_episodes": 0, "diagnose": False}
PLAIN_CARTPOLE = {"name": CartPoleEnv, "max_episode_steps": 500}
WIDE = {"n_steps": 32, "batch_size": 1024, "n_epochs": 2}


class Pendulums(VectorEnv):
    """Gymnasium's Pendulum-v1, in NumPy."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = spaces.Box(np.float32([-1, -1, -8]), np.float32([1, 1, 8]))
    single_action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.angle, self.speed = self.np_random.uniform([[-np.pi], [-1]], [[np.pi], [1]], (2, self.num_envs))
        self.time = 0
        return self.observe(), {}

    def observe(self) -> np.ndarray:
        return np.stack([np.cos(self.angle), np.sin(self.angle), self.speed], axis=1, dtype=np.float32)

    def step(self, actions: np.ndarray) -> Any:
        never = np.zeros(self.num_envs, bool)
        if self.time == 200:
            return self.reset()[0], np.zeros(self.num_envs), never, never, {}
        torque = actions[:, 0].clip(-2, 2)
        cost = ((self.angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * self.speed**2 + 0.001 * torque**2
        self.speed = (self.speed + (15 * np.sin(self.angle) + 3 * torque) * 0.05).clip(-8, 8)
        self.angle, self.time = self.angle + self.speed * 0.05, self.time + 1
        return self.observe(), -cost, never, never | (self.time == 200), {}


class Waiting(CartPoleEnv):
    """A simulator that answers after 8 ms."""

    def step(self, action: Any) -> Any:
        time.sleep(0.008)
        return super().step(action)


def vec_env(env: str, n: int) -> Any:
    """The vector environment as SB3 takes it, with no work for each row. It learns from the steps that only reset."""
    from stable_baselines3.common.vec_env import VecEnv

    vector = Pendulums(n) if env == "pendulum" else gymnasium.make_vec("CartPole-v1", n)
    nothing: list[dict[str, Any]] = [{} for _ in range(n)]

    class Adapter(VecEnv):
        close = set_attr = env_method = lambda *_: None

        def get_attr(self, *_: Any) -> list[Any]:
            return [None] * n

        def env_is_wrapped(self, *_: Any) -> list[bool]:
            return [False] * n

        def reset(self) -> Any:
            return vector.reset(seed=0)[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            obs, reward, terminated, truncated, _ = vector.step(self.actions)
            return obs, reward, terminated | truncated, nothing

    return Adapter(n, vector.single_observation_space, vector.single_action_space)


def rlplug_trainer(
    agent: str, env: str, n: int, options: dict[str, Any], threads: int
) -> Callable[[int], Any]:
    import rlplug

    settings: dict[str, Any] = {
        "env": {"pendulum": Pendulums, "plain": PLAIN_CARTPOLE}.get(env, "CartPole-v1")
    }
    as_sb3 = DQN_AS_SB3 if agent == "dqn" else AS_SB3["ppo"]
    settings["agent"] = {
        "name": agent,
        **as_sb3,
        **options,
        "net_arch": [64, 64],
        "n_envs": n,
        "threads": threads,
    }
    if agent == "dqn":
        settings["exploration"] = {
            "name": "epsilon-greedy",
            "epsilon": {"start": 1, "end": 0.05, "fraction": 0.1},
        }
    return lambda steps: rlplug.train(**settings, steps=steps, **BARE)


def peer_trainer(
    side: str, agent: str, env: str, n: int, options: dict[str, Any], threads: int
) -> Callable[[int], Any]:
    import torch

    torch.set_num_threads(threads)
    algorithm = getattr(__import__("sbx" if side == "sbx" else "stable_baselines3"), agent.upper())
    given = "CartPole-v1" if env == "plain" else vec_env(env, n)
    # One model, so that JAX compiles only in the warm-up.
    model = algorithm("MlpPolicy", given, policy_kwargs={"net_arch": [64, 64]}, seed=0, **options)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def rejax_trainer(n: int, options: dict[str, Any], steps: int) -> Callable[[int], Any]:
    """All of training is one compiled function, so the warm-up is a whole run."""
    import jax
    from rejax import PPO

    algorithm = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
        num_envs=n,
        num_steps=options["n_steps"],
        num_epochs=options["n_epochs"],
        num_minibatches=n * options["n_steps"] // options["batch_size"],
        ent_coef=0.0,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: 0.0)
    train = jax.jit(algorithm.train)
    return lambda _: jax.block_until_ready(train(jax.random.PRNGKey(0)))


def measure(side: str, steps: int, **case: Any) -> None:
    if side == "rejax":
        train = rejax_trainer(case["n"], case["options"], steps)
    else:
        train = rlplug_trainer(**case) if side == "rlplug" else peer_trainer(side, **case)
    train(min(steps, 2048 if case["agent"] == "dqn" or case["n"] == 1 else 8192))
    print(steps / seconds(lambda: train(steps)))


def speed(side: str, steps: int, agent: str, env: str, n: int, options: dict[str, Any]) -> float:
    return max(
        at_each_thread_count(__file__, side=side, steps=steps, agent=agent, env=env, n=n, options=options)
    )


def table(title: str, ours: float, peers: dict[str, float]) -> None:
    header(title, "Steps/s", "rlplug's ratio to it")
    row("rlplug", f"{ours:,.0f}", "")
    for name, theirs in peers.items():
        row(name, f"{theirs:,.0f}", f"{ours / theirs:.1f}")


def wide_ppo(env: str, peers: dict[str, int]) -> None:
    def timed(side: str, rollouts: int) -> float:
        return speed(side, rollouts * 256 * 32, "ppo", env, 256, WIDE)

    title = f"ppo on 256 of {env} in NumPy: 32 steps, batch 1,024, two epochs, 64×64"
    table(title, timed("rlplug", 120), {side: timed(side, rollouts) for side, rollouts in peers.items()})


def ppo() -> None:
    wide_ppo("cartpole", {"sb3": 15, "sbx": 20, "rejax": 40})


def continuous() -> None:
    wide_ppo("pendulum", {"sb3": 15, "sbx": 20})


def dqn_options(n: int) -> dict[str, Any]:
    """One update for every four steps, however many environments there are."""
    return DQN_SHARED | {"batch_size": 32, "train_freq": max(4 // n, 1), "gradient_steps": max(n // 4, 1)}


def dqn() -> None:
    timed = partial(speed, agent="dqn", env="cartpole", n=16, options=dqn_options(16))
    title = "dqn on 16 of cartpole in NumPy: 64×64, batch 32, an update every 4 steps"
    table(title, timed("rlplug", 100_000), {"sb3": timed("sb3", 8_000), "sbx": timed("sbx", 16_000)})


def plain() -> None:
    for agent, options in {
        "dqn": dqn_options,
        "ppo": lambda n: {"n_steps": 2048 // n, "batch_size": 64},
    }.items():
        peers = {
            f"{side}, one environment": speed(side, 4096, agent, "plain", 1, options(1))
            for side in ("sb3", "sbx")
        }
        table(
            f"{agent} on eight plain CartPoles",
            speed("rlplug", 102_400, agent, "plain", 8, options(8)),
            peers,
        )


def avx2() -> None:
    """The plain rows again, with every library held to the instructions of a processor without AVX-512."""
    with patch.dict(os.environ, WITHOUT_AVX512):
        plain()


def defaults() -> None:
    """Seconds of training until a mean return of 475 is confirmed, with nothing set but n_envs."""
    import rlplug

    header(
        "ppo to 475 on CartPole, seeds 100 to 109", "Seeds that reach it", "Median steps", "Median seconds"
    )
    for n in (1, 256):
        train = partial(rlplug.train, env="CartPole-v1", agent={"name": "ppo", "n_envs": n}, diagnose=False)
        train(steps=10_000, eval_episodes=0)
        runs = [train(seed=seed, target_return=475).summary for seed in range(100, 110)]
        steps, took = (statistics.median(run[key] for run in runs) for key in ("steps", "seconds"))
        row(f"n_envs: {n}", sum(run["mean_return"] >= 475 for run in runs), f"{steps:,.0f}", f"{took:.2f}")


def waiting() -> None:
    import rlplug

    def rate(n: int, steps: int) -> float:
        env, agent = {"name": Waiting, "max_episode_steps": 500}, {"name": "dqn", "n_envs": n}
        return steps / seconds(lambda: rlplug.train(env=env, agent=agent, steps=steps, **BARE))

    rlplug.train(env=PLAIN_CARTPOLE, agent={"name": "dqn", "n_envs": 12}, steps=3000, **BARE)
    # One environment could never pass 125 steps a second, so that favours it and spares 100 seconds.
    table(
        "dqn on twelve environments that wait 8 ms: 12,000 steps, whole call",
        rate(12, 12_000),
        {"one, at most": 125},
    )


def scale_of(n: int) -> None:
    """With the usual discount, the plain algorithm diverges in so long a run."""
    train = rlplug_trainer("dqn", "cartpole", n, dqn_options(n) | {"buffer_size": 400_000, "gamma": 0.9}, 1)
    train(10_000)
    before, kept = psutil.Process().memory_info().rss, []
    took = seconds(lambda: kept.append(train(400_000)))
    print(json.dumps([took / 400_000, (psutil.Process().memory_info().rss - before) / 400_000]))


def scale() -> None:
    header("dqn on cartpole in NumPy, 400,000 steps", "µs a step", "Bytes a step")
    for n in (100, 1000, 4096):
        took, size = json.loads(python(__file__, "scale_of", n))
        row(f"n_envs: {n:,}", f"{took * 1e6:.1f}", f"{size:.0f}")


def envpool() -> None:
    import envpool

    import rlplug

    def landers(num_envs: int) -> Any:
        return envpool.make_gymnasium("LunarLander-v3", num_envs=num_envs, num_threads=1)

    header("ppo on 16 of EnvPool's LunarLander, whose threshold is 200", "Steps", "Return", "Seconds")
    for seed in (100, 101, 102):
        agent = {"name": "ppo", "n_envs": 16}
        run = rlplug.train(
            env=landers, agent=agent, steps=500_000, seed=seed, eval_episodes=96, diagnose=False
        )
        row(
            f"seed {seed}",
            f"{run.steps:,}",
            *(f"{run.summary[key]:.0f}" for key in ("mean_return", "seconds")),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(**json.loads(sys.argv[2]))
    elif sys.argv[1:2] == ["scale_of"]:
        scale_of(int(sys.argv[2]))
    else:
        chosen([ppo, continuous, dqn, plain, avx2, defaults, waiting, scale, envpool])
