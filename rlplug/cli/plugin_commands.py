"""The commands that plugins add. Each is imported only when it is run."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from rlplug.cli.terminal import Json, emit, working
from rlplug.registry.catalog import catalog, lookup


class WithPluginCommands(TyperGroup):
    """A group that asks the plugins for any command that is not its own."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*dict.fromkeys([*self.commands, *_summaries()])]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """The list in `--help` needs only a plugin command's summary."""
        if cmd_name not in self.commands and cmd_name in (summaries := _summaries()):
            return TyperCommand(cmd_name, help=summaries[cmd_name])
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name = args[0]
        if name not in self.commands and catalog().matches("command", name):
            self.add_command(_as_command(name, lookup("command", name)))
        return super().resolve_command(ctx, args)


def _summaries() -> dict[str, str]:
    return {entry.name: entry.summary for entry in catalog().offered("command")}


def _as_command(name: str, function: Callable[..., Any]) -> Any:
    """The function's parameters become the arguments, beside `--json`, and its result is printed."""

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
