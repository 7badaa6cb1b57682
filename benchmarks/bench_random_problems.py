"""How many random problems each agent solves to 90% of the optimum, with nothing set.

`python bench_random_problems.py sac --first 0 --count 20 --set scale_rewards=false` tries one option on some.
The defaults were chosen on problems below 3,000, so the figures come from those above.
"""

import argparse
import logging
import sys
import time
from collections import Counter
from typing import Any

import yaml
from random_problems import RandomProblem
from timing import header, row

import rlplug

BUDGETS = {"tabular-q": 40_000, "dqn": 40_000, "ppo": 40_000, "sac": 15_000}


def judge(agent: str, numbers: range, options: dict[str, Any]) -> None:
    met, missed, misses, began = Counter(), Counter(), [], time.process_time()
    for number in numbers:
        # ppo takes both kinds of action, so it gets each in turn.
        continuous = agent == "sac" or (agent == "ppo" and number % 2 == 1)
        problem = RandomProblem(number, continuous)
        run = rlplug.train(
            env=lambda: RandomProblem(number, continuous),  # noqa: B023
            agent={"name": agent, **options}, steps=BUDGETS[agent], seed=number, eval_episodes=0, diagnose=False,
        )  # fmt: skip
        met.update(problem.traits())
        if (score := problem.score(run.agent.act)) < 0.9:
            missed.update(problem.traits())
            misses.append(f"{number}: {score:.2f}")
            print(agent, misses[-1], *problem.traits(), sep=", ", file=sys.stderr)
    by_trait = ", ".join(f"{trait} {count} of {met[trait]}" for trait, count in missed.most_common())
    solved = f"{len(numbers) - len(misses)} of {len(numbers)}"
    row(agent, solved, by_trait, ", ".join(misses), f"{time.process_time() - began:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=[*BUDGETS])
    parser.add_argument("--first", type=int, default=3000)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--set", action="append", default=[], metavar="OPTION=VALUE")
    given = parser.parse_args()
    changes = {name: yaml.safe_load(value) for name, value in (pair.split("=", 1) for pair in given.set)}
    logging.disable(logging.WARNING)
    header("Agent", "Solved", "Misses by trait", "Misses, with their scores", "CPU seconds")
    for name in given.agents:
        judge(name, range(given.first, given.first + given.count), changes)
