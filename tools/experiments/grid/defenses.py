"""Every defense that is quick enough for whole rows, against one cell's victim."""

import time
from pkgutil import resolve_name

from grid.budgets import Cell
from grid.paper_stages import compare
from grid.workspace import Workspace
from onionlite.lab.attacks import RARE, TARGETS
from onionlite.lab.defenses import DEFENSES, Setup
from onionlite.lab.defenses.retraining import retrain
from onionlite.scoring.cache import CachedOnion
from runner import Result

# In stages, so that a change to the audit does not mean measuring the other defenses again.
NAMES = {
    "guards": ("guard", "dan"),
    "defenses": ("onion", "strip", "rap", "bki", "cube", "z-defence"),
    "audits": ("audit",),
    "repairs": ("repair", "fine-tune", "trusted-only"),
}
TRUSTED = 500
UNLABELLED = 3000
FALSE_ALARMS = 0.01
TIMED = "badnet"  # the attack on whose victim the costs are taken


def measure(stage: str, space: Workspace, cell: Cell) -> Result:
    model = space.classifier(cell)
    rows = space.poisoned(cell, space.facts(cell)["rate"])
    scorer = space.onion("default")
    scorer = (
        CachedOnion(scorer.onion, None) if cell.attack == TIMED else scorer
    )  # a cache would hide its cost
    setup = Setup(
        model, space.sample(space.rows(cell, "dev"), TRUSTED), rows, lambda: scorer, space.budget.seed,
        keywords=len(RARE), false_alarms=FALSE_ALARMS, lazy=True, progress=False,
        target=TARGETS[cell.dataset],
        unlabelled=[text for text, _ in space.sample(space.rows(cell, "train"), UNLABELLED)],
    )  # fmt: skip
    defenses = {}
    preparing = {}
    for name in NAMES[stage]:
        start = time.perf_counter()
        defenses[name] = resolve_name(DEFENSES[name][0])(setup)
        preparing[name] = time.perf_counter() - start
    result = compare(space, cell, defenses, space.budget.rows_of(cell))
    if cell.attack != TIMED:
        return result
    start = time.perf_counter()
    retrain(model.victim, rows, ())
    training = time.perf_counter() - start
    answering = result["seconds_per_text"]
    added = {name: effect["cost"]["seconds_per_text"] for name, effect in result["defenses"].items()}
    return result | {
        "times": {name: [preparing[name] / training, 1 + added[name] / answering] for name in added}
    }
