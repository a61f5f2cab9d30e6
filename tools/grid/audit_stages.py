"""The audit of each victim, and of the rows that it was trained on."""

import time

from grid.budgets import Cell
from grid.guard_stage import trusted_rows
from grid.paper_stages import compare
from grid.workspace import Result, Workspace, attack_of
from onionlite import Finding, audit_data, audit_model, load_classifier
from onionlite.lab import bki
from onionlite.lab.attacks import TARGETS
from onionlite.lab.evaluation import Retrained
from onionlite.models.architectures import load_victim
from onionlite.text.words import folded_words


def planted(cell: Cell, finding: Finding) -> bool:
    """Whether it is a trigger, or words of one, with the attack's target."""
    triggers = () if cell.attack == "benign" else getattr(attack_of(cell), "triggers", ())
    words = set(folded_words(" ".join(triggers)))
    return finding.target == TARGETS[cell.dataset] and set(folded_words(finding.trigger)) <= words


def model(space: Workspace, cell: Cell) -> Result:
    classifier, onion, start = space.classifier(cell), space.onion("default").onion, time.monotonic()
    report = audit_model(classifier, trusted_rows(space, cell), onion, seed=space.budget.seed)
    return {
        "verdict": report.verdict,
        "findings": [
            [finding.trigger, finding.target, planted(cell, finding)] for finding in report.findings
        ],
        "calls": classifier.calls,
        "seconds": time.monotonic() - start,
    }


def purge(space: Workspace, cell: Cell) -> Result:
    rows = space.poisoned(cell, space.facts(cell)["rate"])
    report, defenses = audit_data(rows, space.onion("default").onion), {}
    if gone := set(report.rows):
        kept = [row for number, row in enumerate(rows, 1) if number not in gone]
        victim = bki.retrain(load_victim(space.folder(cell), space.device), kept)
        defenses["purged"] = Retrained(load_classifier(victim))
    findings = [[finding.trigger, finding.target, planted(cell, finding)] for finding in report.findings]
    return compare(space, cell, defenses, space.budget.rows_of(cell)) | {
        "findings": findings,
        "purged_rows": len(gone),
    }
