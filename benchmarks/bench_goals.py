"""Hindsight replay with nothing set: flipping bits, and Gymnasium-Robotics' tasks beside `sb3-sac` with HER.

It needs gymnasium-robotics, whose Fetch tasks run on mujoco 3.8.0.
Times are CPU seconds on one thread: set OMP_NUM_THREADS=1.
Trials were on seeds from 100 up. These runs use seeds from 0.
`sb3-sac` is given up on once it has had PATIENCE times as long as `sac` needed.
"""

import math
import os
import time
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, row

import rlplug

FIRST_SEED, SEEDS = int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 1))
PATIENCE = float(os.environ.get("PATIENCE", 10))
EPISODES, TARGET = 50, 0.9
HER = {"replay_buffer_class": "HerReplayBuffer"}


class Bits(gymnasium.Env):
    """The task of the paper on hindsight replay: flip one bit a step, from a random word to another."""

    def __init__(self, n_bits: int) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(n_bits) for key in keys})
        self.action_space = spaces.Discrete(n_bits)

    def _obs(self) -> dict[str, np.ndarray]:
        return {"observation": self.word.copy(), "achieved_goal": self.word.copy(), "desired_goal": self.goal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.word, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8)
        self.steps = 0
        return self._obs(), {}

    def step(self, action: int) -> Any:
        self.word[action] ^= 1
        self.steps += 1
        done = self.compute_terminated(self.word, self.goal, {})
        return self._obs(), done - 1.0, done, self.steps == len(self.word), {"is_success": done}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> float:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> bool:
        return achieved.tobytes() == desired.tobytes()


def succeeds(agent: Any, env: gymnasium.Env, seed: int) -> bool:
    """Say whether a greedy episode ends at its goal."""
    (obs, info), terminated, truncated = env.reset(seed=seed), False, False
    while not (terminated or truncated):
        obs, _, terminated, truncated, info = env.step(agent.act(obs))
    return bool(info["is_success" if "is_success" in info else "success"])


def bits() -> None:
    from stable_baselines3.common.envs import BitFlippingEnv

    header("15 bits", "Seed", "dqn's success in 500 episodes", "CPU seconds")
    envs = {
        "Random goals": {"name": Bits},
        "SB3's BitFlippingEnv": {"name": BitFlippingEnv, "render_mode": None},
    }
    for name, env in envs.items():
        for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
            began = time.process_time()
            run = rlplug.train(env=env | {"n_bits": 15}, agent="dqn", seed=seed, eval_episodes=0)
            seconds, played = time.process_time() - began, run.make_env()
            share = np.mean([succeeds(run.agent, played, 10_000 + episode) for episode in range(500)])
            row(name, seed, f"{share:.1%}", f"{seconds:.0f}")


class Over(Exception):
    """The agent has reached the target, or its time is up."""


class Watched:
    """This stands in for the trainer, and scores the agent whenever its steps have grown by a tenth."""

    def __init__(self, training: Any, agent: Any, env_id: str, limit: float) -> None:
        self._training, self._agent, self._env, self._limit = training, agent, gymnasium.make(env_id), limit
        self._due, self._began = 500, time.process_time()
        self.seconds, self.solved = 0.0, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._training, name)

    def sync(self) -> bool:
        if self.step >= self._due:
            self.seconds += time.process_time() - self._began
            self.solved = self._reaches_target()
            if self.solved or self.seconds > self._limit:
                raise Over
            self._due, self._began = max(self.step * 1.1, self.step + 250), time.process_time()
        return self._training.sync()

    def _reaches_target(self) -> bool:
        failures = 0
        for episode in range(EPISODES):
            failures += not succeeds(self._agent, self._env, 10_000 + episode)
            if EPISODES - failures < TARGET * EPISODES:
                return False
        return True


def until_solved(
    name: str, options: dict[str, Any], env_id: str, seed: int, limit: float = math.inf
) -> Watched:
    """Train under the default budget until the target is reached. Start-up and scores are off the clock."""
    watched = []

    class Agent(type(rlplug.make_agent({"name": name, **options}, env_id))):  # type: ignore[misc]
        def learn(self, training: Any) -> None:
            watched.append(Watched(training, self, env_id, limit))
            super().learn(watched[0])

    with suppress(Over):
        rlplug.train(env=env_id, agent={"name": Agent, **options}, seed=seed, eval_episodes=0)
    return watched[0]


def beside_sb3(env_id: str) -> None:
    import gymnasium_robotics

    gymnasium.register_envs(gymnasium_robotics)
    rlplug.train(env=env_id, agent="sac", steps=400, eval_episodes=0)  # loads the kernels
    header(env_id, "sac's steps to 90%", "CPU seconds", "sb3-sac's steps", "CPU seconds", "Ratio")
    for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
        ours = until_solved("sac", {}, env_id, seed)
        theirs = until_solved("sb3-sac", HER, env_id, seed, PATIENCE * ours.seconds)
        cells = [
            cell
            for run in (ours, theirs)
            for cell in (f"{'' if run.solved else 'not by '}{run.step:,}", f"{run.seconds:.1f}")
        ]
        ratio = (
            f"{'' if theirs.solved else 'over '}{theirs.seconds / ours.seconds:.1f}"
            if ours.solved
            else "none"
        )
        row(f"Seed {seed}", *cells, ratio)


def fetch() -> None:
    beside_sb3("FetchReach-v4")


def maze() -> None:
    beside_sb3("PointMaze_UMaze-v3")


if __name__ == "__main__":
    chosen([bits, fetch, maze])
