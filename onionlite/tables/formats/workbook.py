"""A sheet of an Excel workbook, through the extra `[xlsx]`."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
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


def read(sheet: Sheet) -> Iterator[Row]:
    """A formula gives the value that was saved with it."""
    with closing(_workbook(sheet, read_only=True, data_only=True)) as book:
        for page in book.worksheets:
            page.reset_dimensions()  # the stored ones may be wrong, and would hide rows
        try:
            grid = [
                ["" if value is None else str(value) for value in row] for row in _chosen(sheet, book).values
            ]
        except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError) as error:
            raise OnionError(f"{sheet.name} is damaged: {error}") from error
    width = max(map(len, grid))
    yield from grid_rows(
        [Row(n, "\n", row + [""] * (width - len(row))) for n, row in enumerate(grid, 1)], sheet
    )


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    """The copy holds values in place of formulas, whose references would not survive a deleted row."""
    book, dropped = _workbook(sheet, data_only=True), list[int]()
    page = _chosen(sheet, book)

    def put(row: Row, changes: Changes) -> None:
        dropped.extend([row.line] * (changes is None))
        for column, value in (changes or {}).items():
            cell = page.cell(row.line, column + 1)
            cell.value = in_kind(cell.value, value)
            if isinstance(cell.value, str):
                cell.data_type = "s"  # and never a formula, even after a `=`

    with atomic_write(output) as scratch:
        yield put
        runs = [[line for _, line in run] for _, run in groupby(enumerate(dropped), lambda p: p[1] - p[0])]
        for run in reversed(runs):
            page.delete_rows(run[0], len(run))
        book.save(scratch)
