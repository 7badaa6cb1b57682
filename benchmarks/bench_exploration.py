"""Deep exploration on bsuite's deep_sea, beside SB3's DQN, and the traps that catch a table.

Nothing is set but the strategy and the budget. The defaults were chosen on seeds below 100.
"""

import logging
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, row

import rlplug

SEEDS = range(100, 105)
_UNSETTLED = {"name": "tabular-q", "exponent": 0.5, "mean_rewards": True}


class DeepSea(gymnasium.Env[Any, Any]):
    """bsuite's own environment, behind Gymnasium's API. One path in 2^size finds the treasure."""

    def __init__(self, size: int, stochastic: bool, layout: int) -> None:
        from bsuite.environments import deep_sea

        self.sea = deep_sea.DeepSea(size, deterministic=not stochastic, seed=0, mapping_seed=layout)
        self.observation_space = spaces.Box(0, 1, (size, size), np.float32)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.sea._rng.seed(seed % 2**32)
        self._bad_episodes = self.sea.bsuite_info()["total_bad_episodes"]
        return self.sea.reset().observation, {}

    def step(self, action: Any) -> Any:
        step, info = self.sea.step(action), {}
        if step.last():  # bsuite calls an episode bad if it chose to leave the path to the treasure
            info["bad"] = self.sea.bsuite_info()["total_bad_episodes"] - self._bad_episodes
        return step.observation, float(step.reward), step.last(), False, info


def is_optimal(choose: Any, size: int, layout: int) -> bool:
    """Whether a policy takes every step towards the treasure. Both forms have the same moves."""
    env = DeepSea(size, False, layout)
    obs, _ = env.reset()
    for _ in range(size):
        obs, reward, *_ = env.step(choose(obs))
    return reward > 0.5


def solved_at(metrics: list[dict[str, Any]], stochastic: bool) -> int | None:
    """bsuite's measure: the first episode by which under 90% were bad, or in the stochastic form 80%."""
    episodes = bad = 0
    for line in metrics:
        episodes, bad = episodes + line["episodes"], bad + line["episodes"] * (line["info/bad"] or 0)
        if episodes >= 100 and bad < (0.8 if stochastic else 0.9) * episodes:
            return episodes
    return None


def dive(size: int, stochastic: bool, episodes: int, strategy: str, seeds: Any = SEEDS) -> None:
    optimal, solved, began = 0, [], time.process_time()
    for seed in seeds:
        env = {"name": DeepSea, "size": size, "stochastic": stochastic, "layout": seed}
        run = rlplug.train(
            env=env,
            agent="dqn",
            exploration=strategy,
            steps=size * episodes,
            seed=seed,
            info=["bad"],
            eval_episodes=0,
        )
        optimal += is_optimal(run.agent.act, size, seed)
        solved.append(solved_at(run.metrics, stochastic) or "never")
    seconds = (time.process_time() - began) / len(seeds)
    name = f"{size}{', stochastic' * stochastic}"
    row(
        name,
        f"{episodes:,}",
        strategy,
        f"{optimal} of {len(seeds)}",
        ", ".join(map(str, solved)),
        f"{seconds:.0f}",
    )


def _dive_header() -> None:
    header(
        "Size", "Episodes", "Strategy", "Final policy optimal", "Solved by bsuite's measure at", "CPU s a run"
    )


def deep_sea() -> None:
    _dive_header()
    for size in (10, 20, 30):
        for strategy in ("optimistic", "ucb"):
            dive(size, False, 100 * size, strategy)


def stochastic_sea() -> None:
    _dive_header()
    for strategy in ("optimistic", "ucb"):
        dive(14, True, 10_000, strategy)


def without_planning() -> None:
    """Plain SB3 with its defaults, and dqn with its own, where the planning strategies need 2,000 episodes."""
    from stable_baselines3 import DQN

    header("Size", "Episodes", "Agent", "Final policy optimal", "Treasures found in training", "CPU s")
    size, episodes, seed = 20, 2_000, SEEDS[0]
    began, env = time.process_time(), DeepSea(size, False, seed)
    model = DQN("MlpPolicy", env, seed=seed).learn(size * episodes)
    optimal = is_optimal(lambda obs: model.predict(obs, deterministic=True)[0], size, seed)
    found = env.sea.bsuite_info()["denoised_return"]
    row(size, f"{episodes:,}", "SB3's DQN", optimal, f"{found:.0f}", f"{time.process_time() - began:.0f}")

    began, env = time.process_time(), DeepSea(size, False, seed)
    run = rlplug.train(env=env, agent="dqn", steps=size * episodes, seed=seed, eval_episodes=0)
    found = sum(line["episodes"] * max(line["mean_return"], 0) for line in run.metrics if line["episodes"])
    optimal = is_optimal(run.agent.act, size, seed)
    row(
        size, f"{episodes:,}", "dqn, ez-greedy", optimal, f"{found:.0f}", f"{time.process_time() - began:.0f}"
    )


class Gamble(rlplug.ModelEnv):
    """A sure 1, or 200 with chance 0.01. The prize comes at once, or a step later."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, delayed: bool = False) -> None:
        self.delayed = delayed

    def starts(self) -> list[Any]:
        return [(1.0, 0)]

    def outcomes(self, state: int, action: int) -> list[Any]:
        if state == 1 or action == 0:
            return [(1.0, 0, 200.0 if state else 1.0, True)]
        return [(0.99, 0, 0.0, True), (0.01, 1, 0.0, False) if self.delayed else (0.01, 0, 200.0, True)]


class Chain(rlplug.ModelEnv):
    """Fifty states. Going left in the first pays 0.01, and going right in the last pays 1."""

    observation_space, action_space = spaces.Discrete(50), spaces.Discrete(2)

    def starts(self) -> list[Any]:
        return [(1.0, 0)]

    def outcomes(self, state: int, action: int) -> list[Any]:
        reward = {(0, 0): 0.01, (49, 1): 1.0}.get((state, action), 0.0)
        return [(1.0, min(max(state + 2 * action - 1, 0), 49), reward, False)]


def traps() -> None:
    """tabular-q with nothing set. In both problems, action 1 is the best everywhere."""
    header("Problem", "Model", "Seeds with the optimal policy")
    hidden = [{"name": "TransformReward", "func": float}]  # a wrapper of rewards leaves no model to go by
    for env, options in ((Gamble, {}), (Chain, {"max_episode_steps": 59})):
        for wrappers in ([], hidden):
            settings = {"env": {"name": env, **options}, "wrappers": wrappers, "eval_episodes": 0}
            agents = [
                rlplug.train(**settings, agent="tabular-q", seed=seed).agent for seed in range(100, 110)
            ]
            optimal = sum(all(map(agent.act, range(50 if env is Chain else 1))) for agent in agents)
            row(env.__name__, "yes" if agents[0].task.has_model else "no", f"{optimal} of 10")


def _near_optimal(seeds: range = range(100, 110), **settings: Any) -> str:
    summaries = [rlplug.train(**settings, seed=seed, eval_episodes=0).summary for seed in seeds]
    return f"{sum(s['regret'] < 0.05 * abs(s['optimal_value']) for s in summaries)} of {len(seeds)}"


def budgets() -> None:
    """The seeds in which tabular-q ends within 5% of the optimum on BreakfastCoffee."""
    steps = (2_000, 5_000, 10_000, 20_000, 50_000, 200_000)
    header("Strategy", *(f"{count:,}" for count in steps))
    for strategy in ("epsilon-greedy", "ez-greedy", "softmax", "optimistic", "ucb"):
        settings = {"env": "BreakfastCoffee", "agent": "tabular-q", "exploration": strategy}
        row(strategy, *(_near_optimal(range(200, 250), **settings, steps=count) for count in steps))


def switched_off() -> None:
    """The seeds within 5% of the optimum with the defaults, and with one automatic behaviour off."""
    chain = {"env": {"name": Chain, "max_episode_steps": 59}, "steps": 200_000}
    coffee = {"name": "BreakfastCoffee", "dish_reward": 10_000, "waiting_cost": 2_000}
    large = {"env": coffee, "steps": 10_000}
    header("Problem", "Change", "With the defaults", "With the change")
    for name, settings, strategy, change in [
        ("Chain", chain, None, {"exploration": "epsilon-greedy"}),
        ("Chain", chain, "ucb", {"exploration": {"name": "ucb", "plan_ahead": False}}),
        ("Coffee x 1,000", large, "softmax", {"exploration": {"name": "softmax", "temperature": 1}}),
        ("Coffee x 1,000", large, "ucb", {"exploration": {"name": "ucb", "k": 0.4, "plan_ahead": False}}),
        ("Gamble", {"env": {"name": Gamble, "delayed": True}, "steps": 400_000}, None, {"agent": _UNSETTLED}),
    ]:
        base = {"agent": "tabular-q", "exploration": strategy, **settings}
        row(name, change, _near_optimal(**base), _near_optimal(**base | change))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    chosen([deep_sea, stochastic_sea, without_planning, traps, budgets, switched_off])
