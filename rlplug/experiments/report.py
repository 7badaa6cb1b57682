"""Writes a comparison's files: JSON, CSV, figures and one self-contained page."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from rlplug.experiments.figures import MAX_CURVES, PANELS, comparison_figure
from rlplug.experiments.listing import EARLIER, read_listing
from rlplug.runs.files import first_free, slug, write_atomically, write_json
from rlplug.runs.folder import COMPARISON
from rlplug.views.plots import figure_bytes
from rlplug.views.text import Table

if TYPE_CHECKING:
    from rlplug.experiments.ranking import Comparison

REPORT = "report.html"
_CAPTIONS = {
    "step": "By steps. Lines are interquartile means, "
    "bands hold the middle half of the seeds, and baselines are level.",
    "seconds": "The same runs by training time, on a logarithmic axis.",
    "scores": "Final scores. Each dot is a seed, the tick is their interquartile mean, "
    "and the bar is its 95% interval.",
}


def write_files(comparison: "Comparison", folder: Path) -> None:
    _make_room(comparison, folder)
    write_json(folder / COMPARISON, comparison.as_data())
    columns = list(dict.fromkeys(key for row in comparison.rows for key in row))
    write_atomically(
        folder / "results.csv", Table(columns, [[*map(row.get, columns)] for row in comparison.rows]).csv()
    )
    write_atomically(folder / "runs.csv", comparison.run_table().csv())
    for number, env in enumerate(comparison.ranking, 1):
        figure = comparison_figure(comparison, env)
        for name in _figure_files(number, env):
            write_atomically(folder / name, figure_bytes(figure, name.rpartition(".")[2]))
    write_atomically(folder / REPORT, _render(comparison, "report.html"))


def _figure_files(number: int, env: str) -> list[str]:
    return [f"figure-{number}-{slug(env)}.{kind}" for kind in ("png", "pdf")]


def _make_room(comparison: "Comparison", folder: Path) -> None:
    """An earlier report is replaced only by one that holds all of its runs. Otherwise it is moved aside."""
    earlier = read_listing(folder)
    if earlier is None:
        return
    figures = [
        name for number, env in enumerate(earlier.thresholds, 1) for name in _figure_files(number, env)
    ]
    kept = {run.path.resolve() for run in comparison.runs if run.path}
    if all(run.path(folder).resolve() in kept for run in earlier.runs):
        for name in figures:
            (folder / name).unlink(missing_ok=True)
        return
    aside = first_free(folder, EARLIER + "{}")
    aside.mkdir()
    for name in [*figures, REPORT, "results.csv", "runs.csv", COMPARISON]:
        if (folder / name).exists():
            (folder / name).rename(aside / name)
    comparison.earlier = aside


def notebook_html(comparison: "Comparison") -> str:
    return _render(comparison, "notebook.html")


def _render(comparison: "Comparison", template: str) -> str:
    environment = Environment(loader=PackageLoader("rlplug.experiments"), autoescape=True)
    environment.filters["table"] = lambda table: Markup(table._repr_html_())  # which escapes its cells
    sections = [_section(comparison, env) for env in comparison.ranking]
    return environment.get_template(template).render(
        sections=sections, runs=len(comparison.runs), failed=len(comparison.failures)
    )


def _section(comparison: "Comparison", env: str) -> dict[str, Any]:
    contenders = comparison.ranking[env]
    pictures = [figure_bytes(comparison_figure(comparison, env, (panel,)), "svg") for panel in PANELS]
    pairs = [
        [p["first"], p["second"], round(p["chance"], 2), p["clear"]]
        for p in comparison.pairs
        if p["env"] == env
    ]
    notes = comparison.notes(env) + [f"The figures show the best {MAX_CURVES}."] * (
        len(contenders) > MAX_CURVES
    )
    return {
        "env": env,
        "table": comparison.table(env),
        "notes": notes,
        "figures": [
            (base64.b64encode(svg).decode(), _CAPTIONS[panel]) for panel, svg in zip(PANELS, pictures)
        ],
        "pairs": Table(["a run of", "beats a run of", "with chance", "told apart at 5%"], pairs),
        "contenders": [
            {
                "label": contender.label,
                "config": json.dumps(
                    {k: v for k, v in contender.runs[0].config.items() if k != "seed"},
                    indent=2,
                    ensure_ascii=False,
                ),
                "runs": Table(
                    ["seed", "return", "regret", "steps", "seconds", "error", "folder"],
                    [
                        [
                            run.seed,
                            *map(run.summary.get, ("mean_return", "regret", "steps", "seconds")),
                            run.error,
                            run.path and run.path.name,
                        ]
                        for run in contender.runs
                    ],
                ).without_empty_columns(),
                "details": next((run.details for run in contender.runs if run.details), None),
            }
            for contender in contenders
        ],
    }
