"""The tasks of the paper's grid: each stage on each of its cells."""

from collections.abc import Iterable, Iterator
from functools import partial

from grid import causes, defenses, insent, paper_stages
from grid.budgets import REWRITTEN, STEALTHY, select
from grid.workspace import Workspace
from onionlite import OnionError
from runner import Task

STAGES = {
    "onion": paper_stages.onion,  # Tables 1 to 4, and the figures
    "large": paper_stages.large,  # Table 1 in the quickest precision
    "causes": causes.measure,  # why those cells differ from the paper's
    "insent": insent.measure,  # why InSent differs from the paper's
    "bki": paper_stages.keywords,  # Table 5
    "search": paper_stages.search,  # Table 6
    **{stage: partial(defenses.measure, stage) for stage in defenses.NAMES},
}


def tasks(space: Workspace, stages: Iterable[str], patterns: tuple[str, ...]) -> Iterator[Task]:
    budget = space.budget
    cells = [c for c in select(patterns, budget.cells) if space.rewritten or c.attack not in REWRITTEN]
    if not cells:
        raise OnionError(f"no cell matches {' '.join(patterns)}; a cell is like sst-2/bert-t/badnet")
    for stage in stages:
        for cell in select(budget.stages.get(stage, ()), cells):
            if cell not in STEALTHY or stage in defenses.NAMES:
                facts = space.facts(cell)
                trained = {"victim_sha256": facts.pop("victim_sha256")}
                yield Task("victims", str(cell), facts.pop("recipe") | trained, facts.copy)
                yield Task(
                    stage,
                    str(cell),
                    budget.recipe(stage, cell) | trained,
                    partial(STAGES[stage], space, cell),
                )
