"""The toolkit's networks, on symbolic observations."""

import math
from typing import Any

import numpy as np

from rlplug.nn.network import Network, Target
from rlplug.nn.weights import NORM_FLOOR, other_columns
from rlplug.spaces.boards import Board
from rlplug.spaces.leaves import assemble
from rlplug.tracing import observations, sets
from rlplug.tracing.graph import Graph

_EMPTY = np.zeros(0, np.float32)


class TracedNetwork:
    """A network for symbolic observations. A built-in one is rebuilt from its weights, and torch converts a user's."""

    def __init__(self, network: Network | Target, graph: Graph) -> None:
        self._network, self._graph, self._coder = network, graph, network._coder
        self._original = network.network if isinstance(network, Target) else network
        self._module = getattr(network._function, "module", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)

    def __call__(self, obs: Any, extra: Any = None) -> Any:
        """Return the outputs (rows, n_outputs) for a list of observations and `extra` (rows, n_extra)."""
        graph, shape = self._graph, (len(obs), self._network.n_extra)
        if not graph.is_symbolic([obs, extra]):
            return self._network(obs, extra)
        extra = graph.numpy.array(np.zeros((shape[0], 0)) if extra is None else extra, np.float32)
        if extra.shape != shape:
            raise ValueError(f"extra should have shape {shape}, and has {extra.shape}")
        if self._coder.set:
            return np.stack([self._set_outputs(one, row) for one, row in zip(obs, extra)])
        parts = [[leaf.of(one) for leaf in self._coder.leaves] for one in obs]
        return np.stack(
            [graph.once(self._outputs, self._network, row, *own) for row, own in zip(extra, parts)]
        )

    forward = __call__

    def one(self, obs: Any) -> Any:
        return self([obs])

    def _outputs(self, network: Network | Target, extra: Any, *parts: Any) -> Any:
        obs = assemble(self._coder.space, iter(parts))
        if hasattr(self._module, "user"):
            return self._user_module(obs, extra)
        self._weights = network.weights()
        return self._built_in(obs, extra)

    def _set_outputs(self, obs: Any, extra: Any) -> Any:
        coder, layout, graph = self._coder, self._original.layout, self._graph
        assert coder.set and layout
        traced = sets.TracedSet(coder.set, obs)
        flags = observations.category_flags(coder, obs) if coder.n_codes else _EMPTY
        rows, context = traced.with_context(self._network.normalizer, [self._numbers(obs), flags, extra])
        if module := getattr(self._module, "user", None):
            return sets.registered_outputs(traced, rows, layout, module, graph)
        self._weights = self._network.weights()
        return self._marked(sets.built_in_outputs(traced, rows, context, layout, self._mlp))

    def _numbers(self, obs: Any) -> Any:
        normalizer = self._network.normalizer
        if not self._coder.n_numbers:
            return _EMPTY
        if normalizer and normalizer.origin is not None:
            numbers = (observations.numbers(self._coder, obs) - normalizer.origin).astype(np.float32)
        else:
            numbers = observations.numbers(self._coder, obs, np.float32)
        return normalizer.scaled(numbers) if normalizer else numbers

    def _pixels(self, obs: Any) -> list[Any]:
        """Return each image scaled, as (channels, height, width)."""
        return [
            layout.to_channels_first(leaf.of(obs)).astype(np.float32) * np.float32(layout.scale)
            for leaf, layout in self._coder.images
        ]

    def _user_module(self, obs: Any, extra: Any) -> Any:
        module: Any = self._module
        coder, pixels = self._coder, self._pixels(obs)
        if module._one_image:
            return self._graph.torch(module.user, pixels[0])
        flags = observations.category_flags(coder, obs) if coder.n_codes else _EMPTY
        features = np.concatenate([self._numbers(obs), flags, *(image.ravel() for image in pixels), extra])
        return self._graph.torch(module.user, features)

    def _built_in(self, obs: Any, extra: Any) -> Any:
        numbers, boards = self._numbers(obs), self._network.boards
        if boards:
            numbers = numbers[other_columns(boards, len(numbers))]
            seen = [self._board(number, board, obs) for number, board in enumerate(boards)]
        else:
            seen = [self._convolved(number, image) for number, image in enumerate(self._pixels(obs))]
        looked_up = None
        if self._coder.n_codes:
            codes = observations.codes(self._coder, obs)
            looked_up = self._graph.numpy.take(self._weights["table"], codes, axis=0).sum(axis=0)
        return self._marked(self._mlp("", np.concatenate([numbers, *seen, extra]), looked_up))

    def _mlp(self, prefix: str, x: Any, looked_up: Any = None) -> Any:
        """Run the layers whose names have `prefix`. `looked_up` is added to the first."""
        weights, options = self._weights, self._original.options
        x = x @ weights[f"{prefix}weight0"] + weights[f"{prefix}bias0"]
        if looked_up is not None:
            x = x + looked_up
        for layer in range(1, sum(name.startswith(f"{prefix}weight") for name in weights)):
            x = np.tanh(x) if options.activation == "tanh" else np.maximum(x, 0)
            if options.layer_norm:
                x = x / np.sqrt((x * x).mean(keepdims=True) + NORM_FLOOR)
            x = x @ weights[f"{prefix}weight{layer}"] + weights[f"{prefix}bias{layer}"]
        return x

    def _marked(self, x: Any) -> Any:
        return self._graph.network_output(x, on_cpu=self._original.backend in ("compiled", "torch on cpu"))

    def _convolved(self, number: int, image: Any) -> Any:
        """Return an image's features after its convolutions, flattened with the channels last."""
        module: Any = self._module
        for place, layer in enumerate(module.towers[number]):
            if hasattr(layer, "stride"):
                kernels, bias = (
                    self._weights[f"towers.{number}.{place}.{name}"] for name in ("weight", "bias")
                )
                image = np.maximum(
                    self._graph.convolve(image, kernels, bias, layer.stride[0], layer.padding[0]), 0
                )
        return np.moveaxis(image, 0, -1).ravel()

    def _board(self, number: int, board: Board, obs: Any) -> Any:
        """Return a board's features, as `board_features` gives them in torch."""
        values = board.leaf.of(obs).astype(np.float32).transpose(board.axes).reshape(board.shape)
        doublings = np.log(np.maximum(abs(values), board.exact) / board.exact) / math.log(2)
        level = np.clip(values, -board.exact, board.exact) + np.sign(values) * doublings
        within = np.clip(level, board.lowest, board.highest)
        planes = np.maximum(1 - abs(within[..., None] - np.array(board.levels, np.float32)), 0)
        planes[..., -1] += level - within
        image = np.moveaxis(planes.reshape(*board.shape[:2], -1), -1, 0).astype(np.float32)
        kernels = np.moveaxis(self._weights[f"filters{number}"], -1, 0)
        sums: Any = self._graph.convolve(image, kernels, self._weights[f"filter_bias{number}"], 1, 1)
        return np.maximum(np.moveaxis(sums, 0, -1)[np.ix_(*board.centres)], 0).ravel()
