"""Draws curves, in the colours and with the axes that all figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from rlplug.training.metrics import COLUMNS, Row
from rlplug.views.text import shown

_POINTS = 100
_LONGEST_LABEL = 16
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")


def line_style(number: int) -> dict[str, Any]:
    """Return the style of a curve. When the colours run out, they come again dashed and then dotted."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": ("-", "--", ":", "-.")[number // len(COLOURS) % 4],
    }


def literal(text: str) -> str:
    """Keep matplotlib from reading a label as mathematics."""
    return shown(text).replace("$", r"\$")


def tidy(axes: Any, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if x_label == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def panels_of(*runs: Sequence[Row]) -> dict[str, list[str]]:
    """Return each panel's title and columns. Only the curves of one action, or of one text in `info`, share a panel."""
    panels: dict[str, list[str]] = {}
    for name in dict.fromkeys(
        name for rows in runs for row in rows[:1] for name in row if name not in COLUMNS
    ):
        group = name.partition("/")[0]
        is_action = "/" in name and (group == "action" or group.startswith("action_"))
        panels.setdefault(group if is_action else name.partition("=")[0], []).append(name)
    return panels


def draw_panel(axes: Any, runs: Sequence[Sequence[Row]], title: str, names: list[str]) -> None:
    """Draw logged columns as their median over the runs. A single column also gets its interquartile band."""
    is_group = names != [title]
    for number, name in enumerate(names):
        curves = [points for rows in runs if len(points := _points(rows, name))]
        if not curves:
            continue
        steps = curves[0][:, 0]
        if len(curves) > 1 or len(steps) > _POINTS:
            ends = np.median([points[[0, -1], 0] for points in curves], axis=0)
            steps = np.linspace(ends[0], ends[1], min(_POINTS, len(steps)))
        lines = np.array([averaged(points[:, 0], points[:, 1], steps) for points in curves])
        style = line_style(number) if is_group else {"color": COLOURS[-1]}
        # A label that starts with an underscore would be dropped, hence the space.
        label = f" {literal(name[len(title) + 1 :][:_LONGEST_LABEL])}"
        marker = "o" if len(steps) < 20 else ""
        axes.plot(steps, np.median(lines, axis=0), label=label, marker=marker, ms=3, lw=1.1, **style)
        if len(curves) > 1 and not is_group:
            axes.fill_between(
                steps, *np.percentile(lines, [25, 75], axis=0), color=COLOURS[-1], alpha=0.15, lw=0
            )
    is_share = is_group and title != "action_mean"
    tidy(axes, "steps", literal(title) + (" (share)" if is_share else ""))
    axes.locator_params(nbins=5)
    if is_share:
        axes.set_ylim(bottom=0)
    if len(names) > 1 and axes.lines:
        low, high = axes.get_ylim()
        legend_rows = -(-len(names) // 4)
        axes.set_ylim(top=high + (high - low) * (0.06 + 0.15 * legend_rows))
        axes.legend(
            loc="upper center",
            ncols=4,
            frameon=False,
            fontsize=7,
            handlelength=1.2,
            columnspacing=0.6,
            handletextpad=0.1,
            labelspacing=0.2,
            borderpad=0,
        )


def _points(rows: Sequence[Row], name: str) -> np.ndarray:
    """Return the steps and the finite values of a column, in the shape (points, 2)."""
    points = np.array([(row["step"], row[name]) for row in rows if row.get(name) is not None]).reshape(-1, 2)
    return points[np.isfinite(points[:, 1])]


def averaged(xs: np.ndarray, ys: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the mean of the values nearest to each point, and interpolate where there are none."""
    nearest = np.searchsorted((points[1:] + points[:-1]) / 2, xs)
    counts = np.bincount(nearest, minlength=len(points))
    means = np.bincount(nearest, ys, len(points)) / np.maximum(counts, 1)
    return np.where(counts > 0, means, np.interp(points, xs, ys))
