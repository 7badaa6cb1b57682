import csv
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import gymnasium
import pytest

import rlplug
from helpers import Scripted, cli, fake_install, python, quick, without_timings, write
from rlplug import RlplugError

GRID = {
    "envs": "CartPole-v1",
    "agents": ["tabular-q", quick("dqn")],
    "seeds": 3,
    "steps": 600,
    "eval_episodes": 3,
    "diagnose": False,
}
COIN = """
import gymnasium, os, rlplug
from prize import PRIZE

class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PRIZE, True, False, {"is_success": action == 1}

gymnasium.register("Coin-v0", Coin)

@rlplug.hookimpl
def rlplug_agents():
    return {"ones": lambda obs, mask: 1, "raises": lambda obs, mask: 1 / 0, "dies": lambda obs, mask: os._exit(1)}
"""


def outcome(comparison):
    return [
        (run.agent, run.seed, run.summary["mean_return"], without_timings(run.metrics))
        for run in comparison.runs
    ]


def test_results_are_the_same_wherever_they_run_and_equal_trains(without_figures):
    here = rlplug.compare(**GRID, workers=0)
    with ThreadPoolExecutor(2) as threads:
        for place in ({"workers": 1}, {"workers": 2}, {"executor": threads, "out": "threads"}):
            assert outcome(rlplug.compare(**GRID, **place)) == outcome(here)
    alone = rlplug.train(env="CartPole-v1", agent=quick("dqn"), steps=600, seed=2, eval_episodes=3)
    assert outcome(here)[-1] == ("dqn", 2, alone.summary["mean_return"], without_timings(alone.metrics))
    assert sorted(outcome(rlplug.compare(runs="threads"))) == sorted(outcome(here))


def test_the_grid_sweeps_labels_and_shares_a_budget():
    agents = [
        {"name": "tabular-q", "sweep": {"exponent": [0.5, 1]}},
        {"name": "tabular-q", "label": "mine", "steps": 50},
        quick("sb3-ppo"),
    ]
    comparison = rlplug.compare(
        envs="Taxi-v4",
        agents=agents,
        explorations=["softmax", "ucb"],
        seeds=[7],
        steps=64,
        eval_episodes=1,
        workers=0,
    )
    assert {(row["agent"], row["exploration"], row["steps"], row["masks"]) for row in comparison.rows} == {
        *(
            (agent, way, 50 if agent == "mine" else 64, "used")
            for agent in ("tabular-q exponent=0.5", "tabular-q exponent=1", "mine")
            for way in ("softmax", "ucb")
        ),
        ("sb3-ppo", None, 64, "swapped"),
    }
    assert "its own" in str(comparison)
    assert "fewer than 5 seeds" in str(comparison)


def test_without_steps_learners_get_the_smallest_default():
    class Brief(type(rlplug.make_agent("tabular-q", "CartPole-v1"))):
        default_steps = 2000

    rows = rlplug.compare(
        envs="CartPole-v1", agents=["tabular-q", Brief, "random"], seeds=1, eval_episodes=1, workers=0
    ).rows
    assert {row["agent"]: row["steps"] for row in rows} == {"tabular-q": 2000, "Brief": 2000, "random": 1000}


def test_the_whole_grid_is_checked_before_anything_runs():
    env = Scripted()
    with pytest.raises(RlplugError, match="sb3-sac cannot run"):
        rlplug.compare(envs=[env], agents=["tabular-q", "sb3-sac"], workers=0, out="out")
    assert env.steps == 0
    assert not Path("out").exists()


def test_only_the_cost_of_exploring_tells_strategies_apart_on_the_cliff():
    strategies = [{"name": "epsilon-greedy", "epsilon": 0.3}, "optimistic"]
    comparison = rlplug.compare(
        envs="CliffWalking-v1",
        agents="tabular-q",
        explorations=strategies,
        steps=300_000,
        eval_episodes=1,
        threshold=-20,
        workers=0,
    )
    dithering, optimistic = comparison.rows
    assert dithering["return"] == optimistic["return"] == -13
    assert dithering["training_return"] < -100 < -20 < optimistic["training_return"]
    assert optimistic["steps_to_threshold"] < 100_000
    assert dithering["steps_to_threshold"] == 300_000  # only its final, greedy evaluation reaches the goal
    assert "These seeds do not tell" in str(comparison)


def test_failures_count_visibly_and_stop_nothing_else(command, without_figures):
    write("coin.py", COIN)
    write("prize.py", "PRIZE = 1.0")
    words = [
        "compare",
        "--plugin",
        "coin.py",
        "--env",
        "coin",
        "--agent",
        "dies",
        "raises",
        "ones",
        "--seeds",
        2,
    ]
    done = command(*words, "--workers", 2, "--set", "info=[is_success]", "--out", "out", "--json", code=1)
    rows = {row["agent"]: row for row in json.loads(done.out)["rows"]}
    assert {agent: (row["seeds"], row["failed"]) for agent, row in rows.items()} == {
        "ones": (2, 0),
        "dies": (0, 2),
        "raises": (0, 2),
    }
    assert rows["ones"]["info.is_success"] == 1
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert "Its worker died" in report
    assert "ZeroDivisionError" in report


def test_workers_run_what_a_script_registered():
    script = """
        import gymnasium, rlplug
        from gymnasium.envs.toy_text import FrozenLakeEnv

        class Lake(FrozenLakeEnv): pass
        class Left(rlplug.Exploration):
            def select(self, choice): return 0

        gymnasium.register("Lake-v0", "__main__:Lake", max_episode_steps=5)
        rlplug.register("env", "pond", rlplug.Offer(Lake, max_episode_steps=5))
        rlplug.register("exploration", "left", Left)
        found = rlplug.compare(envs=["lake", "pond"], agents="tabular-q", explorations="left", steps=20, seeds=2, workers=1)
        print([run.error or run.summary["steps"] for run in found.runs])
    """
    assert python(write("script.py", script)).stdout == "[20, 20, 20, 20]\n"


def test_labels_stay_text_in_every_file():
    labels = ["<script>alert(1)</script>", "=1+1", "$\\oops$ [red]"]
    agents = [{"name": "random", "label": label} for label in labels]
    comparison = rlplug.compare(
        envs="FrozenLake-v1", agents=agents, seeds=1, eval_episodes=1, workers=0, out="out"
    )
    assert all(label in str(comparison) for label in labels)
    assert "<script>" not in Path("out/report.html").read_text(encoding="utf-8") + comparison._repr_html_()
    for name in ("results.csv", "runs.csv"):
        assert "'=1+1" in [row["agent"] for row in csv.DictReader(Path("out", name).read_text().splitlines())]
    assert Path("out/figure-1-FrozenLake-v1.pdf").read_bytes().startswith(b"%PDF")


def test_a_cluster_survives_a_killed_worker_and_reports_what_is_missing(tmp_path, without_figures):
    from distributed import Client

    def start(stack, folder, module, *words):
        Path(folder).mkdir()
        command = [
            sys.executable,
            "-m",
            f"distributed.cli.{module}",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            *words,
        ]
        process = subprocess.Popen(
            [*command, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", tmp_path / "at.json"],
            cwd=folder,
            stderr=subprocess.DEVNULL,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    grid = {**GRID, "seeds": 6}
    with ExitStack() as stack:
        scheduler = start(stack, "scheduler", "dask_scheduler", "--port", "0")
        workers = [
            start(stack, name, "dask_worker", "--no-nanny", "--nthreads", "1") for name in ("one", "two")
        ]
        deadline = time.monotonic() + 60
        while not Path("at.json").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        with Client(scheduler_file="at.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address

        def kill_midway(done, total, _):
            if done == 3:
                workers[0].kill()

        comparison = rlplug.compare(**grid, cluster=address, out="out", progress=kill_midway)
        assert workers[0].wait(60) != 0
        assert outcome(comparison) == outcome(rlplug.compare(**grid, workers=0))
        assert all(rlplug.load(run.path).steps == 600 for run in comparison.runs)

        fake_install(
            "site",
            "only_here",
            "import rlplug\n@rlplug.hookimpl\ndef rlplug_agents(): return {'mine': 'rlplug_tabular.random_agent:RandomAgent'}",
        )
        done = cli(
            "compare",
            "--env",
            "CartPole-v1",
            "--agent",
            "mine",
            "--cluster",
            address,
            env={"PYTHONPATH": "site"},
            code=2,
        )
        assert "Some workers cannot run this" in done.stderr
        assert "mine@only_here" in done.stderr

        with pytest.raises(RlplugError, match=r"(?s)scheduler at .* is gone.*--out lost"):
            rlplug.compare(
                **grid, cluster=address, out="lost", progress=lambda done, *_: done and scheduler.kill()
            )
        assert rlplug.load(next(Path("lost/runs").iterdir())).steps == 600


def test_a_cluster_that_loses_its_last_worker_says_how_to_go_on(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("rlplug.experiments.pools.SECONDS_WITHOUT_WORKERS", 0)
    monkeypatch.setattr("rlplug.experiments.pools._POLL_SECONDS", 0.05)
    grid = {"envs": "CartPole-v1", "agents": "random", "steps": 5, "eval_episodes": 1, "out": "out"}
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:

        def stop_worker(*progress):
            cluster.sync(cluster.workers[0].close)

        with pytest.raises(RlplugError, match=r"(?s)no workers for.*dask worker.*--out out"):
            rlplug.compare(**grid, cluster=cluster.scheduler_address, progress=stop_worker)


def test_a_run_that_its_user_extended_is_never_deleted(without_figures):
    grid = {
        "envs": "CartPole-v1",
        "agents": "tabular-q",
        "seeds": 1,
        "steps": 200,
        "workers": 0,
        "out": "out",
    }
    path = rlplug.compare(**grid).runs[0].path
    steps = rlplug.resume(path, steps=5000, stop_at=1000).steps
    with pytest.raises(RlplugError, match="was extended"):
        rlplug.compare(**grid)
    assert rlplug.load(path).steps == steps
    rlplug.resume(path)
    with pytest.raises(RlplugError, match="was extended"):
        rlplug.compare("out")
    assert rlplug.compare("out/runs").rows[0]["steps"] == 5000


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_changed_registration_is_no_reuse(without_figures):
    for limit in (3, 5):
        gymnasium.register("Pole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=limit)
        found = rlplug.compare(envs="Pole-v0", overrides=["agent=random"], seeds=1, workers=0, out="out")
        assert found.rows[0]["return"] == limit


def test_an_interrupted_comparison_says_how_to_go_on(without_figures):
    def interrupt(done, total, recent):
        if done == 2:
            raise KeyboardInterrupt

    grid = {"envs": "CartPole-v1", "agents": "random", "eval_episodes": 1, "workers": 0, "out": "out"}
    with pytest.raises(KeyboardInterrupt, match="--out out"):
        rlplug.compare(**grid, progress=interrupt)
    assert [run.reused for run in rlplug.compare(**grid).runs] == [True, True, False, False, False]


@pytest.mark.parametrize("agents", ["random", ["random"], ("random",)])
@pytest.mark.parametrize("as_list", [False, True])
def test_naming_an_entry_of_a_grid_again_keeps_its_options(agents, as_list):
    entry = {"name": "random", "gamma": 0.5}
    config = {"env": Scripted, "agents" if as_list else "agent": [entry] if as_list else entry}
    found = rlplug.compare(config, agents=agents, steps=5, seeds=1, eval_episodes=1, workers=0)
    assert found.runs[0].config["agent"]["gamma"] == 0.5


def test_more_episodes_alone_are_no_held_out_problem():
    rlplug.train(env="FrozenLake-v1", agent="random", steps=5, eval_episodes=1, out="run")
    found = rlplug.compare(runs=["run"], eval_episodes=2)
    assert found.runs[0].held_out is None
    with pytest.raises(RlplugError, match="Did you mean FrozenLake-v1"):
        found.figure("FrozenLake")


def test_compare_refuses_a_key_beside_its_plural():
    with pytest.raises(rlplug.RlplugError, match="Give agent or agents, not both"):
        rlplug.compare({"env": "FrozenLake-v1", "agent": "dqn", "agents": ["random"]})


def test_compare_takes_a_config_for_tune_as_its_untuned_start():
    config = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 10, "tune": {"trials": 3}}
    found = rlplug.compare(config, seeds=1, eval_episodes=1, workers=0)
    assert [(row["agent"], row["steps"]) for row in found.rows] == [("tabular-q", 10)]
