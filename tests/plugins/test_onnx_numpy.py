"""NumPy code as a policy: what its graph gives is held against NumPy itself."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import rlplug

X = spaces.Box(-3, 3, (2, 3, 4))
OBSERVATIONS = spaces.Dict(x=X, n=spaces.MultiDiscrete([4, 3, 2]), b=spaces.Box(0, 255, (3,), np.uint8))
W = np.random.default_rng(0).normal(size=(4, 5))


def agent_of(function, observations, actions):
    class Rule(rlplug.Agent):
        def learn(self, training):
            pass

        def act(self, obs, mask=None):
            return function(obs)

    return Rule(rlplug.Task(observations, actions), None)


def written(x, n, b):
    y = np.zeros_like(x)
    y[0, 1:] = x[1, :2]
    y[..., n[0]] += 2
    y[x < -1] = 7
    y[1, n[1:], 0] = [5, 6]
    total = np.ones(4)
    total += y[1, 2]
    return y * total


FORMULAS = {
    "arithmetic": lambda x, n, b: [x + W[:, 0], 2 - x, x * n[:, None], 1 / (4 + x), -x, abs(x) ** 1.5, x**2, x % 0.7],
    "whole numbers": lambda x, n, b: [(n - 5) // 2, (n - 5) % 3, b + b, b * np.uint8(3), b // 7, b / 255, n & 1, n**2],
    "functions": lambda x, n, b: [
        f(x / 4)
        for f in (np.exp, np.tanh, np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.arctanh,
                  np.arcsinh, np.log1p, np.expm1, np.sign, np.square, np.isfinite, np.isnan, np.isinf)
    ],
    "in float64": lambda x, n, b: [
        f(abs(x.astype(float)) + 0.1) for f in (np.sqrt, np.log, np.log2, np.log10, np.exp, np.tanh, np.sin, np.tan)
    ],
    "of two": lambda x, n, b: [np.hypot(x, 2), np.logaddexp(x[0], x[1]), np.maximum(x, 0), np.minimum(b, 99), *divmod(n, 2)],
    "rounding": lambda x, n, b: [np.floor(x), np.ceil(x), np.rint(x), np.trunc(x), x.round(1), x.astype(int), np.floor(n)],
    "logic": lambda x, n, b: [(x > 0) & (x <= 1), ~(n == 1) | (b >= 300), (n != 0) ^ (b < 9), np.where(x > 0, x > 1, x < -1)],
    "clipping": lambda x, n, b: [np.clip(x, -1, W[:, 0] ** 2), x.clip(max=0), np.clip(n, 1, 2), np.where(n, b, -1.5)],
    "sums": lambda x, n, b: [x.sum(), x.mean(axis=(0, 2)), x.prod(-1, keepdims=True), b.sum(), (x > 0).sum(1), x.cumsum(1)],
    "spreads": lambda x, n, b: [x.std(), x.var(1, ddof=1), np.linalg.norm(x, axis=2), np.count_nonzero(n), n.mean()],
    "extremes": lambda x, n, b: [x.max(), x.min(1), b.max(), x.argmax(), x.argmin(-1), n.argmax(), (x > 2).any(0), n.all()],
    "order": lambda x, n, b: [np.sort(x), x.argsort(1), np.sort(n), np.take_along_axis(x, x.argmax(1, keepdims=True), 1)],
    "products": lambda x, n, b: [x @ W, x[0, 0] @ W, W.T @ x[0, 0], x @ x[0, 0], n @ x, x @ x[0].T, np.dot(n, b), np.outer(n, b)],
    "einsum": lambda x, n, b: [np.einsum("abc,cd->da", x, W), np.multiply.outer(n, x[0])],
    "slices": lambda x, n, b: [x[1], x[:, ::-2], x[..., None, 1], x[[1, 0], :, [3, 1]], x[0, [True, False, True]], x[:0]],
    "symbolic indices": lambda x, n, b: [x[n[2]], x[:, n[1]], x[n[2], :, n], x[..., -1 - n[0]], x[0, np.arange(3), n]],
    "tables": lambda x, n, b: [np.take(W, n), np.take(W, n, axis=0), np.take(W, n, axis=1), W[n[0]]],
    "searches": lambda x, n, b: [np.searchsorted([0, 1, 1, 2, 9], n, side) for side in ("left", "right")]
    + [np.digitize(x, [-1, 0, 2]), np.searchsorted(np.sort(x[0, 0]), x[1])],
    "shapes": lambda x, n, b: [x.T, np.moveaxis(x, 0, -1), x.swapaxes(0, 1), x.transpose(1, 0, 2), x.reshape(-1, 6)[1]],
    "copies": lambda x, n, b: [np.tile(n, 2), np.repeat(x, 2, 1), np.flip(x, 1), np.roll(x, 1), *np.split(x, [1], axis=2)],
    "joins": lambda x, n, b: [np.concatenate([x[0], W.T]), np.stack([n, b], 1), np.array([[n[0], 1], [2.5, b[1]]]), np.append(n, 4)],
    "writing": lambda x, n, b: [written(x, n, b)],
    "branches": lambda x, n, b: [x[0] if x.sum() > 0 or n[0] == 2 else -x[1], [5, 7, 9][int(x[0, :, 0].argmax())], max(x[0, 0])],
}  # fmt: skip


@pytest.mark.parametrize("name", FORMULAS)
def test_a_graph_computes_what_numpy_does(name):
    def flat(obs):
        return np.concatenate([np.ravel(part) for part in FORMULAS[name](**obs)], dtype=np.float64)

    OBSERVATIONS.seed(0)
    batch = [OBSERVATIONS.sample() for _ in range(20)]
    expected = np.array([*map(flat, batch)])
    actions = spaces.Box(-np.inf, np.inf, expected.shape[1:], np.float64)
    rlplug.export(agent_of(flat, OBSERVATIONS, actions), "policy.onnx")
    inputs = {f"obs.{key}": np.array([obs[key] for obs in batch]) for key in OBSERVATIONS}
    found = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
