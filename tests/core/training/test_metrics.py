"""The curves that the core draws for every agent, held against what the environment itself saw."""

import csv
import random
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, same_agents, without_timings


def noting(seen, actions=None, **options):
    """An environment that adds each action to `seen`."""
    return lambda: Scripted(actions=actions, script=lambda env, action: seen.append(action), **options)


def by_bin(run, name, width):
    return {(row["step"] - 1) // width: row[name] for row in run.metrics if row[name] is not None}


@settings(max_examples=8)
@given(st.integers(5, 3000), st.integers(1, 24), st.integers(-2, 2))
def test_each_action_has_its_share_of_the_steps_since_the_row_before(steps, n, start):
    seen, width = [], -(-steps // 500)
    env = noting(seen, spaces.Discrete(n, start=start))
    run = rlplug.train(env=env, agent="random", steps=steps, eval_episodes=0)
    played = np.array(seen[-steps:])
    for action in range(start, start + n):
        shares = by_bin(run, f"action/{action}", width)
        ends = [0, *((bin + 1) * width for bin in shares)]
        assert [*shares.values()] == pytest.approx(
            [np.mean(played[a:b] == action) for a, b in pairwise(ends)]
        )
    assert all(row["episodes"] for row in run.metrics) and len(ends) > min(steps // 5, 250)


def test_mixed_actions_have_shares_means_and_time_at_their_bounds():
    space = spaces.Dict(mode=spaces.Discrete(100), heat=spaces.Box(np.float32([18, 5]), np.float32([26, 5])))
    heats = iter([18.0, 20.0, 22.0, 24.0] * 500)

    def rule(obs, mask):
        return {"mode": 7, "heat": np.float32([next(heats), 5])}

    run = rlplug.train(env=noting([], space, length=4), agent=rule, steps=2000, eval_episodes=0)
    for row in run.metrics:
        assert (row["action_mean/heat.0"], row["action_at_bound/heat.0"]) == (21, 0.25)
        assert (row["action_mode/5_to_9"], row["action_mode/0_to_4"]) == (1, 0)
    assert "action_mean/heat.1" not in run.metrics[0]


def test_the_compiled_loop_counts_the_actions_that_its_table_does():
    run = rlplug.train(env="FrozenLake-v1", agent="tabular-q", steps=5000)
    visits = sum(counts for _, counts in run.agent.rows().values())
    steps = 10 * np.diff([0, *((row["step"] + 9) // 10 for row in run.metrics)])
    shares = [[row[f"action/{name}"] for row in run.metrics] for name in ("left", "down", "right", "up")]
    assert run.summary["loop"] == "compiled"
    assert shares @ steps == pytest.approx(visits, abs=5000 - steps.sum() + 1e-6) and steps.sum() > 4900


def test_continuous_actions_are_binned_alike_across_a_resume():
    rule = lambda obs, mask: obs[:1] / 3  # noqa: E731
    config = {"env": "Pendulum-v1", "agent": rule, "steps": 3500, "eval_episodes": 0}
    rlplug.train(**config, stop_at=200, out="run")
    assert without_timings(rlplug.resume("run", agent=rule).metrics) == without_timings(
        rlplug.train(**config).metrics
    )


def test_info_keys_get_the_means_of_episodes_last_steps():
    def script(env, action):
        episode = (env.steps - 1) // 2
        said = {"cost": episode * env.age, "end": "won" if episode % 4 == 3 else "lost"}
        return {"info": said | ({"is success": True} if episode % 2 else {})}

    env = lambda: Scripted(length=2, script=script)  # noqa: E731
    rlplug.train(env=env, agent="random", steps=4000, info=["cost", "end", "is success", "absent"], out="run")
    rows = [*csv.DictReader(Path("run/metrics.csv").read_text().splitlines())]
    assert [float(row["info/cost"]) for row in rows] == [8 * n + 3 for n in range(500)]
    for name, share in {"end=won": "0.25", "end=lost": "0.75", "is success": "0.5"}.items():
        assert {row[f"info/{name}"] for row in rows} == {share}
    assert "info/absent" not in rows[0]


@pytest.mark.parametrize(("length", "curve"), [(10**9, range(4, 2001, 4)), (1000, [1000, 2000])])
def test_info_comes_from_unfinished_episodes_only_where_none_ends(length, curve):
    env = lambda: Scripted(length=length, script=lambda env, action: {"info": {"clock": env.steps}})  # noqa: E731
    run = rlplug.train(env=env, agent="random", steps=2000, info=["clock"], eval_episodes=0)
    assert [*by_bin(run, "info/clock", 4).values()] == [*curve]


def test_sb3s_values_are_those_of_plain_sb3_at_the_steps_of_its_updates():
    from stable_baselines3 import A2C
    from stable_baselines3.common.logger import KVWriter, Logger

    run = rlplug.train(env="CartPole-v1", agent={"name": "sb3-a2c", "n_steps": 32}, steps=96, eval_episodes=0)
    plain = A2C("MlpPolicy", gymnasium.make("CartPole-v1"), n_steps=32, seed=0)
    plain.set_logger(Logger(None, [KVWriter()]))
    plain.learn(96, log_interval=None)
    assert [row["step"] for row in run.metrics if row["train/value_loss"] is not None] == [32, 64, 96]
    expected = {
        name: value for name, value in plain.logger.name_to_value.items() if name.startswith("train/")
    }
    assert {name: run.metrics[-1][name] for name in expected} == pytest.approx(expected)


def test_an_observer_reaches_the_live_agent_and_changes_nothing():
    class Noisy(Scripted):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, random.random(), *rest

    class Asking(rlplug.Observer):
        def metrics(self, row):
            random.random()
            told.append((row, self.agent.q_values(0).copy()))

    told, config = [], {"env": Noisy, "agent": "tabular-q", "steps": 1000}
    run, plain = rlplug.train(**config, observers=[Asking]), rlplug.train(**config)
    assert same_agents(run, plain) and without_timings(run.metrics) == without_timings(plain.metrics)
    assert [dict.fromkeys(run.metrics[0]) | row for row, _ in told] == run.metrics
    assert (told[-1][1] == run.agent.q_values(0)).all() and (told[0][1] != told[-1][1]).any()


def test_plot_draws_the_shares_of_an_action_in_one_panel():
    run = rlplug.train(env="CartPole-v1", agent="random", steps=300, eval_episodes=1)
    [panel] = [axes for axes in rlplug.plot(run).axes if axes.get_ylabel() == "action (share)"]
    assert sum(line.get_ydata() for line in panel.lines) == pytest.approx(np.ones(len(run.metrics)))
