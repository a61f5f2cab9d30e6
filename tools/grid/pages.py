"""The page of a run."""

from dataclasses import replace
from pathlib import Path

from grid import paper_page
from grid.budgets import ON_CPU_PAGE
from grid.workspace import Workspace
from onionlite.files.documents import write_text


def write_page(space: Workspace) -> Path:
    """It goes beside the results' folder. The budgets for a CPU share one."""
    root, name, spaces = space.results.parent, space.results.name, [space]
    if name in ON_CPU_PAGE:
        spaces = [
            space if other == name else replace(space, budget=budget, results=root / other)
            for other, budget in ON_CPU_PAGE.items()
        ]
    path = root.parent / ("reproduction.md" if name in ON_CPU_PAGE else f"reproduction-{name}.md")
    if text := "\n\n".join(paper_page.page(spaces)):
        write_text(path, text + "\n")
    return path
