"""The set network, held to autograd, and the buffers that store sets."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlplug import RlplugError, Task, Transition, nn
from rlplug.spaces.sets import MAX_ROWS, Table

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
BACKENDS = {
    "compiled": {"device": "cpu"},
    "cpu": {"device": "cpu", "compiled": False},
    "cuda": {"device": "cuda"},
}
ROW = spaces.Box(-9, 9, (3,))
JOBS = spaces.Sequence(ROW, stack=True)
SHOP = spaces.Dict(jobs=JOBS, clock=spaces.Box(0, 9, (2,)), shift=spaces.Discrete(3))
PICKS = spaces.Discrete(6)


def build(task, n_outputs, backend="compiled", **options):
    options = {"net_arch": [12], "row_arch": [10, 9], **BACKENDS[backend], **options}
    return nn.Network(task, n_outputs, np.random.default_rng(0), **options)


def rows(rng, count):
    return rng.normal(1, 2, (count, 3)).astype(np.float32)


def shop(rng, count):
    return {"jobs": rows(rng, count), "clock": rng.random(2, np.float32), "shift": int(rng.integers(3))}


def by_autograd(network, weights, obs, extra, per_action):
    """The network written out for one observation."""

    def mlp(prefix, x, depth):
        for layer in range(depth):
            if layer:
                x = x.tanh() if network.options.activation == "tanh" else x.relu()
                x = x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() if network.options.layer_norm else x
            x = x @ weights[f"{prefix}weight{layer}"] + weights[f"{prefix}bias{layer}"]
        return x

    count, normalizer = len(obs["jobs"]), network.normalizer
    jobs = torch.tensor(normalizer.rows(obs["jobs"]) if count else np.zeros((1, 3))).double()
    context = torch.tensor([np.log1p(count), *normalizer(obs["clock"]), *np.eye(3)[obs["shift"]]])
    context = torch.cat([context, extra])
    encoded = mlp("row_", torch.cat([jobs, context.expand(len(jobs), -1)], 1), 2).relu()
    head = mlp("", torch.cat([encoded.mean(0), encoded.max(0).values, context]), 2)
    queries = head[: 10 * per_action].reshape(per_action, 10)
    scores = (encoded @ queries[:, :9].T + queries[:, 9]).flatten()
    return torch.cat([scores, torch.zeros((6 - len(jobs)) * per_action), head[10 * per_action :]])


@pytest.mark.parametrize("backend", ["compiled", "cpu", CUDA])
@pytest.mark.parametrize(
    ("per_action", "n_pooled", "options"),
    [(1, 0, {}), (0, 2, {"layer_norm": False}), (2, 3, {"activation": "tanh"})],
)
def test_gradients_equal_autograds(backend, per_action, n_pooled, options):
    rng = np.random.default_rng(1)
    network = build(
        Task(SHOP, PICKS), 6 * per_action + n_pooled, backend, per_action=per_action, n_extra=2, **options
    )
    network.normalizer.update(rng.random((9, 2)))
    network.normalizer.rows.update(rows(rng, 9) / 3)
    observations = [shop(rng, count) for count in (3, 0, 6, 1, 0, 4)]
    observations[-1]["jobs"][:2] = observations[-1]["jobs"][2:]  # equal rows tie for the maximum
    extra = torch.tensor(rng.normal(size=(6, 2)), requires_grad=True)
    weights = {name: torch.tensor(w).double().requires_grad_() for name, w in network.weights().items()}
    wanted = torch.stack(
        [by_autograd(network, weights, *pair, per_action) for pair in zip(observations, extra)]
    )
    gradient = rng.normal(size=wanted.shape)
    wanted.backward(torch.tensor(gradient))

    outputs = network.forward(observations, extra.detach().numpy())
    grad_extra = network.backward(gradient, extra=True)
    optimiser = nn.Optimiser([network], betas=(0, 0))  # so that Adam's first moment is the gradient
    optimiser.step(0)
    np.testing.assert_allclose(outputs, wanted.detach(), atol=1e-4)
    np.testing.assert_allclose(grad_extra, extra.grad, atol=1e-4)
    found = optimiser.state_dict()["resume"][0]["mean"]
    assert found.keys() == weights.keys()
    for name, weight in weights.items():
        np.testing.assert_allclose(found[name], weight.grad, atol=3e-4, err_msg=name)


@pytest.mark.parametrize("backend", ["compiled", "cpu", CUDA])
def test_shuffling_more_rows_than_actions_permutes_the_scores(backend):
    rng = np.random.default_rng(2)
    network, jobs, order = (
        build(Task(JOBS, PICKS), 7, backend, per_action=1),
        rows(rng, 15),
        rng.permutation(15),
    )
    [plain], [shuffled] = network([jobs]), nn.Target(network).one(jobs[order])
    assert np.ptp(plain[:15]) > 0.01
    np.testing.assert_allclose(shuffled, [*plain[order], plain[15]], atol=1e-5)
    with pytest.raises(RlplugError, match="more rows than there are actions"):
        network.forward([jobs])


def test_padding_changes_nothing_wherever_it_stands():
    jobs, places = rows(np.random.default_rng(3), 3), [0, 2, 5]
    table, flags = np.full((6, 3), -1, np.float32), np.isin(range(6), places)
    table[places] = jobs
    box = spaces.Box(-9, 9, (6, 3))
    [wanted] = build(Task(JOBS, PICKS), 6)([jobs])
    by_value = build(Task(box, PICKS), 6, network="set", padding=-1)([table])
    flagged = Task(spaces.Dict(jobs=box, real=spaces.MultiBinary(6)), PICKS)
    by_flags = build(flagged, 6, network="set", padding="real")([{"jobs": table, "real": flags}])
    for [outputs] in (by_value, by_flags):
        np.testing.assert_array_equal(outputs[places], wanted[:3])
    # Without a declaration, every row counts.
    assert build(Task(box, PICKS), 6, network="set")([table]).all()


def fill(replay, observations):
    for obs, next_obs in pairwise(observations):
        step = {"action": 0, "action_index": 0, "reward": 0.0, "terminated": False, "truncated": False}
        replay.add(Transition(obs=obs, next_obs=next_obs, **step))


def test_a_replay_gives_back_the_rows_and_their_masks():
    rng, task = np.random.default_rng(4), Task(JOBS, PICKS)
    observations, network = [rows(rng, count) for count in (2, 6, 0, 1, 4)], build(task, 6)
    replay = nn.Replay(task, 10, rng, gamma=0.9, normalizer=network.normalizer)
    fill(replay, observations)
    batch = replay.take([3, 1, 0])
    np.testing.assert_array_equal(network(batch.next_obs), network([observations[i] for i in (4, 2, 1)]))
    assert batch.mask.sum(axis=1).tolist() == [1, 6, 2]
    assert batch.next_mask.sum(axis=1).tolist() == [4, 1, 6]
    np.testing.assert_allclose(network.normalizer.rows.affine[0], np.vstack(observations).mean(0), rtol=1e-5)


def test_a_replay_stores_no_padding():
    def stored_bytes(most):
        task = Task(spaces.Box(-9, 9, (most, 3)), spaces.Discrete(most), table=Table(padding=0))
        replay, tables = nn.Replay(task, 50, rng, gamma=0.9), np.zeros((20, most, 3), np.float32)
        tables[:, :4] = rng.random((20, 4, 3))
        fill(replay, [*tables])
        state = replay.state_dict()["resume"]
        parts = [state, state["observations"], *state["observations"]["sets"]]
        return sum(value.nbytes for part in parts for value in part.values() if isinstance(value, np.ndarray))

    rng = np.random.default_rng(5)
    assert stored_bytes(1000) == stored_bytes(4) > 20 * 4 * 3 * 4


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (JOBS, {"network": "mlp"}, "only a set network"),
        (JOBS, {"padding": 0}, "padding are for a Box"),
        (JOBS, {"n_outputs": 12}, "per_action"),
        (spaces.Dict(a=JOBS, b=JOBS), {}, "a second set"),
        (spaces.Dict(a=JOBS, b=spaces.Box(0, 255, (36, 36), np.uint8)), {}, "is an image"),
        (ROW, {"network": "set"}, "needs a Sequence of Boxes or one Box"),
        (spaces.Dict(a=spaces.Box(0, 1, (6, 2)), b=spaces.Box(0, 1, (6, 2))), {"network": "set"}, "set_key"),
        (spaces.Box(0, 1, (6, 2)), {"network": "set", "padding": "real"}, "a flag for each row"),
        (spaces.Box(0, 1, (5, 2)), {"network": "set"}, "picks_row: false"),
        (spaces.Box(0, 1, (MAX_ROWS + 1, 2)), {"network": "set"}, "limit for a set is 4,096"),
    ],
)
def test_what_cannot_be_a_set_is_refused(space, options, message):
    with pytest.raises(RlplugError, match=message):
        build(Task(space, PICKS), **{"n_outputs": 6} | options)
