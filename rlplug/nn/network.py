"""This module has networks and their target networks, and chooses the back end that runs them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from rlplug.contracts.task import Task
from rlplug.errors import RlplugError
from rlplug.nn.backend import Backend, Function
from rlplug.nn.inputs import NO_EXTRA, Encoder, Inputs, as_rows
from rlplug.nn.options import (
    NetworkOptions,
    boards_of,
    count_weights,
    hidden_layers,
    network_defaults,
    network_kind,
    why_network_does_not_fit,
    with_declared_table,
)
from rlplug.nn.sets import SetLayout, SetNormalizer, initial_set_weights
from rlplug.nn.weights import Weights, initial_filters, initial_layers, other_columns
from rlplug.spaces.boards import Board
from rlplug.spaces.normalizer import Normalizer

# Multiplications in one batch's forward pass, from which on a second thread, or a GPU, is worth its cost.
WORK_FOR_THREADS = 4_000_000
WORK_FOR_GPU = 30_000_000
WORK_FOR_THREADS_ON_BOARDS = 16_000_000  # only the dense layers' products can be shared
_TYPICAL_ROWS = 16  # of a set, for estimating the work


class _BaseNetwork:
    """This checks arguments and gives outputs, for a network and its target network alike."""

    def __init__(
        self,
        function: Function,
        encoder: Encoder,
        normalizer: Normalizer | None,
        boards: list[Board],
        n_extra: int,
    ) -> None:
        self._function, self._encoder, self.n_extra = function, encoder, n_extra
        self._coder, self.normalizer = encoder.coder, normalizer
        self.boards = boards
        self._others = other_columns(boards, self._coder.n_numbers)
        self._needs_cast = encoder.dtype != np.float32
        self._one: Callable[[Any], np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_one": None}  # it is bound to this object's arrays

    def __call__(self, obs: Any, extra: Any = None) -> np.ndarray:
        """Return a new (rows, n_outputs) float32 array, for a batch's `obs` or a list of observations."""
        obs = self._prepared(obs)
        extra = NO_EXTRA if extra is None and not self.n_extra else self._checked_extra(obs, extra)
        return self._function.outputs(obs, extra)

    def of_arrays(self, obs: Any, extra: Any = None) -> np.ndarray:
        """Return what a call does, for observations that are batched as Gymnasium's `batch_space` has them."""
        return self(self._encoder.encode_arrays(obs), extra)

    def one(self, obs: Any) -> np.ndarray:
        """Return the outputs (1, n_outputs) for one observation, quickly. The next call may overwrite them."""
        if self.normalizer and self.normalizer.origin is not None:
            return self([obs])
        if self._one is None:
            self([obs])  # for its checks
            self._one = self._function.for_one(self._encoder)
        try:
            return self._one(obs)
        except TypeError, ValueError, LookupError:
            return self([obs])  # for its message

    def _prepared(self, obs: Any) -> Inputs:
        """Return `obs` as back ends take it: the numbers are float32, and measured from the normalizer's origin."""
        if getattr(obs, "made_for", None) is not self._coder:
            obs = self._encoder.encode(obs)
        if self.normalizer and (origin := self.normalizer.origin) is not None:
            numbers, others = obs.numbers.astype(np.float32), self._others
            numbers[:, others] = obs.numbers[:, others] - origin[others]
            return Inputs(numbers, obs.codes, obs.images, obs.sets)
        return (
            Inputs(obs.numbers.astype(np.float32), obs.codes, obs.images, obs.sets)
            if self._needs_cast
            else obs
        )

    def _checked_extra(self, inputs: Inputs, extra: Any) -> np.ndarray:
        if extra is None:
            raise RlplugError(f"This network takes {self.n_extra} extra inputs, and was given none.")
        return as_rows(extra, (len(inputs.numbers), self.n_extra), "extra")

    def weights(self) -> Weights:
        """Return a copy of the weights by name, which is the same in either back end."""
        return self._function.weights()


class Network(_BaseNetwork):
    """A network is a function from a task's observations, and `n_extra` more inputs, to `n_outputs` outputs.

    `options` may be an agent's whole config, and `changes` are laid over it. `batch_size` only helps to
    choose threads and a device. `normalizer` is another network's, to share. `output_scale` multiplies
    the last layer's initial weights. `compiled=False` runs even an MLP or a board network in torch.

    Where actions pick the rows of a set, the outputs are `per_action` for each action in turn, and then those for
    the whole set. It need not be given if `n_outputs` is 1 or the number of actions.
    """

    def __init__(
        self,
        task: Task,
        n_outputs: int,
        rng: np.random.Generator,
        options: NetworkOptions | None = None,
        *,
        n_extra: int = 0,
        per_action: int | None = None,
        batch_size: int = 64,
        normalizer: Normalizer | None = None,
        output_scale: float = 1.0,
        compiled: bool = True,
        **changes: Any,
    ) -> None:
        given = {name: getattr(options, name) for name in NetworkOptions.model_fields} if options else {}
        options = NetworkOptions.parse(given | changes, "Network")
        self.options = options = options.model_copy(update=network_defaults(task, options))
        if n_outputs < 1 or n_extra < 0:
            raise RlplugError(f"A network cannot have {n_outputs} outputs and {n_extra} extra inputs.")
        if reason := why_network_does_not_fit(task, options, n_outputs):
            raise RlplugError(f"The network cannot be built: {reason}.")
        task = with_declared_table(task, options)
        coder = task.observations
        if normalizer and normalizer.affine.shape[1] != coder.n_numbers:
            raise RlplugError(
                f"The normalizer is for {normalizer.affine.shape[1]} numbers, and an observation has "
                f"{coder.n_numbers}."
            )
        if normalizer and coder.set and not SetNormalizer.fits(normalizer, coder.set.row_size):
            raise RlplugError("A set network can share only the normalizer of another one for the same rows.")
        self.n_outputs, self.n_extra = int(n_outputs), int(n_extra)
        self.layout = SetLayout.of(task, self.n_outputs, self.n_extra, per_action) if coder.set else None
        if options.normalize and not normalizer:
            size = coder.n_numbers
            normalizer = SetNormalizer(size, coder.set.row_size) if coder.set else Normalizer(size)
        self.normalizer = normalizer if options.normalize else None
        build = self._set_backend if coder.set else self._plain_backend
        self._backend = build(task, rng, batch_size, output_scale, compiled)
        # Spawning leaves `rng` as it is, so that later draws do not depend on it.
        self._dropout_seed = int(rng.spawn(1)[0].integers(2**31))
        super().__init__(
            self._backend, Encoder(task), self.normalizer, boards_of(task, options), self.n_extra
        )

    def _plain_backend(
        self, task: Task, rng: np.random.Generator, batch_size: int, output_scale: float, compiled: bool
    ) -> Backend:
        options, coder, n_extra = self.options, task.observations, self.n_extra
        kind, boards = network_kind(task, options), boards_of(task, options)
        n_inputs = len(other_columns(boards, coder.n_numbers)) + sum(board.n_features for board in boards)
        sizes = [n_inputs + n_extra, *hidden_layers(task, options), self.n_outputs]
        work = batch_size * count_weights(sizes)
        compilable = kind == "board" or (kind == "mlp" and not coder.images)
        is_light = work < (WORK_FOR_THREADS_ON_BOARDS if boards else WORK_FOR_THREADS)
        threads = options.threads or (1 if compilable and is_light else None)
        device = _device(options.device, small=compilable and work < WORK_FOR_GPU)
        if compiled and compilable and device == "cpu":
            from rlplug.nn.compiled.boards import CompiledBoards
            from rlplug.nn.compiled.mlp import CompiledMlp

            layers = initial_layers(sizes, coder.n_categories, coder.n_codes, output_scale, rng)
            layers |= initial_filters(boards, rng)
            mlp = layers, sizes, options, self.normalizer.terms if self.normalizer else None, threads
            return CompiledBoards(boards, coder.n_numbers, *mlp) if boards else CompiledMlp(*mlp)
        from rlplug.nn.by_torch.backend import TorchBackend
        from rlplug.nn.by_torch.modules import build_module

        module = build_module(task, options, sizes[1:], n_extra, output_scale, rng)
        return TorchBackend(task, module, options, self.normalizer, device, threads)

    def _set_backend(
        self, task: Task, rng: np.random.Generator, batch_size: int, output_scale: float, compiled: bool
    ) -> Backend:
        options, layout, normalizer = self.options, self.layout, cast(SetNormalizer | None, self.normalizer)
        assert layout
        weights, is_light, threads = None, False, options.threads
        if network_kind(task, options) == "set":
            sizes = layout.sizes(options.row_arch or [], hidden_layers(task, options))
            weights = initial_set_weights(*sizes, output_scale, rng)
            work = batch_size * (_TYPICAL_ROWS * count_weights(sizes[0]) + count_weights(sizes[1]))
            is_light = work < WORK_FOR_GPU
            threads = threads or (1 if is_light else None)
        device = _device(options.device, small=is_light)
        if weights and compiled and device == "cpu":
            from rlplug.nn.compiled.sets import CompiledSet

            return CompiledSet(task.observations, layout, weights, sizes, options, normalizer, threads)
        from rlplug.nn.by_torch.backend import TorchBackend
        from rlplug.nn.by_torch.sets import BuiltInSet, registered_set

        module = (
            BuiltInSet(layout, weights, options) if weights else registered_set(task, layout, options, rng)
        )
        return TorchBackend(task, module, options, normalizer, device, threads)

    unfit = staticmethod(why_network_does_not_fit)
    kind = staticmethod(network_kind)

    @property
    def backend(self) -> str:
        """This says what runs it: `compiled`, or `torch on` and a device."""
        return self._backend.name

    def forward(self, obs: Any, extra: Any = None) -> np.ndarray:
        """Return the outputs as a call does, for a `backward` to follow. Plain calls in between do not disturb it."""
        obs = self._prepared(obs)
        self._dropout_seed += 1
        extra = NO_EXTRA if extra is None and not self.n_extra else self._checked_extra(obs, extra)
        outputs = self._backend.forward(obs, extra, self._dropout_seed)
        if self.layout and outputs.shape[1] != self.n_outputs:
            self._backend.kept_rows = 0
            raise RlplugError("A network cannot learn from a set that has more rows than there are actions.")
        return outputs

    def backward(self, gradient: Any, *, weights: bool = True, extra: bool = False) -> Any:
        """Carry a loss's gradient with respect to the outputs of the latest `forward` back through the network.

        With `weights`, the weights' gradient is added to what the optimiser's next step uses. With
        `extra`, the gradient with respect to the extra inputs is returned, as (rows, n_extra).
        """
        backend = self._backend
        if not backend.kept_rows:
            raise RlplugError("backward needs a call of forward since the weights last changed.")
        if extra and not self.n_extra:
            raise RlplugError(
                "This network has no extra inputs to give a gradient for. Build it with n_extra."
            )
        gradient = as_rows(gradient, (backend.kept_rows, self.n_outputs), "The gradient")
        return backend.backward(gradient, weights, extra) if weights or extra else None

    def shrink_inputs(self, kept: float) -> None:
        """Multiply the first layer's weights for the numbers by `kept`. Boards, sets and users' modules are spared."""
        if len(self._others) and not self.layout:
            self._backend.shrink_inputs(len(self._others), kept)
            self._backend.kept_rows = 0

    def running(self) -> AbstractContextManager[Any]:
        """Return a context in which thread counts suit this network, and a GPU's convolutions are repeatable."""
        return self._backend.running()

    def require_device(self) -> None:
        """Refuse to train on the CPU in place of a device that was asked for."""
        device = self.options.device
        if device not in ("auto", "cpu") and device not in self.backend:
            raise RlplugError(f"device = {device!r}, but torch finds no such device. Use auto or cpu.")

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights(),
            "normalizer": self.normalizer.state_dict() if self.normalizer else None,
            "resume": {"dropout_seed": self._dropout_seed},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.boards and "filters0" not in state["weights"]:
            raise RlplugError(
                "The saved network is not a board network. Set the agent's option boards to false."
            )
        self._backend.load(state["weights"])
        self._backend.kept_rows = 0
        if self.normalizer:
            self.normalizer.load_state_dict(state["normalizer"])
        if resume := state.get("resume"):
            self._dropout_seed = resume["dropout_seed"]


def _device(wanted: str, small: bool) -> str:
    if wanted == "cpu" or (wanted == "auto" and small):
        return "cpu"
    from rlplug.nn.by_torch.devices import usable_device

    return usable_device(wanted)


class Target(_BaseNetwork):
    """A target network follows an online network. It is called like that one, and shares its normalizer."""

    def __init__(self, network: Network) -> None:
        self.network = network
        """This is the online network."""
        self._target = network._backend.target()
        super().__init__(self._target, network._encoder, network.normalizer, network.boards, network.n_extra)

    def follow(self, tau: float) -> None:
        """Make a Polyak update, which moves the share `tau` of the way to the online network. 1 makes a copy."""
        if not 0 <= tau <= 1:
            raise RlplugError(f"tau = {tau}, but it is a share of the way, from 0 to 1.")
        self._target.follow(float(tau))

    def state_dict(self) -> dict[str, Any]:
        table = self._target.table
        return {"weights": self.weights(), "resume": table and table.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._target.load(state["weights"])
        if self._target.table and (resume := state.get("resume")):
            self._target.table.load_state_dict(resume)
