"""Formats tables for a terminal, a spreadsheet and a notebook. A user's text stays text in each."""

import csv
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def shown(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value + 0.0:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"
    return printable(str(value)).replace("\n", " ")


@dataclass(frozen=True, repr=False)
class Table:
    """A table has rows under named columns. It prints as text and shows as HTML in a notebook."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def from_records(cls, records: Sequence[dict[str, Any]]) -> Table:
        columns = list(dict.fromkeys(key for record in records for key in record))
        return cls(columns, [[*map(record.get, columns)] for record in records])

    def without_empty_columns(self) -> Table:
        kept = [i for i in range(len(self.columns)) if any(row[i] not in (None, "") for row in self.rows)]
        return Table([self.columns[i] for i in kept], [[row[i] for i in kept] for row in self.rows])

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row)) for row in self.rows]

    def __repr__(self) -> str:
        lines = [[*map(shown, row)] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines)]
        numeric = [any(_is_number(row[i]) for row in self.rows) for i in range(len(widths))]
        return "\n".join(
            "  ".join(
                c.rjust(w) if right else c.ljust(w) for c, w, right in zip(line, widths, numeric)
            ).rstrip()
            for line in lines
        )

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            [*map(_escape_formula, row)] for row in (self.columns, *self.rows)
        )
        return text.getvalue()

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[Any], kinds: Sequence[Any]) -> str:
            classes = [' class="number"' if _is_number(kind) else "" for kind in kinds]
            return "".join(f"<{tag}{c}>{html.escape(shown(cell))}</{tag}>" for cell, c in zip(cells, classes))

        kinds = [next((r[i] for r in self.rows if r[i] is not None), None) for i in range(len(self.columns))]
        body = "".join(f"<tr>{row('td', cells, kinds)}</tr>" for cells in self.rows)
        return f"<table><thead><tr>{row('th', self.columns, kinds)}</tr></thead><tbody>{body}</tbody></table>"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe marks it as text."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
