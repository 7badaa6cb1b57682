"""Writes a comparison's files: JSON, CSV, figures and one self-contained page."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from rlplug.config.values import encode
from rlplug.experiments.figures import MAX_CURVES, PANELS, logged_figure, ranking_figure, robustness_figure
from rlplug.experiments.ranking import Ranking
from rlplug.experiments.results import AgentResult
from rlplug.experiments.saved_runs import EARLIER, read_listing
from rlplug.runs.files import first_free, slug, write_atomically, write_json
from rlplug.runs.folder import COMPARISON
from rlplug.views.plots import figure_bytes
from rlplug.views.text import Table

if TYPE_CHECKING:
    from rlplug.experiments.comparison import Comparison

REPORT = "report.html"
_OPTIONAL_FILES = ["kpis.csv", "test_envs.csv"]
_CAPTIONS = {
    "step": "By steps. Lines are interquartile means, "
    "bands hold the middle half of the seeds, and baselines are level.",
    "seconds": "The same runs by training time, on a logarithmic axis.",
    "scores": "Final scores. Each dot is a seed, the tick is the score in the table, and the bar is its 95% interval.",
}


def write_files(comparison: "Comparison", folder: Path) -> None:
    _make_room(comparison, folder)
    write_json(folder / COMPARISON, comparison.as_data())
    write_atomically(folder / "results.csv", Table.from_records(comparison.rows).csv())
    write_atomically(folder / "runs.csv", comparison.run_table().csv())
    for name, records in zip(_OPTIONAL_FILES, (comparison.kpis, comparison.test_envs)):
        if records:
            write_atomically(folder / name, Table.from_records(records).csv())
    for number, (env, ranking) in enumerate(comparison.rankings.items(), 1):
        figures = {"figure": ranking_figure(ranking)}
        figures |= {"test_envs": robustness_figure(ranking)} if ranking.profiles else {}
        for stem, figure in figures.items():
            for name in _figure_files(stem, number, env):
                write_atomically(folder / name, figure_bytes(figure, name.rpartition(".")[2]))
    write_atomically(folder / REPORT, as_html(comparison, REPORT))


def _figure_files(stem: str, number: int, env: str) -> list[str]:
    return [f"{stem}-{number}-{slug(env)}.{kind}" for kind in ("png", "pdf")]


def _make_room(comparison: "Comparison", folder: Path) -> None:
    """An earlier report is replaced only by one that holds all its scores. Otherwise it is moved aside."""
    earlier = read_listing(folder)
    if earlier is None:
        return
    varying = [
        name
        for number, env in enumerate(earlier.thresholds, 1)
        for stem in ("figure", "test_envs")
        for name in _figure_files(stem, number, env)
    ] + _OPTIONAL_FILES
    kept = {run.path.resolve(): run.new_scores for run in comparison.runs if run.path}
    if all(kept.get(run.path(folder).resolve(), False) == run.new_scores for run in earlier.runs):
        for name in varying:
            (folder / name).unlink(missing_ok=True)
        return
    aside = first_free(folder, EARLIER + "{}")
    aside.mkdir()
    for name in [*varying, REPORT, "results.csv", "runs.csv", COMPARISON]:
        if (folder / name).exists():
            (folder / name).rename(aside / name)
    comparison.earlier = aside


def as_html(comparison: "Comparison", template: str) -> str:
    """Render `report.html`, which is a page of its own, or `notebook.html`."""
    environment = Environment(loader=PackageLoader("rlplug.experiments"), autoescape=True)
    environment.filters["table"] = lambda table: Markup(table._repr_html_())  # which escapes its cells
    environment.filters["logged"] = _logged_picture
    sections = [*map(_section, comparison.rankings.values())]
    return environment.get_template(template).render(
        sections=sections, runs=len(comparison.runs), failed=len(comparison.failures)
    )


def _base64_svg(figure: Any) -> str:
    return base64.b64encode(figure_bytes(figure, "svg")).decode()


def _logged_picture(agent: AgentResult | None) -> str | None:
    """Draw what an agent logged. As a filter, this runs only for a template that shows it."""
    figure = logged_figure(agent) if agent else None
    return _base64_svg(figure) if figure else None


def _section(ranking: Ranking) -> dict[str, Any]:
    pairs = [[p["first"], p["second"], round(p["chance"], 2), p["clear"]] for p in ranking.pairs]
    notes = ranking.notes()
    if len(ranking.agents) > MAX_CURVES:
        notes.append(f"The figures show the best {MAX_CURVES}.")
    return {
        "env": ranking.env,
        "tables": ranking.tables(),
        "test_figure": _base64_svg(robustness_figure(ranking)) if ranking.profiles else None,
        "notes": notes,
        "figures": [(_base64_svg(ranking_figure(ranking, (panel,))), _CAPTIONS[panel]) for panel in PANELS],
        "pairs": Table(["a run of", "beats a run of", "with chance", "clear"], pairs),
        "agents": [_agent_details(agent, place < MAX_CURVES) for place, agent in enumerate(ranking.agents)],
    }


def _agent_details(agent: AgentResult, is_drawn: bool) -> dict[str, Any]:
    config = {key: value for key, value in agent.runs[0].config.items() if key != "seed"}
    keys = "mean_return", "regret", "steps", "seconds"
    rows = [
        [run.seed, *map(run.summary.get, keys), run.error, run.path and run.path.name] for run in agent.runs
    ]
    columns = ["seed", "return", "regret", "steps", "seconds", "error", "folder"]
    return {
        "label": agent.label,
        "result": agent if is_drawn else None,
        "config": json.dumps(encode(config), indent=2, ensure_ascii=False),
        "runs": Table(columns, rows).without_empty_columns(),
        "details": next((run.details for run in agent.runs if run.details), None),
    }
