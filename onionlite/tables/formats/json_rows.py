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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice")
    return members


# A number keeps its spelling, since a float would lose digits.
DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=Bare, parse_float=Bare, parse_constant=Bare
)


def read(sheet: Sheet) -> Iterator[Row]:
    with opened(sheet) as file:
        records = _records(sheet, file)
        sheet.names.clear()
        keys: dict[str, None] = {}  # in the order in which they first appear
        for row, record in records:
            if type(record) is str and sheet.format == "json":
                record = {"text": record}
            if isinstance(record, list) and not keys and not row.error:
                if _is_header(sheet, record):
                    sheet.names[:] = record
                    sheet.skip(row.raw)
                    continue
                _fill_by_position(sheet, row, record)
            elif isinstance(record, dict):
                _fill_by_key(sheet, row, record, keys)
            elif not row.error:
                row.error = "this is not a JSON object"
            yield sheet.placed(row)


def _records(sheet: Sheet, file: IO[str]) -> Iterator[tuple[Row, object]]:
    """Each row with its decoded value. This sets the sheet's format, by the first character that shows."""
    space = ""
    while len(space) < BLOCK and (first := file.read(1)) and first in "\ufeff \t\r\n":
        space += first
    line_start = max(space.rfind("\n"), space.rfind("\ufeff")) + 1
    sheet.skip(space[:line_start])
    line = 1 + space.count("\n")
    opening = space[line_start:] + first
    if first == "[":
        sheet.format = "json"
        sheet.skip(opening)
        return iter(_ArrayReader(sheet, file, line))
    sheet.format = "jsonl"
    return _lines(sheet, file, opening, line)


def _fill_by_key(sheet: Sheet, row: Row, record: dict[str, Any], keys: dict[str, None]) -> None:
    """The record's new keys are added to `keys`."""
    if sheet.names and not keys:
        row.error = "this is a JSON object, and the rows before it are arrays"
    elif len(keys.keys() | record.keys()) > MOST_KEYS:
        row.error = f"the records have over {MOST_KEYS:,} keys"
    else:
        record = paths.with_paths(record, sheet.paths)
        keys.update(dict.fromkeys(record))
        sheet.names[:] = keys
        row.values = [cell_of(record[key]) if key in record else None for key in keys]


def _is_header(sheet: Sheet, cells: list[object]) -> bool:
    """Whether a row that is an array names the columns of those after it."""
    if sheet.names or not all(type(cell) is str for cell in cells):
        return False
    if sheet.options.header is not None:
        return sheet.options.header
    has_known_name = any(is_named(str(cell), TEXT_NAMES | LABEL_NAMES | sheet.expected) for cell in cells)
    return has_known_name and all(kind_of(str(cell)) < Kind.PHRASE for cell in cells)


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


class _ArrayReader:
    """The elements of an array, from after its opening bracket, with one in memory at a time."""

    def __init__(self, sheet: Sheet, file: IO[str], line: int) -> None:
        self._sheet = sheet
        self._file = file
        self._line = line
        self._buffer = ""
        self._at = 0  # in the buffer

    def __iter__(self) -> Iterator[tuple[Row, object]]:
        if not self._skips("]"):
            yield self._element()
            while self._skips(","):
                yield self._element()
            if not self._skips("]"):
                raise self._fault("this is not one JSON array, nor a JSON object a line")
        if self._skip_space():
            raise self._fault("this is not one JSON array, nor a JSON object a line")

    def _skips(self, mark: str) -> bool:
        """Whether the mark comes next. If so, it is passed over."""
        self._require_more()
        if self._buffer[self._at] != mark:
            return False
        self._sheet.skip(mark)
        self._at += 1
        return True

    def _element(self) -> tuple[Row, object]:
        self._require_more()
        while True:
            try:
                record, end = DECODER.raw_decode(self._buffer, self._at)
                break
            except (ValueError, RecursionError) as cause:
                if not self._read_more():
                    reason = getattr(cause, "msg", cause)
                    fault = f"this is no JSON record ({reason}); is it cut off, or past --max-line?"
                    raise self._fault(fault) from None
        raw = self._buffer[self._at : end]
        row = Row(self._line, raw, error=wrong_encoding(self._sheet) if NOT_TEXT.search(raw) else None)
        self._at = end
        self._line += raw.count("\n")
        return row, record

    def _require_more(self) -> None:
        if not self._skip_space():
            raise self._fault("the array does not close; is the file cut off?")

    def _skip_space(self) -> bool:
        """Whether anything follows it."""
        while True:
            space = _GAP.match(self._buffer, self._at)
            assert space
            self._sheet.skip(space[0])
            self._at = space.end()
            self._line += space[0].count("\n")
            if self._at < len(self._buffer):
                return True
            if not self._read_more():
                return False

    def _read_more(self) -> bool:
        """The buffer doubles while an element is not whole, so the time is linear."""
        unread = self._buffer[self._at :]
        is_past_limit = len(unread) > self._sheet.options.limits.line
        block = "" if is_past_limit else self._file.read(max(BLOCK, len(unread)))
        self._buffer = unread + block
        self._at = 0
        return bool(block)

    def _fault(self, message: str) -> OnionError:
        return OnionError(f"{self._sheet.name}, line {self._line}: {message}")


def respell(sheet: Sheet, row: Row, changes: dict[int, str]) -> str:
    """The row as it is typed, with only the changed values spelled anew."""
    raw = row.raw
    record = DECODER.decode(raw)
    edits = []  # each the span of an old value, and the new one
    for column, value in changes.items():
        places: list[paths.Steps] = [()]  # a row that is just a string
        if isinstance(record, list):
            places = [(column,)]
        elif isinstance(record, dict):
            places = paths.places_of(record, sheet.names[column])
        edits += [(_span_at(raw, steps), value) for steps in places]

    parts = []
    copied = 0
    for (start, end), value in sorted(edits):
        parts += [raw[copied:start], _spelled(value, was_string=raw[start] == '"', in_ascii=raw.isascii())]
        copied = end
    return "".join(parts) + raw[copied:]


def _spelled(value: str, was_string: bool, in_ascii: bool) -> str:
    if not was_string and (paths.JSON_NUMBER.fullmatch(value) or value in ("true", "false")):
        return value
    quoted = json.dumps(value, ensure_ascii=in_ascii)
    return quoted.encode("utf-8", "backslashreplace").decode()  # a lone surrogate stays an escape


def _span_at(raw: str, steps: paths.Steps) -> tuple[int, int]:
    """Where the value that these steps lead to stands in a JSON text."""

    def next_start(at: int) -> int:
        separators = _SEPARATORS.match(raw, at)
        assert separators
        return separators.end()

    def end_of(at: int) -> int:
        return DECODER.raw_decode(raw, at)[1]

    at = next_start(0)
    for step in steps:
        at = next_start(at + 1)  # past the opening bracket
        if isinstance(step, int):
            for _ in range(step):
                at = next_start(end_of(at))
            continue
        while DECODER.raw_decode(raw, at)[0] != step:
            value_start = next_start(end_of(at))
            at = next_start(end_of(value_start))
        at = next_start(end_of(at))
    return at, end_of(at)
