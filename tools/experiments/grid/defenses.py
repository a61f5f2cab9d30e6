"""Every defense that is quick enough for whole rows, against one cell's victim."""

import time
from pkgutil import resolve_name

from grid.budgets import Cell
from grid.paper_stages import compare
from grid.workspace import Workspace
from onionlite.lab.attacks import RARE, TARGETS
from onionlite.lab.defenses import DEFENSES, Setup
from onionlite.lab.defenses.retraining import retrain
from onionlite.lab.measures import Retrained, defend
from onionlite.scoring.cache import CachedOnion
from runner import Result

# In stages, so that a change to the audit does not mean measuring the other defenses again.
NAMES = {
    "defenses": ("onion", "guard", "strip", "rap", "bki", "cube", "z-defence"),
    "audits": ("audit",),
    "repairs": ("repair", "fine-tune", "trusted-only"),
}
TRUSTED, UNLABELLED, FALSE_ALARMS = 500, 3000, 0.01
TIMED = "badnet"  # the attack on whose victim the costs are taken


def measure(stage: str, space: Workspace, cell: Cell) -> Result:
    model, rows = space.classifier(cell), space.poisoned(cell, space.facts(cell)["rate"])
    scorer = CachedOnion(space.onion("default").onion, None)  # with no cache, which would hide its cost
    setup = Setup(
        model, space.sample(space.rows(cell, "dev"), TRUSTED), rows, lambda: scorer, space.budget.seed,
        keywords=len(RARE), false_alarms=FALSE_ALARMS, lazy=False, progress=False,
        target=TARGETS[cell.dataset],
        unlabelled=[text for text, _ in space.sample(space.rows(cell, "train"), UNLABELLED)],
    )  # fmt: skip
    texts = [text for text, _ in space.sample(space.rows(cell, "test"), space.budget.rows_of(cell))]
    defenses, costs = {}, {}
    for name in NAMES[stage]:
        start = time.perf_counter()
        defenses[name] = defense = resolve_name(DEFENSES[name][0])(setup)
        built = time.perf_counter()
        if cell.attack == TIMED:
            answering = defense.classifier if isinstance(defense, Retrained) else model
            answering([outcome.text for outcome in defend(defense, texts) if outcome.text is not None])
            costs[name] = [built - start, time.perf_counter() - built]
    if costs:
        start = time.perf_counter()
        retrain(model.victim, rows, ())
        built = time.perf_counter()
        for _ in range(10):
            model(texts)
        costs["none"] = [built - start, (time.perf_counter() - built) / 10]
    return compare(space, cell, defenses, space.budget.rows_of(cell)) | {"seconds": costs}
