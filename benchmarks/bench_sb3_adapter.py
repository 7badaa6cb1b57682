"""The SB3 adapter: its time beside plain SB3's, two runs that share the cores, and a resumed replay's memory."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, medians, python, row, seconds

import rlplug

STEPS = 4096


class Orders(gymnasium.Env[Any, Any]):
    """Eight orders of six sizes each. A shelf holds ten, so the larger orders are often illegal."""

    observation_space = spaces.Box(0, 10, (8,))
    action_space = spaces.MultiDiscrete([6] * 8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.day = np.zeros(8, np.float32), 0
        return self.stock.copy(), {}

    def action_masks(self) -> np.ndarray:
        return (self.stock[:, None] + np.arange(6) <= 10).ravel()

    def step(self, action: Any) -> Any:
        sold = np.minimum(self.stock + action, self.np_random.poisson(2, 8))
        self.stock += action - sold
        self.day += 1
        return self.stock.copy(), float(sold.sum() - 0.2 * self.stock.sum()), False, self.day == 50, {}


class Readings(gymnasium.Env[Any, Any]):
    observation_space = spaces.Box(0, 1, (10_000,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.random(10_000, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.np_random.random(10_000, np.float32), 0.0, self.np_random.random() < 0.01, False, {}


def entries() -> None:
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.logger import Logger

    models = {}

    def ours() -> None:
        run: Any = rlplug.train(env=Orders, agent="sb3-maskable-ppo", steps=STEPS, eval_episodes=0)
        models["ours"] = run.agent.model

    def theirs() -> None:
        models["theirs"] = model = MaskablePPO("MlpPolicy", Orders(), seed=0)
        model.set_logger(Logger(None, []))
        model.learn(STEPS)

    header("sb3-maskable-ppo, 8 entries of 6", "Weights", "Equal", "rlplug", "sb3-contrib", "Ratio")
    theirs()  # torch's first optimiser imports more of it
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        our_time, their_time = medians(ours, theirs)
        weights = [list(model.policy.parameters()) for model in models.values()]
        count, equal = sum(part.numel() for part in weights[0]), all(map(torch.equal, *weights))
        times = f"{our_time:.2f} s", f"{their_time:.2f} s", f"{our_time / their_time:.3f}"
        row(f"{STEPS:,} steps, torch set to {threads}", f"{count:,}", equal, *times)


def sharing() -> None:
    def train(count: int, *words: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "rlplug", "train", *words, "--out"]
            started = [
                subprocess.Popen([*command, Path(folder, str(number))], stdout=subprocess.DEVNULL)
                for number in range(count)
            ]
            assert not any([process.wait() for process in started])  # noqa: C419  each must be waited for

    header("rlplug train", "Alone", "Two at once", "Ratio")
    for agent, env, steps in (("sb3-ppo", "CartPole-v1", "8192"), ("sb3-sac", "Pendulum-v1", "500")):
        words = "--agent", agent, "--env", env, "--steps", steps
        alone, together = (seconds(lambda: train(count, *words)) for count in (1, 2))  # noqa: B023
        row(f"{agent}, {steps} steps", f"{alone:.1f} s", f"{together:.1f} s", f"{together / alone:.2f}")


_RESUME = """
import resource, sys, psutil, rlplug
sys.path.append({here!r})
from bench_sb3_adapter import Readings
rlplug.train(env=Readings, agent="sb3-dqn", steps=200, eval_episodes=0)
before = psutil.Process().memory_info().rss
rlplug.resume({path!r}, steps=10_100, env=Readings)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)
"""


def memory() -> None:
    header("Resuming sb3-dqn on 10,000 numbers", "Replay", "Peak", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path, agent = str(Path(folder, "run")), {"name": "sb3-dqn", "learning_starts": 10_000}
        rlplug.train(env=Readings, agent=agent, steps=10_000, eval_episodes=0, out=path)
        peak = int(python("-c", _RESUME.format(here=str(Path(__file__).parent), path=path)))
    stored = 10_100 * 2 * 10_000 * 4
    row("10,100 steps", f"{stored / 1e6:.0f} MB", f"{peak / 1e6:.0f} MB", f"{peak / stored:.2f}")


if __name__ == "__main__":
    chosen([entries, sharing, memory])
