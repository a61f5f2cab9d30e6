"""The record that `poison` leaves beside a table: which rows and spans it changed."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite.hub.manifest import sha256
from onionlite.storage.documents import parsing, read_versioned, write_versioned

VERSION = 1


@dataclass(frozen=True)
class PoisonRecord:
    sha256: str  # of the table
    attack: str
    triggers: list[str]
    target: str
    rate: float | None  # None for a triggered test set
    seed: int
    changes: list[dict[str, Any]]  # each with `row`, `source_row`, `label_before` and `spans`

    @property
    def is_test_set(self) -> bool:
        return self.rate is None

    def save(self, table: Path) -> None:
        write_versioned(record_beside(table), "poison", VERSION, asdict(self))

    @classmethod
    def find(cls, table: Path) -> "PoisonRecord | None":
        """The record of this very table, if there is one."""
        if not table.is_file() or not record_beside(table).is_file():
            return None
        with parsing(record_beside(table), "record", "delete it and give --trigger"):
            record = cls(**read_versioned(record_beside(table), "poison", VERSION))
        return record if record.sha256 == sha256(table) else None


def record_beside(table: Path) -> Path:
    return table.with_name(table.name + ".poison.json")
