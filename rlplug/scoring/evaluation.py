"""Plays episodes with an agent's policy, always in the real environment."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env

from rlplug.contracts.agent import Agent
from rlplug.contracts.seeding import own_global_generators, stream_seed
from rlplug.contracts.task import Task
from rlplug.envs.recorder import Recorder
from rlplug.envs.tally import Tally

# Steps, for an environment that has no time limit. With few states, so long an episode is a loop.
EPISODE_CAP, FINITE_EPISODE_CAP = 10_000, 1_000


@dataclass(frozen=True)
class Evaluation:
    """Returns are sums of the environment's own reward. The exact scores are None without a model."""

    returns: list[float]
    discounted_returns: list[float]
    lengths: list[int]
    capped: int
    """How many episodes were cut off because the environment has no time limit."""
    info: dict[str, float | None] = field(default_factory=dict)
    value: float | None = None
    optimal_value: float | None = None

    @property
    def mean_return(self) -> float:
        return _mean(self.returns)

    @property
    def regret(self) -> float | None:
        if self.value is None or self.optimal_value is None:
            return None
        gap = self.optimal_value - self.value
        return 0.0 if abs(gap) < 1e-7 * abs(self.optimal_value) else gap  # within the solver's tolerance

    def summary(self) -> dict[str, Any]:
        played = {
            "eval_episodes": len(self.returns),
            "mean_return": self.mean_return,
            "std_return": statistics.pstdev(self.returns or [0.0]),
            "mean_discounted_return": _mean(self.discounted_returns),
            "mean_length": _mean(self.lengths),
            "capped": self.capped,
        }
        exact = {"value": self.value, "optimal_value": self.optimal_value, "regret": self.regret}
        return {**(played if self.returns else dict.fromkeys(played)), **exact, "info": self.info}

    def __repr__(self) -> str:
        shown = (
            f"{key}={value:.6g}" for key, value in self.summary().items() if isinstance(value, int | float)
        )
        return f"Evaluation({', '.join(shown)})"


def _mean(numbers: list[Any]) -> float:
    return sum(numbers) / len(numbers) if numbers else float("nan")


class Moment(NamedTuple):
    """A state of an episode, and the action taken in it. The episode's last moment has no action."""

    obs: Any
    mask: np.ndarray | None
    action: Any
    episode_return: float
    capped: bool = False
    info: dict[str, Any] | None = None


class Player:
    """Episode number n starts from the same seed for every agent, apart from all training seeds."""

    def __init__(self, agent: Agent, env: Env[Any, Any], task: Task, seed: int, cap: int | None) -> None:
        self._agent, self._seed, self._cap, self._gamma = agent, seed, cap, task.gamma
        self._env = Recorder(env, task, Tally(), seed)

    def episode(self, number: int) -> Iterator[Moment]:
        env = self._env
        obs, info = env.reset(seed=stream_seed(self._seed, "evaluation", number))
        policy = self._agent.policy(
            np.random.default_rng(stream_seed(self._seed, f"policy {self._agent.task.seed}", number))
        )
        ended = False
        while not ended and env.episode_length != self._cap:
            action = policy(obs, env.mask)
            yield Moment(obs, env.mask, action, env.episode_return)
            obs, _, terminated, truncated, info = env.step(action)
            ended = terminated or truncated
        yield Moment(obs, env.mask, None, env.episode_return, capped=not ended, info=info)

    def evaluate(self, episodes: int, info_keys: Sequence[str] = ()) -> Evaluation:
        returns, discounted, lengths, capped = [], [], [], 0
        infos: dict[str, list[float]] = {key: [] for key in info_keys}
        with own_global_generators(stream_seed(self._seed, "evaluation globals")):
            for number in range(episodes):
                totals = [0.0]
                for moment in self.episode(number):
                    totals.append(moment.episode_return)
                rewards = np.diff(totals[:1] + totals[2:])
                returns.append(totals[-1])
                discounted.append(float(rewards @ self._gamma ** np.arange(len(rewards))))
                lengths.append(len(rewards))
                capped += moment.capped
                for key in infos.keys() & (moment.info or {}).keys():
                    infos[key].append(float((moment.info or {})[key]))
        # A key that only some episodes report, as a flag for success often is, counts as 0 in the rest.
        means = {key: sum(values) / episodes if values else None for key, values in infos.items()}
        return Evaluation(returns, discounted, lengths, capped, means)
