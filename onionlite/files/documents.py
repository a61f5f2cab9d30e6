"""Whole-or-absent output, and the versioned JSON documents that users keep."""

import gzip
import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from onionlite.errors import OnionError
from onionlite.files.locks import locked


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block ends well."""
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path  # a pipe or a device must be written to, never replaced
        return
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.partial")
    try:
        with locked(path):
            try:
                scratch.unlink(missing_ok=True)  # a killed writer's
                yield scratch
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
                if path.is_file():
                    shutil.copymode(path, scratch)
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)
    except OSError as error:
        raise OnionError(f"could not write {path}: {error.strerror}") from error


@contextmanager
def open_output(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A text file that is whole or absent. A gzip header gets no name and no time, so runs give equal
    bytes.
    """
    with atomic_write(path) as scratch, scratch.open("wb") as raw:
        stream: Any = gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if path.suffix.lower() == ".gz" else raw
        with io.TextIOWrapper(stream, encoding, newline="") as file:
            yield file


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, value: Any) -> None:
    write_text(path, as_json(value))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return parse_json(path.read_bytes(), path)
    except OSError as error:
        raise OnionError(f"{path}: {error.strerror}") from error


def parse_json(content: bytes, path: Path | str) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise OnionError(f"{path} is damaged: it is not JSON ({error})") from error
    if not isinstance(value, dict):
        raise OnionError(f"{path} is damaged: it is not a JSON object")
    return value


def read_versioned(path: Path, kind: str, version: int, keep_version: bool = False) -> dict[str, Any]:
    """The fields of a document of this kind, in any version up to `version`, less those two marks."""
    fields = read_json(path)
    if fields.pop("format", None) != f"onionlite-{kind}":
        raise OnionError(f"{path} is not an onionlite {kind}")
    if (found := fields.pop("version", None)) not in range(1, version + 1):
        raise OnionError(f"{path} has {kind} version {found!r} and this release reads {version}; upgrade it")
    return fields | {"version": found} if keep_version else fields


def write_versioned(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    write_json(path, {"format": f"onionlite-{kind}", "version": version, **fields})
