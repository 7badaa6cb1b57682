"""How often `compare` gives a wrong interval or verdict, and how often a run reaches its `target_return`."""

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
# Each draws the reward of an action, and has a target.
TARGETS = {
    "1, or -1,000 with chance 0.005": (lambda rng, action: -1000 if rng.random() < 0.005 else 1, 0.5),
    "1,001, or 0 with chance 0.005": (lambda rng, action: 0 if rng.random() < 0.005 else 1001, 1000.5),
    "1, or -20 with chance 0.005": (lambda rng, action: -20 if rng.random() < 0.005 else 1, 0.5),
    "1 for one action, and -1,000 for the other": (lambda rng, action: 1 if action else -1000, 1),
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


class Losses(Arms):
    """One choice of an action, which pays as `TARGETS` says."""

    action_space = spaces.Discrete(2)

    def step(self, action):
        return 0, float(TARGETS[self.noise][0](self.np_random, action)), True, False, {}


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


def env_config(env: type, noise: str, scenarios: int) -> dict[str, Any]:
    return {"name": env, "noise": noise} | (
        {"reset_options": {"sweep": {"day": scenarios}}} if scenarios else {}
    )


def one_comparison(noise: str, scenarios: int, spread: float, seeds: int, number: int) -> tuple[float, bool]:
    agents = [{"name": Puller, "arm": arm, "spread": spread} for arm in (0, 1)]
    found = rlplug.compare(
        envs=env_config(Arms, noise, scenarios),
        agents=agents,
        steps=1000,
        seeds=seeds,
        seed=number * seeds,
        diagnose=False,
        workers=0,
    )
    return sum(agent["low"] <= 1 <= agent["high"] for agent in found.rows) / 2, found.pairs[0]["clear"]


def reaches_target(noise: str, scenarios: int, seed: int) -> bool:
    run = rlplug.train(
        env=env_config(Losses, noise, scenarios),
        agent="tabular-q",
        steps=20_000,
        target_return=TARGETS[noise][1],
        seed=seed,
        diagnose=False,
    )
    return run.summary["status"] == "reached target"


if __name__ == "__main__":
    comparisons = int(sys.argv[1]) if sys.argv[1:] else 200
    with ProcessPoolExecutor() as pool:
        header("An episode's return", "Scenarios", "Target", "Runs that reach it")
        for noise, scenarios in [*((noise, 0) for noise in TARGETS), ("1, or -1,000 with chance 0.005", 20)]:
            reached = [*pool.map(partial(reaches_target, noise, scenarios), range(40))]
            row(noise, scenarios, TARGETS[noise][1], f"{sum(reached)} of {len(reached)}")
        cases = [("1 against 200 with chance 0.005", 100, 0.0, seeds) for seeds in (5, 10)]
        cases += [(noise, 0, 0.0, 5) for noise in NOISES] + [
            ("exponential", 0, 0.3, seeds) for seeds in (5, 10)
        ]
        header(
            "Episodes",
            "Scenarios",
            "Seeds differ by",
            "Seeds",
            "Intervals that hold the truth",
            "Called clear",
        )
        for case in cases:
            held, clear = zip(*pool.map(partial(one_comparison, *case), range(comparisons), chunksize=10))
            row(*case, f"{sum(held) / comparisons:.1%}", f"{sum(clear) / comparisons:.1%}")
