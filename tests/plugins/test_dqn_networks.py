import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick
from rlplug import Normalizer, RlplugError, Task
from rlplug.authoring.sameness import same
from rlplug_dqn.config import DqnConfig
from rlplug_dqn.networks import build_network
from rlplug_dqn.networks.torch_network import TorchNetwork
from rlplug_dqn.observations import Inputs

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def batch(task, rng, rows):
    coder = task.observations
    task.observation_space.seed(int(rng.integers(2**31)))
    seen = [task.observation_space.sample() for _ in range(rows)]
    numbers = np.array([coder.numbers(obs) if coder.n_numbers else [] for obs in seen], np.float32)
    codes = np.array([coder.codes(obs) if coder.n_codes else [] for obs in seen], np.int32)
    return Inputs(numbers, codes, [np.array([leaf.of(obs) for obs in seen]) for leaf, _ in coder.images])


@settings(max_examples=25)
@given(
    st.lists(st.integers(3, 20), max_size=3), st.integers(1, 9), st.booleans(), st.sampled_from([None, 0.1])
)
def test_the_compiled_update_agrees_with_autograd_and_torchs_adam(hidden, rows, layer_norm, max_norm):
    task, rng = Task(spaces.Box(-2, 2, (3,)), spaces.Discrete(4)), np.random.default_rng(0)
    config = DqnConfig(net_arch=hidden, layer_norm=layer_norm, max_grad_norm=max_norm, dueling=False)
    network = build_network(task, config, rows, Normalizer(3), rng)
    assert network.backend == "compiled"
    weights = {
        name: torch.tensor(value, requires_grad=True)
        for name, value in network.state_dict()["online"].items()
    }
    optimiser = torch.optim.Adam(weights.values(), 0.01)
    for _ in range(4):
        inputs, gradient = batch(task, rng, rows), rng.normal(size=(rows, 4)).astype(np.float32)
        x = torch.tensor(inputs.numbers)
        for layer in range(len(hidden) + 1):
            x = x @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
            if layer < len(hidden):
                x = (
                    x.relu() / (x.relu().square().mean(1, keepdim=True) + 1e-5).sqrt()
                    if layer_norm
                    else x.relu()
                )
        assert network.values_to_learn(inputs) == pytest.approx(x.detach().numpy(), abs=1e-3)
        optimiser.zero_grad()
        x.backward(torch.tensor(gradient))
        torch.nn.utils.clip_grad_norm_(weights.values(), max_norm or np.inf)
        optimiser.step()
        network.step(gradient, 0.01)
    state = network.state_dict()
    for name, weight in weights.items():
        assert state["online"][name] == pytest.approx(weight.detach().numpy(), abs=1e-3)
        assert state["resume"]["mean"][name] == pytest.approx(
            optimiser.state[weight]["exp_avg"].numpy(), rel=1e-2, abs=1e-4
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-2, 2, (3,)),
        spaces.Discrete(40),
        spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.MultiDiscrete([3, 20])]),
    ],
)
def test_the_two_backends_agree_and_share_checkpoints(space, layer_norm, device):
    task, rng = Task(space, spaces.Discrete(3)), np.random.default_rng(0)
    config = DqnConfig(net_arch=[8, 8], max_grad_norm=1.0, layer_norm=layer_norm, dueling=False)
    normalizer = Normalizer(task.observations.n_numbers)
    normalizer.update(batch(task, rng, 9).numbers)
    compiled = build_network(task, config, 6, normalizer, rng)
    by_torch = TorchNetwork(task, config, [8, 8, 3], normalizer, device, 1, rng)
    by_torch.load_state_dict(compiled.state_dict())
    for step in range(12):
        inputs, gradient = batch(task, rng, 6), rng.normal(size=(6, 3)).astype(np.float32)
        for network in (compiled, by_torch):
            network.values_to_learn(inputs)
            network.step(gradient, 0.01 / (1 + step))
            network.move_target(0.2)
    inputs = batch(task, rng, 50)
    for _ in range(2):
        for target in (False, True):
            assert compiled.values(inputs, target) == pytest.approx(by_torch.values(inputs, target), abs=2e-4)
        compiled.load_state_dict(by_torch.state_dict())
    assert np.abs(compiled.values(inputs, True) - compiled.values(inputs, False)).max() > 1e-3


@pytest.mark.parametrize("device", DEVICES)
def test_the_pixel_update_agrees_with_a_plain_torch_module(device):
    task, rng = Task(spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Discrete(2)), np.random.default_rng(0)
    config = DqnConfig(precision="float32", device=device, dueling=False, layer_norm=False, max_grad_norm=0.5)
    network = build_network(task, config, 4, Normalizer(0), rng)
    weights = {
        name: torch.tensor(value, requires_grad=True)
        for name, value in network.state_dict()["online"].items()
    }
    optimiser = torch.optim.Adam(weights.values(), 1e-4)
    for _ in range(8):
        inputs, gradient = batch(task, rng, 4), rng.normal(size=(4, 2)).astype(np.float32)
        x = torch.tensor(inputs.images[0]).permute(0, 3, 1, 2) / 255
        for layer, stride in ((0, 4), (2, 2)):
            x = torch.conv2d(
                x, weights[f"towers.0.{layer}.weight"], weights[f"towers.0.{layer}.bias"], stride
            ).relu()
        x = (x.permute(0, 2, 3, 1).flatten(1) @ weights["weight0"] + weights["bias0"]).relu() @ weights[
            "weight1"
        ] + weights["bias1"]
        assert network.values_to_learn(inputs) == pytest.approx(
            x.detach().numpy(), abs=1e-3 if device == "cuda" else 1e-5
        )
        optimiser.zero_grad()
        x.backward(torch.tensor(gradient))
        torch.nn.utils.clip_grad_norm_(weights.values(), 0.5)
        optimiser.step()
        network.step(gradient, 1e-4)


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
    assert loaded.state_dict()["image_axes"] == axes
    assert rlplug.evaluate(loaded, BrightSide(shape), episodes=20).mean_return == 1


def test_an_image_and_other_parts_are_combined():
    space = spaces.Dict(
        view=spaces.Box(0, 255, (20, 20, 1), np.uint8), cell=spaces.Discrete(2), speed=spaces.Box(0, 1, (1,))
    )
    agent = rlplug.train(env=Scripted(space), agent=quick("dqn"), steps=64).agent
    obs = {"view": np.zeros((20, 20, 1), np.uint8), "cell": 0, "speed": np.zeros(1)}
    for change in ({"view": obs["view"] + 200}, {"cell": 1}, {"speed": np.ones(1)}):
        assert not same(agent.q_values(obs), agent.q_values(obs | change))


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
    settings = {"env": Scripted(spaces.Discrete(100_000)), "agent": quick("dqn"), "steps": 200}
    before, after = rlplug.make_agent(**settings), rlplug.train(**settings).agent
    tables = [agent.state_dict()["network"]["online"]["table"] for agent in (before, after)]
    assert 0 < (tables[0] != tables[1]).any(axis=1).sum() <= 200


def test_training_on_a_device_that_is_not_there_is_refused():
    with pytest.raises(RlplugError, match="no such device"):
        rlplug.train(env="CartPole-v1", agent={"name": "dqn", "device": "cuda:99"})
