"""An environment with a curriculum, which sets off the fault that the file FAULT describes, once."""

import os
import resource
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FAULT = "RLPLUG_BENCH_FAULT"  # the variable that names the file


class Ladder(gymnasium.Env):
    """The level rises every 40 episodes, and decides which action pays. Higher levels pay more."""

    observation_space, action_space = spaces.Box(0, 10, (2,)), spaces.Discrete(3)

    def __init__(self):
        self.episodes = self.taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.left = int(self.np_random.integers(3, 9))
        return self.observe(), {}

    def observe(self):
        return np.float32([self.episodes // 40 % 3, self.left])

    def step(self, action):
        level = self.episodes // 40
        self.left, self.taken = self.left - 1, self.taken + 1
        reward = level + (action == level % 3) + 0.1 * self.np_random.random()
        if FAULT in os.environ:
            time.sleep(0.001)  # so that a run spans several checkpoints
            reward *= self.set_off(Path(os.environ[FAULT]))
        return self.observe(), reward, self.left == 0, False, {}

    def set_off(self, file: Path) -> float:
        """Gives a factor for the reward."""
        if self.taken != int(os.environ[f"{FAULT}_STEP"]):
            return 1.0
        try:
            kind = file.rename(file.with_suffix(".taken")).read_text()
        except FileNotFoundError:  # another copy was first
            return 1.0
        file.with_suffix(".when").write_text(str(time.time()))
        command = os.getsid(0)
        if kind == "exception":
            raise ConnectionError("the simulator hung up")
        if kind == "full disk":
            import psutil

            for process in [psutil.Process(command), *psutil.Process(command).children(recursive=True)]:
                process.rlimit(resource.RLIMIT_FSIZE, (200, 200))
        elif kind == "SIGTERM to the group":
            os.killpg(command, signal.SIGTERM)
        elif kind.startswith("SIG"):
            os.kill(command, getattr(signal, kind.split()[0]))
            time.sleep(3600 if kind.endswith("in a hung step") else 0)
        return np.nan if kind == "NaN" else 1.0


gymnasium.register("Ladder-v0", Ladder)
