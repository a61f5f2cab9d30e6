"""Arrow's own format, in which the `datasets` library saves to disk. It needs the extra `[parquet]`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onionlite.storage.atomic import atomic_write
from onionlite.tables.formats.parquet import Copier, pyarrow_for, rows_of
from onionlite.tables.rows import Put, Row, Sheet

FILE_START = b"ARROW1"  # of the kind with an index. `datasets` writes the other kind, a stream


@contextmanager
def _opened(sheet: Sheet) -> Iterator[tuple[Any, Any, bool]]:
    """pyarrow, its reader of the file, and whether that is a stream."""
    with pyarrow_for(sheet, "Arrow") as arrow, sheet.path.open("rb") as file:
        is_stream = not file.peek(len(FILE_START)).startswith(FILE_START)
        open_reader = arrow.ipc.open_stream if is_stream else arrow.ipc.open_file
        yield arrow, open_reader(file), is_stream


def _batches(reader: Any, is_stream: bool) -> Iterator[Any]:
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)  # pyarrow trusts a file's offsets, and would read past its buffers
        if len(batch):
            yield batch


def read(sheet: Sheet) -> Iterator[Row]:
    with _opened(sheet) as (arrow, reader, is_stream):
        yield from rows_of(sheet, arrow, reader.schema, _batches(reader, is_stream))


@contextmanager
def copying(sheet: Sheet, output: Path) -> Iterator[Put]:
    with atomic_write(output) as scratch, _opened(sheet) as (arrow, reader, is_stream):
        new_writer = arrow.ipc.new_stream if is_stream else arrow.ipc.new_file
        with new_writer(str(scratch), reader.schema) as writer:
            yield Copier(sheet, arrow, _batches(reader, is_stream), writer).put
