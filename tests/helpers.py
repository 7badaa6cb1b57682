"""Small environments and tools that several test files use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from rlplug.authoring.sameness import same
from rlplug.runs.checkpoint import agent_state

ROOT = Path(__file__).parent.parent
STRATEGIES = ["greedy", "epsilon-greedy", "ez-greedy", "softmax", "optimistic", "ucb"]

# Settings with which each agent makes a few updates within 64 steps.
_OFF_POLICY = {"learning_starts": 40, "batch_size": 8, "train_freq": 8, "policy_kwargs": {"net_arch": [16]}}
_ON_POLICY = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
QUICK = {
    "random": {},
    "tabular-q": {},
    "dqn": {"net_arch": [16], "batch_size": 8},
    "ppo": {"net_arch": [16], "n_steps": 32, "n_epochs": 1},
    "sac": {"net_arch": [16], "batch_size": 8},
    "sb3-dqn": _OFF_POLICY,
    "sb3-ppo": _ON_POLICY,
    "sb3-a2c": {"n_steps": 32},
    "sb3-sac": _OFF_POLICY,
    "sb3-td3": _OFF_POLICY,
    "sb3-ddpg": _OFF_POLICY,
    "sb3-maskable-ppo": _ON_POLICY,
    "sb3-recurrent-ppo": {**_ON_POLICY, "policy_kwargs": {"lstm_hidden_size": 8}},
    "sb3-qrdqn": {**_OFF_POLICY, "policy_kwargs": {"net_arch": [16], "n_quantiles": 4}},
    "sb3-trpo": {"n_steps": 32, "batch_size": 32, "cg_max_steps": 2, "n_critic_updates": 1},
    "sb3-tqc": _OFF_POLICY,
}
CONTINUOUS = ["sac", "sb3-sac", "sb3-td3", "sb3-ddpg", "sb3-tqc"]
DISCRETE = [name for name in QUICK if name not in CONTINUOUS]
FAMILIES = ["tabular-q", "dqn", "sb3-dqn", "sb3-ppo"]


def quick(name, **options):
    return {"name": name, **QUICK[name], **options}


class Scripted(gymnasium.Env):
    """Random observations of any space, with `script(env, action)` free to change each step's result."""

    def __init__(self, observations=None, actions=None, length=5, script=None, mask=None):
        self.observation_space = spaces.Discrete(3) if observations is None else observations
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.length, self.script, self.mask = length, script, mask
        self.steps = self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.age = 0
        return self.observation_space.sample(), self.info()

    def info(self):
        return {} if self.mask is None else {"action_mask": np.array(self.mask, np.int8)}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        result = {
            "obs": self.observation_space.sample(),
            "reward": 0.0,
            "terminated": self.age >= self.length,
        }
        result |= {"truncated": False, "info": self.info()}
        return tuple((result | (self.script(self, action) or {} if self.script else {})).values())


def same_agents(first, second):
    states = [agent_state(run.agent) for run in (first, second)]
    return same(*states)


def episode_rows(run):
    return [row for row in run.metrics if row["episodes"]]


def without_timings(metrics):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in metrics]


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def python(*words, code=0, env=None, **options):
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        **options,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def cli(*words, **options):
    return python("-m", "rlplug", *words, **options)


def fake_install(site, name, source, version="1.0"):
    """Lay a package out as pip would."""
    module = f"plugin_{name}"
    write(Path(site, f"{module}.py"), source)
    info = Path(site, f"{module}-{version}.dist-info")
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: plugin-{name}\nVersion: {version}\n")
    write(info / "entry_points.txt", f"[rlplug]\n{name} = {module}\n")
    if str(Path(site).resolve()) not in sys.path:
        sys.path.append(str(Path(site).resolve()))


def pip_install(target, *sources):
    python(
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        target,
        *sources,
    )
    return {"PYTHONPATH": str(Path(target).resolve())}
