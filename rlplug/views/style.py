"""The colours and labels that all pictures share."""

from typing import Any

from matplotlib.ticker import EngFormatter

from rlplug.views.text import shown

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")


def line_style(number: int) -> dict[str, Any]:
    """When the colours run out, they come again dashed and then dotted."""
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
