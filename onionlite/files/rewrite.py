"""The one table writer: a table's own rows again, with only the chosen cells changed."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onionlite.errors import OnionError
from onionlite.files.cells import Cell
from onionlite.files.documents import atomic_write, require_apart
from onionlite.files.lines import is_packed, open_text
from onionlite.files.tables import Row, Table, format_of

FORMULA = ("=", "+", "-", "@")


def written_text(table: Table, row: Row, text: str) -> str:
    """A changed text, with an apostrophe before it if a spreadsheet would newly take it for a formula."""
    return "'" + text if table.delimiter and text.startswith(FORMULA) and text[0] != row.text[:1] else text


class Writer:
    def __init__(self, table: Table, file: IO[str]) -> None:
        self._table, self._file = table, file

    def write(self, row: Row, text: str | None = None, label: str | None = None) -> None:
        text = text and written_text(self._table, row, text)
        changes = [
            (cell, value)
            for cell, value in [(row.text_cell, text), (row.label_cell, label)]
            if cell and value is not None and value != cell.value
        ]
        raw = row.raw
        for cell, value in sorted(changes, key=lambda change: -change[0].start):
            raw = raw[: cell.start] + self._spell(value, cell, row) + raw[cell.end :]
        self._file.write(row.before + raw)

    def skip(self, row: Row) -> None:
        self._file.write(row.before)

    def refuse(self, row: Row, error: str) -> None:
        """An error record, in place of a text that must not pass as clean."""
        note = f"[not scanned: {error}]"
        if row.text_cell and row.raw:
            self.write(row, note)
        else:
            spelled = json.dumps({"error": error}) if self._table.format == "jsonl" else self._quote(note)
            self._file.write(row.before + spelled + "\n")

    def _spell(self, value: str, old: Cell, row: Row) -> str:
        if self._table.format == "jsonl":
            if not old.quoted and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|true|false", value):
                return value
            spelled = json.dumps(value, ensure_ascii=row.raw.isascii())
            return spelled.encode("utf-8", "backslashreplace").decode()  # a lone surrogate stays an escape
        if self._table.format == "txt":
            return value
        return self._quote(value, old.quoted or not value)

    def _quote(self, value: str, always: bool = False) -> str:
        delimiter = self._table.delimiter
        if delimiter and (
            always or value.startswith('"') or any(c in value for c in (delimiter, "\n", "\r"))
        ):
            return '"' + value.replace('"', '""') + '"'
        return value


@contextmanager
def rewriting(table: Table, output: Path) -> Iterator[Writer]:
    """A writer to `output`, which appears only when it is whole."""
    require_apart(output, table.path)
    if output.is_dir():
        raise OnionError(f"the output {output} is a folder; name a file")
    if output.suffix and format_of(output) not in (None, table.format, format_of(table.path)):
        raise OnionError(f"the output keeps the input's format; give {output} the ending .{table.format}")
    encoding = table.options.encoding
    with atomic_write(output) as scratch, open_text(scratch, "wt", encoding, is_packed(output)) as file:
        try:
            yield Writer(table, file)
        except UnicodeEncodeError as error:
            raise OnionError(f"{output}: {encoding} cannot spell {error.object[error.start]!r}") from error
        file.write(table.pending)
