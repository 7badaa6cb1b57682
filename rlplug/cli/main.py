"""Defines the built-in commands."""

import io
import sys
import tempfile
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rlplug
from rlplug.cli import reports
from rlplug.cli.plugin_commands import WithPluginCommands
from rlplug.cli.terminal import Json, emit, working
from rlplug.errors import RlplugError, redacted, short_path
from rlplug.runs.files import command, quoted
from rlplug.views.text import Table, printable

app = typer.Typer(
    cls=WithPluginCommands,
    help="Reinforcement learning with agents, exploration strategies and environments swapped by name.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Config = Annotated[str | None, Argument(help="A YAML or TOML config.", show_default=False)]
Folder = Annotated[str, Argument(metavar="DIR", help="A run's folder.", show_default=False)]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", help="A Python file or module to load, besides those in RLPLUG_PLUGINS."),
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="As in agent.learning_rate=0.1.")
]
Steps = Annotated[str | None, Option(metavar="N", help="Training steps, as in 50000 or 2e5.")]
Seed = Annotated[int | None, Option(min=0, help="The seed.")]
Out = Annotated[
    str | None, Option(metavar="DIR", help="Where to save. By default a fresh folder under runs/.")
]
Checkpoint = Annotated[
    str | None, Option(help="last, previous, best or finished-N. By default, the run's own policy.")
]
EvalEnv = Annotated[
    str | None,
    Option(metavar="ENV", help="The validation environment: a name, or options such as '{months: [10]}'."),
]
TestEnv = Annotated[
    str | None,
    Option(metavar="ENV", help="The test environment: a name, or options such as '{months: [11]}'."),
]
Workers = Annotated[int | None, Option(help="Processes. By default one for each core; 0 stays in this one.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Env = Annotated[str | None, Option(help="An environment's name, as in breakfast or CartPole-v1.")]
Agent = Annotated[str | None, Option(help="An agent's name, as in dqn. By default the one that suits.")]
Exploration = Annotated[str | None, Option(help="A strategy's name, as in softmax.")]
StopAt = Annotated[
    str | None, Option(metavar="N", help="Pause at the first end of an episode from this step on.")
]
Init = Annotated[
    str | None,
    Option(metavar="SOURCE", help="Start from a run's folder, a baseline's name or a Minari dataset."),
]
Rows = Annotated[int, Option(min=0, help="Rows to show; 0 shows all.")]
Csv = Annotated[bool, Option("--csv", help="Print every row as CSV.")]


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows gives a pipe a code page that lacks most letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(_with_repeated_flags(sys.argv[1:]), prog_name="rlplug")
    except RlplugError as error:
        message = "\n".join([str(error), *getattr(error, "__notes__", ())])
        print("error:", printable(redacted(message)), file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # a user's own exception may quote a secret that its code was given
        print(redacted("".join(traceback.format_exception(error))), end="", file=sys.stderr)
        sys.exit(1)


def _with_repeated_flags(words: list[str]) -> list[str]:
    """Let `compare --agent a b` mean `--agent a --agent b`."""
    if words[:1] != ["compare"]:
        return words
    spread: list[str] = []
    for word in words:
        follows_a_name = len(spread) > 2 and spread[-2] in ("--env", "--agent", "--exploration")
        if follows_a_name and not word.startswith("-") and not Path(word).is_file():
            spread.append(spread[-2])
        spread.append(word)
    return spread


def _overrides(settings: list[str] | None, eval_env: str | None, test_env: str | None) -> list[str]:
    """Turn `--eval-env` and `--test-env` into settings, which those of `--set` override."""
    flags = {"eval_env": eval_env, "test_env": test_env}
    return [*(f"{key}={value}" for key, value in flags.items() if value), *(settings or ())]


def _print_version(asked: bool) -> None:
    if asked:
        print("rlplug", version("rlplug"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command("list")
def list_offers(
    kind: Annotated[
        str | None,
        Argument(help="agents, explorations, envs, wrappers, networks, observers, commands or plugins."),
    ] = None,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Show what can be named."""
    kinds = [kind.lower().removesuffix("s") + "s"] if kind else ["agents", "explorations", "envs"]
    with working():
        found = {name: rlplug.available(name, plugin or (), gymnasium=kind is not None) for name in kinds}
    parts = [reports.offers_text(name, offers) for name, offers in found.items()]
    if kind is None:
        parts.append("Every Gymnasium id works too: 'rlplug list envs' shows them.")
        if failed := [p["name"] for p in rlplug.available("plugins") if p["failure"]]:
            parts.append(f"Plugins that failed to load: {', '.join(failed)}. 'rlplug list plugins' says why.")
    emit(found[kinds[0]] if kind else found, "\n\n".join(parts), as_json)


@app.command()
def describe(
    name: Annotated[str, Argument(metavar="NAME | DIR")], plugin: Plugins = None, as_json: Json = False
) -> None:
    """Show what a name stands for and its options, or a saved run."""
    with working():
        description = rlplug.describe(name, plugin or ())
    text = reports.saved_run_text if description["kind"] == "run" else reports.description_text
    emit(description, text(description), as_json)


@app.command()
def runs(
    folder: Annotated[str, Argument(metavar="[DIR]", help="Where to look, at any depth.")] = "runs",
    agent: Annotated[str | None, Option(help="Only this agent's runs, as in dqn or 'sb3-*'.")] = None,
    env: Annotated[str | None, Option(help="Only the runs on this environment.")] = None,
    status: Annotated[str | None, Option(help="Only runs with this status, as in finished.")] = None,
    sort: Annotated[str, Option(metavar="COLUMN", help="As in score, size or agent.")] = "date",
    reverse: Annotated[bool, Option("--reverse", help="Turn the order round.")] = False,
    rows: Rows = 0,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """List saved runs, the newest first."""

    found = rlplug.list_runs(folder, agent=agent, env=env, status=status, sort=sort, reverse=reverse)
    if as_csv:
        print(found.csv(), end="")
    else:
        emit(found.records(), reports.runs_text(found, rows), as_json)


@app.command()
def copy(
    folder: Folder,
    to: Annotated[str, Argument(metavar="NEW_DIR", help="Where the copy goes.")],
    replay: Annotated[
        bool, Option(help="Without its replay and optimiser, a run is small and cannot be resumed.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Copy a run, with or without what only further training needs."""
    from rlplug.api.loading import copy_run
    from rlplug.runs.inventory import size_of

    copy_run(folder, to, replay=replay)
    size = size_of(Path(to).expanduser())
    emit({"path": to, "size": size}, f"Copied to {to}, which takes {reports.size_text(size)}.", as_json)


def _report_run(start: Any, plugins: list[str], as_json: bool) -> None:
    code = 0
    try:
        with working("steps") as progress:
            run = start(progress)
    except rlplug.Interrupted as interruption:
        run, code = interruption.run, 130
    except Exception as error:
        _save_to_temporary_folder(error, plugins)
        raise
    run.path = short_path(run.path)
    text = reports.run_text(run.summary, run.config, run.path, _plugins_to_resume(run, plugins))
    emit({**run.summary, "path": run.path}, text, as_json)
    raise typer.Exit(code)


def _plugins_to_resume(run: Any, plugins: list[str]) -> list[str]:
    """Return the plugins that were given, and the modules that names such as `module:Env-v0` imported."""
    from rlplug.runs.folder import RunFolder

    modules = [name for name in RunFolder(run.path).read_record().imports if not name.endswith(".py")]
    return [*dict.fromkeys([*plugins, *modules])]


def _save_to_temporary_folder(error: Exception, plugins: list[str]) -> None:
    """A run that its own folder could not take would be gone with this process, so try the system's."""
    run = getattr(error, "run", None)
    if isinstance(run, rlplug.Run) and run.path is None:
        try:
            run.save(tempfile.mkdtemp(prefix="rlplug-run-"))
            resume = command("resume", run.path or Path(), _plugins_to_resume(run, plugins))
            note = f"What was learned is saved elsewhere. To go on: {resume}"
        except (RlplugError, OSError) as second:
            note = f"Nor could the run be saved elsewhere: {second}"
        error.__notes__[-1] = note


@app.command()
def train(
    config: Annotated[
        str | None, Argument(metavar="[CONFIG | DIR]", help="A YAML or TOML config, or a run to train again.")
    ] = None,
    env: Env = None,
    agent: Agent = None,
    exploration: Exploration = None,
    steps: Steps = None,
    eval_env: EvalEnv = None,
    test_env: TestEnv = None,
    seed: Seed = None,
    init: Init = None,
    settings: Settings = None,
    plugin: Plugins = None,
    out: Out = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Move a run that is in --out aside, to NAME-earlier-N.")
    ] = False,
    stop_at: StopAt = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the resolved config, and train nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train one agent, score it and save it."""
    given: Any = {"env": env, "agent": agent, "exploration": exploration, "steps": steps, "seed": seed}
    given |= {"init": init, "plugins": plugin or (), "overrides": _overrides(settings, eval_env, test_env)}
    if dry_run:
        from rlplug.api.training import resolved_config
        from rlplug.config.reader import as_yaml

        with working():
            resolved = resolved_config(config, **given)
        emit(resolved, as_yaml(resolved).rstrip("\n"), as_json)
        return
    given |= {"out": out or True, "overwrite": overwrite, "stop_at": stop_at}
    _report_run(lambda progress: rlplug.train(config, progress=progress, **given), plugin or [], as_json)


@app.command()
def resume(
    folder: Folder,
    steps: Annotated[
        str | None, Option(metavar="TOTAL", help="A new total, which extends a finished run.")
    ] = None,
    plugin: Plugins = None,
    stop_at: StopAt = None,
    as_json: Json = False,
) -> None:
    """Resume a run from its last checkpoint."""
    given: Any = {"steps": steps, "stop_at": stop_at, "plugins": plugin or ()}
    _report_run(lambda progress: rlplug.resume(folder, progress=progress, **given), plugin or [], as_json)


@app.command("eval")
def evaluate(
    folder: Folder,
    episodes: Annotated[int | None, Option(min=1, help="By default as many as in the run's summary.")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="The seed of the episodes. By default the run's own.")
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Sample the policy's actions instead of taking the greedy ones.")
    ] = False,
    test_env: TestEnv = None,
    max_steps: Annotated[int | None, Option(min=1, help="Truncate episodes after this many steps.")] = None,
    record: Annotated[
        str | None, Option(metavar="DIR", help="Keep the episodes there, as a Minari dataset.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Score on a variant, as in env.size=9.")
    ] = None,
    checkpoint: Checkpoint = None,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Score a saved run: on the episodes of its summary, or on others."""
    overrides = _overrides(settings, None, test_env)
    with working():
        run = rlplug.load(folder, checkpoint=checkpoint, plugins=plugin or ())
        summary = run.evaluate(
            episodes, seed, max_steps, sample=sample, overrides=overrides, record=record
        ).summary()
    text = reports.evaluation_text(run, summary, variant=bool(overrides), sampled=sample)
    emit(summary, f"{text}\nThe episodes are a Minari dataset in {record}" if record else text, as_json)


@app.command()
def play(
    folder: Folder,
    gif: Annotated[
        str | None,
        Option("--video", "--gif", metavar="FILE", help="Save the episode to a .gif or an .mp4 file."),
    ] = None,
    window: Annotated[bool, Option("--window", help="Show the episode in a window.")] = False,
    seed: Seed = None,
    max_steps: Annotated[int, Option(min=1, help="Truncate the episode after this many steps.")] = 1000,
    checkpoint: Checkpoint = None,
    plugin: Plugins = None,
) -> None:
    """Show one episode, with each step's Q-values."""
    run = rlplug.load(folder, checkpoint=checkpoint, plugins=plugin or ())
    total = rlplug.play(run, gif=gif, window=window, seed=seed or 0, max_steps=max_steps)
    if gif:
        emit(None, f"Saved an episode with a return of {total:g} to {gif}", False)


def _show_table(table: Table, total: int, rows: int, as_csv: bool) -> None:
    if as_csv:
        print(table.csv(), end="")
        return
    print(Table(table.columns, table.rows[: rows or None]))
    if 0 < rows < total:
        print(f"... {total:,} rows in all. --rows 0 or --csv shows every one.")


@app.command()
def solve(
    env: Annotated[str, Argument(metavar="ENV", help="An environment that has an exact model.")],
    gamma: Annotated[float | None, Option(help="The discount: 0.99, or 1 with --within-limit.")] = None,
    within_limit: Annotated[bool, Option("--within-limit", help="End episodes at the time limit.")] = False,
    settings: Settings = None,
    rows: Rows = 20,
    as_csv: Csv = False,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Compute an environment's exact optimum."""
    from rlplug.views.tables import solution_table

    with working():
        solution = rlplug.solve(
            env, gamma, within_limit=within_limit, plugins=plugin or (), overrides=settings or ()
        )
    states = solution.model.n_states
    if as_json:
        arrays = {name: getattr(solution, name).tolist() for name in ("values", "policy", "q")}
        facts = {name: getattr(solution, name) for name in ("gamma", "horizon", "start_value")}
        names = [*map(solution.model.state_name, solution.model.states)]
        emit({**facts, "states": names, **arrays}, None, True)
        return
    if not as_csv:
        limit = f"within {solution.horizon} steps" if solution.horizon else "with no time limit"
        print(f"The optimal value is {solution.start_value:.7g}, at gamma {solution.gamma:g}, {limit}.\n")
    _show_table(solution_table(solution, None if as_csv else rows or None), states, rows, as_csv)


@app.command()
def table(
    folder: Annotated[str, Argument(metavar="DIR", help="A run's folder, or a comparison's.")],
    wide: Annotated[bool, Option("--wide", help="Show a row for each state.")] = False,
    show: Annotated[
        str | None, Option(help="For a comparison: policy, which is the default, q or visits.")
    ] = None,
    env: Annotated[str | None, Option(help="For a comparison: one of its environments.")] = None,
    seed: Annotated[
        int | None, Option(help="For a comparison: the runs' seed. By default the first.")
    ] = None,
    trace: Annotated[bool, Option("--trace", help="Show the first updates with their arithmetic.")] = False,
    rows: Rows = 100,
    as_csv: Csv = False,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Print a run's Q table, with visit counts and Q* beside it, or a comparison's agents side by side."""
    from rlplug.runs.folder import COMPARISON

    is_comparison = Path(folder, COMPARISON).expanduser().exists()
    if is_comparison and (wide or trace):
        raise RlplugError(f"--wide and --trace are for one run. 'rlplug runs {quoted(folder)}' lists them.")
    if not is_comparison and (show, env, seed) != (None, None, None):
        raise RlplugError(f"--show, --env and --seed are for a comparison, and {folder} holds none.")
    with working():
        if is_comparison:
            found = rlplug.compare(folder, plugins=plugin or ()).table(show or "policy", env=env, seed=seed)
        else:
            found = rlplug.table(folder, wide=wide, trace=trace, plugins=plugin or ())
    if as_json:
        emit(found.records(), None, True)
    else:
        _show_table(found, len(found.rows), rows, as_csv)


@app.command()
def plot(
    folder: Folder,
    out: Annotated[
        str | None, Option(metavar="FILE", help="A .png, .pdf or .svg. By default DIR/plot.png.")
    ] = None,
    plugin: Plugins = None,
    as_json: Json = False,
) -> None:
    """Draw a run's learning curve and, for a grid world, its values and policy."""
    file = out or Path(folder, "plot.png")
    with working():
        rlplug.plot(folder, file, plugins=plugin or ())
    emit({"path": file}, f"Saved to {file}", as_json)


@app.command()
def compare(
    sources: Annotated[
        list[str] | None, Argument(metavar="[CONFIG | DIR...]", help="A config, or finished runs.")
    ] = None,
    env: Annotated[list[str] | None, Option(help="One or more environments.")] = None,
    agent: Annotated[list[str] | None, Option(help="One or more agents. By default those that suit.")] = None,
    exploration: Annotated[list[str] | None, Option(help="One or more strategies.")] = None,
    seeds: Annotated[int | None, Option(help="Seeds for each combination. By default 5.")] = None,
    init: Init = None,
    steps: Steps = None,
    eval_env: EvalEnv = None,
    test_env: TestEnv = None,
    settings: Settings = None,
    workers: Workers = None,
    cluster: Cluster = None,
    plugin: Plugins = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Train environments x agents x strategies x seeds, rank them and write a report."""
    sources = sources or []
    finished = len(sources) > 1 or any(Path(source).is_dir() for source in sources)
    with working("runs") as progress:
        comparison = rlplug.compare(
            sources[0] if sources and not finished else None,
            runs=sources if finished else None,
            out=out or True,
            workers=workers,
            cluster=cluster,
            plugins=plugin or (),
            overrides=_overrides(settings, eval_env, test_env),
            progress=progress,
            envs=env or None,
            agents=agent or None,
            explorations=exploration or None,
            seeds=seeds,
            init=init,
            steps=steps,
        )
    emit(comparison.as_data(), reports.comparison_text(comparison, trained=not finished), as_json)
    if comparison.failures:
        raise typer.Exit(1)


@app.command()
def tune(
    config: Config = None,
    env: Env = None,
    agent: Agent = None,
    exploration: Exploration = None,
    steps: Steps = None,
    eval_env: EvalEnv = None,
    test_env: TestEnv = None,
    trials: Annotated[int | None, Option(help="Candidates to try, in all. By default 20.")] = None,
    init: Init = None,
    settings: Settings = None,
    workers: Workers = None,
    cluster: Cluster = None,
    plugin: Plugins = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Search the options of an agent, a strategy or an environment, and write the best as a config."""
    overrides = _overrides(settings, eval_env, test_env)
    if trials is not None:
        overrides.append(f"tune.trials={trials}")
    given: Any = {"env": env, "agent": agent, "exploration": exploration, "steps": steps, "out": out or True}
    with working("trials") as progress:
        tuning = rlplug.tune(
            config,
            workers=workers,
            cluster=cluster,
            plugins=plugin or (),
            overrides=overrides,
            progress=progress,
            init=init,
            **given,
        )
    emit(vars(tuning), reports.tuning_text(tuning, plugin or []), as_json)


@app.command()
def new(
    kind: Annotated[str, Argument(help="agent, deep-agent, exploration or env.")],
    name: str,
    out: Annotated[str | None, Option(metavar="DIR", help="Where to write. By default rlplug-NAME.")] = None,
    as_json: Json = False,
) -> None:
    """Write a plugin package that works at once."""
    path = short_path(rlplug.new(kind, name, out))
    place = quoted(path) if path.is_absolute() else f"./{quoted(path)}"
    emit({"path": path}, f"Wrote {path}. Next:\n  pip install -e {place}\n  rlplug check {name}", as_json)


@app.command()
def check(name: str, settings: Settings = None, plugin: Plugins = None, as_json: Json = False) -> None:
    """Test an agent, a strategy or an environment for common bugs."""
    with working():
        report = rlplug.check(name, plugins=plugin or (), overrides=settings or ())
    checks = [*map(vars, report.findings)]
    emit({"name": report.name, "passed": bool(report), "checks": checks}, report, as_json)
    if not report:
        raise typer.Exit(1)
