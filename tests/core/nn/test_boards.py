"""The board network, held to a convolution that is written out cell by cell."""

import copy
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import Scripted, same_agents
from rlplug import RlplugError, Task, nn
from rlplug.authoring.sameness import same

PICTURE = spaces.Box(0, 255, (7, 7, 3), np.uint8)
MIXED = spaces.Dict(
    a_speed=spaces.Box(-1, 1, (2,)),
    codes=spaces.MultiDiscrete(np.full((3, 4), 3), start=np.full((3, 4), -1)),
    heights=spaces.Box(-2, 3, (2, 5, 6), np.float64),
    turn=spaces.Discrete(3),
    walls=spaces.Box(0, 1, (14, 13, 2), bool),
)
# For each space: each board's key, the way to (height, width, channels), its levels' values and its centres.
BOARDS = [
    (PICTURE, [(None, (0, 1, 2), [*range(17), 32, 64, 128, 256], range(1, 6), range(1, 6))]),
    (
        MIXED,
        [
            ("walls", (0, 1, 2), [0, 1], range(1, 14, 2), range(1, 13, 2)),
            ("heights", (1, 2, 0), range(-2, 4), range(5), range(1, 5)),
            ("codes", (0, 1, 2), [-1, 0, 1], range(3), range(4)),
        ],
    ),
]


def build(space, **options):
    task = Task(space, spaces.Discrete(2))
    if space is MIXED:  # floats are convolved only where they are named
        options["grids"] = [f"obs[{key!r}]" for key in ("walls", "heights", "codes")]
    return nn.Network(task, 3, np.random.default_rng(0), **{"net_arch": [12], "device": "cpu", **options})


def samples(space, count, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def close(ours, truth):
    truth = truth.detach().numpy() if isinstance(truth, torch.Tensor) else truth
    np.testing.assert_allclose(ours, truth, rtol=0, atol=2e-4 * max(1, np.abs(truth).max()))


def written_out(weights, boards, obs, numbers, extra):
    parts = [torch.tensor(numbers).double()]
    for index, (key, axes, knots, rows, columns) in enumerate(boards):
        grid = np.atleast_3d(obs[key] if key else obs).transpose(axes).astype(float)
        if max(knots) > 64:
            grid, knots = np.where(grid > 16, 12 + np.log2(np.maximum(grid, 1)), grid), range(len(knots))
        planes = [np.interp(grid, knots, np.equal(knots, knot)) for knot in knots if knot]
        planes = np.stack(planes, -1).reshape(*grid.shape[:2], -1)
        padded = torch.tensor(np.pad(planes, [(1, 1), (1, 1), (0, 0)]))
        for y in rows:
            for x in columns:
                sums = torch.einsum("yxp,pyxf->f", padded[y : y + 3, x : x + 3], weights[f"filters{index}"])
                parts.append((sums + weights[f"filter_bias{index}"]).relu())
    x = torch.cat([*parts, extra]) @ weights["weight0"] + weights["bias0"]
    if "table" in weights:
        ones = [*(obs["codes"].ravel() + 1 + 3 * np.arange(12)), 36 + obs["turn"]]
        x = x + weights["table"][ones].sum(0)
    x = x.relu()
    return x / (x.square().mean() + 1e-5).sqrt() @ weights["weight1"] + weights["bias1"]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(("space", "boards"), BOARDS)
def test_outputs_and_gradients_equal_autograds(space, boards, compiled):
    network, rng = build(space, n_extra=2, compiled=compiled, layer_norm=True), np.random.default_rng(0)
    assert network.backend == ("compiled" if compiled else "torch on cpu")
    state = network.state_dict()
    state["weights"]["filter_bias0"] += 0.1
    network.load_state_dict(state)
    weights = {
        name: torch.tensor(value).double().requires_grad_() for name, value in network.weights().items()
    }
    network.normalizer.update(rng.normal(1, 2, (9, network.normalizer.affine.shape[1])))
    shift, scale = network.normalizer.affine[:, :2]
    for rows in (3, 2):  # the second pass adds to the first
        observations, gradient = samples(space, rows, rows), rng.normal(size=(rows, 3))
        extra = torch.tensor(rng.normal(size=(rows, 2)), requires_grad=True)
        numbers = [(obs["a_speed"] - shift) * scale if space is MIXED else [] for obs in observations]
        truth = torch.stack([written_out(weights, boards, *row) for row in zip(observations, numbers, extra)])
        truth.backward(torch.tensor(gradient))
        close(network.forward(observations, extra.detach().numpy()), truth)
        network(samples(space, rows, 9), np.ones((rows, 2)))  # which must not disturb the kept pass
        close(network.backward(2 * gradient, weights=False, extra=True), 2 * extra.grad)
        close(network.backward(gradient, extra=True), extra.grad)
    optimiser = nn.Optimiser([network], betas=(0, 0))  # so Adam's first moment is the gradient
    optimiser.step(0)
    found = optimiser.state_dict()["resume"][0]["mean"]
    assert found.keys() == weights.keys()
    for name, grad in found.items():
        close(grad, weights[name].grad)


def learner(space, **options):
    network = build(space, **options)
    return network, nn.Target(network), nn.Optimiser([network], 1.0)


def train(space, network, target, optimiser, steps):
    for step in steps:
        network.forward(samples(space, 4, step))
        network.backward(np.random.default_rng(step).normal(size=(4, 3)))
        optimiser.step(1e-3)
        target.follow(0.3)


def test_the_back_ends_agree_and_share_checkpoints():
    observations = samples(MIXED, 5, 99)
    observations[0]["heights"][0, :2, 0] = 7.5, -3  # outside their bounds
    sides = [learner(MIXED, compiled=compiled) for compiled in (True, False)]
    for steps in (range(3), range(3, 6)):
        for side in sides:
            train(MIXED, *side, steps)
        for ours, theirs in zip(sides[0][:2], sides[1][:2]):
            close(ours(observations), theirs(observations))
            close(ours.one(observations[0]), theirs.one(observations[0]))
        states = [[part.state_dict() for part in side] for side in sides]
        sides = [learner(MIXED, compiled=compiled) for compiled in (True, False)]
        for side, others in zip(sides, states[::-1]):
            for part, state in zip(side, others):
                part.load_state_dict(state)
    assert np.abs(sides[0][0](observations) - sides[0][1](observations)).max() > 1e-3


def test_a_deep_copy_learns_apart_from_its_original():
    original, obs = learner(MIXED), samples(MIXED, 1)[0]
    train(MIXED, *original, range(1))
    before, twin = original[0].one(obs).copy(), copy.deepcopy(original)
    train(MIXED, *twin, range(1, 3))
    assert same(original[0].one(obs), before)
    train(MIXED, *original, range(1, 3))
    assert same([part.one(obs) for part in original[:2]], [part.one(obs) for part in twin[:2]])


def test_values_outside_the_bounds_are_told_apart_and_nan_shows():
    network = build(spaces.Box(0, 1, (4, 4, 1)))
    outputs = network([np.full((4, 4, 1), value) for value in (-1, 0, 1, 2, 1e30, math.nan)])
    assert len({row.tobytes() for row in outputs[:4]}) == 4
    assert np.isnan(outputs[5]).all()


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (PICTURE, "board"),
        (spaces.MultiBinary((6, 7, 2)), "board"),
        (spaces.Box(0, 2**31, (4, 4), np.int64), "mlp"),
        (spaces.Box(0, 3, (10, 10), np.int64), "board"),
        (spaces.Box(0, 3, (10, 10)), "mlp"),
        (spaces.Box(0, 500, (3, 4, 2)), "mlp"),
        (spaces.Box(0, 1, (4, 20, 20, 3), bool), "board"),
        (spaces.Box(-1, 1, (5, 5)), "mlp"),
        (spaces.Box(-np.inf, np.inf, (5, 5, 2)), "mlp"),
        (spaces.Box(0, 9, (2, 30), np.int64), "mlp"),
        (spaces.Box(0, 255, (32, 32, 3), np.uint8), "small-cnn"),
        (spaces.Tuple([PICTURE, spaces.Box(0, 255, (84, 84), np.uint8)]), "large-cnn"),
    ],
)
def test_auto_gives_small_grids_the_board_network(space, kind):
    assert nn.Network.kind(Task(space, spaces.Discrete(2)), nn.NetworkOptions()) == kind


def test_bad_arguments_are_named():
    network = build(PICTURE)
    network.one(samples(PICTURE, 1)[0])
    for call, message in [
        (lambda: build(spaces.Box(0, 1, (9,)), network="board"), "needs a grid"),
        (lambda: network.one(np.zeros((5, 5, 3))), "observations of Box"),
        (lambda: network.load_state_dict(build(PICTURE, boards=False).state_dict()), "boards to false"),
    ]:
        with pytest.raises(RlplugError, match=message):
            call()


class Neighbours(Scripted):
    """Among clutter, pays for saying whether a 4 or a 5 stands to the right of the only 9."""

    def __init__(self):
        super().__init__(spaces.Box(0, 255, (6, 6, 1), np.uint8))

    def reset(self, **arguments):
        super().reset(**arguments)
        self.board = self.np_random.choice(np.uint8([0, 0, 3, 4, 5, 6]), (6, 6, 1))
        y, x, self.answer = self.np_random.integers([6, 5, 2])
        self.board[y, x : x + 2, 0] = 9, 4 + self.answer
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.answer), True, False, {}


def test_dqn_learns_a_pattern_of_codes_wherever_it_stands():
    run = rlplug.train(
        env=Neighbours(), agent={"name": "dqn", "train_freq": 2}, steps=6000, eval_episodes=200
    )
    assert run.summary["backend"] == "compiled"
    assert run.summary["mean_return"] > 0.9


def test_a_run_resumes_exactly():
    agent = {"name": "dqn", "net_arch": [8], "learning_rate": 1e-3, "learning_starts": 20}
    settings = {"agent": agent, "exploration": {"name": "epsilon-greedy", "epsilon": 0.3}, "eval_episodes": 0}
    whole = rlplug.train(env=Scripted(MIXED), steps=120, **settings)
    rlplug.train(env=Scripted(MIXED), steps=120, stop_at=40, out="run", **settings)
    assert same_agents(rlplug.resume("run", env=Scripted(MIXED)), whole)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("space", [MIXED, MIXED["a_speed"]])
def test_shrinking_the_inputs_touches_only_the_numbers_weights(space, compiled):
    network = build(space, n_extra=1, compiled=compiled)
    expected = network.weights()
    expected["weight0"][:2] /= 2
    network.shrink_inputs(0.5)
    assert same(network.weights(), expected)


def test_a_run_from_before_the_board_network_keeps_its_own():
    agent = {"name": "dqn", "net_arch": [8], "boards": False}
    run = rlplug.train(env=Scripted(PICTURE), agent=agent, steps=40, eval_episodes=0, out="run")
    record = json.loads(Path("run/run.json").read_text())
    del record["config"]["agent"]["boards"]
    record["config"]["agent"]["network"], record["format"] = "auto", 2
    Path("run/run.json").write_text(json.dumps(record))
    obs = samples(PICTURE, 1)[0]
    assert same(rlplug.load("run").agent.q_values(obs), run.agent.q_values(obs))
    assert "filters0" not in rlplug.resume("run", steps=60, env=Scripted(PICTURE)).agent.network.weights()
