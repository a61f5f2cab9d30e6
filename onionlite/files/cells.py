"""Lines into records of cells. A cell keeps its place, so it can be replaced with the rest left as typed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from onionlite.files.limits import Limits
from onionlite.files.lines import Line


@dataclass(frozen=True)
class Cell:
    value: str
    start: int
    end: int
    quoted: bool = False


@dataclass(frozen=True)
class Record:
    line: int
    raw: str
    cells: list[Cell] = field(default_factory=list)
    error: str | None = None

    @property
    def values(self) -> list[str]:
        return [cell.value for cell in self.cells]

    @property
    def blank(self) -> bool:
        return not self.error and not any(self.values)


@cache
def _quoted(delimiter: str) -> re.Pattern[str]:
    """A quoted cell. `close` is empty if the text ends inside it."""
    return re.compile(rf' *"(?P<value>[^"]*(?:""[^"]*)*)(?:(?P<close>") *(?={re.escape(delimiter)}|\Z)|\Z)')


def split_cells(body: str, delimiter: str) -> tuple[list[Cell], bool]:
    """The cells, and whether a quote is still open at the end. A quote round no whole cell is text."""
    cells, start, unclosed = [], 0, False
    while start <= len(body):
        match = _quoted(delimiter).match(body, start)
        if match and match["close"]:
            end = match.end()
            cells.append(Cell(match["value"].replace('""', '"').strip(), start, end, quoted=True))
        else:
            unclosed |= match is not None
            end = len(body) if (found := body.find(delimiter, start)) < 0 else found
            piece = body[start:end]
            left = start + len(piece) - len(piece.lstrip())
            cells.append(Cell(piece.strip(), left, left + len(piece.strip())))
        start = end + 1
    return cells, unclosed


def delimited_records(lines: Iterator[Line], delimiter: str, width: int, limits: Limits) -> Iterator[Record]:
    """`width` is the usual number of cells. It tells a stray quote from one that holds a line break."""
    held: list[Line] = []  # read ahead and put back; the next line is last

    def take() -> Line | None:
        return held.pop() if held else next(lines, None)

    def is_row(line: Line) -> bool:
        return line.body.count(delimiter) + 1 == width

    def is_stray(line: Line, cells: list[Cell]) -> bool:
        """Whether an open quote is just a character of a whole row."""
        ended = line.text != line.body and not cells[-1].value.startswith('"')
        return is_row(line) and (delimiter == "\t" or ended)

    def continued(first: Line) -> Record | None:
        """The record whose open quote closes on a later line, or None with those lines put back."""
        taken, raw = [], first.text
        while len(raw) <= limits.line and (line := take()):
            taken.append(line)
            raw += line.text
            # TSV is often written with no quoting at all, so two whole rows are never one.
            if line.error or (delimiter == "\t" and is_row(first) and is_row(line)):
                break
            if '"' in line.text.replace('""', ""):
                cells, unclosed = split_cells(raw.rstrip("\r\n"), delimiter)
                if not unclosed:
                    if any(c.quoted and c.start < len(first.body) < c.end for c in cells):
                        return Record(first.number, raw, cells)
                    break
        held.extend(reversed(taken))
        return None

    while line := take():
        cells, unclosed = split_cells(line.body, delimiter)
        if unclosed and (record := continued(line)):
            yield record
        elif unclosed and not is_stray(line, cells):
            cause = "a quote opens here and does not close; is the file cut off, or the row past --max-line?"
            yield Record(line.number, line.text, error=cause)
        else:
            yield Record(line.number, line.text, cells, line.error)


_SEPARATORS = re.compile(r"[\s:,]*")


def json_cells(body: str) -> dict[str, Cell]:
    """The members of a JSON object. `quoted` marks the strings; other values keep their spelling."""
    decoder = json.JSONDecoder(object_pairs_hook=tuple)
    members = decoder.decode(body)
    if not isinstance(members, tuple):
        raise ValueError("it is not an object")
    cells, end = {}, body.index("{") + 1
    for _ in members:
        key, end = decoder.raw_decode(body, _skip(body, end))
        value, end = decoder.raw_decode(body, start := _skip(body, end))
        if key in cells:
            raise ValueError(f"the key {key!r} is there twice")
        spelled = value if isinstance(value, str) else "" if value is None else body[start:end]
        cells[key] = Cell(spelled, start, end, isinstance(value, str))
    return cells


def _skip(body: str, start: int) -> int:
    match = _SEPARATORS.match(body, start)
    return match.end() if match else start
