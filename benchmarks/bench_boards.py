"""`dqn` on MiniGrid, and with only its strategy chosen on MinAtar, and its time beside SB3's DQN.

Needs `minigrid` and `minatar`. Times are CPU seconds of one thread.
`python bench_boards.py minatar 100 101` runs one part with those seeds.
"""

import logging
import sys
import time
from itertools import product
from typing import Any

import gymnasium
from timing import chosen, header, row

import rlplug

SEEDS = [int(word) for word in sys.argv[1:] if word.isdigit()] or [100, 101, 102]
MINATAR_STEPS, SB3_TIMED_STEPS = 1_000_000, 1_500
STRATEGIES = {
    "breakout": {"name": "softmax", "temperature": {"start": 0.3, "end": 0.03, "fraction": 0.5}},
    "space_invaders": "ez-greedy",
}


def grid_world(name: str) -> gymnasium.Env:
    env = gymnasium.make(f"minigrid:MiniGrid-{name}-v0")
    return gymnasium.wrappers.FilterObservation(env, ["image", "direction"])  # the mission is text


def arcade_game(name: str) -> gymnasium.Env:
    logging.disable(logging.WARNING)  # it asks for seaborn, to draw with
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv(name, use_minimal_action_set=True), 10_000)


def trained(env: Any, name: str, steps: int, seed: int) -> tuple[float, float]:
    """The mean return of 100 new episodes, and the seconds that the training took."""
    settings = {
        "env": lambda: env(name),
        "agent": "dqn",
        "exploration": STRATEGIES.get(name),
        "eval_episodes": 0,
    }
    rlplug.train(**settings, steps=200, diagnose=False)  # compiles
    began = time.process_time()
    run = rlplug.train(**settings, steps=steps, seed=seed)
    seconds = time.process_time() - began
    return run.evaluate(100).mean_return, seconds


def sb3_seconds_a_step(name: str) -> float:
    """With MinAtar's settings: a 3x3 convolution of 16, 128 hidden units, batch 32 and an update each step."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    class Convolution(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            super().__init__(space, 8 * 8 * 16)
            self.layer = torch.nn.Conv2d(space.shape[-1], 16, 3)

        def forward(self, boards: torch.Tensor) -> torch.Tensor:
            return self.layer(boards.permute(0, 3, 1, 2)).relu().flatten(1)

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # or Adam's moments slow it down
    network = {"features_extractor_class": Convolution, "net_arch": [128]}
    model = DQN(
        "MlpPolicy", arcade_game(name), learning_rate=2.5e-4, buffer_size=100_000, batch_size=32, train_freq=1,
        target_update_interval=1000, policy_kwargs=network, device="cpu", seed=0,
    )  # fmt: skip
    model.learn(200)
    began = time.process_time()
    model.learn(SB3_TIMED_STEPS, reset_num_timesteps=False)
    seconds = time.process_time() - began
    torch.set_flush_denormal(False)
    return seconds / SB3_TIMED_STEPS


def minigrid() -> None:
    header("MiniGrid, 300,000 steps", "Seed", "Return", "Seconds")
    for seed, name in product(SEEDS, ("LavaGapS7", "DoorKey-6x6")):
        score, seconds = trained(grid_world, name, 300_000, seed)
        row(name, seed, f"{score:.3f}", f"{seconds:.0f}")


def minatar() -> None:
    header("MinAtar, a million steps", "Seed", "Return", "Seconds", "SB3's, scaled up", "Ratio")
    for seed, name in product(SEEDS, ("breakout", "space_invaders")):
        score, ours = trained(arcade_game, name, MINATAR_STEPS, seed)
        theirs = sb3_seconds_a_step(name) * MINATAR_STEPS
        row(name, seed, f"{score:.1f}", f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    sys.argv = [word for word in sys.argv if not word.isdigit()]
    chosen([minigrid, minatar])
