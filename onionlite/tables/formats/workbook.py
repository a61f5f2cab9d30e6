"""A sheet of an Excel workbook, through the extra `[xlsx]`."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError, log
from onionlite.storage.atomic import atomic_write
from onionlite.tables.formats.header import grid_rows
from onionlite.tables.formats.parquet import VALUE_BYTES, check_size
from onionlite.tables.paths import in_kind
from onionlite.tables.rows import Changes, Put, Row, Sheet


@dataclass(frozen=True, slots=True)
class SavedCell:
    value: object
    number_format: str = "General"
    is_error: bool = False  # such as #DIV/0!
    link: str | None = None


@dataclass(frozen=True)
class Worksheet:
    """Only the cells that hold a value, so that a distant formatted cell costs nothing."""

    title: str
    epoch: datetime  # from which its dates are counted
    rows: dict[int, dict[int, SavedCell]]  # by row number from 1, and then by column from 0


@contextmanager
def _workbook(sheet: Sheet, data_only: bool) -> Iterator[Any]:
    try:
        import openpyxl
    except ImportError as error:
        raise OnionError(f"{sheet.name}: Excel needs the extra: pip install 'onionlite[xlsx]'") from error
    try:
        with zipfile.ZipFile(sheet.path) as archive:
            check_size(sheet, sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and drawings, which are not read
            with closing(openpyxl.load_workbook(sheet.path, read_only=True, data_only=data_only)) as book:
                for page in book.worksheets:
                    page.reset_dimensions()  # the stored ones may be wrong, and would hide rows
                yield book
    except (OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError, SyntaxError) as error:
        raise OnionError(f"{sheet.name} is damaged, or is no .xlsx workbook: {error}") from error


def _chosen_title(sheet: Sheet, book: Any) -> str:
    filled = [page.title for page in book.worksheets if any(map(any, page.values))]
    if sheet.options.sheet in filled or (sheet.options.sheet is None and len(filled) == 1):
        return sheet.options.sheet or filled[0]
    if not filled:
        raise OnionError(f"{sheet.name} has no rows, so nothing was read")
    raise OnionError(f"{sheet.name}: name one of its sheets with --sheet: {', '.join(filled)}")


def _load(sheet: Sheet) -> Worksheet:
    with _workbook(sheet, data_only=False) as typed, _workbook(sheet, data_only=True) as saved:
        title = _chosen_title(sheet, typed)
        rows = {}
        for number, (typed_row, saved_row) in enumerate(zip(typed[title], saved[title], strict=True), 1):
            filled = [n for n, cell in enumerate(typed_row) if cell.value is not None]
            if filled:
                rows[number] = {n: _saved_cell(typed_row[n], saved_row[n]) for n in filled}
        for (number, column), link in _links(sheet, typed[title]):
            if cell := rows.get(number, {}).get(column - 1):
                rows[number][column - 1] = replace(cell, link=link)
        return Worksheet(title, saved.epoch, rows)


def _links(sheet: Sheet, page: Any) -> Iterator[tuple[tuple[int, int], str]]:
    """Each linked cell's row and column, with its address. openpyxl shows none in a read-only sheet."""
    from openpyxl.packaging.relationship import get_dependents, get_rels_path
    from openpyxl.utils import coordinate_to_tuple
    from openpyxl.xml.constants import REL_NS
    from openpyxl.xml.functions import iterparse

    with zipfile.ZipFile(sheet.path) as archive:
        relations = get_rels_path(page._worksheet_path)
        if relations not in archive.namelist():
            return
        addresses = {relation.Id: relation.Target for relation in get_dependents(archive, relations)}
        for _, element in iterparse(archive.open(page._worksheet_path)):
            address = addresses.get(element.get(f"{{{REL_NS}}}id"))
            if address and element.tag.endswith("}hyperlink"):
                yield coordinate_to_tuple(element.get("ref").partition(":")[0]), address
            element.clear()


def _saved_cell(typed: Any, saved: Any) -> SavedCell:
    """A formula gives the value that was saved with it. One with none is a text that starts with `=`."""
    value = saved.value
    if value is None:
        is_empty_text = saved.data_type == "str"
        value = "" if is_empty_text else getattr(typed.value, "text", typed.value)
    return SavedCell(value, saved.number_format, saved.data_type == "e")


def read(sheet: Sheet) -> Iterator[Row]:
    filled = _load(sheet).rows
    width = 1 + max(max(cells) for cells in filled.values())
    check_size(sheet, VALUE_BYTES * width * len(filled))
    if blank := max(filled) - len(filled):
        sheet.skipped["blank row"] += blank
    rows = []
    for number, cells in filled.items():
        values = [str(cells[n].value) if n in cells else "" for n in range(width)]
        rows.append(Row(number, "\n", values))
    yield from grid_rows(rows, sheet)


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    """The table alone is exported. Formulas, ranges and other sheets would go stale as its rows change."""
    table = _load(sheet)
    dropped = set[int]()

    def put(row: Row, changes: Changes) -> None:
        if changes is None:
            dropped.add(row.line)
            return
        cells = table.rows[row.line]
        for column, value in changes.items():
            old = cells.get(column, SavedCell(None))
            cells[column] = replace(old, value=in_kind(old.value, value), is_error=False)

    with atomic_write(output) as scratch:
        yield put
        _export(table, dropped, scratch)
    log.warning(
        f"{output} is a plain export of the sheet “{table.title}”: it has that table's values and "
        "links, and no formula, styling or other sheet"
    )


def _export(table: Worksheet, dropped: set[int], path: Path) -> None:
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    book.epoch = table.epoch
    page = book.create_sheet(table.title)
    for number in range(1, max(table.rows) + 1):
        if number not in dropped:
            cells = table.rows.get(number, {})
            columns = range(max(cells, default=-1) + 1)
            page.append([_written(page, cells[n]) if n in cells else None for n in columns])
    book.save(path)


def _written(page: Any, saved: SavedCell) -> Any:
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(page, saved.value)
    cell.number_format = saved.number_format
    if saved.link:
        cell.hyperlink = saved.link
    if isinstance(saved.value, str) and not saved.is_error:
        cell.data_type = "s"  # and never a formula, even after a `=`
    elif type(saved.value) in (int, float):
        cell.value = repr(saved.value)  # openpyxl itself would keep only 16 digits
        cell.data_type = "n"
    return cell
