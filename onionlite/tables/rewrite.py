"""The one table writer: a table's own rows again, with only the chosen cells changed."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from onionlite.errors import OnionError, log
from onionlite.storage.atomic import atomic_write, open_output
from onionlite.storage.outputs import require_apart
from onionlite.tables.rows import Row
from onionlite.tables.table import READERS, Table, format_of
from onionlite.text.pairs import SEPARATOR, sides

FORMULA = ("=", "+", "-", "@")
Changes = dict[int, str] | None  # a row's new cells by column, or None to leave the row out


def written_text(table: Table, row: Row, text: str) -> str:
    """A changed text, with an apostrophe before it if a spreadsheet would newly take it for a formula."""
    return SEPARATOR.join(
        "'" * bool(table.delimiter and new.startswith(FORMULA) and new[0] != old[:1]) + new
        for new, old in zip(sides(text), sides(row.text) * 2, strict=False)
    )


class Writer:
    """Every row of the table must come to one of these methods, in order."""

    def __init__(self, table: Table, put: Callable[[Row, Changes], None], labels: IO[str] | None) -> None:
        self._table, self._put, self._labels = table, put, labels

    def write(self, row: Row, text: str | None = None, label: str | None = None) -> None:
        table, changes = self._table, dict[int, str]()
        if text is not None and text != row.text:
            cells = zip(table.text_columns, sides(written_text(table, row, text)), strict=True)
            changes = {n: cell for n, cell in cells if row.error or cell != row.values[n]}
        if self._labels:
            self._labels.write(f"{table.label_cells[row.number - 1] if label is None else label}\n")
        elif label is not None and label != row.label and table.label_column is not None:
            if table.label_cells[row.number - 1] != row.label:
                raise OnionError(f"{table.name} has lists of labels, which cannot be changed; save one a row")
            changes[table.label_column] = label
        self._put(row, changes)

    def skip(self, row: Row) -> None:
        self._put(row, None)

    def mark(self, row: Row, what: str, reason: str) -> None:
        """A note in place of a text that must not pass as clean."""
        table, note = self._table, f"[{what}: {reason}]"
        if not row.error or table.format == "parquet":
            self.write(row, SEPARATOR.join([note] * len(table.text_columns)))
            return
        if READERS[table.format] == "json_rows":
            note = json.dumps({"error": reason})
        elif table.delimiter:
            note = '"' + note.replace('"', '""') + '"'
        self._put(Row(row.line, note + "\n" * (table.format != "json"), before=row.before), {})


@contextmanager
def _text_copy(table: Table, output: Path) -> Iterator[Callable[[Row, Changes], None]]:
    opening = ""  # of a JSON array whose first rows are left out

    def put(row: Row, changes: Changes) -> None:
        nonlocal opening
        if changes is None and table.format == "json":
            opening = row.before if row.number == 1 else opening
            return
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


def labels_beside(table: Table, output: Path) -> Path | None:
    """Where the labels of the copy go, if the table has its own in a separate file."""
    apart = table.labelled and table.options.label_file
    return output.with_name(f"{output.name.removesuffix('.txt')}.labels.txt") if apart else None


@contextmanager
def rewriting(table: Table, output: Path) -> Iterator[Writer]:
    """A writer to `output`, which appears only when it is whole. A file of labels is written beside it."""
    require_apart(
        [output, labels_beside(table, output)], [*filter(None, [table.path, table.options.label_file])]
    )
    if output.is_dir():
        raise OnionError(f"the output {output} is a folder; name a file")
    kinds = {READERS.get(kind or "") for kind in (table.format, format_of(table.path))}
    same = format_of(output) in (None, table.format, format_of(table.path))
    if output.suffix and not same and READERS[format_of(output) or ""] not in kinds - {"shape"}:
        raise OnionError(f"the output keeps the input's format; give {output} the ending .{table.format}")
    with ExitStack() as stack:
        labels = None
        if path := labels_beside(table, output):
            labels = stack.enter_context(open_output(path, table.options.encoding))
            log.info(f"the labels of {output} go to {path}")
        if table.format == "parquet":
            copier = stack.enter_context(
                table.reader.copying(table, stack.enter_context(atomic_write(output)))
            )
            yield Writer(table, lambda _, changes: copier.put(changes), labels)
        else:
            yield Writer(table, stack.enter_context(_text_copy(table, output)), labels)
