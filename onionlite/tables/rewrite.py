"""The one table writer: a table's own rows again, with only the chosen cells changed."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import IO

from onionlite.errors import OnionError, log
from onionlite.storage.atomic import open_output
from onionlite.storage.ledger import require_apart, require_outside
from onionlite.storage.outputs import new_folder
from onionlite.storage.staging import together
from onionlite.tables.formats.known import JSON, LINES, format_of
from onionlite.tables.rows import Bare, Changes, Put, Row
from onionlite.tables.table import Table
from onionlite.text.pairs import SEPARATOR, sides

FORMULA = ("=", "+", "-", "@")


def written_text(table: Table, row: Row, text: str) -> str:
    """A changed text, with an apostrophe before it if a spreadsheet would newly take it for a formula."""
    if not table.delimiter:
        return text
    old_sides = cycle(sides(row.text))  # a row with an error has no second one
    return SEPARATOR.join(map(_not_a_formula, sides(text), old_sides))


def _not_a_formula(new: str, old: str) -> str:
    return f"'{new}" if new.startswith(FORMULA) and new[0] != old[:1] else new


class Writer:
    """Every row of the table must come to one of these methods, in order."""

    def __init__(self, table: Table, put: Put, labels: IO[str] | None) -> None:
        self._table = table
        self._put = put
        self._labels = labels

    def write(self, row: Row, text: str | None = None, label: str | None = None) -> None:
        table = self._table
        changes = {}
        if text is not None and text != row.text:
            cells = zip(table.text_columns, sides(written_text(table, row, text)), strict=True)
            changes = {column: cell for column, cell in cells if row.error or cell != row.values[column]}
        if self._labels:
            self._labels.write(f"{table.label_cells[row.number - 1] if label is None else label}\n")
        elif label is not None and label != row.label and table.label_column is not None:
            changes[table.label_column] = self._relabelled(row, label)
        self._put(row, changes)

    def _relabelled(self, row: Row, label: str) -> str:
        """A list of one label stays a list: as it is spelled in a text, or by the writer of nested values."""
        cell = self._table.label_cells[row.number - 1]
        items = {item.strip("[]'\" ") for item in cell.split(",")}
        lists_its_one_label = len(row.labels) == 1 and items == set(row.label.split(","))
        if cell != row.label and not lists_its_one_label:
            raise OnionError(
                f"{self._table.name} has multi-hot labels, which cannot be changed; save one a row"
            )
        is_nested = isinstance(row.values[self._table.label_column or 0], Bare)
        return label if is_nested else cell.replace(row.label, label, 1)

    def skip(self, row: Row) -> None:
        self._put(row, None)

    def mark(self, row: Row, what: str, reason: str) -> None:
        """A note in place of a text that must not pass as clean."""
        table = self._table
        file = table.file_of(row)
        note = f"[{what}: {reason}]"
        if not row.error or hasattr(file.reader, "copying"):
            self.write(row, SEPARATOR.join([note] * len(table.text_columns)))
            return
        # The row's cells are not known, so the note takes the place of the whole row.
        if table.format in JSON:
            note = json.dumps({"error": reason})
        elif table.delimiter:
            note = '"' + note.replace('"', '""') + '"'
        line_end = "" if file.format == "json" else "\n"
        self._put(Row(row.line, note + line_end, before=row.before, shard=row.shard), {})


class _TextCopier:
    def __init__(self, table: Table, file: IO[str]) -> None:
        self._table = table
        self._file = file
        self._has_begun = False
        self._array_opening = ""  # of a JSON array whose first rows are left out

    def put(self, row: Row, changes: Changes) -> None:
        is_first = not self._has_begun
        self._has_begun = True
        if changes is None and self._table.format == "json":  # the comma before the row goes with it
            if is_first:
                self._array_opening = row.before
            return
        self._file.write(self._array_opening or row.before)
        self._array_opening = ""
        if changes is not None:
            self._file.write(self._table.reader.respell(self._table, row, changes) if changes else row.raw)

    def finish(self) -> None:
        self._file.write(self._array_opening + self._table.pending.getvalue())


@contextmanager
def _text_copy(table: Table, output: Path) -> Iterator[Put]:
    with open_output(output, table.options.encoding) as file:
        copier = _TextCopier(table, file)
        try:
            yield copier.put
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise OnionError(f"{output}: {error.encoding} cannot spell {character!r}") from error
        copier.finish()


def _copy(table: Table, output: Path) -> AbstractContextManager[Put]:
    return getattr(table.reader, "copying", _text_copy)(table, output)


@contextmanager
def _sharded_copy(table: Table, output: Path) -> Iterator[Put]:
    """A new folder, with each shard under its own name. One is open at a time."""
    copiers: dict[str, Put] = {}

    def put(row: Row, changes: Changes) -> None:
        shard = table.shards[row.shard]
        if row.shard not in copiers:
            stack.close()
            (folder.path / row.shard).parent.mkdir(parents=True, exist_ok=True)
            copiers[row.shard] = stack.enter_context(_copy(shard, folder.path / row.shard))
        # From the whole table's columns back to the shard's.
        cells = dict(zip(table.keys, row.values, strict=False))
        values = [cells[key] for key in shard.keys if cells.get(key) is not None]
        if changes:
            changes = {shard.keys.index(table.keys[column]): cell for column, cell in changes.items()}
        copiers[row.shard](replace(row, values=values), changes)

    with new_folder(output) as folder, ExitStack() as stack:
        yield put


def labels_beside(table: Table, output: Path) -> Path | None:
    """Where the labels of the copy go, if the table has its own in a separate file."""
    apart = table.labelled and table.options.label_file
    return output.with_name(f"{output.name.removesuffix('.txt')}.labels.txt") if apart else None


def require_writable(table: Table, output: Path) -> None:
    sources = [*table.files, *filter(None, [table.options.label_file])]
    require_apart([output, labels_beside(table, output)], sources)
    if table.shards:
        require_outside(output, table.path)
        if output.exists() and (output.is_file() or any(output.iterdir())):
            raise OnionError(f"the copy of several files is a folder, and {output} is taken; name a new one")
        return
    if output.is_dir():
        raise OnionError(f"the output {output} is a folder; name a file")
    input_formats = {table.format, format_of(table.path)}
    for interchangeable in (LINES, JSON):
        if not input_formats.isdisjoint(interchangeable):
            input_formats.update(interchangeable)
    if output.suffix and format_of(output) not in {None, *input_formats}:
        raise OnionError(f"the output keeps the input's format; give {output} the ending .{table.format}")


@contextmanager
def rewriting(table: Table, output: Path) -> Iterator[Writer]:
    """A writer to `output`, which appears only when it is whole. A file of labels is written beside it."""
    require_writable(table, output)
    labels_path = labels_beside(table, output)
    with together(output, labels_path), ExitStack() as stack:
        labels = None
        if labels_path:
            labels = stack.enter_context(open_output(labels_path, table.options.encoding))
            log.info(f"the labels of {output} go to {labels_path}")
        copy = _sharded_copy if table.shards else _copy
        yield Writer(table, stack.enter_context(copy(table, output)), labels)
