"""Lets functions that know nothing of symbolic arrays take them, for as long as a policy is traced.

NumPy hands most calls to `Traced` by itself, but not those that make an array. Networks and coders run
kernels or fill buffers, and a test for symbolic arguments in each would slow every step of training.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any

import numpy as np

from rlplug.contracts.task_facts import TaskFacts
from rlplug.nn.network import Network, _Callable
from rlplug.spaces.actions import ActionCoder
from rlplug.spaces.observations import ObservationCoder
from rlplug.tracing import actions, observations
from rlplug.tracing.networks import TracedNetwork
from rlplug_onnx.symbolic.arrays import as_array, first_traced
from rlplug_onnx.symbolic.moving import take
from rlplug_onnx.tracer import Tracer

_ONE_AT_A_TIME = threading.RLock()


def _array(given: Any, dtype: Any = None, *, ndmin: int = 0, **layout: Any) -> Any:
    array = as_array(given)
    return array.astype(dtype or array.dtype).reshape((1,) * (ndmin - array.ndim) + array.shape)


def _overloads(tracer: Tracer) -> list[tuple[Any, str, Callable[..., Any]]]:
    traced = cache(partial(TracedNetwork, tracer=tracer))

    def outputs(network: Any, obs: Any, extra: Any = None) -> Any:
        return traced(network)(obs, extra)

    return [
        *((np, name, _array) for name in ("array", "asarray", "asanyarray", "ascontiguousarray")),
        (np, "take", take),
        (_Callable, "__call__", outputs),
        (_Callable, "one", lambda network, obs: outputs(network, [obs])),
        (Network, "forward", outputs),
        (TaskFacts, "checked", lambda task, obs: obs),
        (TaskFacts, "mask_for", lambda task, obs, mask: tracer.mask if mask is None else mask),
        (TaskFacts, "checked_action", lambda task, action: actions.checked_action(task.actions, action)),
        (ObservationCoder, "features", observations.features),
        (ActionCoder, "action", actions.action_at),
        (ActionCoder, "index", actions.index_of),
        (ActionCoder, "entries", actions.entries_of),
        (ActionCoder, "from_values", actions.from_values),
    ]


@contextmanager
def overloaded(tracer: Tracer) -> Iterator[None]:
    """A call without a symbolic argument, as from another thread, still reaches the function itself."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        for owner, name, for_symbols in _overloads(tracer):
            original = getattr(owner, name)
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, _either(original, for_symbols))
        yield


def _either(original: Callable[..., Any], for_symbols: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def either(*arguments: Any, **options: Any) -> Any:
        is_symbolic = first_traced([arguments, options]) is not None
        return (for_symbols if is_symbolic else original)(*arguments, **options)

    return either
