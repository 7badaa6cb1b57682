"""`init` on the battery example and on an inventory: from the rule that runs today, and from last year's agent.

Every score is of the greedy policy on the same episodes as the rule's, twenty times in a run and at its start.
The defaults were chosen on seeds from 100 up. These runs use seeds from 0.
"""

import csv
import os
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, row

import rlplug

sys.path.append(str(Path(__file__).parent.parent / "examples" / "battery"))
from battery import Battery, timer
from make_prices import prices_on

FIRST_SEED, SEEDS = int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 3))
ONLY = os.environ.get("ONLY", "")
"""Words that a row's problem and agent must hold."""
_FOLDER = tempfile.TemporaryDirectory()


class Inventory(gymnasium.Env):
    """Four weeks of a shop whose orders take two days, whose stock spoils, and whose weekends are busy."""

    observation_space = spaces.Box(0, 100, (9,))

    def __init__(self, continuous: bool = False, demand: float = 4.0, spoilage: float = 0.15) -> None:
        self.action_space = spaces.Box(0, 12) if continuous else spaces.Discrete(13)
        self.means, self.spoilage = demand * np.array([0.5, 0.5, 0.6, 0.8, 1.4, 2.2, 1.0]), spoilage

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.day, self.stock, self.coming = 0, 5.0, 4.0
        return self.observe(), {}

    def observe(self) -> np.ndarray:
        obs = np.zeros(9, np.float32)
        obs[0], obs[1], obs[2 + self.day % 7] = self.stock, self.coming, 1
        return obs

    def step(self, action: Any) -> Any:
        ordered = np.asarray(action).item()
        sold = min(self.stock, self.np_random.poisson(self.means[self.day % 7]))
        self.stock = (self.stock - sold) * (1 - self.spoilage) + self.coming
        self.day, self.coming = self.day + 1, ordered
        return self.observe(), 3.0 * sold - ordered - 0.1 * self.stock, False, self.day == 28, {}


def order_up_to(obs: np.ndarray, mask: Any) -> int:
    """Of all levels to fill up to, 18 earns the most."""
    return int(np.clip(round(18 - obs[0] - obs[1]), 0, 12))


def order_up_to_exactly(obs: np.ndarray, mask: Any) -> np.ndarray:
    return np.clip([18 - obs[0] - obs[1]], 0, 12)


def battery(seed: int = 0, level: float = 22.0) -> dict[str, Any]:
    """A year of prices as the example makes them, around `level`."""
    path, rng = Path(_FOLDER.name, f"prices-{seed}-{level}.csv"), np.random.default_rng(seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["date", "hour", "price"])
        for day in (date(2025, 1, 1) + timedelta(number) for number in range(365)):
            prices = prices_on(day, level, rng)
            writer.writerows([day, hour, f"{price:.2f}"] for hour, price in enumerate(prices))
    held_out = {"months": [3, 9], "reset_options": {"sweep": {"day": 61}}}
    training = {"name": Battery, "prices": str(path), "months": [1, 2, 4, 5, 6, 7, 8, 10, 11, 12]}
    return {"env": training, "scored_on": training | held_out}


def inventory(**options: Any) -> dict[str, Any]:
    return {"env": {"name": Inventory, **options}, "scored_on": {"name": Inventory, **options}}


def score(policy: Any, problem: dict[str, Any], seed: int) -> float:
    return rlplug.evaluate(policy, problem["scored_on"], 61, seed).mean_return


def trained(problem: dict[str, Any], agent: str, steps: int, seed: int, **settings: Any) -> rlplug.Run:
    how = {"eval_episodes": 0, "diagnose": False}
    return rlplug.train(env=problem["env"], agent=agent, steps=steps, seed=seed, **how | settings)


def along_the_way(
    problem: dict[str, Any], agent: str, steps: int, seed: int, rule: Any
) -> tuple[list[float], float]:
    """The policy's scores as it trains, and what its first tenth of training earned, exploration and all."""
    scores = []

    class Scoring(rlplug.Observer):
        def start(self, config: Any, path: Any) -> None:
            scores.append(score(self.agent, problem, seed))

    run = trained(
        problem,
        agent,
        steps,
        seed,
        init=rule,
        observers=[Scoring],
        eval_env=problem["scored_on"],
        eval_episodes=61,
    )
    chosen_on = [row["eval_return"] for row in run.metrics if row["eval_return"] is not None]
    early = [row for row in run.metrics if row["episodes"] and row["step"] <= steps / 10]
    earned = np.average([row["mean_return"] for row in early], weights=[row["episodes"] for row in early])
    # The rule is played on the episodes that made each of those figures.
    ruled = trained(
        problem, rule, 24 * 304, seed, eval_env=problem["scored_on"], eval_episodes=61, eval_every=1000
    )
    rule_there = next(row["eval_return"] for row in ruled.metrics if row["eval_return"] is not None)
    shares = [scores[0] / score(rule, problem, seed), *(found / rule_there for found in chosen_on)]
    return shares, earned / ruled.summary["training_return"]


def _rows(cases: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return [case for case in cases if all(word in case[:2] for word in ONLY.split())]


def _listed(shares: Any) -> str:
    return ", ".join(f"{share:.0%}" if np.isfinite(share) else "-" for share in shares)


def from_the_rule() -> None:
    header("Problem", "Agent", "Steps", "At the start", "Lowest", "At the end", "Early training episodes")
    for name, agent, problem, steps, rule in _rows(
        [
            ("battery", "dqn", battery(), 40_000, timer),
            ("battery", "ppo", battery(), 60_000, timer),
            ("inventory", "dqn", inventory(), 40_000, order_up_to),
            ("inventory", "ppo", inventory(), 60_000, order_up_to),
            ("inventory", "sac", inventory(continuous=True), 12_000, order_up_to_exactly),
        ]
    ):
        found = [along_the_way(problem, agent, steps, FIRST_SEED + seed, rule) for seed in range(SEEDS)]
        picks = [[pick(shares) for shares, _ in found] for pick in (lambda s: s[0], min, lambda s: s[-1])]
        row(name, agent, f"{steps:,}", *map(_listed, picks), _listed(early for _, early in found))


def after_a_change() -> None:
    """Next year's prices are higher, so losses cost more. The shop sells a quarter more, and stock spoils sooner.

    The budgets are short enough for a quarter of them to show from scratch. The old agent has had four times as long.
    """
    header(
        "Problem",
        "Agent",
        "Steps",
        "From scratch",
        "The old agent",
        "init, in a quarter",
        "Scratch, in a quarter",
    )
    changed = {"demand": 5.0, "spoilage": 0.2}
    for name, agent, before, after, steps in _rows(
        [
            ("battery", "dqn", battery(), battery(1, 40.0), 8_000),
            ("battery", "ppo", battery(), battery(1, 40.0), 12_000),
            ("inventory", "dqn", inventory(), inventory(**changed), 8_000),
            ("inventory", "ppo", inventory(), inventory(**changed), 12_000),
            ("inventory", "sac", inventory(continuous=True), inventory(continuous=True, **changed), 4_000),
        ]
    ):
        table = []
        for seed in range(FIRST_SEED, FIRST_SEED + SEEDS):
            old = trained(before, agent, 4 * steps, seed)
            runs = [
                trained(after, agent, steps, seed),
                old,
                trained(after, agent, steps // 4, seed, init=old),
            ]
            table.append(
                [score(run.agent, after, seed) for run in [*runs, trained(after, agent, steps // 4, seed)]]
            )
        scratch, *others = np.array(table).T
        base = np.where(scratch > 0, scratch, np.nan)  # of a score of nothing there is no share
        row(
            name,
            agent,
            f"{steps:,}",
            f"{scratch.mean():.1f}",
            *(_listed(other / base) for other in others),
        )


if __name__ == "__main__":
    chosen([from_the_rule, after_a_change])
