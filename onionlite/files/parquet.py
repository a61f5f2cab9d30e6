"""Parquet, through the extra `[parquet]`, a batch of rows at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.files.rows import Bare, Row, Sheet

BATCH = 1024


@contextmanager
def _arrow(sheet: Sheet) -> Iterator[tuple[Any, Any]]:
    """pyarrow, and the open file."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise OnionError(
            f"{sheet.name}: Parquet needs the extra: pip install 'onionlite[parquet]'"
        ) from error
    try:
        with pyarrow.parquet.ParquetFile(sheet.path) as file:
            yield pyarrow, file
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise OnionError(f"{sheet.name} is damaged, or is no Parquet file: {error}") from error


def read(sheet: Sheet) -> Iterator[Row]:
    with _arrow(sheet) as (arrow, file):
        sheet.names, number = list(file.schema_arrow.names), 0
        for batch in file.iter_batches(BATCH):
            for values in zip(*(_cells(arrow, column) for column in batch.columns), strict=True):
                yield Row(number := number + 1, "", values)


def _cells(arrow: Any, column: Any) -> list[str]:
    if arrow.types.is_temporal(column.type):  # Python's own types cannot hold every time
        return [Bare(value or "") for value in column.cast(arrow.string(), safe=False).to_pylist()]
    return [
        value
        if isinstance(value, str)
        else Bare("" if value is None else json.dumps(value, default=lambda _: None))
        for value in column.to_pylist()
    ]


class Copier:
    """Copies the file with its schema. It is told of each row in turn: its changes, or None to leave it
    out.
    """

    def __init__(self, arrow: Any, file: Any, writer: Any) -> None:
        self._arrow, self._writer, self._batches = arrow, writer, file.iter_batches(BATCH)
        self._batch: Any = None
        self._changes: list[dict[int, str] | None] = []

    def put(self, changes: dict[int, str] | None) -> None:
        if not self._changes:
            self._batch = next(self._batches)
        self._changes.append(changes)
        if len(self._changes) < len(self._batch):
            return
        arrow, columns = self._arrow, list(self._batch.columns)
        for n in {n for changes in self._changes for n in changes or {}}:
            kind, values = columns[n].type, columns[n].to_pylist()
            plain = kind.value_type if arrow.types.is_dictionary(kind) else kind
            for row, changes in enumerate(self._changes):
                if changes and n in changes:
                    values[row] = arrow.scalar(changes[n]).cast(plain).as_py()
            columns[n] = arrow.array(values, plain).cast(kind)
        batch = arrow.RecordBatch.from_arrays(columns, schema=self._batch.schema)
        self._writer.write_batch(
            batch.filter(arrow.array([changes is not None for changes in self._changes]))
        )
        self._changes = []


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Copier]:
    with _arrow(sheet) as (arrow, file), arrow.parquet.ParquetWriter(output, file.schema_arrow) as writer:
        yield Copier(arrow, file, writer)
