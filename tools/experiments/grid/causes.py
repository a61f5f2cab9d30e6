"""Experiments on why a column's figures differ from the paper's. They need no scores but the column's."""

from dataclasses import replace

from grid.budgets import Cell
from grid.paper_stages import AtThreshold, analysis, compare
from grid.workspace import Workspace
from onionlite.scoring.calibration import for_false_alarms
from runner import Result

PAPER_UNTOUCHED = 0.712  # of clean rows, at the threshold of the paper's analyses of BadNet


def measure(plain: Workspace, cell: Cell) -> Result:
    """The paper gives no tuned threshold, so t = 0 is the one setting that is surely the same as its own."""
    space = plain.rounded()
    zero = AtThreshold(space.onion("paper"), 0)
    result = {"at_zero": analysis(space, cell, zero)["triggered"]}
    if cell.attack == "badnet":
        dev = list(zero.scan(text for text, _ in space.rows(cell, "dev")))
        threshold = for_false_alarms(zero.cached.onion, dev, 1 - PAPER_UNTOUCHED).threshold
        result |= {
            "threshold": threshold,
            "sparing": analysis(space, cell, replace(zero, threshold=threshold)),
        }
    if cell.attack == "insent":
        result["rates"] = {str(rate): at_rate(space, cell, zero, rate) for rate in space.budget.trial_rates}
    return result


def at_rate(space: Workspace, cell: Cell, defense: AtThreshold, rate: float) -> Result:
    """On a victim that differs from the cell's in its share of poison alone."""
    victims = space.victims.with_name(f"{space.victims.name}-{rate}")
    other = replace(space, budget=replace(space.budget, rates=(rate,)), victims=victims)
    result = compare(other, cell, {"onion-t0": defense}, space.budget.rows_of(cell))
    return result | {"victim_sha256": other.facts(cell)["victim_sha256"]}
