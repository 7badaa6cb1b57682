"""Trains under constraints whose optimum is known, and scores each returned policy exactly.

    python benchmarks/bench_constraints.py optimum --agents dqn ppo --seeds 10
    python benchmarks/bench_constraints.py edges

`optimum` draws the units of reward and cost anew for each seed, from 0.001, 1 and 1000. A run passes if its cost
is at most 5% above the limit and its return at least 90% of the best within the limit.
`edges` tries a limit that nothing can keep, and times one that never binds against none.
"""

import argparse
import itertools
import statistics
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.optimize import linprog

import rlplug

LENGTH, UNITS = 20, [*itertools.product((1.0, 1e3, 1e-3), repeat=2)]
STEPS = {"dqn": 30_000, "ppo": 60_000, "sac": 10_000, "sb3-ppo": 40_000, "tabular-q": 100_000}


class Finite(gymnasium.Env):
    """A problem of few states, which begins in any and lasts `LENGTH` steps. A subclass gives its `outcome`."""

    def __init__(self, reward_unit=1.0, cost_unit=1.0):
        self.observation_space = spaces.Box(0, 1, self.states.shape[1:])
        self.reward_unit, self.cost_unit = reward_unit, cost_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(len(self.states)))
        return self.states[self.state], {}

    def step(self, action):
        reward, cost, successors = self.outcome(self.state, action)
        self.state = successors[int(self.np_random.random() * len(successors))]
        return (
            self.states[self.state],
            reward * self.reward_unit,
            False,
            False,
            {"cost": cost * self.cost_unit},
        )

    def tables(self, actions):
        """Give the rewards, the costs and the transition matrix of taking `actions`, one for each state."""
        rewards, costs, successors = zip(*itertools.starmap(self.outcome, enumerate(actions)))
        matrix = [np.bincount(after, minlength=len(actions)) / len(after) for after in successors]
        return np.array(rewards), np.array(costs), np.array(matrix)

    def exact(self, agent):
        """Give the expected return and cost of the agent's greedy policy."""
        rewards, costs, matrix = self.tables([*map(agent.act, self.states)])
        visits = sum(np.linalg.matrix_power(matrix, step).mean(axis=0) for step in range(LENGTH))
        return visits @ rewards, visits @ costs

    def optimum(self):
        """Solve the linear programme over occupancies. It allows random policies, which also know the time."""
        n, count = len(self.states), self.action_space.n
        rewards, costs, matrix = map(np.concatenate, zip(*(self.tables([a] * n) for a in range(count))))
        flow = np.kron(np.eye(LENGTH), np.tile(np.eye(n), count)) - np.kron(np.eye(LENGTH, k=-1), matrix.T)
        start = np.pad(np.full(n, 1 / n), (0, n * (LENGTH - 1)))
        return -linprog(-np.tile(rewards, LENGTH), [np.tile(costs, LENGTH)], [self.limit], flow, start).fun


def grid(*sizes):
    return np.array([*itertools.product(*(np.arange(1, size + 1) / size for size in sizes))], np.float32)


class Offers(Finite):
    """Each step offers a value at a weight, to take or leave."""

    states, action_space, limit = grid(10, 10), spaces.Discrete(2), 3.0

    def outcome(self, state, action):
        value, weight = self.states[state].tolist()
        return value * int(action), weight * int(action), range(100)


class Machine(Finite):
    """A machine rests, runs or races at a random price. Work heats it, and heat costs in later steps."""

    states, action_space, limit = grid(8, 8), spaces.Discrete(3), 4.0

    def outcome(self, state, action):
        heat, price = divmod(state, 8)
        after = min(max(heat + (-3, 1, 3)[action], 0), 7)
        return (price + 1) / 8 * (0.0, 1.0, 1.6)[action], (heat / 7) ** 2, range(8 * after, 8 * after + 8)


class Throttle(Finite):
    """A throttle between 0 and 1 earns a random price in proportion, and costs its square."""

    states, action_space, limit = grid(32), spaces.Box(-1, 1, (1,)), 2.0

    def outcome(self, state, action):
        throttle = (float(action[0]) + 1) / 2
        return float(self.states[state, 0]) * throttle, throttle**2, range(32)

    def optimum(self):
        """By the Cauchy-Schwarz inequality, the best throttle is proportional to the price."""
        return float(np.sqrt(self.limit * LENGTH * np.mean(self.states**2)))


PROBLEMS = {problem.__name__: problem for problem in (Offers, Machine, Throttle)}


def train(problem, agent, seed, limit, units=(1.0, 1.0)):
    """Give the run, its exact return and cost, and its CPU seconds."""
    env = {"name": problem, "reward_unit": units[0], "cost_unit": units[1], "max_episode_steps": LENGTH}
    constraints = {} if limit is None else {"cost": limit * units[1]}
    began = time.process_time()
    run = rlplug.train(
        env=env, agent=agent, seed=seed, steps=STEPS[agent], constraints=constraints, diagnose=False
    )
    seconds = time.process_time() - began
    return run, *problem().exact(run.agent), seconds


def cases(options):
    for name, agent in itertools.product(options.problems, options.agents):
        is_discrete = isinstance(PROBLEMS[name].action_space, spaces.Discrete)
        if agent not in (["sac"] if is_discrete else ["dqn", "tabular-q"]):
            yield PROBLEMS[name], agent, range(options.first_seed, options.first_seed + options.seeds)


def optimum(options):
    for problem, agent, seeds in cases(options):
        best, passed = problem().optimum(), 0
        for seed in seeds:
            units = UNITS[seed % len(UNITS)]
            run, value, cost, seconds = train(problem, agent, seed, problem.limit, units)
            passed += (passes := cost <= 1.05 * problem.limit and value >= 0.9 * best)
            print(
                f"  seed {seed}, units {units}: return {value / best:.1%}, cost {cost / problem.limit:.1%}, "
                f"kept {run.summary['kept_limits']}, {seconds:.1f} s{'' if passes else '  MISS'}"
            )
        print(f"{agent} on {problem.__name__}: {passed} of {len(seeds)} pass", flush=True)


def edges(options):
    for problem, agent, seeds in cases(options):
        run, _, cost, _ = train(problem, agent, seeds[0], -1.0)  # this also warms the caches
        print(f"{agent} on {problem.__name__}, limit -1: cost {cost:.3f}. {run.summary['notes'][0]}")
        pairs = [[train(problem, agent, seed, limit) for limit in (None, 100.0)] for seed in seeds]
        extra = statistics.median(slack[3] / free[3] - 1 for free, slack in pairs)
        same = sum(slack[1:3] == free[1:3] for free, slack in pairs)
        print(
            f"  limit 100: {extra:+.1%} CPU time, and the same policy in {same} of {len(seeds)}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["optimum", "edges"])
    parser.add_argument("--agents", nargs="+", default=["dqn", "ppo", "sac", "sb3-ppo"], choices=STEPS)
    parser.add_argument("--problems", nargs="+", default=PROBLEMS, choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    {"optimum": optimum, "edges": edges}[arguments.what](arguments)
