"""Parquet, through the extra `[parquet]`, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import atomic_write
from onionlite.tables import paths
from onionlite.tables.rows import BINARY, Bare, Changes, Put, Row, Sheet

BATCH = 1024
# A file may expand to this many bytes, and to this many more for each byte of its own. Text gives under 20.
ALLOWANCE, EXPANSION = 128_000_000, 1000
ROW_BYTES, VALUE_BYTES = 200, 8  # that each takes in memory, besides its text


@contextmanager
def _arrow(sheet: Sheet, **options: object) -> Iterator[tuple[Any, Any]]:
    """pyarrow, and the open file."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError as error:
        raise OnionError(
            f"{sheet.name}: Parquet needs the extra: pip install 'onionlite[parquet]'"
        ) from error
    try:
        with pyarrow.parquet.ParquetFile(sheet.path, **options) as file:
            yield pyarrow, file
    except MemoryError:
        raise  # pyarrow's own is an ArrowException too, and the file is not damaged
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise OnionError(f"{sheet.name} is damaged, or is no Parquet file: {error}") from error


def check_size(sheet: Sheet, size: int) -> None:
    if size > ALLOWANCE + EXPANSION * sheet.path.stat().st_size:
        raise OnionError(
            f"{sheet.name} expands past the limit of {ALLOWANCE // 10**6} MB plus {EXPANSION:,} times "
            "its size; if that is right, save it as JSON lines"
        )


def read(sheet: Sheet) -> Iterator[Row]:
    with _arrow(sheet) as (_, file):
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
        size = ROW_BYTES * file.metadata.num_rows + VALUE_BYTES * sum(chunk.num_values for chunk in chunks)
    check_size(sheet, size + sum(chunk.total_uncompressed_size for chunk in chunks))
    # Repeated strings stay in their dictionary until their size is known.
    coded = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    coded -= {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
    with _arrow(sheet, read_dictionary=sorted(coded)) as (arrow, file):
        own, number = list(file.schema_arrow.names), 0
        nested = [path for path in sheet.paths if path not in own and path.partition(".")[0] in own]
        sheet.names = own + nested
        for batch in _batches(file):
            check_size(sheet, size := size + sum(_expanded(arrow, column) for column in batch.columns))
            columns = [_cells(arrow, column) for column in batch.columns]
            for path in nested:
                records = batch.select([path.partition(".")[0]]).to_pylist()
                columns.append([_cell(paths.with_paths(record, [path])[path]) for record in records])
            for values in zip(*columns, strict=True):
                yield Row(number := number + 1, "", values)


def _batches(file: Any) -> Iterator[Any]:
    """No batch spans two row groups, since each group has its own dictionaries."""
    return chain.from_iterable(file.iter_batches(BATCH, [n]) for n in range(file.num_row_groups))


def _expanded(arrow: Any, array: Any) -> int:
    """Its bytes, once every row has its own copy of a repeated string."""
    kind = array.type
    if arrow.types.is_dictionary(kind):
        return arrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0
    if arrow.types.is_struct(kind):
        return sum(_expanded(arrow, child) for child in array.flatten())
    return _expanded(arrow, array.values) if arrow.types.is_nested(kind) else array.nbytes


def _cells(arrow: Any, column: Any) -> list[str]:
    if arrow.types.is_temporal(column.type):  # Python's own types cannot hold every time
        return [Bare(value or "") for value in column.cast(arrow.string(), safe=False).to_pylist()]
    return [*map(_cell, column.to_pylist())]


def _cell(value: object) -> str:
    if isinstance(value, str | bytes):
        return _text(value)
    return Bare("" if value is None else json.dumps(value, default=_text))


def _text(value: object) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        return Bare(BINARY)


class Copier:
    """Copies the file with its schema."""

    def __init__(self, sheet: Sheet, arrow: Any, file: Any, writer: Any) -> None:
        self._sheet, self._arrow, self._writer, self._batches = sheet, arrow, writer, _batches(file)
        self._batch: Any = None
        self._changes: list[Changes] = []

    def put(self, _: Row, changes: Changes) -> None:
        if not self._changes:
            self._batch = next(self._batches)
        self._changes.append(changes)
        if len(self._changes) < len(self._batch):
            return
        arrow, columns = self._arrow, list(self._batch.columns)
        for n in {n for changes in self._changes for n in changes or {}}:
            name = self._sheet.names[n]
            at = n if n < len(columns) else self._batch.schema.names.index(name.partition(".")[0])
            kind, top = columns[at].type, self._batch.schema.names[at]
            records = [{top: value} for value in columns[at].to_pylist()]
            for record, changes in zip(records, self._changes, strict=True):
                if changes and n in changes:
                    paths.replace(record, name, changes[n])
            plain = kind.value_type if arrow.types.is_dictionary(kind) else kind
            columns[at] = arrow.array([record[top] for record in records], plain).cast(kind)
        batch = arrow.RecordBatch.from_arrays(columns, schema=self._batch.schema)
        self._writer.write_batch(
            batch.filter(arrow.array([changes is not None for changes in self._changes]))
        )
        self._changes = []


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    with (
        atomic_write(output) as scratch,
        _arrow(sheet) as (arrow, file),
        arrow.parquet.ParquetWriter(scratch, file.schema_arrow) as writer,
    ):
        yield Copier(sheet, arrow, file, writer).put
