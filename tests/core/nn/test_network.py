"""Networks, their optimiser and their target networks, held to autograd and torch's Adam."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers import python
from rlplug import RlplugError, Task, nn
from rlplug.authoring.sameness import same
from rlplug.nn.compiled.products import LANES, multiply, transpose

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
BACKENDS = {
    "compiled": {"device": "cpu"},
    "cpu": {"device": "cpu", "compiled": False},
    "cuda": {"device": "cuda"},
}
VECTOR = spaces.Box(-2, 2, (3,))
SPACES = [VECTOR, spaces.Discrete(40), spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.MultiDiscrete([3, 20])])]


def build(space=VECTOR, n_outputs=2, backend="compiled", **options):
    task = Task(
        space, spaces.Discrete(2), **({"lookup": options.pop("lookup")} if "lookup" in options else {})
    )
    options = {"net_arch": [8, 8], "precision": "float32", **BACKENDS[backend], **options}
    return task, nn.Network(task, n_outputs, np.random.default_rng(0), **options)


def observe(task, rng, rows):
    task.observation_space.seed(int(rng.integers(2**31)))
    return [task.observation_space.sample() for _ in range(rows)]


def leaves_of(network):
    return {
        name: torch.tensor(value, dtype=torch.float64, requires_grad=True)
        for name, value in network.weights().items()
    }


def by_autograd(task, network, weights, observations, extra):
    """The MLP written out, over `task.features`."""
    n_numbers, options = task.observations.n_numbers, network.options
    features = np.array([task.features(obs) for obs in observations])
    numbers = network.normalizer(features[:, :n_numbers]) if network.normalizer else features[:, :n_numbers]
    x = torch.cat([torch.tensor(numbers).double(), extra], dim=1) @ weights["weight0"] + weights["bias0"]
    if "table" in weights:
        x = x + torch.tensor(features[:, n_numbers:]).double() @ weights["table"]
    for layer in range(1, len(options.net_arch) + 1):
        x = x.tanh() if options.activation == "tanh" else x.relu()
        if options.layer_norm:
            x = x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt()
        x = x @ weights[f"weight{layer}"] + weights[f"bias{layer}"]
    return x


def gradients_of(network):
    """With no memory, Adam's first moment is the gradient."""
    optimiser = nn.Optimiser([network], betas=(0, 0))
    optimiser.step(0)
    return optimiser.state_dict()["resume"][0]["mean"]


def close(ours, truth, tolerance=2e-4):
    truth = truth.detach().numpy() if isinstance(truth, torch.Tensor) else truth
    np.testing.assert_allclose(ours, truth, rtol=0, atol=tolerance * max(1, np.abs(truth).max(initial=0)))


@example(1, 5, 19, False)
@given(st.integers(1, 30), st.integers(0, 40), st.integers(1, 9), st.booleans())
def test_tiled_products_equal_numpys(rows, depth, vectors, transposed):
    rng = np.random.default_rng(0)
    a, b = rng.random((rows, depth), np.float32), rng.random((depth, vectors * LANES), np.float32)
    c = np.full((rows + 1, vectors * LANES), np.nan, np.float32)
    multiply(a.T.copy() if transposed else a, transposed, b, c[:-1])
    close(c[:-1], a @ b, 1e-6)
    assert np.isnan(c[-1]).all()
    square = rng.random((2 * LANES, vectors * LANES), np.float32)
    transpose(square, flipped := np.empty(square.shape[::-1], np.float32))
    assert same(flipped, square.T)


@pytest.mark.parametrize("backend", ["compiled", "cpu", CUDA])
@settings(max_examples=40)
@given(
    space=st.sampled_from(SPACES),
    hidden=st.lists(st.integers(2, 80), max_size=3),
    n_outputs=st.integers(1, 20),
    n_extra=st.integers(0, 3),
    rows=st.integers(1, 21),
    activation=st.sampled_from(["relu", "tanh"]),
    layer_norm=st.booleans(),
    normalize=st.booleans(),
    passes=st.integers(1, 2),
)
def test_every_gradient_equals_autograds(backend, space, hidden, n_outputs, n_extra, rows, passes, **options):
    task, network = build(space, n_outputs, backend, net_arch=hidden, n_extra=n_extra, **options)
    rng, weights = np.random.default_rng(0), leaves_of(network)
    if network.normalizer:
        network.normalizer.update(rng.normal(size=(9, task.observations.n_numbers)))
    for size in range(rows, rows + passes):
        observations, extra = (
            observe(task, rng, size),
            torch.tensor(rng.normal(0, 3, (size, n_extra)), requires_grad=True),
        )
        given_extra, gradient = (
            extra.detach().numpy() if n_extra else None,
            rng.normal(size=(size, n_outputs)),
        )
        truth = by_autograd(task, network, weights, observations, extra)
        truth.backward(torch.tensor(gradient))
        close(network.forward(observations, given_extra), truth)
        network(observe(task, rng, size), given_extra)  # which must not disturb the kept pass
        by_extra = network.backward(gradient, extra=bool(n_extra))
        if n_extra:
            close(by_extra, extra.grad)
            close(network.backward(2 * gradient, weights=False, extra=True), 2 * extra.grad)
        else:
            close(network.one(observations[0]), truth[:1])
    for name, found in gradients_of(network).items():
        close(found, weights[name].grad)


def test_products_that_go_to_blas_give_autograds_gradient():
    task, network = build(net_arch=[260, 250], n_extra=1, threads=2, activation="tanh")
    rng, weights = np.random.default_rng(0), leaves_of(network)
    observations, extra, gradient = (
        observe(task, rng, 70),
        torch.ones(70, 1).double().requires_grad_(),
        rng.normal(size=(70, 2)),
    )
    truth = by_autograd(task, network, weights, observations, extra)
    truth.backward(torch.tensor(gradient))
    close(network.forward(observations, np.ones((70, 1))), truth)
    close(network.backward(gradient, extra=True), extra.grad)
    for name, found in gradients_of(network).items():
        close(found, weights[name].grad)


def test_the_compiled_tanh_is_accurate_everywhere():
    _, network = build(
        spaces.Box(-99, 99, (1,)), 1, net_arch=[1], activation="tanh", layer_norm=False, normalize=False
    )
    identity = {"weight0": [[1]], "bias0": [0], "weight1": [[1]], "bias1": [0]}
    network.load_state_dict({"weights": identity})
    x = np.float32([*np.linspace(-12, 12, 4001), 1e30, -1e30])[:, None]
    close(network(x), np.tanh(x), 1e-6)
    assert np.isnan(network([[np.nan]]))


@pytest.mark.parametrize("backend", ["cpu", CUDA])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_the_gradients_through_convolutions_equal_autograds(backend, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    task, network = build(
        spaces.Box(0, 255, (3, 40, 40), dtype), 2, backend, net_arch=[16], n_extra=2, layer_norm=False
    )
    rng, weights, tolerance = (
        np.random.default_rng(0),
        leaves_of(network),
        5e-4,
    )
    for _ in range(6):  # past the calls after which a GPU replays a graph
        images, gradient = observe(task, rng, 4), rng.normal(size=(4, 2))
        x, extra = (
            torch.tensor(np.array(images)).double() / 255,
            torch.tensor(rng.normal(size=(4, 2)), requires_grad=True),
        )
        for layer, stride in ((0, 4), (2, 2)):
            x = torch.conv2d(
                x, weights[f"towers.0.{layer}.weight"], weights[f"towers.0.{layer}.bias"], stride
            ).relu()
        x = torch.cat([x.permute(0, 2, 3, 1).flatten(1), extra], dim=1)
        x = (x @ weights["weight0"] + weights["bias0"]).relu() @ weights["weight1"] + weights["bias1"]
        x.backward(torch.tensor(gradient))
        close(network.forward(images, extra.detach().numpy()), x, tolerance)
        close(network.backward(gradient, extra=True), extra.grad, tolerance)
    for name, found in gradients_of(network).items():
        close(found, weights[name].grad, tolerance)


@pytest.mark.parametrize("backend", ["compiled", "cpu", CUDA])
@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_the_optimiser_is_torchs_adam_over_networks_and_parameters(backend, max_norm):
    (task, first), (_, second) = build(backend=backend), build(net_arch=[5], activation="tanh")
    loose, rng = nn.Parameter([[1.0, -2.0]]), np.random.default_rng(0)
    optimiser = nn.Optimiser([first, second, loose], max_norm, betas=(0.8, 0.99), epsilon=1e-5)
    weights = [
        leaves_of(first),
        leaves_of(second),
        {"value": torch.tensor(loose.value).double().requires_grad_()},
    ]
    tensors = [tensor for named in weights for tensor in named.values()]
    truth = torch.optim.Adam(tensors, 0.01, betas=(0.8, 0.99), eps=1e-5)
    for step in range(8):
        truth.zero_grad()
        for network, named in zip(
            [first, second] if step % 3 else [first], weights
        ):  # the second sits some out
            observations, gradient = observe(task, rng, 5), rng.normal(size=(5, 2))
            by_autograd(task, network, named, observations, torch.zeros(5, 0)).backward(
                torch.tensor(gradient)
            )
            network.forward(observations)
            network.backward(gradient)
        (weights[2]["value"] ** 2).sum().backward()
        loose.backward(loose.value)
        loose.backward(loose.value)
        torch.nn.utils.clip_grad_norm_(tensors, max_norm or np.inf)
        truth.step()
        optimiser.step(0.01)
    for ours, named in zip([first.weights(), second.weights(), loose.state_dict()], weights):
        for name, tensor in named.items():
            close(ours[name], tensor)


def train(task, network, target, optimiser, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        network.forward(observe(task, rng, 6))
        network.backward(rng.normal(size=(6, 2)))
        optimiser.step(0.01 / (1 + step))
        target.follow([0.2, 0.05, 1, 0, 0.3][step % 5])


def learner(*arguments, **options):
    task, network = build(*arguments, **options)
    return task, network, nn.Target(network), nn.Optimiser([network], 1.0)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("space", SPACES)
def test_the_two_back_ends_agree_and_share_checkpoints(space, layer_norm, device):
    sides = [learner(space, 2, backend, layer_norm=layer_norm) for backend in ("compiled", device)]
    assert [side[1].backend for side in sides] == ["compiled", f"torch on {device}"]
    observations = observe(sides[0][0], np.random.default_rng(0), 50)
    for steps in (range(6), range(6, 12)):
        for side in sides:
            train(*side, steps)
        for ours, theirs in zip(sides[0][1:3], sides[1][1:3]):
            close(ours(observations), theirs(observations))
        states = [[part.state_dict() for part in side[1:]] for side in sides]
        sides = [learner(space, 2, backend, layer_norm=layer_norm) for backend in ("compiled", device)]
        for side, others in zip(sides, states[::-1]):
            for part, state in zip(side[1:], others):
                part.load_state_dict(state)
    assert np.abs(sides[0][1](observations) - sides[0][2](observations)).max() > 1e-3


@pytest.mark.parametrize("backend", ["compiled", "cpu"])
def test_each_target_is_the_moving_average_of_the_weights(backend):
    task, network, target, optimiser = learner(SPACES[2], 2, backend)
    other, averages = nn.Target(network), [network.weights(), network.weights()]
    for step in range(9):
        train(task, network, target, optimiser, [step])
        other.follow(0.1)
        for average, tau in zip(averages, ([0.2, 0.05, 1, 0, 0.3][step % 5], 0.1)):
            for name, value in network.weights().items():
                average[name] += tau * (value - average[name])
    for follower, average in zip((target, other), averages):
        for name, value in follower.weights().items():
            close(value, average[name], 1e-6)


@pytest.mark.parametrize("backend", ["compiled", "cpu"])
def test_a_deep_copy_learns_apart_from_its_original(backend):
    original = learner(SPACES[2], 2, backend)
    task, network = original[:2]
    train(*original, range(2))
    obs = observe(task, np.random.default_rng(0), 1)[0]
    before, twin = network.one(obs).copy(), copy.deepcopy(original)
    train(*twin, range(2, 4))
    assert same(network.one(obs), before)
    train(*original, range(2, 4))
    assert same([part.one(obs) for part in original[1:3]], [part.one(obs) for part in twin[1:3]])


def test_output_scale_shrinks_the_first_outputs():
    task, plain = build()
    observations = observe(task, np.random.default_rng(0), 3)
    close(100 * build(output_scale=0.01)[1](observations), plain(observations), 1e-5)


@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_a_users_module_and_its_dropout_are_seeded_by_the_generator_alone(backend):
    def module(shape, n_outputs):
        return torch.nn.Sequential(
            torch.nn.Linear(shape[0], 32), torch.nn.Dropout(), torch.nn.Linear(32, n_outputs)
        )

    def passes(torch_seed):
        before = torch.manual_seed(torch_seed).get_state()
        _, network = build(VECTOR, 2, backend, network="mine", n_extra=1, lookup=lambda kind, name: module)
        arguments = [np.ones(3)], [[1.0]]
        outputs = [
            network(*arguments),
            network(*arguments),
            network.forward(*arguments),
            network.forward(*arguments),
        ]
        assert torch.equal(before, torch.get_rng_state())
        return outputs

    outputs = passes(1)
    assert same(outputs, passes(2))
    assert [same(outputs[0], outputs[1]), same(outputs[2], outputs[3])] == [True, False]


@pytest.mark.parametrize("backend", ["compiled", "cpu"])
def test_bad_arguments_are_named(backend):
    _, network, target, optimiser = learner(VECTOR, 2, backend)
    critic, coded, obs = (
        build(VECTOR, 1, backend, n_extra=2)[1],
        build(SPACES[1], 2, backend)[1],
        [np.zeros(3)],
    )
    network.one(obs[0])
    outside = nn.Inputs(np.zeros((1, 0)), np.array([[40]]), [])
    for call, message in [
        (lambda: network.backward([[1, 1]]), "needs a call of forward"),
        (lambda: optimiser.step(0.1), "no gradient"),
        (lambda: network(obs[0]), "a list of one or more observations"),
        (lambda: network([]), "a list of one or more observations"),
        (lambda: network.one(np.zeros(1)), "observations of Box"),
        (lambda: network(outside), "observations of Box"),
        (lambda: coded(outside), "outside the network's space"),
        (lambda: coded.one(40), "not in its space"),
        (lambda: critic(obs), "takes 2 extra inputs"),
        (lambda: critic(obs, [[1, 2, 3]]), r"should have shape \(1, 2\)"),
        (lambda: network.backward(network.forward(obs)[0]), r"should have shape \(1, 2\)"),
        (lambda: network.backward(network.forward(obs), extra=True), "no extra inputs"),
        (lambda: [network.backward(network.forward(obs)), optimiser.step(-1)], "learning_rate"),
        (lambda: [optimiser.step(0.1), network.backward([[1, 1]])], "since the weights last changed"),
        (lambda: target.follow(2), "tau"),
        (lambda: nn.Optimiser([target]), "networks and parameters"),
        (lambda: nn.Parameter([1, 2]).backward([1]), "should have shape"),
        (lambda: build(net_arc=[3]), "Did you mean net_arch"),
        (lambda: build(network="small-cnn"), "needs an image"),
        (lambda: build(normalizer=nn.Normalizer(4)), "is for 4 numbers"),
    ]:
        with pytest.raises(RlplugError, match=message):
            call()
    with pytest.raises(ValueError, match="the saved weight0 has shape"):
        critic.load_state_dict(network.state_dict())


def test_an_mlp_needs_neither_torch_nor_a_compiler():
    script = """
import sys, rlplug
for env in ("CartPole-v1", "Taxi-v4"):
    agent = {"name": "dqn", "net_arch": [4, 4], "batch_size": 2, "prioritized": True}
    print(rlplug.train(env=env, agent=agent, steps=40, eval_episodes=0).summary["updates"])
print("torch" in sys.modules)
"""
    assert python("-c", script, env={"NUMBA_DISABLE_JIT": "1"}).stdout.split() == ["9", "9", "False"]
