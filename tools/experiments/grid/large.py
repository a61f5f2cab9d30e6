"""ONION with a large language model, at a cost that a CPU can bear."""

from dataclasses import replace

from grid.budgets import Cell
from grid.paper_stages import AtThreshold, compare, tuned
from grid.workspace import Workspace
from onionlite.kernel.products import quickest
from onionlite.models.device import find_device
from runner import Result

CHECKED = 10  # triggered rows of a cell that are scored in fp32 too


def rounded(space: Workspace) -> Workspace:
    return replace(space, precision=quickest(find_device(space.device)))


def measure(plain: Workspace, cell: Cell) -> Result:
    space = rounded(plain)
    defense = tuned(space, cell)
    defenses = {"onion": defense, "onion-t0": AtThreshold(defense.cached, 0)}
    result = compare(space, cell, defenses, space.budget.rows_of(cell))
    texts = [change.text for change in space.triggered(cell, "test", CHECKED)]
    quick, exact = (
        [word.removed for scan in each.scan(texts) for word in scan.words]
        for each in (defense, AtThreshold(plain.onion("paper"), defense.threshold))
    )
    settings = defense.cached.settings
    return result | {
        "threshold": defense.threshold,
        "language_model_sha256": settings.model_sha256,
        "precision": settings.precision,
        "checked_words": len(exact),
        "changed_words": sum(a != b for a, b in zip(quick, exact, strict=True)),
    }
