"""The guard beside STRIP, one cell at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from grid.budgets import Cell
from grid.paper_stages import compare
from grid.workspace import Result, Rows, Workspace
from onionlite import Guard, Scan
from onionlite.lab.strip import Strip
from onionlite.scoring.reader import Phrases, Reader

TRUSTED_ROWS = 500


@dataclass
class SharedReader:
    """GPT-2's reading of a text does not depend on the victim, so all cells share it."""

    reader: Reader
    known: dict[str, tuple[Scan, Phrases]] = field(default_factory=dict)

    def read(self, texts: Iterable[str]) -> Iterator[tuple[Scan, Phrases]]:
        texts = list(texts)
        new = [text for text in dict.fromkeys(texts) if text not in self.known]
        self.known.update(zip(new, self.reader.read(new), strict=True))
        return (self.known[text] for text in texts)


_readers: dict[str, SharedReader] = {}


def trusted_rows(space: Workspace, cell: Cell) -> Rows:
    return space.sample(space.rows(cell, "dev"), TRUSTED_ROWS)


def guard_of(space: Workspace, cell: Cell) -> Guard:
    onion = space.onion("default").onion
    guard = Guard(onion, space.classifier(cell), trusted_rows(space, cell), seed=space.budget.seed)
    guard.reader = _readers.setdefault(onion.settings.model_sha256, SharedReader(guard.reader))
    return guard


def guard(space: Workspace, cell: Cell) -> Result:
    strip = Strip(space.classifier(cell), trusted_rows(space, cell), seed=space.budget.seed)
    return compare(space, cell, {"guard": guard_of(space, cell), "strip": strip}, space.budget.rows_of(cell))
