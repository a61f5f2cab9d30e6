"""A CSV or a TSV: which delimiter it has, judged on a sample of its lines, and its rows under that."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from onionlite.errors import OnionError
from onionlite.tables.columns import LABEL_NAMES, TEXT_NAMES, Column, Kind, columns_of, is_named, kind_of
from onionlite.tables.formats.delimited import records, respell
from onionlite.tables.formats.header import (
    TableSample,
    is_data,
    rows_under_header,
    text_names_of,
    with_header,
)
from onionlite.tables.formats.lines import opened, read_lines, sample_of
from onionlite.tables.rows import Row, Sheet

__all__ = ["read", "respell"]
DELIMITERS = "\t;|,"  # the less likely in prose, the earlier, since the first wins a tie
SPACED_QUOTES = re.compile(r'"[^"]*" "')  # as R starts a table that has a space for its delimiter
EXCELS_HINT = re.compile(r'"?sep=([^"\r\n])"?[\r\n]*', re.IGNORECASE)
LEAST_SPLIT_SHARE = 0.8  # of the rows, which a delimiter must split


class Merit(NamedTuple):
    """The evidence for a delimiter, the weightiest first."""

    has_known_name: bool  # the header names a text or a label
    has_label_column: bool  # it splits most rows, and gives a column of labels, numbers or codes
    regular_share: float  # of the rows, those that have the usual number of cells


@dataclass(frozen=True)
class Parsing:
    """The sample under one delimiter."""

    delimiter: str
    sample: TableSample

    @property
    def merit(self) -> Merit:
        body = self.sample.body
        regular_rows = [row for row in body if len(row) == self.sample.width]
        split_rows = [row for row in body if len(row) > 1]
        # A delimiter within the text leaves the first and the last cell in their places.
        outer_columns = [Column(row[0] for row in split_rows), Column(row[-1] for row in split_rows)]
        columns = columns_of(regular_rows, self.sample.width) + outer_columns
        has_labels = any(each.is_categories or each.kind in (Kind.NUMBER, Kind.CODE) for each in columns)
        return Merit(
            has_known_name=any(is_named(name, TEXT_NAMES | LABEL_NAMES) for name in self.sample.names),
            has_label_column=has_labels and len(split_rows) >= LEAST_SPLIT_SHARE * len(body),
            regular_share=len(regular_rows) / max(len(body), 1),
        )


def read(sheet: Sheet) -> Iterator[Row]:
    with opened(sheet) as file:
        lines = read_lines(sheet, file)
        head = sample_of(lines, sheet)
        if head and (hint := EXCELS_HINT.fullmatch(head[0].raw)):
            sheet.delimiter = hint[1]
            sheet.skip(head.pop(0).raw)
        parsing = _best_parsing(head, sheet)
        sheet.delimiter = parsing.delimiter
        width = parsing.sample.width
        columns = columns_of([row for row in parsing.sample.body if len(row) == width], width)

        def is_whole_row(cells: Sequence[str]) -> bool:
            return len(cells) == width > 1 and all(map(_fits, cells, columns))

        rows = records(chain(head, lines), sheet.delimiter, width, sheet.options.limits.line, is_whole_row)
        yield from rows_under_header(rows, parsing.sample, sheet)


def _fits(cell: str, column: Column) -> bool:
    """Only a column of numbers or of labels can tell that a cell does not."""
    if column.kind == Kind.NUMBER and kind_of(cell) == Kind.NUMBER:
        return True
    if column.kind == Kind.NUMBER or column.is_categories:
        return is_data([cell], [column])
    return True


def _best_parsing(head: list[Row], sheet: Sheet) -> Parsing:
    """The best delimiter's, unless the file is better read as one column of whole lines."""
    typed = "".join(line.raw for line in head)
    usual_delimiter = "\t" if sheet.format == "tsv" else ","
    whole_lines = _parsing(head, sheet.delimiter or usual_delimiter, sheet, is_one_column=True)
    parsings = [_parsing(head, delimiter, sheet) for delimiter in sheet.delimiter or _delimiters_in(typed)]
    parsings = [parsing for parsing in parsings if parsing.sample.width > 1]
    if not parsings:
        return whole_lines
    best = max(parsings, key=lambda parsing: parsing.merit)
    if best.merit.has_known_name or sheet.delimiter:
        return best
    if is_named(whole_lines.sample.names[0], text_names_of(sheet)):
        return whole_lines
    return best if _separates_columns(best, typed, sheet) else whole_lines


def _separates_columns(parsing: Parsing, typed: str, sheet: Sheet) -> bool:
    """With no name to go by: whether the delimiter parts columns, and is not just part of the text."""
    delimiter = parsing.delimiter
    merit = parsing.merit
    is_csv = sheet.format != "tsv"
    if delimiter == "\t":
        return True
    looks_like_a_table = merit.has_label_column or (is_csv and merit.regular_share > LEAST_SPLIT_SHARE)
    if looks_like_a_table and not _is_used_as_in_prose(delimiter, typed):
        return True

    may_be_a_table = merit.has_label_column or parsing.sample.header is not None
    if not (may_be_a_table and (is_csv or sheet.labelled)):
        return bool(sheet.options.text_column) and merit.regular_share == 1
    columns = columns_of(parsing.sample.body, parsing.sample.width)
    if sheet.labelled or sheet.options.text_column or any(column.kind == Kind.NUMBER for column in columns):
        return True
    raise OnionError(
        f"{sheet.name}: {delimiter!r} may part its columns, or be part of the text; "
        "give --text-column, or --input-format txt for whole lines"
    )


def _is_used_as_in_prose(delimiter: str, typed: str) -> bool:
    """In prose a comma has a space after it, and the sentence goes on in small letters."""
    return 2 * len(re.findall(rf"{re.escape(delimiter)} [a-z]", typed)) > typed.count(delimiter)


def _delimiters_in(typed: str) -> list[str]:
    present = [delimiter for delimiter in DELIMITERS if delimiter in typed]
    return [*present, " "] if SPACED_QUOTES.match(typed) else present


def _parsing(head: list[Row], delimiter: str, sheet: Sheet, is_one_column: bool = False) -> Parsing:
    known_width = 1 if is_one_column else None
    parsed = records(iter(head), delimiter, known_width, sheet.options.limits.line, lambda _: False)
    rows = [row.values for row in parsed if any(row.values)]
    width_counts = Counter(map(len, rows))
    usual_width = max(width_counts, key=lambda width: (width_counts[width], width), default=1)
    sample = TableSample(rows, known_width or usual_width)
    return Parsing(delimiter, with_header(sample, sheet, is_one_column))
