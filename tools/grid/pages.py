"""The page of a run."""

from dataclasses import replace
from pathlib import Path

from grid import paper_page
from grid.budgets import PAPER_SIZE
from grid.workspace import Workspace
from onionlite.files.documents import write_text


def write_page(space: Workspace) -> Path:
    """It goes beside the results' folder. The `cpu` page takes in the runs that add to that budget."""
    root, name, larger = space.results.parent, space.results.name, []
    for folder in sorted(root.glob("paper-size*")) if name == "cpu" else []:
        model = folder.name.removeprefix("paper-size").removeprefix("-") or PAPER_SIZE.language_model
        larger.append(replace(space, budget=replace(PAPER_SIZE, language_model=model), results=folder))
    path = root.parent / ("reproduction.md" if name == "cpu" else f"reproduction-{name}.md")
    if text := "\n\n".join(paper_page.page(space, larger)):
        write_text(path, text + "\n")
    return path
