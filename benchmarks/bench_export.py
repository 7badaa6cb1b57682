"""Exports each agent on each kind of problem, and replays its episodes in a process that has only onnxruntime.

python benchmarks/bench_export.py [every_space | learned]
"""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from timing import chosen, header, python, row

import rlplug

sys.path.append(str(Path(__file__).parent.parent / "examples/rlplug-c51"))
from rlplug_c51.agent import C51

EPISODES, LENGTH = 20, 15

SERVICE = """
import sys
sys.modules.update(dict.fromkeys(["rlplug", "numba", "torch", "gymnasium", "onnx"]))  # importing these now fails
from pathlib import Path
import numpy as np, onnxruntime

for file in Path(sys.argv[1]).glob("*.onnx"):
    session, given = onnxruntime.InferenceSession(file), dict(np.load(file.with_suffix(".in.npz")))
    names = [output.name for output in session.get_outputs()]
    episodes, length = next(iter(given.values())).shape[:2]
    state = {i.name: np.zeros((episodes, i.shape[1]), np.float32) for i in session.get_inputs() if i.name == "memory"}
    steps = []
    for step in range(length):
        steps.append(session.run(None, {name: part[:, step] for name, part in given.items()} | state))
        state = {name: steps[-1][-1] for name in state}
    np.savez(file.with_suffix(".out.npz"), **{name: np.stack(parts, 1) for name, parts in zip(names, zip(*steps))})
"""

VECTOR = spaces.Box(-1, 1, (4,))
SMALL = spaces.Dict(level=spaces.Box(-np.inf, np.inf, (1,)), day=spaces.Discrete(3, start=1))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-50, 50, (2, 2), np.float64), spaces.MultiBinary(3)]),
    day=spaces.Discrete(7, start=1),
    stock=spaces.MultiDiscrete([3, 4]),
)
FLAT = spaces.Dict(camera=spaces.Box(0, 255, (40, 40, 3), np.uint8), speed=VECTOR, gear=spaces.Discrete(4))
FRAMES = spaces.Box(0, 1, (2, 64, 64))
BOARD = spaces.Box(0, 3, (6, 7, 2), np.int8)
FIVE, ORDERS = spaces.Discrete(5, start=-2), spaces.MultiDiscrete([3, 4, 2])
FORCES = spaces.Box(np.float32([-2, 0, 100]), np.float32([2, 1, 300]))
MIXED = spaces.Dict(force=FORCES, gear=spaces.Discrete(3), lights=spaces.MultiBinary(2))

# Each problem's observations, actions, length of a mask, and config.
PROBLEMS = {
    "vector": (VECTOR, FIVE, 0, {}),
    "small Dict, mask": (SMALL, FIVE, 5, {}),
    "nested Dict, masks by entry": (NESTED, ORDERS, 9, {}),
    "small Dict, listed mask on entries": (SMALL, ORDERS, 24, {}),
    "Dict with an image, mask": (FLAT, FIVE, 5, {}),
    "stacked frames": (FRAMES, spaces.MultiBinary(3), 0, {}),
    "board": (BOARD, FIVE, 5, {}),
    "memory and horizon, mask": (SMALL, FIVE, 5, {"memory": True, "finite_horizon": True}),
    "vector, numbers": (VECTOR, FORCES, 0, {}),
    "Dict with an image, numbers": (FLAT, FORCES, 0, {}),
    "nested Dict, mixed, masks": (NESTED, MIXED, 7, {}),
    "memory, numbers": (VECTOR, FORCES, 0, {"memory": True}),
    "memory, image, mixed": (FLAT, MIXED, 0, {"memory": True}),
}

_ON = {"n_steps": 64, "batch_size": 32, "n_epochs": 1, "normalize": True}
_OFF = {"learning_starts": 96, "batch_size": 8, "train_freq": 16, "policy_kwargs": {"net_arch": [32]}}
AGENTS = {
    "tabular-q": {},
    "dqn": {"batch_size": 8, "train_freq": 16},
    "ppo": {"n_steps": 64, "n_epochs": 1},
    "sac": {"batch_size": 8, "learning_starts": 112},
    "c51": {"name": C51, "batch_size": 100},
    "sb3-dqn": _OFF,
    "sb3-qrdqn": _OFF,
    "sb3-ppo": _ON,
    "sb3-a2c": {"n_steps": 64},
    "sb3-trpo": {"n_steps": 128, "cg_max_steps": 1, "n_critic_updates": 1},
    "sb3-maskable-ppo": _ON,
    "sb3-recurrent-ppo": _ON | {"policy_kwargs": {"lstm_hidden_size": 16, "n_lstm_layers": 2}},
    "sb3-sac": _OFF,
    "sb3-td3": _OFF,
    "sb3-ddpg": _OFF,
    "sb3-tqc": _OFF,
}


class Noise(gymnasium.Env):
    """Random observations, masks and rewards, on which a briefly trained agent's actions vary."""

    def __init__(self, problem):
        self.observation_space, self.action_space, self.mask_size, _ = PROBLEMS[problem]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), self.info()

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), False, False, self.info()

    def info(self):
        if not self.mask_size:
            return {}
        sizes = {9: [3, 4, 2], 7: [3, 2, 2]}.get(self.mask_size, [self.mask_size])
        rng = self.np_random
        flags = [(rng.random(size) < 0.5) | (np.arange(size) == rng.integers(size)) for size in sizes]
        return {"action_mask": np.concatenate(flags)}


def named(root, value):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: array for key, part in parts for name, array in named(f"{root}.{key}", part).items()}
    return {root: np.asarray(value)}


def play(run):
    """The inputs and the agent's own actions in new episodes, each as (episodes, steps, ...)."""
    env, steps = run.make_env(), []
    for episode in range(EPISODES):
        (obs, info), policy = env.reset(seed=1000 + episode), run.agent.policy(np.random.default_rng())
        for _ in range(LENGTH):
            action = policy(obs, mask := info.get("action_mask"))
            steps.append(
                named("obs", obs) | ({} if mask is None else {"mask": mask}) | named("action", action)
            )
            obs, *_, info = env.step(action)
    arrays = {name: np.array([step[name] for step in steps]) for name in steps[0]}
    arrays = {name: array.reshape(EPISODES, LENGTH, *array.shape[1:]) for name, array in arrays.items()}
    actions = {name: arrays.pop(name) for name in list(arrays) if name.startswith("action")}
    return arrays, actions


def export_all(agent, folder):
    """For each problem that the agent fits: its file, the agent's actions, and the seconds that export took."""
    for number, (problem, (*_, config)) in enumerate(PROBLEMS.items()):
        env = {"name": Noise, "problem": problem, "max_episode_steps": LENGTH}
        try:
            run = rlplug.train(
                env=env, agent={"name": agent, **AGENTS[agent]}, steps=128, eval_episodes=0, **config
            )
        except rlplug.RlplugError as error:
            if "cannot run" not in str(error):
                raise
            continue
        file, began = Path(folder, f"{number}.onnx"), time.process_time()
        rlplug.export(run, file)
        seconds = time.process_time() - began
        inputs, actions = play(run)
        np.savez(file.with_suffix(".in.npz"), **inputs)
        yield file, actions, seconds


def every_space():
    header("Agent", "Problems", "Steps", "Other choices", "Widest gap, of the range", "Slowest export")
    for agent in AGENTS:
        with tempfile.TemporaryDirectory() as folder:
            exported = list(export_all(agent, folder))
            python("-c", SERVICE, folder)
            other, gap = 0, 0.0
            for file, actions, _ in exported:
                with np.load(file.with_suffix(".out.npz")) as outputs:
                    for name, wanted in actions.items():
                        assert (outputs[name].dtype, outputs[name].shape) == (wanted.dtype, wanted.shape)
                        if wanted.dtype.kind == "f":
                            gap = max(gap, (abs(outputs[name] - wanted) / (FORCES.high - FORCES.low)).max())
                        else:
                            other += (outputs[name] != wanted).sum()
        slowest = max(seconds for *_, seconds in exported)
        row(agent, len(exported), len(exported) * EPISODES * LENGTH, other, f"{gap:.0e}", f"{slowest:.1f} s")


PLAYER = """
import sys, time
sys.modules.update(dict.fromkeys(["rlplug", "numba", "torch"]))
import gymnasium, numpy as np, onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, env = onnxruntime.InferenceSession(sys.argv[1], options), gymnasium.make(sys.argv[2])
total = steps = seconds = 0
for seed in range(10):
    (obs, info), ends = env.reset(seed=seed), []
    while not any(ends):
        inputs = {"obs": np.array([obs])} | ({"mask": info["action_mask"][None] == 1} if "action_mask" in info else {})
        began = time.process_time()
        action = session.run(None, inputs)[0][0]
        seconds += time.process_time() - began
        obs, reward, *ends, info = env.step(action)
        total, steps = total + reward, steps + 1
print(total / 10, seconds / steps * 1e6)
"""


def own_return(run):
    env, total = run.make_env(), 0.0
    for seed in range(10):
        (obs, info), ends = env.reset(seed=seed), []
        while not any(ends):
            obs, reward, *ends, info = env.step(run.agent.act(obs, info.get("action_mask")))
            total += reward
    return total / 10


def learned():
    """Agents that have learned, and their files, each play the same ten episodes."""
    header("Agent", "Environment", "Agent's return", "File's return", "A call", "File")
    for agent, env, steps in [
        ("tabular-q", "Taxi-v4", 500_000),
        ("dqn", "CartPole-v1", 30_000),
        ("ppo", "Acrobot-v1", 50_000),
        ("sac", "Pendulum-v1", 10_000),
    ]:
        run = rlplug.train(env=env, agent=agent, steps=steps, eval_episodes=0)
        with tempfile.TemporaryDirectory() as folder:
            file = rlplug.export(run, Path(folder, "policy.onnx")).path
            score, microseconds = map(float, python("-c", PLAYER, file, env).split())
            size = file.stat().st_size // 1000
        row(agent, env, f"{own_return(run):.3f}", f"{score:.3f}", f"{microseconds:.0f} µs", f"{size} kB")


if __name__ == "__main__":
    chosen([every_space, learned])
