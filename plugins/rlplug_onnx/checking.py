"""Runs a model in onnxruntime, and holds its actions against the agent's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime

from rlplug import Agent, RlplugError, Task
from rlplug.tracing import has_traced_act
from rlplug_onnx.copying import Copier
from rlplug_onnx.episodes import Episode
from rlplug_onnx.policy import MASK, NEXT_MEMORY, is_rows, leaf_dtype, named_leaves, policy_model
from rlplug_onnx.tracer import MEMORY
from rlplug_onnx.wrappers import Wrappers

TOLERANCE = 1e-4
"""A continuous action may differ by this share of its range or, if it has none, of 1 plus its size."""
_VAST_RANGE = 1e6
_ROWS, _NOISY_ROWS = 64, 128

Arrays = dict[str, np.ndarray]


class _Case(NamedTuple):
    """One step to check: the graph's inputs without the memory, and the leaves of the agent's action."""

    inputs: Arrays
    action: Arrays


class _Runtime:
    """A model in onnxruntime, fed with rows."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # its errors are raised too
        self._content, self._options = model.SerializeToString(), options
        self._names = [output.name for output in model.graph.output]
        sizes = [
            given.type.tensor_type.shape.dim[1].dim_value
            for given in model.graph.input
            if given.name == MEMORY
        ]
        self.first_memory = {MEMORY: np.zeros(sizes[0], np.float32)} if sizes else {}

    @cached_property
    def _session(self) -> Any:
        return onnxruntime.InferenceSession(self._content, self._options, providers=["CPUExecutionProvider"])

    def __call__(self, rows: list[Arrays]) -> list[Arrays]:
        """Return each row's outputs. Sets of one size go into one batch."""
        alike: dict[Any, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            alike[tuple(part.shape for part in row.values())].append(index)
        found: dict[int, Arrays] = {}
        for indices in alike.values():
            found |= dict(zip(indices, self._run([rows[index] for index in indices])))
        return [found[index] for index in range(len(rows))]

    def _run(self, rows: list[Arrays]) -> list[Arrays]:
        batch = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        try:
            outputs = self._session.run(None, batch)
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise RlplugError(
                f"onnxruntime cannot run the graph, so nothing was written: {error!s:.400}"
            ) from error
        if any(len(output) != len(rows) for output in outputs):
            raise RlplugError(
                "The graph does not give an action for each row of a batch, so nothing was written."
            )
        return [dict(zip(self._names, row)) for row in zip(*outputs)]


def player(agent: Agent) -> Agent:
    """Return an agent to play in this one's place, since a rule may keep a state that must stay as it was."""
    return agent if has_traced_act(agent) else Copier()(agent)


class Check:
    """A comparison of a model with its agent, which raises at the first step where their actions differ."""

    def __init__(self, agent: Agent, wrappers: Wrappers, model: onnx.ModelProto) -> None:
        self._agent, self._wrappers, self._runtime = agent, wrappers, _Runtime(model)
        self._player = player(agent)
        self._observations = named_leaves("obs", wrappers.input_space)
        self._actions = named_leaves("action", agent.task.action_space)
        self._discrete = {
            name for name, leaf in self._actions.items() if Task(leaf.space, leaf.space).actions.sizes
        }
        self.steps = self.close_calls = 0
        """Close calls are steps on which the two differ, but by no more than rounding explains."""

    def run(self, episodes: list[Episode]) -> None:
        if not self._runtime.first_memory:
            episodes = [[step] for episode in episodes for step in episode]
        trajectories = [cases for episode in episodes if (cases := self._cases(episode))]
        # Batches of several sizes, in case that a row depends on the others.
        for batch in [trajectories[:1], *batched(trajectories[1:], _ROWS, strict=False)]:
            self._run_batch(batch)

    def _cases(self, episode: Episode) -> list[_Case]:
        """Return the episode's steps, up to the first that the agent itself refuses."""
        agent, cases, rows = self._player, [], self._player.task.picked_rows
        policy = agent.policy(np.random.default_rng(0)) if self._runtime.first_memory else agent.act
        for seen, mask in episode:
            given, obs = self._wrappers.before_and_after(seen)
            inputs = _parts(self._observations, given) | ({} if mask is None else {MASK: mask})
            try:
                picks = rows.mask_of(obs, agent.task.n_actions) if rows else None
                action = agent.task.checked_action(policy(obs, mask), picks)
            except Exception:  # a sampled observation may be none that the environment could give
                break
            cases.append(_Case(inputs, _parts(self._actions, action)))
        return cases

    def _run_batch(self, trajectories: Sequence[list[_Case]]) -> None:
        running = [(cases, self._runtime.first_memory) for cases in trajectories]
        while running:
            rows = [cases[0].inputs | memory for cases, memory in running]
            going_on = []
            for (cases, _), row, outputs in zip(running, rows, self._runtime(rows)):
                self.steps += 1
                if not self._is_among(cases[0].action, [outputs]):
                    # From here on, the memories differ.
                    self._require_close_call(row, cases[0].action, outputs)
                elif cases[1:]:
                    going_on.append((cases[1:], {MEMORY: outputs[NEXT_MEMORY]}))
            running = going_on

    def _is_among(self, action: Arrays, found: list[Arrays]) -> bool:
        """Return whether `found` has each discrete value of `action`, and spans each continuous one."""
        for name, leaf in self._actions.items():
            wanted, values = action[name], np.array([outputs[name] for outputs in found])
            if name in self._discrete:
                fits = (values == wanted).any(axis=0)
            else:
                slack = _slack(leaf.space, wanted)
                fits = (values.min(axis=0) - slack <= wanted) & (wanted <= values.max(axis=0) + slack)
            if not fits.all():
                return False
        return True

    @cached_property
    def _noisy(self) -> _Runtime:
        return _Runtime(policy_model(self._agent, self._wrappers, noisy=True))

    def _require_close_call(self, row: Arrays, action: Arrays, outputs: Arrays) -> None:
        # The noisy graph must give both, or it would excuse a fault that shows only beside other rows.
        possible = self._noisy([row] * _NOISY_ROWS)
        if self._is_among(action, possible) and self._is_among(outputs, possible):
            self.close_calls += 1
            return
        raise RlplugError(
            f"{type(self._agent).__name__} cannot be exported: {_widest_gap(action, outputs)}. "
            "A graph cannot follow a policy that is random, keeps a state "
            "between calls or writes into a slice through another name, and a traced_act must agree with act. "
            "Nothing was written."
        )


def _parts(named: dict[str, Any], value: Any) -> Arrays:
    parts = {}
    for name, leaf in named.items():
        part = np.asarray(leaf.of(value), leaf_dtype(leaf.space))
        parts[name] = part.reshape(-1, *leaf.space.feature_space.shape) if is_rows(leaf.space) else part
    return parts


def _slack(box: Any, wanted: np.ndarray) -> np.ndarray:
    half_range, size = box.high.astype(np.float64) / 2 - box.low / 2, np.abs(wanted).astype(np.float64)
    scale = np.where(half_range < _VAST_RANGE, 2 * np.minimum(half_range, _VAST_RANGE), 1 + size)
    last_digit = np.finfo(wanted.dtype).eps * size if wanted.dtype.kind == "f" else 1
    return TOLERANCE * scale + 2 * last_digit


def _widest_gap(action: Arrays, outputs: Arrays) -> str:
    gaps = {name: np.abs(part.astype(np.float64) - outputs[name]) for name, part in action.items()}
    name = max(gaps, key=lambda name: np.nan_to_num(gaps[name].max(), nan=np.inf))
    place = np.unravel_index(gaps[name].argmax(), gaps[name].shape)
    index = str([*map(int, place)]) if place else ""
    return f"where it gives {name}{index} = {action[name][place]}, its graph gives {outputs[name][place]}"
