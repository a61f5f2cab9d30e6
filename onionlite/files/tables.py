"""The one table reader: TXT, TSV, CSV and JSONL, plain or gzipped, a row at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from onionlite.errors import OnionError, log
from onionlite.files import columns
from onionlite.files.cells import Cell, Record, delimited_records, json_cells
from onionlite.files.limits import Limits
from onionlite.files.lines import STDIN, Line, is_packed, read_lines

FORMATS = {"txt": "txt", "text": "txt", "": "txt", "tsv": "tsv", "tab": "tsv", "csv": "csv"}
FORMATS |= {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl"}
SAMPLE = 50  # rows that decide a table's layout


@dataclass(frozen=True)
class TableOptions:
    """Columns go by name or by number from 1. What is None is worked out from the file."""

    text_column: str | None = None
    label_column: str | None = None
    encoding: str = "utf-8"
    format: str | None = None
    header: bool | None = None
    limits: Limits = Limits()


@dataclass(frozen=True)
class Row:
    number: int  # among the data rows, from 1
    line: int
    raw: str  # as in the file
    before: str  # the title, header or blank lines between the last row and this one
    text_cell: Cell | None = None
    label_cell: Cell | None = None
    error: str | None = None

    @property
    def text(self) -> str:
        return self.text_cell.value if self.text_cell else ""

    @property
    def label(self) -> str:
        return self.label_cell.value if self.label_cell else ""


def format_of(path: Path) -> str | None:
    return FORMATS.get((path.with_suffix("") if is_packed(path) else path).suffix.lower().lstrip("."))


class Table:
    """Iterate once for the rows. A row that cannot be read comes with `error` set; none is dropped."""

    def __init__(
        self, path: str | os.PathLike[str], options: TableOptions | None = None, labelled: bool = False
    ) -> None:
        self.path, self.options, self._labelled = Path(path), options or TableOptions(), labelled
        self.name = "standard input" if str(path) == STDIN else str(path)
        self.format = self.options.format or format_of(self.path)
        self.delimiter = ""
        self.titles = 0  # lines above the header, which are not data
        self.pending = ""  # lines that are not rows, since the last row
        if self.format is None:
            raise OnionError(
                f"{path}: unknown file type; save it as CSV, TSV, JSONL or TXT, or give --input-format"
            )
        if self.format == "txt" and (labelled or self.options.text_column):
            raise OnionError(f"{self.name} is read as one text a line, with no columns; give --input-format")

    def __iter__(self) -> Iterator[Row]:
        read = {"txt": self._plain, "jsonl": self._json}.get(self.format or "", self._delimited)
        for number, (record, text, label) in enumerate(read(self._lines()), 1):
            error = record.error
            if not error and label and not label.value.strip():
                error = "the label is empty; is the row cut off?"
            if not error and text and len(text.value) > self.options.limits.text:
                error = str(self.options.limits.refusal("text"))
            before, self.pending = self.pending, ""
            yield Row(number, record.line, record.raw, before, text, label, error)
        if self.titles:
            log.info(f"{self.name}: {self.titles} line(s) above the header are not data")

    def strict(self) -> Iterator[Row]:
        """The rows, stopping at the first that cannot be read."""
        for row in self:
            if row.error:
                raise OnionError(f"{self.place(row)}: {row.error}")
            yield row

    def pairs(self) -> list[tuple[str, str]]:
        """The whole table, as (text, label)."""
        rows = [(row.text, row.label) for row in self.strict()]
        if not rows:
            raise OnionError(f"{self.name} has no rows")
        return rows

    def place(self, row: Row) -> str:
        return f"{self.name}, line {row.line} (row {row.number})"

    def _lines(self) -> Iterator[Line]:
        for line in read_lines(self.path, self.options.encoding, self.options.limits):
            if line.number == 1 and line.text.startswith("\ufeff"):
                self.pending, line = "\ufeff", replace(line, text=line.text[1:])
            if line.text or line.error:
                yield line

    def _plain(self, lines: Iterator[Line]) -> Iterator[tuple[Record, Cell | None, Cell | None]]:
        for line in lines:
            yield Record(line.number, line.text, error=line.error), Cell(line.body, 0, len(line.body)), None

    def _json(self, lines: Iterator[Line]) -> Iterator[tuple[Record, Cell | None, Cell | None]]:
        keys: list[str] = []
        for line in lines:
            if not line.error and not line.text.strip():
                self.pending += line.text
                continue
            error, cells = line.error, {}
            try:
                cells = {} if error else json_cells(line.body)
            except (ValueError, RecursionError) as cause:
                error = f"this is not one JSON object on one line ({cause}); is the row cut off?"
            if not error and not keys:
                chosen = self._choose(list(cells), [[cell.value for cell in cells.values()]], line.number)
                keys = [list(cells)[n] for n in chosen if n is not None]
            if not error and (missing := [key for key in keys if key not in cells]):
                error = f'there is no "{missing[0]}" key'
            elif not error and not cells[keys[0]].quoted:
                error = f'"{keys[0]}" is not a string'
            record = Record(line.number, line.text, error=error)
            yield (
                (record, None, None)
                if error
                else (record, cells[keys[0]], cells[keys[1]] if keys[1:] else None)
            )

    def _delimited(self, lines: Iterator[Line]) -> Iterator[tuple[Record, Cell | None, Cell | None]]:
        head = _sample(lines, self.options.limits)
        tsv, asked = self.format == "tsv", self.options.text_column
        self.delimiter, width = columns.find_delimiter([line.body for line in head], tsv, asked)
        records = delimited_records(chain(head, lines), self.delimiter, width, self.options.limits)
        sample = list(islice(records, len(head)))
        filled = [record for record in sample if any(record.values)]
        rows = [record.values for record in filled]
        header = None if self.options.header is False else columns.find_header(rows, asked)
        if header is None and self.options.header and rows:
            header = 0
        names = [""] * (len(rows[0]) if rows and width > 1 else width)
        if header is not None:
            names, self.titles, rows = rows[header], header, rows[header + 1 :]
            above = sample.index(filled[header]) + 1
            if broken := [record for record in sample[:above] if record.error]:
                raise OnionError(f"{self.name}, line {broken[0].line}: {broken[0].error}")
            self.pending += "".join(record.raw for record in sample[:above])
            sample = sample[above:]
        text, label = self._choose(names, rows, filled[header or 0].line) if rows else (0, None)
        needed = max([text, label or 0, *(n for n, name in enumerate(names) if name)]) + 1
        for record in chain(sample, records):
            if record.blank:
                self.pending += record.raw
            elif record.error:
                yield record, None, None
            elif len(record.cells) < needed or any(record.values[len(names) :]):
                hint = (
                    "is it cut off?"
                    if len(record.cells) < needed
                    else "quote a text that holds the delimiter"
                )
                fault = f"this row has {len(record.cells)} cells and the table {len(names)}; {hint}"
                yield replace(record, error=f"{fault} (--input-format txt reads whole lines)"), None, None
            else:
                yield record, record.cells[text], None if label is None else record.cells[label]

    def _choose(self, names: list[str], rows: list[list[str]], line: int) -> tuple[int, int | None]:
        try:
            text = columns.text_column(names, rows, self.options.text_column)
            if not self._labelled and self.options.label_column is None:
                return text, None
            label = columns.label_column(names, rows, text, self.options.label_column)
        except OnionError as error:
            raise OnionError(f"{self.name}, line {line}: {error}") from None
        return text, label if self._labelled else None


def _sample(lines: Iterator[Line], limits: Limits) -> list[Line]:
    """The first lines, but no more of them than one row may hold."""
    head: list[Line] = []
    for line in islice(lines, SAMPLE):
        head.append(line)
        if sum(len(line.text) for line in head) > limits.line:
            break
    return head


def read_labelled(path: str | os.PathLike[str], options: TableOptions | None = None) -> list[tuple[str, str]]:
    return Table(path, options, labelled=True).pairs()
