"""Every command and public function, on a small input and on one that is ten times larger.

The small inputs are a Depot of about 2,000 states, a Boiler of 8 sensors, and the counts given below.
A cold time is with an empty cache of compiled code.
"""

import io
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import own_envs
from timing import chosen, header, medians, python, row, seconds

import rlplug

PLUGIN = str(Path(own_envs.__file__).resolve())
SCALES = (1, 10)
_SB3_LOAD = "import stable_baselines3; stable_baselines3.DQN.load"


def depot(scale: int) -> dict[str, Any]:
    return {"name": "Depot-v0", "shelf": 50 * scale}


def boiler(scale: int) -> dict[str, Any]:
    return {"name": "Boiler-v0", "sensors": 8 * scale}


def command_lines(scale: int) -> dict[str, str]:
    """`#` stands for the number of the turn, so that each turn has folders of its own."""
    shelf, table = f"--set env.shelf={50 * scale}", "runs/table0"
    return {
        "`solve`": f"solve depot {shelf}",
        "`train`, tabular-q, 2 million steps": (
            f"train --env depot {shelf} --agent tabular-q --steps {2 * scale}e6 --out runs/table#"
        ),
        "`eval`, 100 episodes": f"eval {table} --episodes {100 * scale}",
        "`table --csv`": f"table {table} --csv",
        "`plot`": f"plot {table}",
        "`play`, 10 steps": f"play {table} --max-steps {10 * scale}",
        "`train`, dqn, 10,000 steps": (
            f"train --env boiler --set env.sensors={8 * scale} --agent dqn --steps {scale}e4 --out runs/net#"
        ),
        "`resume` of that, for as many again": f"resume runs/net# --steps {2 * scale}e4",
        "`eval` of that, 100 episodes": f"eval runs/net0 --episodes {100 * scale}",
        "`compare`, two agents, 5 seeds": (
            f"compare --env depot --agent tabular-q random --steps 1e6 --seeds {5 * scale} --out grid#"
        ),
        "`compare` of those finished runs": "compare grid0",
        "`tune`, 8 trials": f"tune --env depot --agent tabular-q --steps 1e6 --trials {8 * scale}",
        "`check` of an environment": f"check depot {shelf}",
    }


def policy_lines(scale: int) -> dict[str, str]:
    """Like `command_lines`. The first names no agent, so `ppo` is chosen."""
    shop = f"--env inventory --set env.items={4 * scale} --steps {scale}e4"
    valve, boiler = (
        f"--env {name} --set env.sensors={8 * scale} --steps {2 * scale}e3" for name in ("valve", "boiler")
    )
    return {
        "`train`, ppo, 10,000 steps": f"train {shop} --out runs/shop#",
        "`train`, sac, 2,000 steps": f"train {valve} --agent sac --out runs/valve#",
        "`train`, dqn with `memory`, 2,000 steps": f"train {boiler} --set memory=true",
        "`train --init`, ppo imitating sac": f"train {valve} --agent ppo --init runs/valve0",
        "`eval --record`, 10 episodes": f"eval runs/valve0 --episodes {10 * scale} --record episodes#",
        "`export` of ppo": "export runs/shop0 shop.onnx",
    }


def _cold_and_warm(words: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}
        lines = [shlex.split(words.replace("#", str(turn))) for turn in range(3)]
        cold, *warm = (seconds(partial(python, "-m", "rlplug", *line, env=env)) for line in lines)
    return [f"{cold:.1f}", f"{min(warm):.1f}"]


def first_commands() -> None:
    header("Whole process, s", "Cold", "Warm")
    for words in (
        "list",
        "describe dqn",
        "new agent mine#",
        "check tabular-q",
        "train --env breakfast --agent tabular-q",
        "train --env breakfastchaos --agent tabular-q",
        "train --env CartPole-v1 --agent dqn",
        "solve breakfastchaos",
    ):
        row(f"`{words.removesuffix('#')}`", *_cold_and_warm(words))


def commands(lines: Callable[[int], dict[str, str]] = command_lines) -> None:
    header("Whole process, s", "Cold", "Warm", "Ten times larger: cold", "Warm")
    for label in lines(1):
        times = []
        for scale in SCALES:
            Path(f"x{scale}").mkdir(exist_ok=True)
            with chdir(f"x{scale}"):
                times += _cold_and_warm(f"{lines(scale)[label]} --plugin {shlex.quote(PLUGIN)}")
        row(label, *times)


def _calls(scale: int) -> dict[str, Callable[[], Any]]:
    folders, budget = (f"x{scale}-{number}" for number in count()), 10_000 * scale
    learn = partial(rlplug.train, env=depot(scale), agent="tabular-q", steps=2_000_000 * scale)
    deep = partial(rlplug.train, env=boiler(scale), agent="dqn", steps=budget)
    table, net = learn(out=next(folders)), deep(out=next(folders))
    totals = count(2 * budget, budget)
    grid = {"env": "depot", "steps": 1_000_000}
    return {
        "available": partial(rlplug.available, "envs"),
        "register": partial(rlplug.register, "env", "store", own_envs.Depot),
        "new": lambda: rlplug.new("agent", "mine", next(folders)),
        "describe": partial(rlplug.describe, "dqn"),
        "make_env": partial(rlplug.make_env, depot(scale)),
        "make_agent": partial(rlplug.make_agent, "tabular-q", depot(scale)),
        "solve": partial(rlplug.solve, depot(scale)),
        "train, tabular-q": learn,
        "load": partial(rlplug.load, table.path),
        "run.evaluate": partial(table.evaluate, 100 * scale),
        "evaluate": partial(rlplug.evaluate, table.agent, depot(scale), 100 * scale),
        "table": partial(rlplug.table, table),
        "plot": partial(rlplug.plot, table, "plot.png"),
        "play": partial(rlplug.play, table, max_steps=10 * scale),
        "train, dqn": deep,
        "resume, dqn": lambda: rlplug.resume(net.path, steps=next(totals)),
        "load, dqn": partial(rlplug.load, net.path),
        "run.evaluate, dqn": partial(net.evaluate, 100 * scale),
        "compare": lambda: repr(rlplug.compare(**grid, agents=["tabular-q", "random"], seeds=5 * scale)),
        "tune": partial(rlplug.tune, **grid, agent="tabular-q", tune={"trials": 8 * scale}),
        "check": partial(rlplug.check, "depot", overrides=[f"env.shelf={50 * scale}"]),
    }


def _policy_calls(scale: int) -> dict[str, Callable[[], Any]]:
    folders, valve = (f"p{scale}-{number}" for number in count()), {"name": "Valve-v0", "sensors": 8 * scale}
    shop = partial(rlplug.train, env={"name": "Inventory-v0", "items": 4 * scale}, steps=10_000 * scale)
    short = partial(rlplug.train, steps=2_000 * scale)
    source = short(env=valve, agent="sac")
    return {
        "train, ppo": shop,
        "train, sac": partial(short, env=valve, agent="sac"),
        "train, dqn with memory": partial(short, env=boiler(scale), memory=True),
        "train, ppo imitating sac": partial(short, env=valve, agent="ppo", init=source),
        "run.evaluate, recording": lambda: source.evaluate(10 * scale, record=next(folders)),
        "export, ppo": partial(rlplug.export, shop(steps=1_000), "shop.onnx"),
    }


def policies() -> None:
    commands(policy_lines)
    functions(_policy_calls)


def functions(calls: Callable[[int], dict[str, Any]] = _calls) -> None:
    header("In a running process, s", "Small", "Ten times larger")
    small, large = map(calls, SCALES)
    for name in small:
        with redirect_stdout(io.StringIO()):
            times = medians(small[name], large[name])
        row(name, *(f"{part:.2g}" for part in times))


def beside_sb3() -> None:
    """What a user does with a trained agent. Both networks have two layers of 128."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy

    header("Beside SB3's DQN", "rlplug, ms", "SB3, ms", "Ratio", "Ten times larger: rlplug", "SB3", "Ratio")
    rows: dict[str, list[str]] = defaultdict(list)
    for scale in SCALES:
        env, ours, theirs = rlplug.make_env(boiler(scale)), f"ours{scale}", f"theirs{scale}"
        run = rlplug.train(env=boiler(scale), agent="dqn", steps=2_000, out=ours)
        model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [128, 128]}, seed=0).learn(2_000)
        model.save(theirs)
        seen = [env.reset()[0] for _ in range(1_000)]
        for job, contenders in {
            "Load": (partial(rlplug.load, ours), partial(DQN.load, theirs)),
            "Act 1,000 times": (
                partial(_each, run.agent.act, seen),
                partial(_each, partial(model.predict, deterministic=True), seen),
            ),
            "Evaluate 100 episodes": (
                partial(run.evaluate, 100 * scale),
                partial(evaluate_policy, model, env, 100 * scale, warn=False),
            ),
            "A new process that loads and acts": (
                partial(python, "-c", f"import rlplug; rlplug.load({ours!r}).agent.act({seen[0].tolist()})"),
                partial(python, "-c", f"{_SB3_LOAD}({theirs!r}).predict({seen[0].tolist()})"),
            ),
        }.items():
            mine, peer = medians(*contenders)
            rows[job] += [f"{1e3 * mine:,.1f}", f"{1e3 * peer:,.1f}", f"{peer / mine:.1f}"]
    for job, cells in rows.items():
        row(job, *cells)


def _each(act: Callable[[Any], Any], observations: list[Any]) -> None:
    for obs in observations:
        act(obs)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        chosen([first_commands, commands, functions, policies, beside_sb3])
