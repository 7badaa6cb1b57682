"""A comparison as HTML: a page of its own, or a notebook's output."""

import base64
import json
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from rlplug.config.values import encode
from rlplug.experiments.figures import MAX_CURVES, PANELS, logged_figure, ranking_figure
from rlplug.experiments.ranking import Ranking
from rlplug.experiments.results import AgentResult
from rlplug.views.plots import figure_bytes
from rlplug.views.text import Table

_CAPTIONS = {
    "step": "By steps. Lines are interquartile means, "
    "bands hold the middle half of the seeds, and baselines are level.",
    "seconds": "The same runs by training time, on a logarithmic axis.",
    "scores": "Final scores. Each dot is a seed, the tick is their typical score, "
    "and the bar is its 95% interval.",
}


def notebook_html(rankings: list[Ranking]) -> str:
    return _render(rankings, "notebook.html")


def report_html(rankings: list[Ranking]) -> str:
    return _render(rankings, "report.html")


def _render(rankings: list[Ranking], template: str) -> str:
    environment = Environment(loader=PackageLoader("rlplug.experiments"), autoescape=True)
    environment.filters["table"] = lambda table: Markup(table._repr_html_())  # which escapes its cells
    environment.filters["logged"] = _logged_picture
    runs = [run for ranking in rankings for agent in ranking.agents for run in agent.runs]
    return environment.get_template(template).render(
        sections=[*map(_section, rankings)], runs=len(runs), failed=sum(bool(run.error) for run in runs)
    )


def _logged_picture(agent: AgentResult | None) -> str | None:
    """It is a filter, so that it is drawn only for a template that shows it."""
    figure = logged_figure(agent) if agent else None
    return base64.b64encode(figure_bytes(figure, "svg")).decode() if figure else None


def _section(ranking: Ranking) -> dict[str, Any]:
    agents = ranking.agents
    pictures = [figure_bytes(ranking_figure(ranking, (panel,)), "svg") for panel in PANELS]
    pairs = [[p["first"], p["second"], round(p["chance"], 2), p["clear"]] for p in ranking.pairs]
    notes = ranking.notes()
    if len(agents) > MAX_CURVES:
        notes.append(f"The figures show the best {MAX_CURVES}.")
    return {
        "env": ranking.env,
        "table": ranking.table(),
        "notes": notes,
        "figures": [
            (base64.b64encode(svg).decode(), _CAPTIONS[panel]) for panel, svg in zip(PANELS, pictures)
        ],
        "pairs": Table(["a run of", "beats a run of", "with chance", "clear"], pairs),
        "agents": [
            {
                "label": agent.label,
                "result": agent if place < MAX_CURVES else None,
                "config": json.dumps(
                    encode({k: v for k, v in agent.runs[0].config.items() if k != "seed"}),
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
                        for run in agent.runs
                    ],
                ).without_empty_columns(),
                "details": next((run.details for run in agent.runs if run.details), None),
            }
            for place, agent in enumerate(agents)
        ],
    }
