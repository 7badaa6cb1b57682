"""Formats each command's result as text."""

import json
import textwrap
from pathlib import Path
from typing import Any

from rlplug.diagnostics.finding import findings_in
from rlplug.errors import short_path
from rlplug.runs.files import command
from rlplug.views.text import Table, shown

_VERDICTS = {
    "kept": "; keeps the limit of {}",
    "unclear": "; too near the limit of {} to tell",
    "broken": "; BREAKS the limit of {}",
}


def _fields(pairs: list[tuple[str, Any]]) -> str:
    width = max((len(name) for name, value in pairs if value is not None), default=0)
    return "\n".join(f"  {name:{width}}  {shown(value)}" for name, value in pairs if value is not None)


def _scores(
    summary: dict[str, Any], gamma: float, where: str, endless: bool, kind: str = "greedy"
) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []
    if endless:
        pairs.append(("reward per step", f"{shown(summary['reward_per_step'])}{where}, as no episode ends"))
    elif summary.get("mean_return") is not None:
        played = f"over {summary['eval_episodes']:,} {kind} episodes{where}, undiscounted"
        spread = f"standard deviation {shown(summary['std_return'])}"
        pairs.append(("return", f"{shown(summary['mean_return'])} {played} ({spread})"))
    if summary.get("value") is not None:
        pairs.append(("value", f"{shown(summary['value'])} exactly, discounted by gamma {gamma:g}"))
    if summary.get("optimal_value") is not None:
        how = "likewise" if summary.get("value") is not None else f"by gamma {gamma:g}"
        pairs.append(("optimal value", f"{shown(summary['optimal_value'])}, discounted {how}"))
    pairs.append(("regret", summary.get("regret")))
    if "kpis" not in summary:  # formats 1 and 2 kept only the mean of the last steps
        return [*pairs, *summary.get("info", {}).items()]
    if wrapped := summary["wrapped_return"]:
        pairs.append(("after wrappers", _kpi(wrapped)))
    limits = {
        found["kpi"]: _VERDICTS[found["verdict"]].format(shown(found["limit"]))
        for found in summary["constraints"].values()
    }
    pairs += [(kpi["label"], _kpi(kpi) + limits.get(name, "")) for name, kpi in summary["kpis"].items()]
    return pairs + [(key, "not in info") for key in summary["missing_keys"]]


def _kpi(kpi: dict[str, Any]) -> str:
    """Show a mean with two standard errors, and the extreme episodes."""
    margin = "" if kpi["standard_error"] is None else f" ± {shown(2 * kpi['standard_error'])}"
    return f"{shown(kpi['mean'])}{margin}, episodes from {shown(kpi['min'])} to {shown(kpi['max'])}"


def _variants(summary: dict[str, Any]) -> list[str]:
    """Give a table of the scores on the `test_envs`, if there are any."""
    score = "reward per step" if summary.get("endless") else "return"
    rows = [
        {"test_envs": name, score: scores["reward_per_step" if summary.get("endless") else "mean_return"]}
        | {kpi["label"]: kpi["mean"] for kpi in scores["kpis"].values()}
        | {f"limit on {key}": found["verdict"] for key, found in scores["constraints"].items()}
        for name, scores in summary.get("test_envs", {}).items()
    ]
    return [textwrap.indent(f"\n{Table.from_records(rows)}", "  ")] if rows else []


def _where(config: dict[str, Any]) -> str:
    return "" if config["test_env"] is None else " of test_env"


def run_text(
    summary: dict[str, Any], config: dict[str, Any], path: Path, plugins: list[str], *more: tuple[str, Any]
) -> str:
    from rlplug.config.run import returns_best
    from rlplug.runs.record import Status  # it brings NumPy, which `rlplug list` should not wait for

    how = f"{summary['agent']} ({summary['exploration']})" if summary["exploration"] else summary["agent"]
    took = f"{summary['steps']:,} steps, {summary['episodes']:,} episodes, {summary['seconds']:.1f} s"
    best = summary["best"] and f"the policy of step {summary['best']['step']:,}"
    if best and returns_best(config):
        best += ", which is the run's agent"
    elif best and summary["best"]["return"] is not None and not summary.get("endless"):
        best += f", with a return of {shown(summary['best']['return'])}"
    pairs = [
        (summary["status"], took),
        *_scores(summary, summary["gamma"], _where(config), summary.get("endless", False)),
        ("best", best),
        ("saved to", path),
        *more,
    ]
    lines = [f"{how} on {summary['env']}, seed {summary['seed']}", _fields(pairs)]
    lines += [*_variants(summary), *summary.get("notes", ())]
    for found in findings_in(summary):
        lines += [
            "",
            *textwrap.wrap(f"Finding: {found.seen}", 100),
            *textwrap.wrap(f"Likely fix: {found.fix}", 100),
        ]
    if summary["status"] in (Status.STOPPED, Status.INTERRUPTED, Status.TRAINED):
        lines.append(f"To go on: {command('resume', path, plugins)}")
    return "\n".join(lines)


def saved_run_text(run: dict[str, Any]) -> str:
    from rlplug.config.reader import as_yaml
    from rlplug.runs.folder import reporting_damage

    path = Path(run["path"])
    facts = [
        ("written", run["date"]),
        ("size", size_text(run["size"])),
        ("checkpoints", ", ".join(run["checkpoints"]) or "none yet"),
        ("needs", ", ".join(run["imports"]) or None),
        ("versions", ", ".join(f"{name} {number}" for name, number in run["versions"].items())),
    ]
    if run["summary"]:
        with reporting_damage(path):
            text = run_text(
                run["summary"] | {"status": run["status"]}, run["config"], path, run["imports"], *facts
            )
    else:
        text = f"{run['agent']} on {run['env']}, seed {run['seed']}\n{_fields([('status', run['status']), *facts])}"
    return f"{text}\n\nConfig:\n{textwrap.indent(as_yaml(run['config']).rstrip(), '  ')}"


def runs_text(listing: Table, most: int) -> str:
    runs = listing.records()
    if not runs:
        return "No runs found."
    rows = [
        run
        | {"date": run["date"] and run["date"][:-3], "size": size_text(run["size"]).rjust(8), "error": None}
        for run in runs[: most or None]
    ]
    total = f"{len(runs):,} run{'s' * (len(runs) > 1)}, {size_text(sum(run['size'] for run in runs))} in all."
    errors = [run["error"] for run in runs[: most or None] if run["error"]]
    return "\n".join([str(Table.from_records(rows).without_empty_columns()), total, *errors])


def size_text(size: float) -> str:
    unit = min(3, max(0, len(str(size)) - 1) // 3)
    return f"{size / 1000**unit:.{min(unit, 1)}f} {('B', 'kB', 'MB', 'GB')[unit]}"


def evaluation_text(run: Any, summary: dict[str, Any], *, variant: bool, sampled: bool) -> str:
    endless = bool(run.summary.get("endless")) and summary["capped"] == summary["eval_episodes"]
    capped = f"{summary['capped']} episodes that did not end" if summary["capped"] and not endless else None
    where, kind = " of the variant" if variant else _where(run.config), "sampled" if sampled else "greedy"
    pairs = _scores(summary, run.summary["gamma"], where, endless, kind)
    pairs += [
        ("discounted", summary["mean_discounted_return"]),
        ("swapped", summary["eval_swapped_actions"] or None),
    ]
    fields = _fields([*pairs, ("length", summary["mean_length"]), ("cut off", capped)])
    title = f"{run.summary['agent']} on {run.summary['env']}, after {run.steps:,} steps"
    return "\n".join([title, fields, *summary["missing_keys"].values()])


def offers_text(kind: str, offers: list[dict[str, Any]]) -> str:
    if kind == "plugins":
        return str(Table(["plugin", "package", "version", "load ms", "offers"], [*map(_plugin_row, offers)]))
    return str(Table([kind.upper(), "plugin", ""], [*map(_offer_row, offers)]))


def _plugin_row(plugin: dict[str, Any]) -> list[Any]:
    offers = f"FAILED: {plugin['failure']}" if plugin["failure"] else ", ".join(plugin["offers"])
    return [plugin["name"], plugin["package"], plugin["version"], round(1000 * plugin["seconds"], 1), offers]


def _offer_row(offer: dict[str, Any]) -> list[Any]:
    needs = f" Needs: pip install {' '.join(offer['missing'])}" if offer["missing"] else ""
    return [offer["name"], offer["plugin"], offer["summary"] + needs]


def description_text(description: dict[str, Any]) -> str:
    apart = ("name", "kind", "summary", "options")
    pairs = [
        (key.replace("_", " "), _in_line(value)) for key, value in description.items() if key not in apart
    ]
    lines = [f"{description['name']} ({description['kind']})", description["summary"], _fields(pairs)]
    lines.append("\nOptions:" if description["options"] else "\nIt has no options.")
    for option in description["options"]:
        lines.append(
            f"  {option['name']}: {'(required)' if option['required'] else _as_yaml(option['default'])}"
        )
        lines += textwrap.wrap(option["meaning"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(filter(None, lines))


def _in_line(value: Any) -> Any:
    if isinstance(value, list):
        return ", ".join(value)
    return _as_yaml(value) if isinstance(value, dict) else value


def _as_yaml(value: Any) -> str:
    return json.dumps(value).replace('"', "")


def comparison_text(comparison: Any, *, trained: bool) -> str:
    text = f"{comparison}\n\n"
    if trained and (reused := sum(run.reused for run in comparison.runs)):
        text += f"{reused:,} of {len(comparison.runs):,} runs were there already.\n"
    if comparison.earlier:
        text += f"The earlier report had other runs or scores, and is now in {comparison.earlier}.\n"
    for found in comparison.rankings.values():
        if found.best:
            text += f"Best run: {short_path(found.best.path)}\n"
    return f"{text}Report: {short_path(comparison.path / 'report.html')}"


def tuning_text(tuning: Any, plugins: list[str]) -> str:
    trials = ", ".join(
        f"{count} {state.replace('fail', 'failed')}" for state, count in tuning.trials.items() if count
    )
    if not all(tuning.keeps_limits.values()):
        verdict = (
            "On fresh seeds "
            + ", and ".join(
                f"the {side} options {'keep' if keeps else 'BREAK'} the limits"
                for side, keeps in tuning.keeps_limits.items()
            )
            + "."
        )
    elif not tuning.clear:
        verdict = "The fresh seeds do not tell the tuned options from the untuned."
    else:
        outcome = "better" if tuning.better else "WORSE"
        verdict = f"On fresh seeds the tuned options are clearly {outcome}."
    verdict = "\n".join([verdict, *tuning.notes])
    scores = [
        ("ranked by", None if tuning.ranked_by == "return" else tuning.ranked_by),
        ("tuned", tuning.tuned),
        ("untuned", tuning.untuned),
        ("tuned wins", f"{tuning.chance:.0%} of pairs of runs"),
    ]
    for label, mean in tuning.kpis["tuned"].items():
        scores.append(
            (label, f"{shown(mean)} tuned, {shown(tuning.kpis['untuned'].get(label, 'none'))} untuned")
        )
    train = command("train", tuning.path / "best.yaml", plugins)
    advice = (
        f"To train with them: {train}"
        if tuning.better
        else f"Keep the untuned config. To try them all the same: {train}"
    )
    options = _fields([(name, _as_yaml(value)) for name, value in tuning.options.items()])
    return f"Trials: {trials}. The best:\n{options}\n{verdict}\n{_fields(scores)}\n{advice}"
