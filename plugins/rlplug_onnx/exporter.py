"""One export from start to end: look at the environment, trace, check, and only then write."""

import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import onnx
from typer import Argument, Option

import rlplug
from rlplug import Agent, RlplugError, Run, load
from rlplug.tracing import input_space, rollout
from rlplug_onnx import episodes
from rlplug_onnx.checking import Check, player
from rlplug_onnx.policy import named_leaves, policy_model
from rlplug_onnx.wrappers import Wrappers


@dataclass(frozen=True)
class Export:
    """A file that was written, and what its caller has to know."""

    path: Path
    inputs: dict[str, str]
    """Each one's type and shape, as in "float32 (batch, 4)"."""
    outputs: dict[str, str]
    wrappers: list[str]
    """Those that the caller must still put around the environment, innermost first."""
    included_wrappers: list[str]
    """Those whose work the graph does, and that must be left out."""
    checked_steps: int
    close_calls: int
    """Checked steps at which rounding decided, and the graph's action was not the agent's."""
    why_not_played: str | None
    """Why it was checked on random observations alone, if it was."""
    run: Path | None = None
    """The folder of the run that it came from, if there is one."""

    def wrapper_notes(self) -> list[str]:
        notes = []
        if self.wrappers:
            notes.append(f"Wrap the environment as in training, innermost first: {', '.join(self.wrappers)}.")
        if "NormalizeObservation" in self.wrappers:
            notes.append("NormalizeObservation needs the frozen statistics that are in the file's metadata.")
        if self.included_wrappers:
            notes.append(f"Leave out {', '.join(self.included_wrappers)}: the graph does that work.")
        return notes

    def __str__(self) -> str:
        width = max(map(len, [*self.inputs, *self.outputs]))
        lines = [f"Wrote {self.path}" + (f" from {self.run}" if self.run else "")]
        for side, ports in (("input ", self.inputs), ("output", self.outputs)):
            lines += [f"  {side}  {name:{width}}  {kind}" for name, kind in ports.items()]
        ties = f", but for {self.close_calls:,} that rounding decides" if self.close_calls else ""
        lines.append(f"It gave the agent's action at {self.checked_steps:,} steps{ties}.")
        if self.why_not_played:
            lines.append(f"Those were random observations alone. {self.why_not_played}")
        return "\n".join([*lines, *self.wrapper_notes()])


def export(
    folder: Annotated[str, Argument(metavar="DIR", help="A run's folder, or a comparison's for its winner.")],
    file: Annotated[str, Argument(metavar="FILE.onnx", help="Where to write.")],
    checkpoint: Annotated[
        str | None, Option(help="last, previous, best or finished-N. By default, the run's own policy.")
    ] = None,
    plugin: Annotated[list[str] | None, Option(help="A Python file or module to load as a plugin.")] = None,
) -> Export:
    """Write a run's policy as an ONNX file, which runs without rlplug."""
    run: Any = folder  # rlplug.export also passes runs, agents and whatever else it is given
    if not isinstance(file, str | PathLike) or Path(file).suffix.lower() != ".onnx":
        raise RlplugError(f"The file's name should end in .onnx, and is {file!r:.100}.")
    if isinstance(run, str | PathLike) and Path(run, "comparison.json").expanduser().is_file():
        run = rlplug.compare(run, plugins=plugin or ()).best.path
    if isinstance(run, str | PathLike):
        run = load(run, checkpoint=checkpoint, plugins=plugin or ())
    if not isinstance(run, Run | Agent):
        raise RlplugError(f"export takes a run, its folder or an agent, and was given {run!r:.100}.")
    return _export(run, Path(os.path.expanduser(file)))  # noqa: PTH111  Path's raises for an unknown user


def _export(source: Run | Agent, path: Path) -> Export:
    agent = source.agent if isinstance(source, Run) else source
    # This refuses what no graph takes, before any play.
    named_leaves("obs", input_space(agent.task))
    wrappers, met, why_not_played = _look_at_environment(source)
    model = policy_model(agent, wrappers)
    check = Check(agent, wrappers, model)
    check.run(met + episodes.sampled(agent.task))
    if not check.steps:
        raise RlplugError(
            f"{type(agent).__name__} refused every observation that its graph was to be checked on, so nothing "
            f"was written. {why_not_played or ''}"
        )
    included = [type(layer).__name__ for layer in wrappers.included]
    ports = _described(model.graph.input), _described(model.graph.output)
    folder = source.path if isinstance(source, Run) else None
    done = Export(
        path, *ports, wrappers.needed, included, check.steps, check.close_calls, why_not_played, folder
    )
    _annotate(model, done, agent)
    _write(path, model.SerializeToString())
    return done


def _write(path: Path, content: bytes) -> None:
    """Write a file atomically, so that an earlier one stays whole until the new one is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            with Path(folder, path.name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).replace(path)
    except OSError as error:
        raise RlplugError(f"Cannot write {path}: {error.strerror}. What was saved before is whole.") from None


def _look_at_environment(source: Run | Agent) -> tuple[Wrappers, list[episodes.Episode], str | None]:
    """Return the wrappers, and some episodes or why there are none. The simulator may not be at hand."""
    if not isinstance(source, Run):
        return Wrappers.named([], source.task), [], "An agent comes without its environment."
    agent, wrappers = source.agent, Wrappers.named(source.config["wrappers"], source.agent.task)
    try:
        with rollout(source, player(agent), episodes.PLAYED_STEPS) as (env, played):
            wrappers = Wrappers.around(env, agent.task)
            return wrappers, episodes.played(played), None
    except Exception as error:
        cause = error if isinstance(error, RlplugError) else f"{type(error).__name__}: {error}"
        return wrappers, [], f"The environment could not be played: {cause}"


def _described(ports: Any) -> dict[str, str]:
    described = {}
    for port in ports:
        tensor = port.type.tensor_type
        shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        described[port.name] = f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} ({shape})"
    return described


def _annotate(model: onnx.ModelProto, done: Export, agent: Agent) -> None:
    """Put what the file's user has to know into its metadata."""
    outside = agent.task.wrapper_statistics[len(done.included_wrappers) :]
    facts = {
        "wrappers": done.wrappers,
        "included_wrappers": done.included_wrappers,
        "statistics": [{name: kept[name].tolist() for name in ("mean", "var")} for kept in reversed(outside)],
    }
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    model.producer_version, model.doc_string = version("rlplug"), " ".join(done.wrapper_notes())
