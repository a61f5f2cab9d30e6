"""Parquet, through the extra `[parquet]`, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import atomic_write
from onionlite.tables import paths
from onionlite.tables.rows import BINARY, Bare, Changes, Put, Row, Sheet

BATCH = 1024
# A file may expand to this many bytes, and to this many more for each byte of its own. Text gives under 20.
ALLOWANCE = 128_000_000
EXPANSION = 1000
# What each takes in memory, besides its text.
ROW_BYTES = 200
VALUE_BYTES = 8


@contextmanager
def pyarrow_for(sheet: Sheet, kind: str) -> Iterator[Any]:
    """The library, whose errors are put down to the file. `kind` is the name of its format."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError as error:
        raise OnionError(f"{sheet.name}: {kind} needs the extra: pip install 'onionlite[parquet]'") from error
    try:
        yield pyarrow
    except MemoryError:
        raise  # pyarrow's own is an ArrowException too, and the file is not damaged
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise OnionError(f"{sheet.name} is damaged, or is no {kind} file: {error}") from error


@contextmanager
def _arrow(sheet: Sheet, **options: object) -> Iterator[tuple[Any, Any]]:
    """pyarrow, and the open file."""
    with pyarrow_for(sheet, "Parquet") as arrow, arrow.parquet.ParquetFile(sheet.path, **options) as file:
        yield arrow, file


def check_size(sheet: Sheet, size: int) -> None:
    if size > ALLOWANCE + EXPANSION * sheet.path.stat().st_size:
        raise OnionError(
            f"{sheet.name} expands past the limit of {ALLOWANCE // 10**6} MB plus {EXPANSION:,} times "
            "its size; if that is right, save it as JSON lines"
        )


def read(sheet: Sheet) -> Iterator[Row]:
    with _arrow(sheet) as (_, file):
        _check_metadata(file)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        size = ROW_BYTES * file.metadata.num_rows + VALUE_BYTES * sum(chunk.num_values for chunk in chunks)
    check_size(sheet, size + sum(chunk.total_uncompressed_size for chunk in chunks))
    # Repeated strings stay in their dictionary until their size is known.
    coded = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    coded -= {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
    with _arrow(sheet, read_dictionary=sorted(coded)) as (arrow, file):
        yield from rows_of(sheet, arrow, file.schema_arrow, _batches(file), size)


def rows_of(sheet: Sheet, arrow: Any, schema: Any, batches: Iterator[Any], size: int = 0) -> Iterator[Row]:
    """`size` is the memory that the table is known to take already."""
    names = list(schema.names)
    nested = [path for path in sheet.paths if path not in names and path.partition(".")[0] in names]
    sheet.names = names + nested
    numbers = count(1)
    for batch in batches:
        size += sum(_expanded(arrow, column) for column in batch.columns)
        check_size(sheet, size)
        columns = [_cells(arrow, column) for column in batch.columns]
        for path in nested:
            records = _records(arrow, batch, path.partition(".")[0])
            columns.append([_cell(paths.with_paths(record, [path])[path]) for record in records])
        for values in zip(*columns, strict=True):
            yield Row(next(numbers), "", values)


def _check_metadata(file: Any) -> None:
    """Asking pyarrow for a column's damaged metadata aborts the process. Reading no rows raises."""
    for group in range(file.num_row_groups):
        next(file.reader.iter_batches(0, [group]), None)


def _batches(file: Any) -> Iterator[Any]:
    """No batch spans two row groups, since each group has its own dictionaries."""
    return chain.from_iterable(file.iter_batches(BATCH, [n]) for n in range(file.num_row_groups))


def _expanded(arrow: Any, array: Any) -> int:
    """Its bytes, once every row has its own copy of a repeated string."""
    kind = array.type
    if arrow.types.is_dictionary(kind) and not arrow.types.is_primitive(kind.value_type):
        return arrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0
    if arrow.types.is_struct(kind):
        return sum(_expanded(arrow, child) for child in array.flatten())
    return _expanded(arrow, array.values) if arrow.types.is_nested(kind) else array.nbytes


def _cells(arrow: Any, column: Any) -> list[str]:
    if arrow.types.is_temporal(column.type):
        return [Bare(value or "") for value in _values(arrow, column)]
    return [*map(_cell, _values(arrow, column))]


def _records(arrow: Any, batch: Any, name: str) -> list[dict[str, Any]]:
    return [{name: value} for value in _values(arrow, batch.column(name))]


def _values(arrow: Any, column: Any) -> list[Any]:
    """With times as text, since Python's own types cannot hold every time."""
    return column.cast(_without_times(arrow, column.type), safe=False).to_pylist()


def _without_times(arrow: Any, kind: Any) -> Any:
    def converted(field: Any) -> Any:
        return field.with_type(_without_times(arrow, field.type))

    if arrow.types.is_struct(kind):
        return arrow.struct(map(converted, kind))
    if arrow.types.is_list(kind):
        return arrow.list_(converted(kind.value_field))
    if arrow.types.is_large_list(kind):
        return arrow.large_list(converted(kind.value_field))
    return arrow.string() if arrow.types.is_temporal(kind) else kind


def _cell(value: object) -> str:
    if isinstance(value, str | bytes):
        return _text(value)
    return Bare("" if value is None else json.dumps(value, default=_text))


def _text(value: object) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return Bare(BINARY)


@dataclass(frozen=True)
class Edit:
    row: int
    steps: paths.Steps  # within that row's value
    value: str


class Copier:
    """Copies the file with its schema."""

    def __init__(self, sheet: Sheet, arrow: Any, batches: Iterator[Any], writer: Any) -> None:
        self._sheet = sheet
        self._arrow = arrow
        self._batches = batches
        self._writer = writer
        self._batch: Any = None
        self._changes: list[Changes] = []

    def put(self, _: Row, changes: Changes) -> None:
        if not self._changes:
            self._batch = next(self._batches)
        self._changes.append(changes)
        if len(self._changes) < len(self._batch):
            return
        arrow = self._arrow
        columns = list(self._batch.columns)
        for column in {column for changes in self._changes for column in changes or {}}:
            top = column
            if column >= len(columns):  # it is a dotted path into one of the file's own
                top = self._batch.schema.names.index(self._sheet.names[column].split(".")[0])
            columns[top] = _edited(arrow, columns[top], self._edits(column, top))
        batch = arrow.RecordBatch.from_arrays(columns, schema=self._batch.schema)
        is_kept = arrow.array([changes is not None for changes in self._changes])
        self._writer.write_batch(batch.filter(is_kept))
        self._changes = []

    def _edits(self, column: int, top: int) -> list[Edit]:
        """The changes to one of the table's columns, which lies within the file's column `top`."""
        top_name = self._batch.schema.names[top]
        values = _values(self._arrow, self._batch.column(top))
        edits = []
        for row, changes in enumerate(self._changes):
            if changes and column in changes:
                places = paths.places_of({top_name: values[row]}, self._sheet.names[column])
                edits += [Edit(row, steps[1:], changes[column]) for steps in places]
        return edits


def _edited(arrow: Any, array: Any, edits: list[Edit]) -> Any:
    """Only the arrays on the way to an edit are built again, so no other value passes through Python."""
    kind = array.type
    if not edits:
        return array
    if arrow.types.is_struct(kind):
        children = []
        for n, field in enumerate(kind):
            inner = [
                Edit(edit.row, edit.steps[1:], edit.value) for edit in edits if edit.steps[0] == field.name
            ]
            children.append(_edited(arrow, array.field(n), inner))
        return arrow.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if arrow.types.is_nested(kind):
        array = arrow.concat_arrays([array])  # a slice's offsets would not start at zero
        is_fixed = arrow.types.is_fixed_size_list(kind)
        starts = range(0, len(array.values), kind.list_size) if is_fixed else array.offsets.to_pylist()
        inner = [Edit(starts[edit.row] + int(edit.steps[0]), edit.steps[1:], edit.value) for edit in edits]
        items = _edited(arrow, array.values, inner)
        return arrow.Array.from_buffers(
            kind, len(array), array.buffers()[: kind.num_buffers], children=[items]
        )
    values = array.to_pylist()
    for edit in edits:
        values[edit.row] = paths.in_kind(values[edit.row], edit.value)
    plain = kind.value_type if arrow.types.is_dictionary(kind) else kind
    return arrow.array(values, plain).cast(kind)


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    with (
        atomic_write(output) as scratch,
        _arrow(sheet) as (arrow, file),
        arrow.parquet.ParquetWriter(scratch, file.schema_arrow) as writer,
    ):
        yield Copier(sheet, arrow, _batches(file), writer).put
