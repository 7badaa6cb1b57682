"""Writes the pages under docs/reference/ from the code's options, help texts, signatures and docstrings."""

import ast
import inspect
import json
import textwrap
from annotationlib import Format
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import distribution
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import typer
from pydantic import BaseModel

import rlplug
from public_names import API, INTERNAL_PARAMETERS, PLUGIN_API, TOOLKIT_API
from rlplug.cli.main import app
from rlplug.config.run import RunConfig
from rlplug.experiments.grid import GridConfig
from rlplug.experiments.search_space import Search
from rlplug.registry.catalog import lookup

FOLDER = Path(__file__).resolve().parent / "reference"
NOTICE = "<!-- `make reference` writes this page from the code. -->"


def table(columns: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells) if lines[2:] else ""


@cache
def attributes(cls: type) -> dict[str, str]:
    """Map the attributes that the source of `cls` assigns to their docstrings, which Python does not keep."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    methods = [node.body for node in definition.body if isinstance(node, ast.FunctionDef)]
    found: dict[str, str] = {}
    for body in (definition.body, *methods):
        for statement, following in zip_longest(body, body[1:]):
            if not isinstance(statement, ast.Assign | ast.AnnAssign):
                continue
            has_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            for target in getattr(statement, "targets", None) or [statement.target]:
                for name in map(ast.unparse, getattr(target, "elts", [target])):
                    if body is definition.body or name.startswith("self."):
                        name = name.removeprefix("self.")
                        found[name] = found.get(name) or (following.value.value if has_text else "")
    return found


def own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__.startswith("rlplug") and "[" not in base.__name__]


def attribute_text(cls: type, name: str) -> str:
    return next(filter(None, (attributes(base).get(name) for base in own_bases(cls))), "")


def shown(default: Any) -> str:
    """Write a default as a config would."""
    text = json.dumps(default, default=lambda value: value.model_dump(exclude_defaults=True))
    return f"`{text.replace('"', '')}`"


def options(config: type[BaseModel], names: Iterable[str] | None = None) -> str:
    rows = []
    for name in config.model_fields if names is None else names:
        field = config.model_fields[name]
        if field.is_required():
            default = "required"
        else:  # The `agent` that has no name yet is no value that a config could hold.
            default = "" if name in ("agent", "agents") else shown(field.get_default())
        rows.append([f"`{name}`", default, field.description or attribute_text(config, name)])
    return table(["Option", "Default", "Meaning"], rows)


def offers(kind: str) -> list[dict[str, Any]]:
    """List what rlplug itself offers, whatever other plugins are installed."""
    built_in = distribution("rlplug").entry_points.select(group="rlplug").names
    found = [offer for offer in rlplug.available(kind, gymnasium=False) if offer["plugin"] in built_in]
    return sorted(found, key=lambda offer: offer["name"])


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield "These are the keys of a [config](../configs.md), and the arguments of `train`, `compare` and `tune`."
    yield "## train"
    yield options(RunConfig, dict.fromkeys(["env", "agent", "exploration", *RunConfig.model_fields]))
    yield "## compare"
    yield "It takes the settings of `train`, and these."
    own = [
        name
        for name in GridConfig.model_fields
        if name not in RunConfig.model_fields or name == "eval_episodes"
    ]
    yield options(GridConfig, own)
    yield "## tune"
    yield "It takes the settings of `train`, and these under the key `tune`."
    yield options(Search)


def options_page() -> Iterator[str]:
    yield "# Options of the built-in plugins"
    yield (
        "`rlplug describe NAME` prints the same for any plugin. Some defaults depend on the task, and "
        "`rlplug train --dry-run` prints the values that a run would get."
    )
    adapted = [offer for offer in offers("agents") if offer["plugin"] == "sb3"]
    for title, kind in {"Agents": "agent", "Strategies": "exploration", "Observers": "observer"}.items():
        yield f"## {title}"
        for offer in offers(f"{kind}s"):
            if offer not in adapted:
                yield from (f"### {offer['name']}", offer["summary"])
                yield options(lookup(kind, offer["name"]).Config)
    yield "## SB3's agents"
    yield table(["Agent", "Is"], ([f"`{offer['name']}`", offer["summary"]] for offer in adapted))
    yield "Each takes these options, and [the arguments of its constructor](../sb3.md#options-and-presets) in SB3."
    yield options(resolve_name("rlplug_sb3.options:CommonOptions"))
    yield "## The breakfast robot"
    yield "These are the defaults of `Breakfast-v0`. The [other three](../breakfast.md) change some of them."
    yield options(resolve_name("rlplug_breakfast.envs:Breakfast").Config)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "`rlplug COMMAND --help` prints the same. [Configs and commands](../configs.md#commands) has what they share."
    group = typer.main.get_command(app)
    for name in [*group.commands, *(offer["name"] for offer in offers("commands"))]:
        _, command, _ = group.resolve_command(typer.Context(group), [name])
        rows = []
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                usage = parameter.metavar or parameter.name.upper()
            else:
                flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
                usage = f"{flags} {parameter.metavar or ''}".strip()
            default = f" Default: {shown(parameter.default)}." if parameter.default else ""
            rows.append([f"`{usage}`", f"{parameter.help or ''}{default}"])
        yield from (f"## {name}", command.help, table(["Argument", "Meaning"], rows))


def call(name: str, function: Any) -> str:
    """Write a signature without its annotations, which may name internal types."""
    signature = inspect.signature(getattr(function, "py_func", function), annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", *INTERNAL_PARAMETERS)
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def member(cls: type, name: str) -> list[str]:
    found = getattr(cls, name, None)
    if inspect.isfunction(found) or inspect.ismethod(found):
        return [call(name, found), inspect.getdoc(found) or ""]
    if any(name in attributes(base) for base in own_bases(cls)):
        return [f"`{name}`", attribute_text(cls, name)]
    return [f"`{name}`", getattr(cls, name).__doc__ or ""]  # a property, or an error for a name that is gone


def entry(path: str, members: str) -> Iterator[str]:
    title, _, path = path.rpartition(" = ")
    target, name = resolve_name(path), path.rpartition(":")[2]
    written = title or path.replace(":", ".")
    yield f"### {title or name}"
    if not inspect.isclass(target) or "()" in members.split():
        yield call(written, target)
    elif not title:
        yield f"`{written}`"
    yield inspect.cleandoc(target.__doc__ or "")
    rows = [member(target, name) for name in members.split() if name != "()"]
    yield table(["Member", "Meaning"], (row for row in rows if row[1]))
    if bare := [usage for usage, meaning in rows if not meaning]:
        yield f"It {'also ' * (len(bare) < len(rows))}has {', '.join(bare)}."


def api_page(title: str, introduction: str, sections: dict[str, dict[str, str]]) -> Iterator[str]:
    yield from (
        f"# {title}",
        f"{introduction} A name that the manual does not give is internal, and may change.",
    )
    for heading, entries in sections.items():
        yield f"## {heading}"
        for path, members in entries.items():
            yield from entry(path, members)


def pages() -> dict[Path, str]:
    parts = {
        "settings": settings_page(),
        "options": options_page(),
        "commands": commands_page(),
        "python": api_page("Python API", "These are the functions of `rlplug`, and what they return.", API),
        "plugins": api_page(
            "Plugin API",
            "[Plugin contracts](../plugin-reference.md) says how these fit together.",
            PLUGIN_API,
        ),
        "toolkit": api_page("Toolkit API", "[The toolkit](../toolkit.md) shows these in use.", TOOLKIT_API),
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [NOTICE, *page])) + "\n"
        for name, page in parts.items()
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
