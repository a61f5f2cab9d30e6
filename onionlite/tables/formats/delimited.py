"""CSV and TSV. The csv module parses; this decides, row by row, whether a quote is quoting or just text."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from onionlite.tables.rows import Row, Sheet

UNCLOSED = "a quote opens here and does not close; is the file cut off, or the row past --max-line?"
TypedCells = list[tuple[str, str]]  # each as it is typed, and its value


def _record(lines: Iterable[str], delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    return []


def quoted_cells(body: str, delimiter: str) -> TypedCells | None:
    """As the csv module reads them, or None if a quote that opens a cell does not enclose it."""
    for text in dict.fromkeys([body, body.replace('\\"', '""')]):  # R escapes a quote with a backslash
        cells, start = [], 0
        for value in _record([text], delimiter):
            inner, at = value.replace('"', '""'), start
            while delimiter != " " and text.startswith(" ", at):
                at += 1
            end = at + len(value)
            if text.startswith('"', at):  # spaces after the closing quote come out as part of the value
                end, bare = at + len(inner) + 2, inner.rstrip(" ")
                if not text.startswith(bare, at + 1) or text[at + 1 + len(bare) : end].strip(" ") != '"':
                    break
            cells.append((body[start:end], value))
            start = end + 1
        else:
            if start == len(text) + 1:
                return cells
    return None


def literal_cells(body: str, delimiter: str) -> TypedCells:
    """Cut at every delimiter. A quote is text, unless it encloses its cell."""
    return [(quoted_cells(typed, delimiter) or [(typed, typed)])[0] if '"' in typed else (typed, typed)
            for typed in body.split(delimiter)]  # fmt: skip


def cells_of(body: str, delimiter: str, width: int | None) -> TypedCells:
    """`width` is the usual number of cells, which tells stray quotes from real ones."""
    quoted = quoted_cells(body, delimiter)
    if width == 1:
        return quoted if quoted and len(quoted) == 1 else [(body, body)]
    if quoted and (width in (None, len(quoted)) or "\n" in body or body.count(delimiter) + 1 != width):
        return quoted
    return literal_cells(body, delimiter)


def records(
    lines: Iterator[Row],
    delimiter: str,
    width: int | None,
    longest: int,
    is_row: Callable[[Sequence[str]], bool],
) -> Iterator[Row]:
    """`is_row` says whether a line's cells, taken literally, are a whole row of this table."""
    csv.field_size_limit(max(csv.field_size_limit(), min(longest, 2**31 - 1)))
    held: list[Row] = []  # read ahead and put back; the next line is last
    searched = 0  # the line up to which a quote was followed in vain, so that none is followed over it again

    def follow(taken: list[Row]) -> Iterator[str]:
        size = len(taken[0].raw)
        yield taken[0].raw
        while size <= longest and not taken[-1].error and (line := held.pop() if held else next(lines, None)):
            taken.append(line)
            size += len(line.raw)
            yield line.raw

    while first := held.pop() if held else next(lines, None):
        body, taken = first.raw.rstrip("\r\n"), [first]
        if '"' not in body:
            yield Row(
                first.line, first.raw, _stripped([body] if width == 1 else body.split(delimiter)), first.error
            )
            continue
        unclosed = not quoted_cells(body, delimiter) and _ends_in_a_quote(body, delimiter)
        if unclosed and first.line >= searched:
            _record(follow(taken), delimiter)
            raw = "".join(line.raw for line in taken)
            cells = None if taken[-1].error else quoted_cells(raw.rstrip("\r\n"), delimiter)
            # A TSV is often written with no quoting at all, so whole rows are not made one.
            apart = delimiter == "\t" and all(is_row(_stripped(line.raw.split("\t"))) for line in taken)
            if cells and not apart and (width is None or len(cells) >= width):
                yield Row(first.line, raw, _stripped(value for _, value in cells))
                continue
            searched = taken[-1].line
            held += reversed(taken[1:])
        values = _stripped(value for _, value in cells_of(body, delimiter, width))
        stray = len(values) == width and (
            delimiter == "\t" or (body != first.raw and not values[-1].startswith('"'))
        )
        yield Row(first.line, first.raw, values, UNCLOSED if unclosed and not stray else None)


def _ends_in_a_quote(body: str, delimiter: str) -> bool:
    """Whether the csv module asks for another line."""
    _record(lines := iter([body, ""]), delimiter)
    return next(lines, None) is None


def _stripped(values: Iterable[str]) -> list[str]:
    return [value.strip() for value in values]


def respell(sheet: Sheet, row: Row, changes: dict[int, str]) -> str:
    body, delimiter = row.raw.rstrip("\r\n"), sheet.delimiter
    typed = [typed for typed, _ in cells_of(body, delimiter, len(row.values))]
    for column, value in changes.items():
        old = typed[column]
        core = old.strip()
        left = old[: len(old) - len(old.lstrip())]
        was_quoted = core != row.values[column]
        if (
            was_quoted
            or not value
            or value.startswith('"')
            or re.search(f"[\r\n{re.escape(delimiter)}]", value)
        ):
            escaped = '\\"' if was_quoted and '\\"' in core and '\\"' not in str(row.values[column]) else '""'
            value = '"' + value.replace('"', escaped) + '"'
        typed[column] = left + value + old[len(left) + len(core) :]
    return delimiter.join(typed) + row.raw[len(body) :]
