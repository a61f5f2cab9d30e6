"""What the readers of every format share: the options, a row, and what has been learnt of the file."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.text.limits import Limits

SAMPLE = 200  # rows that settle a table's shape
BINARY = "<binary>"  # stands for bytes that are not UTF-8


@dataclass(frozen=True)
class TableOptions:
    """Columns go by name or by number from 1. What is None is worked out from the file."""

    text_column: str | None = None
    label_column: str | None = None
    encoding: str = "utf-8"
    format: str | None = None
    header: bool | None = None
    limits: Limits = Limits()
    label_file: Path | None = None  # a label a line, for a file of texts
    missing_label: tuple[str, ...] = ()  # values that mark a row as unlabelled
    real_label: tuple[str, ...] = ()  # values such as `NA` and `-1` that are classes here
    pair_column: str | None = None  # of the second text, where a row has two
    sheet: str | None = None  # of a workbook that has several


class Bare(str):
    """A cell that is no string in its file: a number, a truth value, a list, or null, which is empty."""


@dataclass(slots=True)
class Row:
    line: int
    raw: str  # as in the file
    values: Sequence[str | None] = ()  # a cell a column, or None where the row has no such key
    error: str | None = None
    before: str = ""  # the title, header or blank lines between the last row and this one
    number: int = 0  # among the data rows, from 1
    text: str = ""
    labels: tuple[str, ...] = ()
    shard: str = ""  # the file that it is from, in a table of several

    @property
    def label(self) -> str:
        """Its one label, or the empty string."""
        return self.labels[0] if self.labels else ""

    def cell(self, column: int) -> str | None:
        """None where the row ends before that column, too."""
        return self.values[column] if column < len(self.values) else None


@dataclass(frozen=True)
class Location:
    """Where a row is. A stream has no `file`, and a format such as Parquet has no `line`."""

    file: str | None
    line: int | None = None
    row: int | None = None


Changes = dict[int, str] | None  # a row's new cells by column, or None to leave the row out
Put = Callable[[Row, Changes], None]  # writes a copy of a table, and is called for each of its rows in turn


@dataclass
class Sheet:
    """A format's reader fills this in as it goes."""

    path: Path
    options: TableOptions
    format: str
    labelled: bool
    names: list[str] = field(default_factory=list)  # of the columns; empty where one has none
    expected: frozenset[str] = frozenset()  # further names that show a row to be the header
    delimiter: str = ""
    skipped: Counter[str] = field(default_factory=Counter)
    pending: io.StringIO = field(default_factory=io.StringIO)  # what is no row, since the last row

    @property
    def is_stream(self) -> bool:
        return str(self.path) == "-"

    @property
    def name(self) -> str:
        return "standard input" if self.is_stream else str(self.path)

    @property
    def paths(self) -> list[str]:
        """The columns that were asked for by a dotted path."""
        asked = (
            self.options.text_column,
            self.options.pair_column,
            self.options.label_column,
            *sorted(self.expected),
        )
        return [name for name in asked if name and "." in name]

    def skip(self, raw: str, what: str = "") -> None:
        """Keep text that is no row for the table's copy, and count it as `what`."""
        self.pending.write(raw)
        if self.pending.tell() > self.options.limits.line:
            raise OnionError(f"{self.name}, between two rows: {self.options.limits.refusal('line')}")
        if what:
            self.skipped[what] += 1

    def placed(self, row: Row) -> Row:
        """The row, with the text that was skipped before it."""
        if self.pending.tell():
            row.before = self.pending.getvalue()
            self.pending = io.StringIO()
        return row


def miscounted(row: Row, width: int) -> str:
    hint = "is it cut off?" if len(row.values) < width else "quote a text that holds the delimiter"
    fault = f"this row has {len(row.values)} cells and the table {width}"
    return f"{fault}; {hint} (--input-format txt reads whole lines)"
