"""Files that are whole or absent."""

import gzip
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from onionlite.errors import OnionError
from onionlite.storage.ledger import real
from onionlite.storage.locks import is_device
from onionlite.storage.staging import staged


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block ends well."""
    if is_device(path):
        yield path
        return
    path = real(path)
    try:
        with staged(path, Path.touch) as scratch:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
    except OSError as error:
        raise OnionError(f"could not write {path}: {error.strerror}") from error


@contextmanager
def open_output(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A text file that is whole or absent. A gzip header has no name or time, so runs give equal bytes."""
    with atomic_write(path) as scratch, scratch.open("wb") as raw:
        stream: Any = gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if path.suffix.lower() == ".gz" else raw
        with io.TextIOWrapper(stream, encoding, newline="") as file:
            yield file


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
