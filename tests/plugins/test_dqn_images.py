import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import Scripted, python, quick
from rlplug import RlplugError
from rlplug.authoring.sameness import same


class BrightSide(Scripted):
    """Pays for naming the half of the image in which a bright patch lies."""

    def __init__(self, shape):
        super().__init__(spaces.Box(0, 255, shape, np.uint8))

    def reset(self, **arguments):
        super().reset(**arguments)
        self.side, image = self.np_random.integers(2), self.observation_space.sample() // 4
        axis = 1 if image.shape[0] == 3 else 0
        third = image.shape[axis] // 3
        np.moveaxis(image, axis, 0)[slice(third) if self.side else slice(-third, None)] += 150
        return image, {}

    def step(self, action):
        return np.zeros(self.observation_space.shape, np.uint8), float(action == self.side), True, False, {}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((48, 48, 3), ["HWC"]),
        ((3, 48, 48), ["CHW"]),
        ((84, 84), ["HW"]),
        ((12, 12, 2), ["HWC"]),
        ((4, 4, 6), []),
    ],
)
def test_images_of_any_layout_are_learned(shape, axes):
    run = rlplug.train(env=BrightSide(shape), agent={"name": "dqn", "batch_size": 16}, steps=500, out="run")
    assert run.summary["mean_return"] == 1
    loaded = rlplug.load("run").agent
    assert [layout.axes for _, layout in loaded.task.observations.images] == axes
    assert rlplug.evaluate(loaded, BrightSide(shape), episodes=20).mean_return == 1


@pytest.mark.parametrize("network", ["board", "small-cnn"])
def test_an_image_and_other_parts_are_combined(network):
    """Each part holds one bit, and each entry of the action earns 1 for repeating its bit."""

    class Bits(Scripted):
        def reset(self, **arguments):
            super().reset(**arguments)
            self.bits = bright, cell, fast = self.np_random.integers(2, size=3)
            view = np.zeros((16, 16, 1), np.uint8)
            view[:3, :3] = 200 * bright
            return {"view": view, "cell": cell, "speed": np.float32([fast])}, {}

    view = spaces.Box(0, 255, (16, 16, 1), np.uint8)
    space = spaces.Dict(view=view, cell=spaces.Discrete(2), speed=spaces.Box(0, 1, (1,)))
    env = Bits(space, spaces.MultiBinary(3), 1, lambda env, action: {"reward": sum(action == env.bits)})
    agent = {"name": "dqn", "network": network, "batch_size": 16, "learning_rate": 3e-3, "net_arch": [32]}
    run = rlplug.train(env=env, agent=agent, exploration={"epsilon": 1}, steps=1500, eval_episodes=40)
    assert run.summary["mean_return"] == 3


def test_a_registered_module_serves_by_name():
    def tanh_net(shape, n_outputs):
        return torch.nn.Sequential(
            torch.nn.Linear(shape[0], 16), torch.nn.Tanh(), torch.nn.Linear(16, n_outputs)
        )

    rlplug.register("network", "tanh", tanh_net)
    env = Scripted(length=1, script=lambda env, action: {"reward": float(action)})
    run = rlplug.train(env=env, agent={"name": "dqn", "network": "tanh"}, steps=800, out="run")
    assert run.agent.q_values(1) == pytest.approx([0, 1], abs=0.15)
    assert same(rlplug.load("run").agent.q_values(1), run.agent.q_values(1))
    with pytest.raises(RlplugError, match="Did you mean tanh"):
        rlplug.train(env=env, agent={"name": "dqn", "network": "tan"})


def test_a_large_discrete_space_changes_only_the_rows_that_were_seen():
    seen = [7, 40_000, 99_999]

    class Few(Scripted):
        def reset(self, **arguments):
            super().reset(**arguments)
            return self.np_random.choice(seen), {}

    env = Few(spaces.Discrete(100_000), length=1, script=lambda env, action: {"obs": 0, "reward": 1.0})
    settings = {"env": env, "agent": quick("dqn"), "steps": 200}
    before, after = rlplug.make_agent(**settings), rlplug.train(**settings).agent
    tables = [agent.network.weights()["table"] for agent in (before, after)]
    assert np.flatnonzero((tables[0] != tables[1]).any(axis=1)).tolist() == seen


def test_training_on_a_device_that_is_not_there_is_refused():
    with pytest.raises(RlplugError, match="no such device"):
        rlplug.train(env="CartPole-v1", agent={"name": "dqn", "device": "cuda:99"})


def test_images_give_the_same_bits_in_fresh_processes():
    script = """
import gymnasium, numpy as np, rlplug, zlib
from gymnasium.wrappers import TransformObservation
space = gymnasium.spaces.Box(0, 1, (2, 12, 12), np.float16)
env = TransformObservation(gymnasium.make("CartPole-v1"), lambda obs: np.resize(abs(obs) / 9, space.shape), space)
agent = rlplug.train(env=env, agent={"name": "dqn", "net_arch": [4], "batch_size": 4}, steps=20, eval_episodes=0).agent
print(agent.updates, [zlib.crc32(weights) for weights in agent.network.weights().values()])
"""
    assert python("-c", script).stdout == python("-c", script).stdout != ""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_images_are_learned_repeatably_on_a_gpu():
    agent = {"name": "dqn", "batch_size": 16, "device": "cuda"}
    runs = [rlplug.train(env=BrightSide((48, 48, 3)), agent=agent, steps=500) for _ in range(2)]
    assert runs[0].summary["mean_return"] == 1
    assert same(*(run.agent.network.weights() for run in runs))
