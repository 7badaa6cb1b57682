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
            _scores(axes, agents, styles, ranking.ranked_name)
        else:
            _curves(axes, agents, styles, panel, ranking.score_name)
    if not alone:
        figure.suptitle(literal(ranking.env))
    if legend_rows:
        _legend(figure, [agent.label for agent in agents], styles, 2 if alone else 4)
    return figure


def robustness_figure(ranking: Ranking) -> Figure:
    """Draw the agents by the `test_envs`, with a panel for what they are ranked by and one for each limit."""
    agents = [agent.label for agent in ranking.scored[:MAX_CURVES]]
    styles = {label: _marker_style(ranking.labels.index(label)) for label in agents}
    profiles = [profile for profile in ranking.profiles if profile.agent in agents]
    measures = [*dict.fromkeys(profile.label for profile in profiles)]
    names = [*dict.fromkeys(name for profile in profiles for name in profile.scores)]
    size = min(16, max(7, 0.3 * (len(agents) + 1) * (len(names) + 1))), 1 + 2.6 * len(measures)
    figure = Figure(figsize=size, layout="constrained")
    panels = dict(zip(measures, figure.subplots(len(measures), sharex=True, squeeze=False)[:, 0]))
    for profile in profiles:
        axes, style = panels[profile.label], styles[profile.agent]
        shift = 0.6 * ((agents.index(profile.agent) + 0.5) / len(agents) - 0.5)
        for place, name in [
            *((names.index(name), name) for name in profile.scores),
            (len(names), profile.worst),
        ]:
            axes.plot(place + shift, profile.scores[name].estimate, **style)
            if interval := profile.scores[name].interval():
                axes.vlines(place + shift, *interval, color=style["color"], lw=4, alpha=0.35)
    for label, limit in {profile.label: profile.limit for profile in profiles}.items():
        axes = panels[label]
        tidy(axes, "", literal(label))
        axes.grid(False, axis="x")
        axes.axvspan(len(names) - 0.5, len(names) + 0.5, color="0.93", zorder=0)
        if limit is not None:
            axes.axhline(limit, color="black", lw=1, ls="--")
            axes.annotate("limit", (0.005, limit), xycoords=("axes fraction", "data"), va="bottom", size=9)
    ticks = [*(literal(_short(name)) for name in names), "worst case"]
    axes.set_xticks(range(len(ticks)), ticks, **({"rotation": 45, "ha": "right"} if len(names) > 6 else {}))
    axes.set_xlim(-0.5, len(names) + 0.5)
    figure.suptitle(literal(f"{ranking.env} on its test_envs"))
    _legend(figure, agents, [*styles.values()], 3)
    return figure


def _marker_style(number: int) -> dict[str, Any]:
    return line_style(number) | {"linestyle": "", "marker": "osD^v"[number % 5]}


def _legend(figure: Figure, labels: list[str], styles: list[dict[str, Any]], columns: int) -> None:
    # A label that starts with an underscore would be dropped, hence the space.
    texts = [f" {literal(_short(label))}" for label in labels]
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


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
        scores, colour = agent.judgement.ranked, style["color"]
        if scores is None:
            continue
        if interval := scores.interval():
            axes.barh(place, interval[1] - interval[0], 0.55, interval[0], color=colour, alpha=0.3)
        axes.plot(scores.values, [place] * len(scores.values), ".", color=colour, ms=5, alpha=0.8)
        axes.plot([scores.estimate] * 2, [place - 0.3, place + 0.3], color=colour, lw=2)
    axes.use_sticky_edges = False
    labels = [
        literal(_short(agent.label)) + "\n(over a limit)" * bool(agent.judgement.excess) for agent in agents
    ]
    axes.set_yticks(range(len(agents)), labels)
    axes.invert_yaxis()
    where = ", on test_env" if any(agent.finished[0].held_out is not None for agent in agents) else ""
    tidy(axes, f"final {literal(score)} (greedy{where})", "")
