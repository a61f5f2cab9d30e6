"""A table that is one JSON object, as pandas writes one: by columns, by rows, split, or under a key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import open_output
from onionlite.tables import paths
from onionlite.tables.columns import Kind, kind_of
from onionlite.tables.fields import leaves
from onionlite.tables.formats.json_rows import DECODER, cell_of
from onionlite.tables.formats.lines import NOT_TEXT, opened, wrong_encoding
from onionlite.tables.rows import Bare, Changes, Put, Row, Sheet
from onionlite.tables.shards import SPLIT

LINES = 100  # the whole file may be as long as this many rows of another
NOTES = 10  # the sentences that may describe a table
TURNS = ("messages", "conversations", "conversation", "annotations")  # lists within one row
REPEAT = "\0"  # added to the key of a column for each earlier column of the same name


class Frame:
    """`records` maps each row's key to a dict of its cells. It is empty if the document is no table."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document, self._names = document, document.get("columns")
        self.records: dict[Any, dict[str, Any]] = {}
        self._lists = [key for key, part in document.items() if isinstance(part, list)]
        data, parts, self._by_column = document.get("data"), list(document.values()), False
        if isinstance(data, list) and isinstance(self._names, list):
            self._lists = ["data"]
            keys = _distinct([str(name) for name in self._names])
            self.records = {n: dict(zip(keys, row, strict=True)) for n, row in enumerate(data)}
        elif (
            len(self._lists) == 1
            and all(isinstance(row, dict) for row in document[self._lists[0]])
            and self._lists[0] not in TURNS
        ):
            self.records = {(key, n): row for key in self._lists for n, row in enumerate(document[key])}
        elif len(self._lists) == len(parts) > 1 and not any(isinstance(cell, dict) for cell in parts[0]):
            self._by_column, rows = True, zip(*parts, strict=True)
            self.records = {n: dict(zip(document, row, strict=True)) for n, row in enumerate(rows)}
        elif parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
            # The rows' keys are the numbers, or else the longer side.
            numbered = [all(key.isdecimal() for key in keys) for keys in (parts[0], document)]
            self._by_column = numbered[0] if numbered[0] != numbered[1] else len(parts[0]) >= len(parts)
            self.records = _turned(document) if self._by_column else document

    def holds_more(self) -> list[str]:
        """The keys beside its lists of rows that hold more prose than a description would."""
        others = (
            key
            for key in self._document
            if self._lists and key not in (*self._lists, "schema", "columns", "index")
        )
        return [
            key
            for key in others
            if sum(kind_of(text) == Kind.SENTENCE for _, text in leaves("", self._document[key])) > NOTES
        ]

    def rewritten(self) -> dict[str, Any]:
        """The document, with the records as they are now."""
        document, records = self._document, self.records
        if self._by_column:
            columns = {name: {key: row[name] for key, row in records.items()} for name in document}
            return {name: list(cells.values()) for name, cells in columns.items()} if self._lists else columns
        if isinstance(self._names, list):
            index = {"index": [document["index"][n] for n in records]} if "index" in document else {}
            return document | index | {"data": [list(row.values()) for row in records.values()]}
        return document | {key: [row for at, row in records.items() if at[0] == key] for key in self._lists}


def _distinct(names: list[str]) -> list[str]:
    return [name + REPEAT * names[:n].count(name) for n, name in enumerate(names)]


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
        document = DECODER.decode(text)
        _refuse_splits(sheet, document)
        frame = Frame(document)
        if frame.records and not file.read(1):
            if NOT_TEXT.search(text):
                raise OnionError(f"{sheet.name}: {wrong_encoding(sheet)}")
            if keys := list(frame.holds_more()):
                raise OnionError(
                    f'{sheet.name} has text under "{keys[0]}", beside its rows; save each table apart'
                )
            return frame
    return None


def _refuse_splits(sheet: Sheet, document: dict[str, Any]) -> None:
    """One list of records under a key is a table. Several, or one of arrays, must be saved apart."""
    splits = {
        key: rows
        for key, rows in document.items()
        if SPLIT.search(key.lower()) and isinstance(rows, list) and rows and isinstance(rows[0], dict | list)
    }
    if len(splits) > 1 or any(isinstance(rows[0], list) for rows in splits.values()):
        raise OnionError(
            f"{sheet.name} holds the splits {', '.join(splits)} in one object; save each as a JSON array "
            "of its own, in one folder, and name that folder"
        )


def read(sheet: Sheet) -> Iterator[Row]:
    frame, keys = load(sheet), dict[str, None]()
    for number, stored in enumerate(frame.records.values() if frame else (), 1):
        keys.update(dict.fromkeys(record := paths.with_paths(stored, sheet.paths)))
        sheet.names[:] = [key.rstrip(REPEAT) for key in keys]
        yield Row(number, "", [cell_of(record[key]) if key in record else None for key in keys])


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    frame = load(sheet)
    assert frame
    keys = iter(list(frame.records))

    def put(_: Row, changes: Changes) -> None:
        record = frame.records[key := next(keys)]
        for column, value in (changes or {}).items():
            paths.replace(record, _distinct(sheet.names)[column], value)
        if changes is None:
            del frame.records[key]

    with open_output(output, sheet.options.encoding) as file:
        yield put
        file.write(_as_json(frame.rewritten()))


def _as_json(value: object) -> str:
    """As `json.dumps`, but each number is spelled as it was read."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value if isinstance(value, Bare) else json.dumps(value)
