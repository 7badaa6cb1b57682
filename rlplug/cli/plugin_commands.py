"""Adds the commands that plugins offer. Each is imported only when it is run."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from rlplug.api.plugins import use_plugins
from rlplug.cli.terminal import Json, emit, working
from rlplug.registry.catalog import catalog, lookup


class WithPluginCommands(TyperGroup):
    """This group asks the plugins for any command that is not its own."""

    def list_commands(self, ctx: Any) -> list[str]:
        with working():
            use_plugins(())
        # A placeholder is enough for `--help` and for correcting a typo.
        for entry in catalog().offered("command"):
            self.commands.setdefault(entry.name, TyperCommand(entry.name, help=entry.summary))
        return list(self.commands)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) not in self.commands and name in self.list_commands(ctx):
            self.add_command(_as_command(name, lookup("command", name)))
        return super().resolve_command(ctx, args)


def _as_command(name: str, function: Callable[..., Any]) -> Any:
    """Make a command that takes the function's parameters and `--json`, and prints its result."""

    def command(as_json: bool, **arguments: Any) -> None:
        with working():
            result = function(**arguments)
        if as_json or result is not None:
            emit(vars(result) if is_dataclass(result) else result, result, as_json)

    own = inspect.signature(function, eval_str=True).parameters.values()
    flag = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)
    command.__signature__ = inspect.Signature([*own, flag])  # type: ignore[attr-defined]
    command.__annotations__ = {
        parameter.name: parameter.annotation
        for parameter in [*own, flag]
        if parameter.annotation is not parameter.empty
    }
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, help=inspect.getdoc(function))(command)
    return typer.main.get_command(app)
