"""Which row of a CSV, a TSV or a worksheet is its header, judged on a sample of its rows.

A row that names the text column is the header. Failing that, the first full row is the header if it is
unlike the rows below it, or if it counts 0, 1, 2 as pandas does. Lines above a header are titles. If the
evidence is mixed, the user must say.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onionlite.errors import OnionError
from onionlite.tables.columns import LABEL_NAMES, TEXT_NAMES, Column, Kind, columns_of, is_named, kind_of
from onionlite.tables.formats.lines import MOST_TITLES
from onionlite.tables.rows import SAMPLE, Row, Sheet, miscounted

Cells = Sequence[str | None]
UNLIKELY = 0.05  # the chance under which a new value is too strange for its column to be passed over
LONGEST_HEADER = 2000  # characters in a row that may be the header again


@dataclass(frozen=True)
class TableSample:
    """The first rows that are not blank, and where the header is among them."""

    rows: list[Cells]
    width: int
    header: int | None = None
    is_doubtful: bool = False  # the first row may be a header, or a row

    @property
    def body(self) -> list[Cells]:
        return self.rows if self.header is None else self.rows[self.header + 1 :]

    @property
    def names(self) -> list[str]:
        """A column with no name has the empty one."""
        named = [] if self.header is None else [name or "" for name in self.rows[self.header]]
        return [""] * (self.width - len(named)) + named


def text_names_of(sheet: Sheet) -> set[str]:
    """The usual names of a text column, and those that the user or the command asks for."""
    asked = [name for name in (sheet.options.text_column, *sheet.expected) if name and not name.isdecimal()]
    return TEXT_NAMES | {name.strip().casefold() for name in asked}


def with_header(sample: TableSample, sheet: Sheet, is_one_column: bool) -> TableSample:
    options = sheet.options
    if not sample.rows or options.header is False:
        return sample
    text_names = text_names_of(sheet)
    is_forced = bool(options.header)
    if is_one_column:
        return _header_of_one_column(sample, text_names, is_forced)
    return _header_by_name(sample, text_names) or _header_by_contrast(sample, text_names, is_forced)


def _header_of_one_column(sample: TableSample, text_names: set[str], is_forced: bool) -> TableSample:
    first = sample.rows[0][0] or ""
    if is_forced or is_named(first, text_names):
        return replace(sample, header=0)
    below = Column(row[0] for row in sample.rows[1:])
    is_all_prose = below.is_prose and min(below.kinds) > Kind.WORD
    looks_like_a_name = bool(re.fullmatch("[a-z_]+|0", first))
    return replace(sample, is_doubtful=is_all_prose and looks_like_a_name)


def _header_by_name(sample: TableSample, text_names: set[str]) -> TableSample | None:
    """A title may be a word like "Reviews", so a row that also names a label is tried first."""
    rows = sample.rows
    places = [place for place, row in enumerate(rows[:MOST_TITLES]) if len(row) > 1]
    places.sort(key=lambda place: not any(is_named(cell, LABEL_NAMES) for cell in rows[place]))
    for place in places:
        below = [row for row in rows[place + 1 :] if row != rows[place]]
        row = _PossibleHeader(rows[place], rows[:place], below)
        if row.names_the_text(text_names) and not row.is_a_title and not row.is_among_data:
            return replace(sample, header=place, width=row.width)
    return None


def _header_by_contrast(sample: TableSample, text_names: set[str], is_forced: bool) -> TableSample:
    """A row that names no text is the header if it differs from the columns below, and no cell fits them."""
    rows = sample.rows
    place = _header_candidate(rows)
    row = _PossibleHeader(rows[place], rows[:place], rows[place + 1 :])
    fit = _fit_of(row.cells, row.body)
    if is_forced or row.is_numbered_by_pandas:
        is_header = True
    elif fit.has_typical_cell:
        is_header = False
    elif row.has_word_above_numbers or any(is_named(cell, LABEL_NAMES | text_names) for cell in row.cells):
        is_header = True
    else:  # a label that no other row has may be a column's name, unless a text stands beside it
        is_header = fit.has_unseen_value and not row.has_phrase_above_prose
    if is_header:
        return sample if row.is_under_data else replace(sample, header=place, width=row.width)
    may_be_header = row.has_word_above_numbers or not is_data(row.cells, row.columns)
    return replace(sample, is_doubtful=fit.has_unlikely_value and may_be_header)


def _header_candidate(rows: Sequence[Cells]) -> int:
    """The first row that is too full for a title.

    A header may take several rows, so this moves down while the next row also has a word above numbers.
    """
    filled_counts = [_filled_count(row) for row in rows]
    [(usual_count, _)] = Counter(filled_counts).most_common(1)
    place = next((place for place, count in enumerate(filled_counts) if count >= min(usual_count, 2)), 0)
    while place < MOST_TITLES and _starts_with_header(rows[place + 1 :]):
        if _fit_of(rows[place], rows[place + 2 :]).has_typical_cell:
            break
        place += 1
    return place


def _starts_with_header(rows: Sequence[Cells]) -> bool:
    """Whether the first row has a word above a column of numbers, and no cell like its column."""
    if len(rows) < 2 or _fit_of(rows[0], rows[1:]).has_typical_cell:
        return False
    return _has_word_above_numbers(rows[0], columns_of(rows[1:], len(rows[0])))


class _PossibleHeader:
    """A row, with the rows above it and the columns below it."""

    def __init__(self, cells: Cells, above: Sequence[Cells], below: Sequence[Cells]) -> None:
        unnamed_columns = int(_has_row_names(cells, below))
        self.cells = cells
        self.width = len(cells) + unnamed_columns
        self.body = [row[unnamed_columns:] for row in below]
        self.columns = columns_of(self.body, len(cells))
        self._above = above

    def names_the_text(self, text_names: set[str]) -> bool:
        """A cell such as "text" may be data.

        It is a name only if it does not recur below, and either its column holds phrases or no cell of the
        row is like its column.
        """
        named = [
            column
            for cell, column in zip(self.cells, self.columns, strict=True)
            if is_named(cell, text_names) and cell not in column.values
        ]
        if not named:
            return False
        is_above_phrases = any(column.kind >= Kind.PHRASE for column in named)
        return is_above_phrases or not _fit_of(self.cells, self.body).has_typical_cell

    @property
    def is_a_title(self) -> bool:
        """Whether it fills one cell, above several filled columns."""
        filled_columns = sum(column.size > 0 for column in self.columns)
        return _filled_count(self.cells) < min(2, filled_columns)

    @property
    def is_under_data(self) -> bool:
        """A number alone at the start of its line is a title, such as a year, and not a row."""
        rows = [row for row in self._above if _filled_count(row) > 1 or kind_of(row[0]) != Kind.NUMBER]
        return any(is_data(row, self.columns) for row in rows)

    @property
    def is_among_data(self) -> bool:
        return self.is_under_data or (bool(self._above) and is_data(self.cells, self.columns))

    @property
    def is_numbered_by_pandas(self) -> bool:
        """As `0,1,2`, or as `,0,1` above an index."""
        count = len(self.cells) if self.cells[0] else len(self.cells) - 1
        return [cell for cell in self.cells if cell] == [str(number) for number in range(count)]

    @property
    def has_word_above_numbers(self) -> bool:
        return _has_word_above_numbers(self.cells, self.columns)

    @property
    def has_phrase_above_prose(self) -> bool:
        pairs = zip(self.cells, self.columns, strict=True)
        return any(kind_of(cell) == Kind.PHRASE and column.is_prose for cell, column in pairs)


@dataclass
class _Fit:
    """How a row's cells compare with the columns below them."""

    has_typical_cell: bool = False
    has_unseen_value: bool = False  # one that its column of labels or numbers does not hold
    has_unlikely_value: bool = False  # an unseen one, in a column where new values are rare


def _fit_of(cells: Cells, body: Sequence[Cells]) -> _Fit:
    other_rows = [row for row in body if row != cells]
    fit = _Fit()
    for cell, column in zip(cells, columns_of(other_rows, len(cells)), strict=True):
        kind = kind_of(cell)
        if kind == Kind.EMPTY or not column.size:
            continue
        if column.kind == Kind.NUMBER:
            fit.has_typical_cell |= kind == Kind.NUMBER
            fit.has_unseen_value |= kind not in column.kinds
            fit.has_unlikely_value |= kind not in column.kinds
        elif column.is_categories:
            is_new = cell not in column.values
            fit.has_typical_cell |= not is_new
            fit.has_unseen_value |= is_new
            fit.has_unlikely_value |= is_new and column.novelty < UNLIKELY
        else:
            fit.has_typical_cell |= kind == Kind.SENTENCE
    return fit


def is_data(cells: Cells, columns: Sequence[Column]) -> bool:
    """Whether it holds a label or a number where the columns do. A title holds neither."""
    return any(
        cell in column.values if column.is_categories else column.kind == kind_of(cell) == Kind.NUMBER
        for cell, column in zip(cells, columns, strict=False)
    )


def _has_word_above_numbers(cells: Cells, columns: Sequence[Column]) -> bool:
    pairs = zip(cells, columns, strict=True)
    return any(column.kind == Kind.NUMBER and kind_of(cell) > Kind.NUMBER for cell, column in pairs)


def _has_row_names(header: Cells, below: Sequence[Cells]) -> bool:
    """R writes a name or a number before each row, and no cell for it in the header."""
    if not (all(len(row) == len(header) + 1 for row in below) and any(row[-1] for row in below)):
        return False
    first_column = Column(row[0] for row in below)
    return first_column.kind <= Kind.WORD and len(first_column.values) == len(below)


def _filled_count(cells: Cells) -> int:
    return sum(map(bool, cells))


def grid_rows(rows: list[Row], sheet: Sheet) -> Iterator[Row]:
    """Those under the header, of rows that have their cells already."""
    width = len(rows[0].values)
    sample = TableSample([row.values for row in rows if any(row.values)][:SAMPLE], width)
    return rows_under_header(iter(rows), with_header(sample, sheet, is_one_column=width == 1), sheet)


def rows_under_header(rows: Iterator[Row], sample: TableSample, sheet: Sheet) -> Iterator[Row]:
    """The titles, the header, its repeats and the blank rows go to `sheet.skip`, so that a copy has them."""
    if sample.is_doubtful:
        line = next(row.line for row in rows if any(row.values))
        raise OnionError(
            f"{sheet.name}, line {line}: this may be a header, or a row; give --header or --no-header"
        )
    sheet.names = sample.names
    rows_to_skip = 0 if sample.header is None else sample.header + 1
    fewest_cells = max((column + 1 for column, name in enumerate(sheet.names) if name), default=0)
    header = _folded(sample.rows[sample.header]) if sample.header is not None and sample.width > 1 else None
    is_next_row_data = sheet.options.header is False  # as the user has said of the first
    for row in rows:
        if not (row.error or any(row.values)):
            sheet.skip(row.raw, "blank row")
        elif rows_to_skip:
            if row.error:
                raise OnionError(f"{sheet.name}, line {row.line}: {row.error}")
            rows_to_skip -= 1
            sheet.skip(row.raw, "title line" if rows_to_skip else "")
        elif not is_next_row_data and _is_header_again(row, header):
            sheet.skip(row.raw, "repeated header")
        else:
            is_next_row_data = False
            if not row.error and (len(row.values) < fewest_cells or any(row.values[sample.width :])):
                row.error = miscounted(row, sample.width)
            yield sheet.placed(row)


def _is_header_again(row: Row, header: list[str] | None) -> bool:
    """As where files were joined. If the first had no header, a later one's is known by its names."""
    if len(row.raw) >= LONGEST_HEADER:
        return False
    if header:
        return _folded(row.values) == header
    if len(row.values) != 2:
        return False
    orders = (row.values, row.values[::-1])
    return any(is_named(text, TEXT_NAMES) and is_named(label, LABEL_NAMES) for text, label in orders)


def _folded(cells: Cells) -> list[str]:
    return [(cell or "").strip('\ufeff"').casefold() for cell in cells]
