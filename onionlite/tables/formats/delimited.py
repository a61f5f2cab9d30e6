"""CSV and TSV. The csv module parses; this decides, row by row, whether a quote is quoting or just text."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from onionlite.tables.rows import Row, Sheet

UNCLOSED = "a quote opens here and does not close; is the file cut off, or the row past --max-line?"
BACKSLASHED = '\\"'  # a quote as R escapes it
TypedCells = list[tuple[str, str]]  # each as it is typed, and its value


def _record(lines: Iterable[str], delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    return []


def quoted_cells(body: str, delimiter: str) -> TypedCells | None:
    """As the csv module reads them, or None if a quote that opens a cell does not enclose it."""
    cells = _aligned_cells(body, body, delimiter)
    if cells is None and BACKSLASHED in body:  # doubling that quote leaves every character in its place
        return _aligned_cells(body, body.replace(BACKSLASHED, '""'), delimiter)
    return cells


def _aligned_cells(body: str, standard: str, delimiter: str) -> TypedCells | None:
    """The cells of `standard`, each with the same stretch of `body`, if they account for all of it."""
    cells = []
    start = 0
    for value in _record([standard], delimiter):
        opening = start
        while delimiter != " " and standard.startswith(" ", opening):
            opening += 1
        end = opening + len(value)
        if standard.startswith('"', opening):
            escaped = value.replace('"', '""')
            end = opening + len(escaped) + 2
            content = escaped.rstrip(" ")  # spaces after the closing quote come out as part of the value
            closing = standard[opening + 1 + len(content) : end]
            if not standard.startswith(content, opening + 1) or closing.strip(" ") != '"':
                return None
        cells.append((body[start:end], value))
        start = end + 1
    return cells if start == len(standard) + 1 else None


def literal_cells(body: str, delimiter: str) -> TypedCells:
    """Cut at every delimiter. A quote is text, unless it encloses its cell."""
    cells = []
    for typed in body.split(delimiter):
        quoted = quoted_cells(typed, delimiter) if '"' in typed else None
        cells.append(quoted[0] if quoted else (typed, typed))
    return cells


def cells_of(body: str, delimiter: str, width: int | None) -> TypedCells:
    """`width` is the usual number of cells, which tells stray quotes from real ones."""
    quoted = quoted_cells(body, delimiter)
    if width == 1:
        return quoted if quoted and len(quoted) == 1 else [(body, body)]
    if not quoted:
        return literal_cells(body, delimiter)
    fits_as_quoted = width in (None, len(quoted))
    fits_literally = "\n" not in body and body.count(delimiter) + 1 == width
    return literal_cells(body, delimiter) if fits_literally and not fits_as_quoted else quoted


class _Lines:
    """Lines that can be read ahead, and put back."""

    def __init__(self, lines: Iterator[Row]) -> None:
        self._lines = lines
        self._held: list[Row] = []  # the next one is last

    def take(self) -> Row | None:
        return self._held.pop() if self._held else next(self._lines, None)

    def put_back(self, lines: list[Row]) -> None:
        self._held += reversed(lines)

    def record_from(self, first: Row, delimiter: str, longest: int) -> list[Row]:
        """As many lines as the csv module asks for, to close the quote that opens in the `first`."""
        taken = [first]

        def offered() -> Iterator[str]:
            size = len(first.raw)
            yield first.raw
            while size <= longest and not taken[-1].error and (line := self.take()):
                taken.append(line)
                size += len(line.raw)
                yield line.raw

        _record(offered(), delimiter)
        return taken


def records(
    lines: Iterator[Row],
    delimiter: str,
    width: int | None,
    longest: int,
    is_row: Callable[[Sequence[str]], bool],
) -> Iterator[Row]:
    """`is_row` says whether a line's cells, taken literally, are a whole row of this table."""
    csv.field_size_limit(max(csv.field_size_limit(), min(longest, 2**31 - 1)))
    source = _Lines(lines)
    searched = 0  # the line up to which a quote was followed in vain, so that none is followed over it again
    while first := source.take():
        body = first.raw.rstrip("\r\n")
        if '"' not in body:
            cells = [body] if width == 1 else body.split(delimiter)
            yield Row(first.line, first.raw, _stripped(cells), first.error)
            continue
        is_unclosed = not quoted_cells(body, delimiter) and _ends_in_a_quote(body, delimiter)
        if is_unclosed and first.line >= searched:
            taken = source.record_from(first, delimiter, longest)
            if row := _row_of_several_lines(taken, delimiter, width, is_row):
                yield row
                continue
            searched = taken[-1].line
            source.put_back(taken[1:])
        values = _stripped(value for _, value in cells_of(body, delimiter, width))
        may_be_cut_off = delimiter != "\t" and (body == first.raw or values[-1].startswith('"'))
        is_stray_quote = len(values) == width and not may_be_cut_off
        yield Row(first.line, first.raw, values, UNCLOSED if is_unclosed and not is_stray_quote else None)


def _row_of_several_lines(
    lines: list[Row], delimiter: str, width: int | None, is_row: Callable[[Sequence[str]], bool]
) -> Row | None:
    raw = "".join(line.raw for line in lines)
    cells = None if lines[-1].error else quoted_cells(raw.rstrip("\r\n"), delimiter)
    if not cells or len(cells) < (width or 0):
        return None
    # A TSV is often written with no quoting at all, so whole rows are not made one.
    if delimiter == "\t" and all(is_row(_stripped(line.raw.split("\t"))) for line in lines):
        return None
    return Row(lines[0].line, raw, _stripped(value for _, value in cells))


def _ends_in_a_quote(body: str, delimiter: str) -> bool:
    """Whether the csv module asks for another line."""
    lines = iter([body, ""])
    _record(lines, delimiter)
    return next(lines, None) is None


def _stripped(values: Iterable[str]) -> list[str]:
    return [value.strip() for value in values]


def respell(sheet: Sheet, row: Row, changes: dict[int, str]) -> str:
    """The row as it is typed, with these cells changed."""
    body = row.raw.rstrip("\r\n")
    line_end = row.raw[len(body) :]
    cells = [typed for typed, _ in cells_of(body, sheet.delimiter, len(row.values))]
    for column, value in changes.items():
        cells[column] = _retyped(cells[column], row.values[column], value, sheet.delimiter)
    return sheet.delimiter.join(cells) + line_end


def _retyped(typed: str, old_value: str | None, value: str, delimiter: str) -> str:
    """The new value, with the old one's quoting and the spaces around it."""
    core = typed.strip()
    start = len(typed) - len(typed.lstrip())
    was_quoted = core != old_value
    needs_quotes = not value or value.startswith('"') or re.search(f"[\r\n{re.escape(delimiter)}]", value)
    if was_quoted or needs_quotes:
        used_backslashes = was_quoted and BACKSLASHED in core and BACKSLASHED not in str(old_value)
        value = '"' + value.replace('"', BACKSLASHED if used_backslashes else '""') + '"'
    return typed[:start] + value + typed[start + len(core) :]
