"""A table that is one JSON object, as pandas writes one: by columns, by rows, split, or under a key."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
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


class Orientation(Enum):
    SPLIT = auto()  # {"columns": [name], "data": [[cell]]}
    UNDER_A_KEY = auto()  # {any key: [{name: cell}]}
    LISTS = auto()  # {name: [cell]}
    COLUMNS = auto()  # {name: {row: cell}}
    INDEX = auto()  # {row: {name: cell}}


class Frame:
    """`records` maps each row's key to a dict of its cells. It is empty if the document is no table."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._list_keys = [key for key, part in document.items() if isinstance(part, list)]
        self._orientation = self._orientation_of(document)
        if self._orientation is Orientation.SPLIT:
            self._list_keys = ["data"]
        self.records = self._records()

    def _orientation_of(self, document: dict[str, Any]) -> Orientation | None:
        parts = list(document.values())
        if isinstance(document.get("data"), list) and isinstance(document.get("columns"), list):
            return Orientation.SPLIT
        if len(self._list_keys) == 1:
            [key] = self._list_keys
            if key not in TURNS and all(isinstance(row, dict) for row in document[key]):
                return Orientation.UNDER_A_KEY
        if len(self._list_keys) == len(parts) > 1 and not any(isinstance(cell, dict) for cell in parts[0]):
            return Orientation.LISTS
        if not (parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts)):
            return None
        # The rows' keys are the numbers, or else the longer side.
        inner_are_numbers = all(key.isdecimal() for key in parts[0])
        outer_are_numbers = all(key.isdecimal() for key in document)
        inner_are_rows = inner_are_numbers
        if inner_are_numbers == outer_are_numbers:
            inner_are_rows = len(parts[0]) >= len(parts)
        return Orientation.COLUMNS if inner_are_rows else Orientation.INDEX

    def _records(self) -> dict[Any, dict[str, Any]]:
        document = self._document
        match self._orientation:
            case Orientation.SPLIT:
                names = _distinct([str(name) for name in document["columns"]])
                return {n: dict(zip(names, row, strict=True)) for n, row in enumerate(document["data"])}
            case Orientation.UNDER_A_KEY:
                return dict(enumerate(document[self._list_keys[0]]))
            case Orientation.LISTS:
                rows = zip(*document.values(), strict=True)
                return {n: dict(zip(document, row, strict=True)) for n, row in enumerate(rows)}
            case Orientation.COLUMNS:
                row_keys = next(iter(document.values()))
                return {key: {name: cells[key] for name, cells in document.items()} for key in row_keys}
            case Orientation.INDEX:
                return document
        return {}

    def keys_with_other_prose(self) -> list[str]:
        """The keys beside its lists of rows that hold more prose than a description would."""
        if not self._list_keys:
            return []
        of_table = (*self._list_keys, "schema", "columns", "index")
        others = {key: part for key, part in self._document.items() if key not in of_table}
        return [key for key, part in others.items() if _sentence_count(part) > NOTES]

    def rewritten(self) -> dict[str, Any]:
        """The document, with the records as they are now."""
        document = self._document
        rows = self.records.values()
        match self._orientation:
            case Orientation.SPLIT:
                index = {"index": [document["index"][n] for n in self.records]} if "index" in document else {}
                return document | index | {"data": [list(row.values()) for row in rows]}
            case Orientation.UNDER_A_KEY:
                return document | {self._list_keys[0]: list(rows)}
            case Orientation.LISTS:
                return {name: [row[name] for row in rows] for name in document}
            case Orientation.COLUMNS:
                return {name: {key: row[name] for key, row in self.records.items()} for name in document}
        return self.records


def _sentence_count(part: object) -> int:
    return sum(kind_of(text) == Kind.SENTENCE for _, text in leaves("", part))


def _distinct(names: list[str]) -> list[str]:
    return [name + REPEAT * names[:n].count(name) for n, name in enumerate(names)]


def load(sheet: Sheet) -> Frame | None:
    """None for an array, for JSON lines, and for anything else that the reader of those should report."""
    most = LINES * sheet.options.limits.line
    with opened(sheet) as file, suppress(ValueError, TypeError, RecursionError):
        text = file.read(100).lstrip("\ufeff \t\r\n")
        if not text.startswith("{"):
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
            if keys := frame.keys_with_other_prose():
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
    frame = load(sheet)
    keys: dict[str, None] = {}  # in the order in which they first appear
    for number, stored in enumerate(frame.records.values() if frame else (), 1):
        record = paths.with_paths(stored, sheet.paths)
        keys.update(dict.fromkeys(record))
        sheet.names[:] = [key.rstrip(REPEAT) for key in keys]
        yield Row(number, "", [cell_of(record[key]) if key in record else None for key in keys])


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    frame = load(sheet)
    assert frame
    keys = iter(list(frame.records))

    def put(_: Row, changes: Changes) -> None:
        key = next(keys)
        if changes is None:
            del frame.records[key]
            return
        for column, value in changes.items():
            paths.replace(frame.records[key], _distinct(sheet.names)[column], value)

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
