"""The page writer. It only reads the stored results."""

import json
from pathlib import Path

from grid.budgets import BUDGETS
from onionlite.storage.atomic import write_text
from onionlite.storage.documents import write_json
from pages import challenges, data_audits, guard, models, paper


def write(results: Path, audit: Path) -> None:
    """The pages go beside the folder of results, and the audits' tables go into their package."""
    full, *on_cpu = (paper.Run(results / name, budget) for name, budget in BUDGETS.items())
    pages = {
        "reproduction": paper.page(on_cpu, "reproduction-details"),
        "reproduction-details": paper.details(on_cpu, "reproduction"),
        "reproduction-full": paper.page([full], "reproduction-full-details"),
        "reproduction-full-details": paper.details([full], "reproduction-full"),
        "guard-results": guard.page(results / "challenges"),
        "audit-results": challenges.audit_page(results / "challenges"),
    }
    for name, parts in pages.items():
        if text := "\n\n".join(filter(None, parts)):
            write_text(results.parent / f"{name}.md", text + "\n")
    if challenges.read(folder := results / "challenges", "benign"):
        write_json(audit / "report/rates.json", challenges.error_rates(folder))
        write_text(audit / "model/benign.json", json.dumps(models.benign_scores(folder)) + "\n")
        write_text(audit / "data/clean.json", json.dumps(data_audits.clean_scores(folder)) + "\n")
