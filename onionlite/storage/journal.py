"""The results of a long job so far, a JSON line each, so that it can resume."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VERSION = 1


class Journal:
    """The first line is the job's key. A file with another key is of another job, and starts again."""

    def __init__(self, path: Path, key: object) -> None:
        self.path = path
        heading = {"format": "onionlite-journal", "version": VERSION, "key": key}
        self._heading = json.dumps(heading).encode() + b"\n"

    def resume(self) -> int:
        """Drop a last line that was cut off, and count the whole ones."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch(0o600)  # it may quote the job's inputs, and nobody else needs it
        with self.path.open("rb+") as file:
            if file.readline() != self._heading:
                file.seek(0)
                file.write(self._heading)
                file.truncate()
            count = 0
            end = file.tell()
            for line in file:
                if not line.endswith(b"}\n") or b"\0" in line:
                    break
                count += 1
                end += len(line)
            file.truncate(end)
        return count

    def append(self, record: dict[str, Any]) -> None:
        with self.path.open("a", encoding="ascii", newline="") as file:
            file.write(json.dumps(record, allow_nan=False) + "\n")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            file.readline()
            yield from map(json.loads, file)
