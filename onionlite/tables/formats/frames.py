"""A table that is one JSON object, as pandas writes one: by columns, by rows, split, or under a key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import open_output
from onionlite.tables import paths
from onionlite.tables.formats.json_rows import cell_of, members
from onionlite.tables.formats.lines import NOT_TEXT, opened, wrong_encoding
from onionlite.tables.rows import Changes, Put, Row, Sheet

LINES = 100  # the whole file may be as long as this many rows of another


class Frame:
    """`records` maps each row's key to a dict of its cells."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self._names = document, document.get("columns")
        data, parts = document.get("data"), list(document.values())
        self.records: dict[Any, dict[str, Any]] = {}
        self.by_column = False
        if isinstance(data, list) and isinstance(self._names, list):
            self.records = {
                n: dict(zip(map(str, self._names), row, strict=True)) for n, row in enumerate(data)
            }
        elif isinstance(data, list) and not any(isinstance(part, list) for part in parts if part is not data):
            self.records = (
                dict(enumerate(map(dict, data))) if all(isinstance(row, dict) for row in data) else {}
            )
        elif parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
            # The rows' keys are the numbers, or else the longer side.
            numbered = [all(key.isdecimal() for key in keys) for keys in (parts[0], document)]
            self.by_column = numbered[0] if numbered[0] != numbered[1] else len(parts[0]) >= len(parts)
            self.records = _turned(document) if self.by_column else document

    def rewritten(self) -> dict[str, Any]:
        """The document, with the records as they are now."""
        if not isinstance(self._document.get("data"), list):
            return (
                {name: {} for name in self._document} | _turned(self.records)
                if self.by_column
                else self.records
            )
        rows = [list(row.values()) if isinstance(self._names, list) else row for row in self.records.values()]
        index = self._document.get("index")
        return (
            self._document | {"data": rows} | ({"index": [index[n] for n in self.records]} if index else {})
        )


def _turned(table: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        inner: {outer: table[outer][inner] for outer in table} for inner in next(iter(table.values()), ())
    }


def load(sheet: Sheet) -> Frame | None:
    """None for an array, for JSON lines, and for anything else that the reader of those should report."""
    most = LINES * sheet.options.limits.line
    with opened(sheet) as file, suppress(ValueError, TypeError, RecursionError):
        if not (text := file.read(100).lstrip("\ufeff \t\r\n")).startswith("{"):
            return None
        text += file.readline(most)
        # A first line that ends an object is the whole file, or else the first of many.
        text += file.read(1000 if text.partition("\n")[0].rstrip().endswith("}") else most)
        frame = Frame(json.loads(text, object_pairs_hook=members))
        if frame.records and not file.read(1):
            if NOT_TEXT.search(text):
                raise OnionError(f"{sheet.name}: {wrong_encoding(sheet)}")
            return frame
    return None


def read(sheet: Sheet) -> Iterator[Row]:
    frame, keys = load(sheet), dict[str, None]()
    for number, stored in enumerate(frame.records.values() if frame else (), 1):
        keys.update(dict.fromkeys(record := paths.with_paths(stored, sheet.paths)))
        sheet.names[:] = keys
        yield Row(number, "", [cell_of(record[key]) if key in record else None for key in keys])


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    frame = load(sheet)
    assert frame
    keys = iter(list(frame.records))

    def put(_: Row, changes: Changes) -> None:
        record = frame.records[key := next(keys)]
        for column, value in (changes or {}).items():
            paths.replace(record, sheet.names[column], value)
        if changes is None:
            del frame.records[key]

    with open_output(output, sheet.options.encoding) as file:
        yield put
        json.dump(frame.rewritten(), file)
