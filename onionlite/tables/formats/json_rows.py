"""JSON lines, and a JSON array of records or of arrays. The first character tells which."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from onionlite.errors import OnionError
from onionlite.tables import paths
from onionlite.tables.columns import LABEL_NAMES, TEXT_NAMES, Kind, is_named, kind_of
from onionlite.tables.formats.lines import NOT_TEXT, opened, read_lines, wrong_encoding
from onionlite.tables.rows import Bare, Row, Sheet

BLOCK = 1 << 16
MOST_KEYS = 1000
_GAP = re.compile(r"[ \t\r\n]*")
_SEPARATORS = re.compile(r"[\s:,]*")


def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice")
    return members


# A number keeps its spelling, since a float would lose digits.
DECODER = json.JSONDecoder(object_pairs_hook=members, parse_int=Bare, parse_float=Bare, parse_constant=Bare)


def read(sheet: Sheet) -> Iterator[Row]:
    with opened(sheet) as file:
        start = ""
        while len(start) < BLOCK and (first := file.read(1)) and first in "\ufeff \t\r\n":
            start += first
        lead = start[: max(start.rfind("\n"), start.rfind("\ufeff")) + 1]
        sheet.skip(lead)
        sheet.format = "json" if first == "[" else "jsonl"
        line = 1 + lead.count("\n")
        keys, asked = dict[str, None](), sheet.paths
        sheet.names.clear()
        if first == "[":
            sheet.skip(start[len(lead) :] + first)
        found = (
            _elements(sheet, file, line)
            if first == "["
            else _lines(sheet, file, start[len(lead) :] + first, line)
        )
        for row, record in found:
            if isinstance(record, str) and not isinstance(record, Bare) and first == "[":
                record = {"text": record}
            if isinstance(record, list) and not keys and not row.error:
                if _is_header(sheet, record):
                    sheet.names[:] = record
                    sheet.skip(row.raw)
                    continue
                _fill_by_position(sheet, row, record)
            elif isinstance(record, dict) and sheet.names and not keys:
                row.error = "this is a JSON object, and the rows before it are arrays"
            elif isinstance(record, dict) and len(keys.keys() | record.keys()) > MOST_KEYS:
                row.error = f"the records have over {MOST_KEYS:,} keys"
            elif isinstance(record, dict):
                keys.update(dict.fromkeys(record := paths.with_paths(record, asked)))
                sheet.names[:] = keys
                row.values = [cell_of(record[key]) if key in record else None for key in keys]
            elif not row.error:
                row.error = "this is not a JSON object"
            yield sheet.placed(row)


def _is_header(sheet: Sheet, cells: list[object]) -> bool:
    """Whether a row that is an array names the columns of those after it."""
    if sheet.names or not all(type(cell) is str for cell in cells):
        return False
    if sheet.options.header is not None:
        return sheet.options.header
    return any(is_named(str(cell), TEXT_NAMES | LABEL_NAMES | sheet.expected) for cell in cells) and all(
        kind_of(str(cell)) < Kind.PHRASE for cell in cells
    )


def _fill_by_position(sheet: Sheet, row: Row, cells: list[object]) -> None:
    if not sheet.names:
        sheet.names[:] = [""] * min(len(cells), MOST_KEYS)
    if cells and len(cells) == len(sheet.names):
        row.values = [*map(cell_of, cells)]
    else:
        row.error = f"this array has {len(cells):,} items, and the table {len(sheet.names):,} columns"


def cell_of(value: object) -> str:
    return value if isinstance(value, str) else Bare("" if value is None else json.dumps(value))


def _lines(sheet: Sheet, file: IO[str], start: str, first: int) -> Iterator[tuple[Row, object]]:
    for row in read_lines(sheet, file, start, first):
        record = None
        if not (row.error or row.raw.strip()):
            sheet.skip(row.raw, "blank row")
            continue
        try:
            record = None if row.error else DECODER.decode(row.raw)
        except (ValueError, RecursionError) as cause:
            row.error = f"this is not one JSON object on one line ({cause}); is the row cut off?"
        yield row, record


def _elements(sheet: Sheet, file: IO[str], line: int) -> Iterator[tuple[Row, object]]:
    """After the opening bracket. The buffer doubles while an element is not whole, so the time is linear."""
    text, at, expected = "", 0, "]"  # what may come in place of an element

    def more() -> bool:
        nonlocal text, at
        block = "" if len(text) - at > sheet.options.limits.line else file.read(max(BLOCK, len(text) - at))
        text, at = text[at:] + block, 0
        return bool(block)

    while True:
        gap = _GAP.match(text, at)
        assert gap
        sheet.skip(gap[0])
        at, line = gap.end(), line + gap[0].count("\n")
        if at == len(text):
            if more():
                continue
            if expected != "end":
                raise OnionError(f"{sheet.name}, line {line}: the array does not close; is the file cut off?")
            return
        if expected != "end" and text[at] in expected:
            sheet.skip(text[at])
            expected, at = "" if text[at] == "," else "end", at + 1
            continue
        try:
            if expected in (",]", "end"):
                raise OnionError(
                    f"{sheet.name}, line {line}: this is not one JSON array, nor a JSON object a line"
                )
            record, end = DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as cause:
            if more():
                continue
            fault = getattr(cause, "msg", cause)
            raise OnionError(
                f"{sheet.name}, line {line}: this is no JSON record ({fault}); is it cut off, "
                "or past --max-line?"
            ) from None
        raw = text[at:end]
        yield Row(line, raw, error=wrong_encoding(sheet) if NOT_TEXT.search(raw) else None), record
        at, line, expected = end, line + raw.count("\n"), ",]"


def respell(sheet: Sheet, row: Row, changes: dict[int, str]) -> str:
    """Only the changed values are spelled anew."""
    raw, new = row.raw, {sheet.names[column]: value for column, value in changes.items()}

    def spelled(value: str, bare: bool) -> str:
        if bare and (paths.JSON_NUMBER.fullmatch(value) or value in ("true", "false")):
            return value
        quoted = json.dumps(value, ensure_ascii=raw.isascii())
        return quoted.encode("utf-8", "backslashreplace").decode()  # a lone surrogate stays an escape

    def after_separators(at: int) -> int:
        return match.end() if (match := _SEPARATORS.match(raw, at)) else at

    def span(steps: paths.Steps) -> tuple[int, int]:
        at = after_separators(0)
        for step in steps:
            at, place = after_separators(at + 1), 0
            while True:
                key, end = (place, at) if isinstance(step, int) else DECODER.raw_decode(raw, at)
                if key == step:
                    break
                _, value_end = DECODER.raw_decode(raw, after_separators(end))
                at = after_separators(value_end)
                place += 1
            at = after_separators(end)
        return at, DECODER.raw_decode(raw, at)[1]

    if raw.startswith('"'):
        return spelled(new["text"], False)
    record = DECODER.decode(raw)
    parts = []
    done = 0
    if isinstance(record, list):
        spans = [(span((column,)), value) for column, value in changes.items()]
    else:
        spans = [(span(steps), new[name]) for name in new for steps in paths.places_of(record, name)]
    for (start, end), value in sorted(spans):
        parts += [raw[done:start], spelled(value, raw[start] != '"')]
        done = end
    return "".join(parts) + raw[done:]
