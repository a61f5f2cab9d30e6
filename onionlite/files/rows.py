"""What the readers of every format share: the options, a row, and what has been learnt of the file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onionlite.files.limits import Limits

SAMPLE = 200  # rows that settle a table's shape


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
    label: str = ""  # empty if it has none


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
    pending: str = ""  # what is no row, since the last row

    @property
    def is_stream(self) -> bool:
        return str(self.path) == "-"

    @property
    def name(self) -> str:
        return "standard input" if self.is_stream else str(self.path)

    def skip(self, raw: str, what: str = "") -> None:
        self.pending += raw
        if what:
            self.skipped[what] += 1

    def placed(self, row: Row) -> Row:
        row.before, self.pending = self.pending, ""
        return row


def miscounted(row: Row, width: int) -> str:
    hint = "is it cut off?" if len(row.values) < width else "quote a text that holds the delimiter"
    fault = f"this row has {len(row.values)} cells and the table {width}"
    return f"{fault}; {hint} (--input-format txt reads whole lines)"
