"""Writes a comparison's files: JSON, CSV, figures and one self-contained page."""

from pathlib import Path

from rlplug.experiments.comparison import Comparison
from rlplug.experiments.figures import ranking_figure
from rlplug.experiments.pages import report_html
from rlplug.experiments.saved_runs import EARLIER, read_listing
from rlplug.runs.files import first_free, slug, write_atomically, write_json
from rlplug.runs.folder import COMPARISON
from rlplug.views.plots import figure_bytes
from rlplug.views.text import Table

REPORT = "report.html"


def write_files(comparison: Comparison, folder: Path) -> None:
    _make_room(comparison, folder)
    write_json(folder / COMPARISON, comparison.as_data())
    columns = list(dict.fromkeys(key for row in comparison.rows for key in row))
    write_atomically(
        folder / "results.csv", Table(columns, [[*map(row.get, columns)] for row in comparison.rows]).csv()
    )
    write_atomically(folder / "runs.csv", comparison.run_table().csv())
    for number, env in enumerate(comparison.rankings, 1):
        figure = ranking_figure(comparison.rankings[env])
        for name in _figure_files(number, env):
            write_atomically(folder / name, figure_bytes(figure, name.rpartition(".")[2]))
    write_atomically(folder / REPORT, report_html([*comparison.rankings.values()]))


def _figure_files(number: int, env: str) -> list[str]:
    return [f"figure-{number}-{slug(env)}.{kind}" for kind in ("png", "pdf")]


def _make_room(comparison: Comparison, folder: Path) -> None:
    """An earlier report is replaced only by one that holds all its scores. Otherwise it is moved aside."""
    earlier = read_listing(folder)
    if earlier is None:
        return
    figures = [
        name for number, env in enumerate(earlier.thresholds, 1) for name in _figure_files(number, env)
    ]
    kept = {run.path.resolve(): run.new_scores for run in comparison.runs if run.path}
    if all(kept.get(run.path(folder).resolve(), False) == run.new_scores for run in earlier.runs):
        for name in figures:
            (folder / name).unlink(missing_ok=True)
        return
    aside = first_free(folder, EARLIER + "{}")
    aside.mkdir()
    for name in [*figures, REPORT, "results.csv", "runs.csv", COMPARISON]:
        if (folder / name).exists():
            (folder / name).rename(aside / name)
    comparison.earlier = aside
