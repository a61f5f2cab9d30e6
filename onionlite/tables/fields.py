"""Every field of a table that holds text, however deeply a cell nests it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from onionlite.tables.columns import Column, Kind, kind_of
from onionlite.tables.rows import BINARY, Bare

MOST_PATHS = 20  # under one column; with more, its keys are data too, and it is one field
RECURRING = 5  # rows


def text_fields(title: str, cells: Sequence[str | None]) -> dict[str, list[str]]:
    """One column's fields that hold words, by dotted path, each with a text for every row."""
    by_path: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))  # and then by row
    for row, cell in enumerate(cells):
        for path, text in leaves(title, json.loads(cell or "") if is_nested(cell) else cell):
            by_path[path][row].append(text)
    if len(by_path) > MOST_PATHS:
        merged = defaultdict[int, list[str]](list)
        for by_row in by_path.values():
            for row, texts in by_row.items():
                merged[row] += texts
        by_path = {title: merged}
    fields = {
        path: [" ".join(by_row.get(row, ())) for row in range(len(cells))] for path, by_row in by_path.items()
    }
    return {path: texts for path, texts in fields.items() if holds_prose(texts) or _holds_words(texts)}


def nested_columns(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> dict[str, Column]:
    """Each field within these rows' nested cells, by its dotted path."""
    by_path = defaultdict[str, list[str]](list)
    for row in rows:
        for name, cell in zip(names, row, strict=False):
            if is_nested(cell):
                for path, text in leaves(name, json.loads(cell or "")):
                    by_path[path].append(text)
    return {path: Column(texts) for path, texts in by_path.items() if path not in names}


def is_nested(cell: str | None) -> bool:
    return isinstance(cell, Bare) and cell.startswith(("[", "{"))


def leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(path, item)
    elif isinstance(value, str) and value:
        yield path, value


def holds_prose(texts: Sequence[str]) -> bool:
    """One sentence is enough, and so are bytes, which may be text in another encoding."""
    column = Column(texts)
    return column.is_prose or Kind.SENTENCE in column.kinds or any(BINARY in text for text in column.values)


def _holds_words(texts: Sequence[str]) -> bool:
    """Among ids or numbers, a value that looks like a word by chance does not recur.

    In a field that most rows leave empty, a code that recurs counts too.
    """
    column = Column(texts)
    least = Kind.CODE if 2 * column.size < len(texts) else Kind.WORD
    recurring = (value for value, count in column.values.items() if count >= RECURRING)
    return column.kind >= Kind.WORD or any(kind_of(value) >= least for value in recurring)
