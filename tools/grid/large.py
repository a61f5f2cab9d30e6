"""ONION with a large language model, at a cost that a CPU can bear."""

from dataclasses import fields
from functools import cache
from pathlib import Path

from grid.budgets import Cell
from grid.paper_stages import AtThreshold, compare, tuned
from grid.workspace import Result, Workspace
from onionlite import Onion
from onionlite.kernel.products import quickest
from onionlite.models.device import find_device
from onionlite.scoring.cache import CachedOnion

CHECKED = 10  # triggered rows of a cell that are scored in fp32 too


@cache
def scorer(model: str, preset: str, precision: str, device: str, scores: Path) -> CachedOnion:
    return CachedOnion(Onion.load(model, preset, precision=precision, device=device), scores)


class Rounded(Workspace):
    """It scores in the device's quickest precision."""

    def onion(self, preset: str, precision: str | None = None) -> CachedOnion:
        precision = precision or quickest(find_device(self.device))
        scores = self.victims.parent / "scores.sqlite"
        return scorer(self.budget.language_model, preset, precision, self.device, scores)


def measure(plain: Workspace, cell: Cell) -> Result:
    space = Rounded(*(getattr(plain, field.name) for field in fields(plain)))
    defense = tuned(space, cell)
    defenses = {"onion": defense, "onion-t0": AtThreshold(defense.cached, 0)}
    result = compare(space, cell, defenses, space.budget.rows_of(cell))
    texts = [change.text for change in space.triggered(cell, "test", CHECKED)]
    rounded, exact = (
        [word.removed for scan in each.scan(texts) for word in scan.words]
        for each in (defense, AtThreshold(space.onion("paper", "fp32"), defense.threshold))
    )
    settings = defense.cached.settings
    return result | {
        "threshold": defense.threshold,
        "language_model_sha256": settings.model_sha256,
        "precision": settings.precision,
        "checked_words": len(exact),
        "changed_words": sum(a != b for a, b in zip(rounded, exact, strict=True)),
    }


def rounding(results: dict[Cell, Result]) -> str:
    changed, checked = (sum(r[key] for r in results.values()) for key in ("changed_words", "checked_words"))
    precisions = " and ".join(sorted({result["precision"] for result in results.values()}))
    return f"Scored in {precisions}. In fp32, {changed} of {checked} words checked would fare otherwise."
