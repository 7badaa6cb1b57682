"""Reads episodes from a log with named columns and a row for each step: a CSV file or a DataFrame."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space
from pydantic import Field

from rlplug.config.options import Options
from rlplug.contracts.task import Spaces
from rlplug.errors import RlplugError, cause
from rlplug.runs.datasets import MOST_STEPS, Episode
from rlplug.spaces.leaves import assemble, leaves

SUFFIXES = (".csv", ".tsv", ".txt")
_EMPTY = {"", "nan", "none", "<na>"}
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SWAPPED_MARKS = str.maketrans(",.", ".,")

Columns = str | list[str] | dict[str, str | list[str]]
Lines = Iterable[tuple[str, Sequence[Any]]]
"""These are a log's rows, each with the words that say where it is."""


class LogOptions(Options):
    """These options say what a log's columns hold, and how its file is written."""

    observation: Columns | None = None
    action: Columns = "action"
    reward: str = "reward"
    episode: str = "episode"
    terminated: str = "terminated"
    truncated: str = "truncated"
    delimiter: str = Field(",", min_length=1, max_length=1)
    decimal: Literal[".", ","] = "."
    encoding: str = "utf-8-sig"


class _Row(NamedTuple):
    obs: Any
    action: Any
    """This is None in a row that only shows where its episode ended."""
    reward: float
    terminated: bool
    truncated: bool


def is_data_frame(given: Any) -> bool:
    return any(cls.__name__ == "DataFrame" for cls in type(given).__mro__)


class Log:
    """A log, read in the terms of an environment's `spaces`."""

    def __init__(self, given: Any, options: LogOptions, spaces: Spaces) -> None:
        self.spaces, self._options = spaces, options
        self._is_file = not is_data_frame(given)
        self.name = str(given) if self._is_file else "the DataFrame"
        self._rows: dict[str, list[_Row]] = {}
        if not self._is_file:
            cells = zip(*(given[column] for column in given.columns))
            self._read(given.columns, ((f"row {number}", row) for number, row in enumerate(cells)))
            return
        try:
            with Path(given).open(encoding=options.encoding, newline="") as file:
                reader = csv.reader(file, delimiter=options.delimiter, skipinitialspace=True, strict=True)
                self._read(next(reader, []), ((f"line {reader.line_num}", row) for row in reader))
        except UnicodeError:
            raise RlplugError(
                f"{given} is not {options.encoding} text. Save it as UTF-8, or set init.encoding, as to cp1252."
            ) from None
        except (OSError, csv.Error, LookupError, ValueError) as error:
            raise RlplugError(f"{given} cannot be read: {cause(error)}") from None

    def _read(self, header: Iterable[Any], lines: Lines) -> None:
        options, self._header = self._options, [str(name).strip() for name in header]
        observation = self._columns("observation", self.spaces.observation_space)
        action = self._columns("action", self.spaces.action_space)
        self._require("reward", options.reward)
        for role in (
            "episode",
            "terminated",
            "truncated",
        ):  # a log need not have these, unless they are named
            if role in options.model_fields_set or getattr(options, role) in map(str.lower, self._header):
                self._require(role, getattr(options, role))
        for place, cells in islice(lines, MOST_STEPS):
            texts = [str(cell).strip() for cell in cells]
            if any(texts[len(self._header) :]):
                raise RlplugError(f"{place} of {self.name} has more cells than there are columns.")
            if not {*map(str.lower, texts)} <= _EMPTY:
                row = dict(zip(self._header, texts))
                try:
                    self._rows.setdefault(self._episode(row), []).append(
                        self._parsed(row, observation, action)
                    )
                except RlplugError as error:
                    raise RlplugError(f"in {place} of {self.name}, {error}") from None

    def _columns(self, role: str, space: Space[Any]) -> list[str]:
        """Return the names of the columns that hold a space's values, in the order of its leaves."""
        given, parts = getattr(self._options, role), leaves(space)
        if any(part.space.shape is None for part in parts):
            raise RlplugError(f"a log's columns cannot hold an {role} of {space}. Use a Minari dataset.")
        sizes: dict[str, int] = {}
        for part in parts:
            key = str(part.path[0]) if part.path and isinstance(part.path[0], str) else ""
            sizes[key] = sizes.get(key, 0) + math.prod(part.space.shape)
        named = given if isinstance(given, dict) else {"": given or []}
        named = {key: [names] if isinstance(names, str) else names for key, names in named.items()}
        if {key: len(names) for key, names in named.items()} != sizes:
            wanted = ", ".join(f"{size}" + f" under {key}" * bool(key) for key, size in sizes.items())
            raise RlplugError(
                f"set init.{role} to the names of the columns that hold the {role}. "
                f"It needs {wanted}. {self._listing()}"
            )
        return [self._require(role, name) for key in sizes for name in named[key]]

    def _require(self, role: str, name: str) -> str:
        if self._header.count(name) != 1:
            found = "several columns" if name in self._header else "no column"
            raise RlplugError(f"the log has {found} {name!r} for init.{role}. {self._listing()}")
        return name

    def _listing(self) -> str:
        listing = f"The columns of {self.name} are {str(self._header)[1:-1]:.400}."
        advice = " Its first line must name them, and init.delimiter be what is between them."
        return listing + advice * self._is_file

    def _episode(self, row: dict[str, str]) -> str:
        name = self._options.episode
        if name in self._header and _is_empty(row, name):
            raise RlplugError(f"{name} is empty.")
        return row.get(name, "")

    def _parsed(self, row: dict[str, str], observation: list[str], action: list[str]) -> _Row:
        options, obs = self._options, self._value(self.spaces.observation_space, row, observation)
        ends = [self._flag(row, name) for name in (options.terminated, options.truncated)]
        if all(_is_empty(row, name) for name in (*action, options.reward)):
            return _Row(obs, None, 0.0, *ends)
        return _Row(
            obs, self._value(self.spaces.action_space, row, action), self._number(row, options.reward), *ends
        )

    def _value(self, space: Space[Any], row: dict[str, str], names: list[str]) -> Any:
        numbers = (self._number(row, name) for name in names)
        shapes = [part.space.shape for part in leaves(space)]
        return assemble(
            space, (np.reshape([*islice(numbers, math.prod(shape))], shape)[()] for shape in shapes)
        )

    def _flag(self, row: dict[str, str], name: str) -> bool:
        flag = 0.0 if _is_empty(row, name) else self._number(row, name)
        if flag not in (0, 1):
            raise RlplugError(f"{name} is {row[name]!r:.40}, where it should be true or false.")
        return bool(flag)

    def _number(self, row: dict[str, str], name: str) -> float:
        if _is_empty(row, name):
            raise RlplugError(f"{name} is empty.")
        text, decimal = row[name].lower(), self._options.decimal
        try:
            # Beside a decimal comma, a point may group thousands. Swapped for a comma, it is refused.
            number = float(_FLAGS.get(text, text if decimal == "." else text.translate(_SWAPPED_MARKS)))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            advice = " If that is a decimal comma, set init.decimal to a comma." * (
                "," in text and decimal == "."
            )
            raise RlplugError(f"{name} is {row[name]!r:.40}, which is no plain, finite number.{advice}")
        return number

    def episodes(self) -> Iterator[Episode]:
        for rows in self._rows.values():
            first = 0
            for end, (row, after) in enumerate(zip(rows, [*rows[1:], None]), 1):
                has_ended = (row.terminated or row.truncated) and (after and after.action is not None)
                if after is None or row.action is None or has_ended:
                    yield _episode_of(rows[first:end])
                    first = end


def _is_empty(row: dict[str, str], name: str) -> bool:
    return row.get(name, "").lower() in _EMPTY


def _episode_of(rows: list[_Row]) -> Episode:
    """Without the observation that followed it, a last action counts only if it terminated the episode."""
    terminated = any(row.terminated for row in rows)
    if terminated and rows[-1].action is not None:
        rows = [*rows, rows[-1]]
    steps = rows[:-1]
    return Episode(
        [row.obs for row in rows],
        None,
        [row.action for row in steps],
        [row.reward for row in steps],
        terminated,
    )
