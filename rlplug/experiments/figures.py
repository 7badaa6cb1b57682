"""Draws a comparison's figures."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rlplug.experiments.ranking import Ranking
from rlplug.experiments.results import AgentResult
from rlplug.experiments.statistics import interquartile_mean
from rlplug.views.curves import averaged, draw_panel, line_style, literal, panels_of, tidy

MAX_CURVES = 14
_POINTS = 80
_UNLIKE_BUDGETS = 20  # times, beyond which a linear axis would hide the shorter curves
_MOST_LOGGED, _LOGGED_ACROSS = 24, 4
PANELS = ("step", "seconds", "scores")


def ranking_figure(ranking: Ranking, panels: tuple[str, ...] = PANELS) -> Figure:
    agents = ranking.scored[:MAX_CURVES]
    alone = len(panels) == 1
    legend_rows = 0 if panels == ("scores",) else -(-len(agents) // (2 if alone else 4))
    figure = Figure(figsize=(5 if alone else 13, 3.6 + 0.22 * legend_rows), layout="constrained")
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0]):
        styles = [line_style(ranking.labels.index(agent.label)) for agent in agents]
        if panel == "scores":
            _scores(axes, agents, styles, ranking.score_name)
        else:
            _curves(axes, agents, styles, panel, ranking.score_name)
    if not alone:
        figure.suptitle(literal(ranking.env))
    if legend_rows:
        # A label that starts with an underscore would be dropped, hence the space.
        labels = [f" {literal(_short(agent.label))}" for agent in agents]
        handles = [Line2D([], [], **style) for style in styles]
        figure.legend(
            handles, labels, loc="outside lower center", ncols=2 if alone else 4, frameon=False, fontsize=9
        )
    return figure


def logged_figure(agent: AgentResult) -> Figure | None:
    """Draw the median over seeds of what an agent's runs logged, or return None if that is nothing."""
    runs = [run.metrics for run in agent.finished]
    panels = [*panels_of(*runs).items()][:_MOST_LOGGED]
    if not panels:
        return None
    rows = -(-len(panels) // _LOGGED_ACROSS)
    figure = Figure(figsize=(13, 2.4 * rows))
    # Laying out so many panels to fit would take longer than all the rest of the report.
    figure.subplots_adjust(0.06, 0.21 / rows, 0.99, 1 - 0.04 / rows, wspace=0.33, hspace=0.4)
    for number, (title, names) in enumerate(panels, 1):
        draw_panel(figure.add_subplot(rows, _LOGGED_ACROSS, number), runs, title, names)
    return figure


def _short(label: str) -> str:
    return label if len(label) <= 34 else f"{label[:16]}…{label[-17:]}"


def _curves(axes: Any, agents: list[AgentResult], styles: list[dict[str, Any]], x: str, score: str) -> None:
    kinds, ends = set(), []
    runs = [agent.finished[0] for agent in agents]
    held_out = any(run.config["eval_env"] is not None or run.held_out is not None for run in runs)
    budgets = [run.summary["steps"] for run in runs if run.summary.get("learns", True)] or [1]
    is_logarithmic = x == "seconds" or max(budgets) > _UNLIKE_BUDGETS * min(budgets)
    for agent, style in zip(agents, styles):
        curves = [curve for run in agent.finished if len((curve := run.curve(x, agent.per_step))[1])]
        if not curves or not agent.finished[0].summary.get("learns", True):
            if not held_out:  # else its score is of another problem than the curves
                axes.axhline(agent.row["return"], lw=1, **style)
            continue
        on_eval_env = curves[0][0] == "greedy" and agent.finished[0].config["eval_env"] is not None
        kinds.add("greedy, on eval_env" if on_eval_env else curves[0][0])
        start, end = (
            max(min(xs[0] for _, xs, _ in curves), 1e-3),
            float(np.median([xs[-1] for _, xs, _ in curves])),
        )
        edges = (np.geomspace if is_logarithmic else np.linspace)(start, max(end, start), _POINTS)
        lines = np.array([averaged(xs, ys, edges) for _, xs, ys in curves])
        axes.plot(edges, interquartile_mean(lines.T), lw=1.5, **style)
        axes.fill_between(
            edges, *np.percentile(lines, [25, 75], axis=0), color=style["color"], alpha=0.15, lw=0
        )
        ends.append(end)
    tidy(axes, "steps" if x == "step" else "seconds", f"{score} ({' or '.join(sorted(kinds)) or 'greedy'})")
    if is_logarithmic and ends:
        axes.set_xscale("log")
        axes.set_xlim(left=max(axes.get_xlim()[0], min(ends) / 100))
    if x == "seconds" and ends:
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("" if axes.get_xlim()[1] > 10 * axes.get_xlim()[0] else "{x:g}")


def _scores(axes: Any, agents: list[AgentResult], styles: list[dict[str, Any]], score: str) -> None:
    for place, (agent, style) in enumerate(zip(agents, styles)):
        row, colour = agent.row, style["color"]
        if row["low"] is not None:
            axes.barh(place, row["high"] - row["low"], 0.55, row["low"], color=colour, alpha=0.3)
        axes.plot(agent.scores.values, [place] * len(agent.finished), ".", color=colour, ms=5, alpha=0.8)
        axes.plot([row["return"]] * 2, [place - 0.3, place + 0.3], color=colour, lw=2)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(agents)), [literal(_short(agent.label)) for agent in agents])
    axes.invert_yaxis()
    where = ", on test_env" if any(agent.finished[0].held_out is not None for agent in agents) else ""
    tidy(axes, f"final {score} (greedy{where})", "")
