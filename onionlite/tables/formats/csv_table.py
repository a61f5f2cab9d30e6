"""A CSV's or TSV's delimiter and header, weighed on a sample of its rows; and its rows under them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from onionlite.errors import OnionError
from onionlite.tables.columns import LABEL_NAMES, TEXT_NAMES, Column, Kind, columns_of, is_named, kind_of
from onionlite.tables.formats.delimited import records, respell
from onionlite.tables.formats.lines import MOST_TITLES, opened, read_lines, sample_of
from onionlite.tables.rows import SAMPLE, Row, Sheet, miscounted

__all__ = ["read", "respell"]
Cells = Sequence[str | None]
DELIMITERS = "\t;|, "  # the less likely in prose, the earlier
UNLIKELY = 0.05  # the chance under which a cell is too strange for its column to be passed over


@dataclass
class Parsing:
    """The sample under one delimiter."""

    delimiter: str
    rows: list[Cells]  # those that are not blank
    width: int
    header: int | None = None  # its place among them
    doubt: bool = False  # whether the first row is a header

    @property
    def body(self) -> list[Cells]:
        return self.rows if self.header is None else self.rows[self.header + 1 :]

    @property
    def names(self) -> list[str]:
        given = [] if self.header is None else [name or "" for name in self.rows[self.header]]
        return [""] * (self.width - len(given)) + given


def _votes(row: Cells, body: Sequence[Cells]) -> tuple[bool, bool, bool]:
    """Whether some cell belongs with those below it; whether one is unlike them; whether far too unlike."""
    below = [other for other in body if other != row]
    belongs = unlike = strange = False
    for value, column in zip(row, columns_of(below, len(row)), strict=True):
        if (kind := kind_of(value)) == Kind.EMPTY or not column.size:
            continue
        if column.kind == Kind.NUMBER:
            belongs |= kind == Kind.NUMBER
            odd = kind not in column.kinds
            unlike, strange = unlike or odd, strange or odd
        elif column.is_categories:
            belongs |= value in column.values
            odd = value not in column.values
            unlike, strange = unlike or odd, strange or (odd and column.novelty < UNLIKELY)
        else:
            belongs |= kind == Kind.SENTENCE
    return belongs, unlike, strange


def _is_data(row: Cells, columns: Sequence[Column]) -> bool:
    """Whether it holds a label or a number where the rows below do. A title holds neither."""
    return any(
        value in column.values if column.is_categories else column.kind == kind_of(value) == Kind.NUMBER
        for value, column in zip(row, columns, strict=False)
    )


def _find_header(reading: Parsing, asked: set[str], forced: bool) -> None:
    rows, names = reading.rows, TEXT_NAMES | asked
    # A title may be a word like "Reviews", so a row that also names a label comes first.
    places = sorted(
        range(min(len(rows), MOST_TITLES)), key=lambda n: not any(is_named(v, LABEL_NAMES) for v in rows[n])
    )
    for place in (place for place in places if len(rows[place]) > 1):
        row, below = rows[place], [other for other in rows[place + 1 :] if other != rows[place]]
        shift = int(_has_row_names(row, below))
        columns = columns_of([other[shift:] for other in below], len(row))
        named = [c for v, c in zip(row, columns, strict=True) if is_named(v, names) and v not in c.values]
        wordy = any(column.kind >= Kind.PHRASE for column in named)
        if named and (wordy or not _votes(row, [other[shift:] for other in below])[0]):
            lone = sum(map(bool, row)) < min(2, sum(column.size > 0 for column in columns))
            if (
                not lone
                and not any(_is_data(above, columns) for above in rows[:place])
                and not (place and _is_data(row, columns))
            ):
                reading.header, reading.width = place, len(row) + shift
                return
    usual = Counter(sum(map(bool, row)) for row in rows).most_common(1)[0][0]
    place = next((n for n, row in enumerate(rows) if sum(map(bool, row)) >= min(usual, 2)), 0)
    while (
        place < MOST_TITLES
        and _tops_numbers(rows[place + 1 :])
        and not _votes(rows[place], rows[place + 2 :])[0]
    ):
        place += 1  # of a header in several rows, the last serves
    row, below = rows[place], rows[place + 1 :]
    shift = int(_has_row_names(row, below))
    belongs, unlike, strange = _votes(row, [other[shift:] for other in below])
    columns = columns_of([other[shift:] for other in below], len(row))
    numbered = [name for name in row if name] == list(map(str, range(len(row) - (not row[0]))))  # by pandas
    known = any(is_named(value, LABEL_NAMES | names) for value in row)
    phrased = any(kind_of(v) == Kind.PHRASE and c.is_prose for v, c in zip(row, columns, strict=True))
    counted = any(
        c.kind == Kind.NUMBER and kind_of(v) > Kind.NUMBER for v, c in zip(row, columns, strict=True)
    )
    if forced or numbered or (not belongs and (known or counted or (unlike and not phrased))):
        if not any(_is_data(above, columns) for above in rows[:place]):
            reading.header, reading.width = place, len(row) + shift
    else:
        reading.doubt = strange and (counted or not _is_data(row, columns))


def _tops_numbers(rows: Sequence[Cells]) -> bool:
    """Whether the first row has a word above a column of numbers, and nothing that belongs below."""
    if len(rows) < 2 or _votes(rows[0], rows[1:])[0]:
        return False
    pairs = zip(rows[0], columns_of(rows[1:], len(rows[0])), strict=True)
    return any(column.kind == Kind.NUMBER < kind_of(value) for value, column in pairs)


def _has_row_names(header: Cells, below: Sequence[Cells]) -> bool:
    """R writes a name or a number before each row, and no cell for it in the header."""
    firsts = Column(row[0] for row in below)
    longer = all(len(row) == len(header) + 1 for row in below) and any(row[-1] for row in below)
    return longer and firsts.kind <= Kind.WORD and len(firsts.values) == len(below)


def _reading(head: list[Row], delimiter: str, sheet: Sheet, width: int | None = None) -> Parsing:
    parsed = records(iter(head), delimiter, width, sheet.options.limits.line, lambda _: False)
    rows = [row.values for row in parsed if any(row.values)]
    counts = Counter(map(len, rows)) or Counter([1])
    reading = Parsing(delimiter, rows, width or max(counts, key=lambda size: (counts[size], size)))
    return _with_header(reading, sheet, width)


def _with_header(reading: Parsing, sheet: Sheet, width: int | None) -> Parsing:
    options, rows = sheet.options, reading.rows
    given = [options.text_column, *sheet.expected]
    asked = {name.strip().casefold() for name in given if name and not name.isdecimal()}
    if rows and options.header is not False and width == 1:
        below = Column(row[0] for row in rows[1:])
        name, is_prose = rows[0][0] or "", below.is_prose and min(below.kinds) > Kind.WORD
        reading.header = 0 if options.header or is_named(name, TEXT_NAMES | asked) else None
        reading.doubt = reading.header is None and is_prose and bool(re.fullmatch("[a-z_]+|0", name))
    elif rows and options.header is not False:
        _find_header(reading, asked, bool(options.header))
    return reading


def _merit(reading: Parsing) -> tuple[bool, bool, bool, float]:
    """Whether a header names its columns, whether one holds labels or numbers, and how regular it is."""
    whole = [row for row in reading.body if len(row) == reading.width]
    split = [row for row in reading.body if len(row) > 1]
    columns = [
        *columns_of(whole, reading.width),
        Column(row[-1] for row in split),
        Column(row[0] for row in split),
    ]
    regular = len(whole) / max(len(reading.body), 1)
    marked = any(column.is_categories or column.kind in (Kind.NUMBER, Kind.CODE) for column in columns)
    marked &= len(split) >= 0.8 * len(reading.body)
    named = any(is_named(name, TEXT_NAMES | LABEL_NAMES) for name in reading.names)
    return reading.width > 1, named, marked, regular


def settle(head: list[Row], sheet: Sheet) -> Parsing:
    typed, usual = "".join(line.raw for line in head), "\t" if sheet.format == "tsv" else ","
    present = [d for d in DELIMITERS if (d in typed if d != " " else re.match(r'"[^"]*" "', typed))]
    readings = [_reading(head, delimiter, sheet) for delimiter in sheet.delimiter or present]
    single = _reading(head, sheet.delimiter or usual, sheet, 1)
    if not (readings := [reading for reading in readings if reading.width > 1]):
        return single
    best = max(readings, key=_merit)
    (_, named, marked, regular), delimiter = _merit(best), best.delimiter
    if named or sheet.delimiter:
        return best
    if single.header is not None and not sheet.options.header:
        return single
    # In prose a comma has a space after it, and a sentence goes on in small letters.
    in_prose = delimiter != "\t" and 2 * len(
        re.findall(rf"{re.escape(delimiter)} [a-z]", typed)
    ) > typed.count(delimiter)
    if delimiter == "\t" or (not in_prose and (marked or (usual == "," and regular > 0.8))):
        return best
    if (marked or best.header is not None) and (usual == "," or sheet.labelled):
        has_numbers = any(column.kind == Kind.NUMBER for column in columns_of(best.body, best.width))
        if has_numbers or sheet.labelled or sheet.options.text_column:
            return best
        raise OnionError(
            f"{sheet.name}: {delimiter!r} may part its columns, or be part of the text; "
            "give --text-column, or --input-format txt for whole lines"
        )
    return best if sheet.options.text_column and best.width > 1 and regular == 1 else single


def read(sheet: Sheet) -> Iterator[Row]:
    with opened(sheet) as file:
        lines = read_lines(sheet, file)
        head = sample_of(lines, sheet)
        if head and (hint := re.fullmatch(r'"?sep=([^"\r\n])"?[\r\n]*', head[0].raw, re.IGNORECASE)):
            sheet.delimiter = hint[1]
            sheet.skip(head.pop(0).raw)
        reading = settle(head, sheet)
        sheet.delimiter, width = reading.delimiter, reading.width
        columns = columns_of([row for row in reading.body if len(row) == width], width)
        labels = [(n, c) for n, c in enumerate(columns) if c.kind == Kind.NUMBER or c.is_categories]

        def is_row(cells: Sequence[str]) -> bool:
            return len(cells) == width > 1 and all(
                _is_data([cells[n]], [c]) or c.kind == kind_of(cells[n]) == Kind.NUMBER for n, c in labels
            )

        rows = records(chain(head, lines), reading.delimiter, width, sheet.options.limits.line, is_row)
        yield from _below_the_header(rows, reading, sheet)


def grid_rows(rows: list[Row], sheet: Sheet) -> Iterator[Row]:
    """Those under the header, of rows that have their cells already."""
    sample, width = [row.values for row in rows if any(row.values)][:SAMPLE], len(rows[0].values)
    return _below_the_header(iter(rows), _with_header(Parsing("", sample, width), sheet, width), sheet)


def _below_the_header(rows: Iterator[Row], reading: Parsing, sheet: Sheet) -> Iterator[Row]:
    if reading.doubt:
        raise OnionError(
            f"{sheet.name}, line 1: this may be a header, or a row; give --header or --no-header"
        )
    sheet.names = reading.names
    above = 0 if reading.header is None else reading.header + 1
    header = _plain(reading.rows[above - 1]) if above and reading.width > 1 else None
    needed = max((n + 1 for n, name in enumerate(sheet.names) if name), default=0)
    for row in rows:
        if not (row.error or any(row.values)):
            sheet.skip(row.raw, "blank row")
        elif above:
            if row.error:
                raise OnionError(f"{sheet.name}, line {row.line}: {row.error}")
            above -= 1
            sheet.skip(row.raw, "title line" * bool(above))
        elif len(row.raw) < 2000 and (_plain(row.values) == header if header else _names_only(row.values)):
            sheet.skip(row.raw, "repeated header")
        else:
            if not row.error and (len(row.values) < needed or any(row.values[reading.width :])):
                row.error = miscounted(row, reading.width)
            yield sheet.placed(row)


def _plain(cells: Cells) -> list[str]:
    return [(cell or "").strip('\ufeff"').casefold() for cell in cells]


def _names_only(cells: Cells) -> bool:
    return len(cells) == 2 and any(
        is_named(a, TEXT_NAMES) and is_named(b, LABEL_NAMES) for a, b in (cells, cells[::-1])
    )
