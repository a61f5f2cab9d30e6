"""A sheet of an Excel workbook, through the extra `[xlsx]`."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import atomic_write
from onionlite.tables.formats.parquet import check_size
from onionlite.tables.formats.shape import grid_rows
from onionlite.tables.paths import in_kind
from onionlite.tables.rows import Changes, Put, Row, Sheet


def _workbook(sheet: Sheet, **options: bool) -> Any:
    try:
        import openpyxl
    except ImportError as error:
        raise OnionError(f"{sheet.name}: Excel needs the extra: pip install 'onionlite[xlsx]'") from error
    try:
        with zipfile.ZipFile(sheet.path) as archive:
            check_size(sheet, sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and drawings that it does not keep
            return openpyxl.load_workbook(sheet.path, **options)
    except (OSError, zipfile.BadZipFile, KeyError, TypeError, ValueError, SyntaxError) as error:
        raise OnionError(f"{sheet.name} is damaged, or is no .xlsx workbook: {error}") from error


def _chosen(sheet: Sheet, book: Any) -> Any:
    filled = [page.title for page in book.worksheets if any(map(any, page.values))]
    if sheet.options.sheet in filled or (sheet.options.sheet is None and len(filled) == 1):
        return book[sheet.options.sheet or filled[0]]
    if not filled:
        raise OnionError(f"{sheet.name} has no rows, so nothing was read")
    raise OnionError(f"{sheet.name}: name one of its sheets with --sheet: {', '.join(filled)}")


def _grid(sheet: Sheet, data_only: bool) -> list[tuple[object, ...]]:
    with closing(_workbook(sheet, read_only=True, data_only=data_only)) as book:
        for page in book.worksheets:
            page.reset_dimensions()  # the stored ones may be wrong, and would hide rows
        try:
            return list(_chosen(sheet, book).values)
        except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:
            raise OnionError(f"{sheet.name} is damaged: {error}") from error


def read(sheet: Sheet) -> Iterator[Row]:
    """A formula gives the value that was saved with it. One with none is a text that starts with `=`."""
    typed, rows = _grid(sheet, data_only=False), []
    width = max(map(len, typed))
    for number, both in enumerate(zip(_grid(sheet, data_only=True), typed, strict=True), 1):
        values = (formula if value is None else value for value, formula in zip(*both, strict=True))
        cells = ["" if value is None else str(value) for value in values]
        rows.append(Row(number, "\n", cells + [""] * (width - len(cells))))
    yield from grid_rows(rows, sheet)


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    """The copy holds values in place of formulas, whose references would not survive a deleted row."""
    book, dropped = _workbook(sheet), list[int]()
    page, saved = _chosen(sheet, book), _workbook(sheet, data_only=True)
    for cell in (
        cell for each in book.worksheets for row in each.rows for cell in row if cell.data_type == "f"
    ):
        if (value := saved[cell.parent.title][cell.coordinate].value) is not None or cell.parent is page:
            _set(cell, cell.value if value is None else value)

    def put(row: Row, changes: Changes) -> None:
        dropped.extend([row.line] * (changes is None))
        for column, value in (changes or {}).items():
            _set(cell := page.cell(row.line, column + 1), in_kind(cell.value, value))

    with atomic_write(output) as scratch:
        yield put
        if dropped:
            _delete(page, dropped)
        book.save(scratch)


def _set(cell: Any, value: object) -> None:
    cell.value = value
    if isinstance(value, str):
        cell.data_type = "s"  # and never a formula, even after a `=`


def _delete(page: Any, dropped: list[int]) -> None:
    """Each run of kept rows moves once. openpyxl moves neither merged ranges nor links along with cells."""
    from openpyxl.worksheet.cell_range import CellRange

    for merged in [merged for merged in page.merged_cells.ranges if merged.max_row >= dropped[0]]:
        page.unmerge_cells(merged.coord)
    last, width = page.max_row, page.max_column
    for gone, (above, below) in enumerate(pairwise([*dropped, last + 1]), 1):
        if below - above > 1:
            page.move_range(
                CellRange(min_col=1, min_row=above + 1, max_col=width, max_row=below - 1), rows=-gone
            )
    page.delete_rows(last - len(dropped) + 1, len(dropped))
    for cell in (cell for row in page.rows for cell in row if cell.hyperlink):
        cell.hyperlink.ref = cell.coordinate
