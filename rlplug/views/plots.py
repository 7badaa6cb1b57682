"""Plots a run's learning curve and, for a grid world, its values and policy."""

import io
from os import PathLike
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure

from rlplug.api.plugins import Sources
from rlplug.config.reader import user_path
from rlplug.config.run import returns_best
from rlplug.errors import RlplugError
from rlplug.evaluation.evaluator import HORIZON
from rlplug.mdp.model import Model
from rlplug.runs.files import write_atomically
from rlplug.training.run import Run
from rlplug.views.curves import COLOURS, draw_panel, literal, panels_of, tidy
from rlplug.views.naming import action_names, as_run
from rlplug.views.values import AgentOnModel, met_states

_ARROWS = {
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "west": "←",
    "east": "→",
    "north": "↑",
    "south": "↓",
}
_LABELLED_CELLS = 400
_PANELS_PER_ROW, _PANEL_WIDTH, _PANEL_HEIGHT = 3, 3.7, 2.4


def figure_bytes(figure: Figure, kind: str) -> bytes:
    if kind not in figure.canvas.get_supported_filetypes():
        raise RlplugError(f"Cannot save a picture as .{kind}. Use .png, .pdf or .svg.")
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=150)
    return content.getvalue()


def plot(run: Any, file: str | PathLike[str] | None = None, *, plugins: Sources = ()) -> Figure:
    """Draw a run, and save the picture if `file` is given."""
    opened = as_run(run, plugins)
    model = None
    is_discrete = isinstance(opened.agent.task.observation_space, Discrete)  # as a grid's cells are
    if is_discrete and opened.summary.get("optimal_value") is not None:
        model = opened.problem().model
        model = model if model and model.grid else None
    wide = bool(model and model.grid and len(model.grid[0]) > 2 * len(model.grid))
    figure = Figure(figsize=(9, 7) if wide else (12, 5) if model else (7.5, 4.5), layout="constrained")
    logged = panels_of(opened.metrics)
    top: Any = figure
    if logged:
        rows, height = -(-len(logged) // _PANELS_PER_ROW), figure.get_figheight()
        width = max(figure.get_figwidth(), _PANEL_WIDTH * min(len(logged), _PANELS_PER_ROW))
        figure.set_size_inches(width, height + _PANEL_HEIGHT * rows)
        top, bottom = figure.subfigures(
            2, squeeze=False, height_ratios=[height, _PANEL_HEIGHT * rows]
        ).ravel()
        for number, (title, names) in enumerate(logged.items(), 1):
            axes = bottom.add_subplot(rows, min(len(logged), _PANELS_PER_ROW), number)
            draw_panel(axes, [opened.metrics], title, names)
    axes = top.subplots(1 + wide, 2 if model and not wide else 1, squeeze=False).ravel()
    summary = opened.summary
    label = f"{summary['agent']}, {summary['exploration']}" if summary["exploration"] else summary["agent"]
    figure.suptitle(literal(f"{label} on {summary['env']}"))
    _draw_returns(axes[0], opened)
    if model:
        _draw_policy(axes[1], opened, model)
    if file is not None:
        path = user_path(file, "file")
        write_atomically(path, figure_bytes(figure, path.suffix.lower().lstrip(".") or "png"))
    return figure


def _draw_returns(axes: Any, run: Run) -> None:
    endless = run.summary.get("endless")
    score = "reward_per_step" if endless else "mean_return"
    for column, unit, label, colour in (
        (score, 1, "training", COLOURS[0]),
        ("eval_return", HORIZON if endless else 1, "greedy", COLOURS[1]),
    ):
        if points := [(row["step"], row[column] / unit) for row in run.metrics if row[column] is not None]:
            axes.plot(
                *zip(*points), "o-" if len(points) < 50 else "-", color=colour, label=label, ms=3, lw=1.2
            )
    if run.summary.get(score) is not None:
        best = returns_best(run.config) and run.summary["best"]
        label = "score of the best" if best else "greedy, at the end"
        label += "" if run.config["test_env"] is None else ", on test_env"
        axes.plot(best["step"] if best else run.steps, run.summary[score], "D", color=COLOURS[2], label=label)
    tidy(axes, "steps", "reward per step" if endless else "return")
    if axes.lines:
        axes.legend(frameon=False)


def _draw_policy(axes: Any, run: Run, model: Model) -> None:
    grid, names = model.grid or [], action_names(run.agent.task, model)
    values, arrows = np.full((len(grid), len(grid[0])), np.nan), {}
    learned = AgentOnModel(run.agent, model, met_states(model))
    for number, (state, tied) in enumerate(zip(learned.states, learned.greedy)):
        cell = divmod(int(model.observation(state)), len(grid[0]))
        arrows[cell] = "".join(_ARROWS.get(names[index], f" {names[index]}") for index in tied).strip()
        values[cell] = learned.q.row(number)[tied[0]] if learned.q else np.nan
    image = axes.imshow(values, cmap="viridis")
    axes.set(title="greedy policy", xticks=[], yticks=[], facecolor="#e6e6e6")
    if not np.isnan(values).all():
        axes.figure.colorbar(image, ax=axes, shrink=0.8, label="learned value")
    if values.size > _LABELLED_CELLS:
        return
    for (row, column), value in np.ndenumerate(values):
        dark = not np.isnan(value) and image.norm(value) < 0.55
        text = arrows.get((row, column), grid[row][column])
        if not np.isnan(value) and values.size <= 100:
            text += f"\n{value:.3g}"
        ink = "white" if dark else "black"
        axes.text(column, row, text, parse_math=False, ha="center", va="center", size=9, color=ink)
