"""How often `compare`'s 95% intervals hold the truth, and how often it calls one of two equal agents clearly better."""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import gymnasium
from gymnasium import spaces
from timing import header, row

import rlplug

# Each draws the rewards of both actions, which are worth 1.
NOISES = {
    "normal": lambda rng: rng.normal(1, 1, 2),
    "exponential": lambda rng: rng.exponential(1, 2),
    "log-normal": lambda rng: rng.lognormal(-0.5, 1, 2),
    "200 with chance 0.005": lambda rng: 200.0 * (rng.random(2) < 0.005),
    "1 against 200 with chance 0.005": lambda rng: (1.0, 200.0 * (rng.random() < 0.005)),
}


class Arms(gymnasium.Env):
    """One choice of an arm, plus a bonus that the agent names itself."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-9, 9, ())])

    def __init__(self, noise: str):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(NOISES[self.noise](self.np_random)[action[0]] + action[1]), True, False, {}


class Puller(rlplug.StepAgent):
    """Always pulls one arm. With a `spread`, some seeds are truly better than others, as after training."""

    class Config(rlplug.StepAgent.Config):
        arm: int = 0
        spread: float = 0.0

    learns = False

    def __init__(self, task: Any, config: Any):
        super().__init__(task, config)
        self.bonus = config.spread * self.rng.normal(size=2)[config.arm]

    def act(self, obs, mask=None):
        return self.config.arm, self.bonus

    def observe(self, transition):
        pass


def one_comparison(noise: str, spread: float, seeds: int, number: int) -> tuple[float, bool]:
    agents = [{"name": Puller, "arm": arm, "spread": spread} for arm in (0, 1)]
    found = rlplug.compare(
        envs={"name": Arms, "noise": noise},
        agents=agents,
        steps=1000,
        seeds=seeds,
        seed=number * seeds,
        workers=0,
    )
    return sum(agent["low"] <= 1 <= agent["high"] for agent in found.rows) / 2, found.pairs[0]["clear"]


if __name__ == "__main__":
    comparisons = int(sys.argv[1]) if sys.argv[1:] else 200
    cases = [(noise, 0.0, 5) for noise in NOISES] + [("exponential", 0.3, 5), ("exponential", 0.3, 10)]
    header("Episodes", "Seeds differ by", "Seeds", "Intervals that hold the truth", "Called clear")
    with ProcessPoolExecutor(2) as pool:
        for case in cases:
            held, clear = zip(*pool.map(partial(one_comparison, *case), range(comparisons), chunksize=10))
            row(*case, f"{sum(held) / comparisons:.1%}", f"{sum(clear) / comparisons:.1%}")
