"""The one table writer: a table's own rows again, with only the chosen cells changed."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from onionlite.errors import OnionError, log
from onionlite.storage.atomic import open_output
from onionlite.storage.ledger import require_apart, require_outside
from onionlite.storage.outputs import new_folder
from onionlite.storage.staging import together
from onionlite.tables.rows import Bare, Changes, Put, Row
from onionlite.tables.table import READERS, Table, format_of
from onionlite.text.pairs import SEPARATOR, sides

FORMULA = ("=", "+", "-", "@")


def written_text(table: Table, row: Row, text: str) -> str:
    """A changed text, with an apostrophe before it if a spreadsheet would newly take it for a formula."""
    return SEPARATOR.join(
        "'" * bool(table.delimiter and new.startswith(FORMULA) and new[0] != old[:1]) + new
        for new, old in zip(sides(text), sides(row.text) * 2, strict=False)
    )


class Writer:
    """Every row of the table must come to one of these methods, in order."""

    def __init__(self, table: Table, put: Put, labels: IO[str] | None) -> None:
        self._table, self._put, self._labels = table, put, labels

    def write(self, row: Row, text: str | None = None, label: str | None = None) -> None:
        table, changes = self._table, dict[int, str]()
        if text is not None and text != row.text:
            cells = zip(table.text_columns, sides(written_text(table, row, text)), strict=True)
            changes = {n: cell for n, cell in cells if row.error or cell != row.values[n]}
        if self._labels:
            self._labels.write(f"{table.label_cells[row.number - 1] if label is None else label}\n")
        elif label is not None and label != row.label and table.label_column is not None:
            changes[table.label_column] = self._relabelled(row, label)
        self._put(row, changes)

    def _relabelled(self, row: Row, label: str) -> str:
        """A list of one label stays a list: as it is spelled in a text, or by the writer of nested values."""
        cell = self._table.label_cells[row.number - 1]
        if cell != row.label and (
            len(row.labels) != 1
            or {item.strip("[]'\" ") for item in cell.split(",")} != set(row.label.split(","))
        ):
            raise OnionError(
                f"{self._table.name} has multi-hot labels, which cannot be changed; save one a row"
            )
        is_nested = isinstance(row.values[self._table.label_column or 0], Bare)
        return label if is_nested else cell.replace(row.label, label, 1)

    def skip(self, row: Row) -> None:
        self._put(row, None)

    def mark(self, row: Row, what: str, reason: str) -> None:
        """A note in place of a text that must not pass as clean."""
        table, note = self._table, f"[{what}: {reason}]"
        if not row.error or hasattr(table.shards.get(row.shard, table).reader, "copying"):
            self.write(row, SEPARATOR.join([note] * len(table.text_columns)))
            return
        if READERS[table.format] == "json_rows":
            note = json.dumps({"error": reason})
        elif table.delimiter:
            note = '"' + note.replace('"', '""') + '"'
        self._put(
            Row(
                row.line,
                note + "\n" * (table.shards.get(row.shard, table).format != "json"),
                before=row.before,
                shard=row.shard,
            ),
            {},
        )


@contextmanager
def _text_copy(table: Table, output: Path) -> Iterator[Put]:
    opening, started = "", False  # the first is that of a JSON array whose first rows are left out

    def put(row: Row, changes: Changes) -> None:
        nonlocal opening, started
        if changes is None and table.format == "json":
            opening, started = opening if started else row.before, True
            return
        started = True
        spelled = table.reader.respell(table, row, changes) if changes else row.raw
        file.write((opening or row.before) + ("" if changes is None else spelled))
        opening = ""

    with open_output(output, table.options.encoding) as file:
        try:
            yield put
        except UnicodeEncodeError as error:
            raise OnionError(
                f"{output}: {error.encoding} cannot spell {error.object[error.start]!r}"
            ) from error
        file.write(opening + table.pending.getvalue())


def _copy(table: Table, output: Path) -> AbstractContextManager[Put]:
    return getattr(table.reader, "copying", _text_copy)(table, output)


@contextmanager
def _sharded_copy(table: Table, output: Path) -> Iterator[Put]:
    """A new folder, with each shard under its own name. One is open at a time."""
    current: dict[str, Put] = {}

    def put(row: Row, changes: Changes) -> None:
        shard = table.shards[row.shard]
        if row.shard not in current:
            stack.close()
            (folder.path / row.shard).parent.mkdir(parents=True, exist_ok=True)
            current[row.shard] = stack.enter_context(_copy(shard, folder.path / row.shard))
        cells = dict(zip(table.keys, row.values, strict=False))
        own = replace(row, values=[cell for key in shard.keys if (cell := cells.get(key)) is not None])
        current[row.shard](own, changes and {shard.keys.index(table.keys[n]): changes[n] for n in changes})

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
    kinds = {READERS.get(kind or "") for kind in (table.format, format_of(table.path))}
    same = format_of(output) in (None, table.format, format_of(table.path))
    if output.suffix and not same and READERS[format_of(output) or ""] not in kinds - {"shape"}:
        raise OnionError(f"the output keeps the input's format; give {output} the ending .{table.format}")


@contextmanager
def rewriting(table: Table, output: Path) -> Iterator[Writer]:
    """A writer to `output`, which appears only when it is whole. A file of labels is written beside it."""
    require_writable(table, output)
    with together(output, labels_beside(table, output)), ExitStack() as stack:
        labels = None
        if path := labels_beside(table, output):
            labels = stack.enter_context(open_output(path, table.options.encoding))
            log.info(f"the labels of {output} go to {path}")
        yield Writer(
            table, stack.enter_context((_sharded_copy if table.shards else _copy)(table, output)), labels
        )
