import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from numba import njit

import rlplug
from helpers import ROOT, STRATEGIES, Scripted, python, without_timings
from rlplug import RlplugError, Transition
from rlplug.authoring.sameness import same
from rlplug.kernels import random_legal
from rlplug_tabular.q_learning import TabularQ


def transition(action=0, reward=-1.0, **changes):
    fields = {"obs": 0, "next_obs": 1, "terminated": False, "truncated": False, **changes}
    return Transition(action=action, action_index=action, reward=reward, **fields)


def test_the_worked_example():
    options = {"name": "tabular-q", "learning_rate": 0.1, "initial_q": [[4, -3, 3, 3], [1, 0, -2, 0]]}
    agent = rlplug.make_agent(
        options, Scripted(spaces.Discrete(2), spaces.Discrete(4)), exploration="greedy", gamma=0.9
    )
    assert agent.explore(0) == 0
    agent.observe(transition())
    assert agent.q_values(0) == pytest.approx([3.59, -3, 3, 3])


def test_a_rate_by_visits_averages_the_targets():
    agent = rlplug.make_agent({"name": "tabular-q", "exponent": 1}, Scripted())
    for reward in (1.0, 2.0, 6.0):
        agent.observe(transition(reward=reward, terminated=True))
    assert agent.q_values(0)[0] == pytest.approx(3)


def test_with_one_over_n_q_converges_to_the_solvers():
    exact = rlplug.solve("breakfastcoffee", gamma=0.5)
    options = {"name": "tabular-q", "exponent": 1}
    agent = rlplug.train(
        env="breakfastcoffee", agent=options, exploration={"epsilon": 1}, gamma=0.5, steps=5e6
    ).agent
    learned = [agent.q_values(exact.model.observation(state)) for state in range(exact.model.n_states)]
    assert np.abs(learned - exact.q).max() < 0.05


def test_double_q_learning_does_not_overrate_noise():
    def mean_estimate(double):
        options = {"name": "tabular-q", "double": double, "learning_rate": 0.2}
        agent, rng = (
            rlplug.make_agent(options, Scripted(actions=spaces.Discrete(10)), gamma=1),
            np.random.default_rng(0),
        )
        estimates = []
        for _ in range(10_000):
            agent.observe(transition(int(rng.integers(10)), rng.normal(), obs=1, terminated=True))
            agent.observe(transition(reward=0.0))
            estimates.append(agent.q_values(0)[0])
        return np.mean(estimates)

    assert mean_estimate(False) > 0.4
    assert abs(mean_estimate(True)) < 0.1


@njit
def wander(q, mask, counts, options, memory, rng):
    memory[0] += 1
    return random_legal(mask, rng) if memory[0] < 4 else (q + 1 / (1 + counts) - 1e9 * ~mask).argmax()


class Outside(rlplug.Exploration):
    kernel, kernel_memory, needs_counts = wander, 1, True


@pytest.mark.parametrize(
    ("env", "strategy", "options"),
    [
        *[("breakfastcoffee", strategy, {}) for strategy in STRATEGIES],
        ("Taxi-v4", Outside, {"double": True}),
        (
            "FrozenLake8x8-v1",
            "softmax",
            {"initial_q": "random", "learning_rate": {"start": 1, "end": 0.1, "shape": "exponential"}},
        ),
        ({"name": "breakfastcoffee", "action_mask": True}, "ez-greedy", {"initial_q": 3}),
    ],
)
def test_the_compiled_loop_and_the_step_loop_give_the_same_table(env, strategy, options):
    settings = {"env": env, "exploration": strategy, "steps": 6000, "eval_episodes": 0}

    class Stepping(type(rlplug.make_agent("tabular-q", "FrozenLake-v1"))):
        def observe(self, transition):
            super().observe(transition)

    compiled, stepped = (
        rlplug.train(agent={"name": agent, **options}, **settings) for agent in ("tabular-q", Stepping)
    )
    assert (compiled.summary["loop"], stepped.summary["loop"]) == ("compiled", "env.step")
    assert same(compiled.agent.state_dict(), stepped.agent.state_dict())
    for ours, theirs in zip(without_timings(compiled.metrics), without_timings(stepped.metrics), strict=True):
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("env", "strategy", "options"),
    [
        ("Taxi-v4", "optimistic", {}),
        ({"name": "FrozenLake8x8-v1", "max_episode_steps": 9}, "ucb", {"double": True}),
        (
            {"name": "breakfastcoffee", "action_mask": True},
            "ez-greedy",
            {"learning_rate": {"start": 1, "end": 0}},
        ),
        ({"name": "Taxi-v4", "max_episode_steps": 3}, {"name": "optimistic", "initial_value": 20}, {}),
        ("Blackjack-v1", Outside, {}),
    ],
)
def test_the_kernel_around_env_step_learns_as_the_plain_methods_do(env, strategy, options):
    class Stepping(TabularQ):
        def observe(self, transition):
            super().observe(transition)

    settings = {"env": env, "exploration": strategy, "steps": 1500, "eval_episodes": 0}
    settings["wrappers"] = [{"name": "ClipReward", "max_reward": 15}]
    rlplug.train(agent={"name": "tabular-q", **options}, **settings, stop_at=700, out="run")
    fused = rlplug.resume("run", **{} if strategy is not Outside else {"exploration": Outside})
    stepped = rlplug.train(agent={"name": Stepping, **options}, **settings)
    assert same(fused.agent.state_dict(), stepped.agent.state_dict())


@pytest.mark.parametrize(
    "env",
    ["breakfastcoffee", "breakfast", "breakfastclock", "Taxi-v4", "FrozenLake8x8-v1", "CliffWalking-v1"],
)
def test_the_defaults_end_within_one_percent_of_the_optimum(env):
    summary = rlplug.train(env=env, agent="tabular-q", eval_episodes=0).summary
    assert summary["regret"] < 0.01 * abs(summary["optimal_value"])


@pytest.mark.parametrize("env", ["breakfast", "Taxi-v4"])
def test_value_iteration_has_no_regret(env):
    assert rlplug.train(env=env, agent="value-iteration").summary["regret"] == 0


def test_ties_are_broken_at_random_so_a_zeroed_table_learns():
    env = {"name": "FrozenLake-v1", "is_slippery": False}
    assert (
        rlplug.train(env=env, agent="tabular-q", exploration={"epsilon": 0.05}, steps=20_000).summary[
            "mean_return"
        ]
        == 1
    )


def test_bins_learn_cartpole_and_a_huge_space_costs_only_what_is_seen():
    assert rlplug.train(env="CartPole-v1", agent="tabular-q", steps=100_000).summary["mean_return"] > 80
    agent = rlplug.train(env=Scripted(spaces.MultiDiscrete([50] * 12)), agent="tabular-q", steps=300).agent
    assert len(agent.table.q) < 500


class Slippier(FrozenLakeEnv):
    def step(self, action):
        return super().step(0)


class OwnStep(type(rlplug.make_env("breakfastcoffee").unwrapped)):
    def step(self, action):
        return super().step(1)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": Slippier},
        {"env": OwnStep},
        {"env": {"name": "Taxi-v4", "fickle_passenger": True}},
        {"env": "FrozenLake-v1", "wrappers": [{"name": "ClipReward", "max_reward": 0.5}]},
        {"env": lambda: gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs)},
    ],
)
def test_no_stale_model_is_used(settings):
    summary = rlplug.train(**settings, agent="tabular-q", steps=100, eval_episodes=0).summary
    assert (summary["loop"], summary["optimal_value"]) == ("env.step", None)
    with pytest.raises(RlplugError, match="needs an exact model"):
        rlplug.train(**settings, agent="value-iteration")


@pytest.mark.parametrize("options", [{}, {"double": True, "initial_q": "random"}])
def test_a_wide_table_resumes_exactly(options):
    def train(steps, **more):
        agent = {"name": "tabular-q", **options}
        exploration = {"name": "epsilon-greedy", "epsilon": 0.5}
        return rlplug.train(
            env=env, agent=agent, exploration=exploration, steps=steps, eval_episodes=0, **more
        )

    def env():
        pay = lambda env, action: {"reward": action % 7}  # noqa: E731
        return Scripted(spaces.Discrete(70), spaces.Discrete(50_000), script=pay)

    unbroken = train(600).agent
    train(300, out="run")
    resumed = rlplug.resume("run", steps=600, env=env).agent
    for state in range(70):
        assert np.array_equal(resumed.q_values(state), unbroken.q_values(state))


PEAK_MEMORY = """
import gc, re, rlplug
from gymnasium import spaces
from helpers import Scripted

def peak_after_training(n_states, options):
    gc.collect()
    env = Scripted(spaces.Discrete(n_states), spaces.Discrete(50_000))
    agent = {"name": "tabular-q", **options}
    run = rlplug.train(env=env, agent=agent, exploration="greedy", steps=300, eval_episodes=0, out=f"{n_states}-{len(options)}")
    assert run.summary["states"] > 0.9 * n_states
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

before = peak_after_training(1, {})
for arrays, options in ((2, {}), (3, {"double": True, "initial_q": "random"})):
    print((peak_after_training(70, options) - before) / (70 * 50_000 * 8 * arrays))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may copy a block of memory to enlarge it")
def test_a_wide_table_is_held_once():
    # NumPy reports a reallocation to tracemalloc as two blocks, so this reads the process's own peak.
    # With a fixed threshold, freed memory goes back to the system, and one run leaves none to the next.
    env = {"PYTHONPATH": str(ROOT / "tests"), "MALLOC_MMAP_THRESHOLD_": "131072"}
    single, double = map(float, python("-c", PEAK_MEMORY, env=env).stdout.split())
    assert 0.8 < single < 1.25 and 0.8 < double < 1.25


@pytest.mark.parametrize(("env", "initial_value"), [("FrozenLake-v1", 1), ("Blackjack-v1", "ahead")])
def test_the_stored_config_has_no_blank_and_typing_it_changes_nothing(env, initial_value):
    settings = {"env": env, "steps": 500, "eval_episodes": 0}
    run = rlplug.train(agent="tabular-q", exploration="optimistic", **settings)
    agent, exploration = run.config["agent"], run.config["exploration"]
    assert None not in [*agent.values(), *exploration.values()]
    assert exploration["initial_value"] == initial_value
    typed = rlplug.train(agent=agent, exploration=exploration, **settings)
    assert same(typed.agent.state_dict(), run.agent.state_dict())
