"""JSON files, and the versioned documents that users keep."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.atomic import write_text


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
    found = fields.pop("version", None)
    if found not in range(1, version + 1):
        raise OnionError(f"{path} has {kind} version {found!r} and this release reads {version}; upgrade it")
    return fields | {"version": found} if keep_version else fields


@contextmanager
def parsing(path: object, kind: str, remedy: str = "restore it from a copy") -> Iterator[None]:
    """Turn whatever a document's wrong fields cause into an error that names the document."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise OnionError(f"{path} is a damaged {kind} ({error}); {remedy}") from error


def write_versioned(path: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    write_json(path, {"format": f"onionlite-{kind}", "version": version, **fields})
