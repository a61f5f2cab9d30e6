"""A second reviewer's check of a repair: the same models and rows, and the proof made again."""

from dataclasses import asdict, replace
from pathlib import Path

from onionlite.audit.findings import METHOD
from onionlite.audit.report.recheck import TOLERANCE, Check, check_page, compare, recheck
from onionlite.audit.subject import Subject
from onionlite.probing.classifier import Classifier
from onionlite.repair import proof
from onionlite.repair.page import render
from onionlite.scoring.onion import Onion
from onionlite.storage.documents import parsing
from onionlite.tables.labels import rows_sha256, trusted_rows


def is_current(outcome: proof.Outcome) -> bool:
    return (outcome.version, outcome.audit.method) == (proof.VERSION, METHOD)


def recheck_proof(
    outcome: proof.Outcome, path: Path, original: Classifier, subject: Subject, onion: Onion, progress: bool
) -> list[Check]:
    """`subject` is the repaired model with the trusted rows. Of an older record, the hashes alone."""
    repaired = subject.classifier
    given = trusted_rows(subject.trusted or ())
    rows = proof.labelled(given, original)
    assert repaired is not None
    with parsing(path, "repair record"):
        # A function that was given from Python has no hash, and only its answers can be compared.
        checks = [compare("original_sha256", outcome.original_sha256, original.sha256)] * bool(
            outcome.original_sha256
        )
        checks += [
            compare("repaired_sha256", outcome.repaired_sha256, repaired.sha256),
            compare("trusted_sha256", outcome.trusted_sha256, rows_sha256(rows)),
        ]
        if not (is_current(outcome) and all(check.holds for check in checks)):
            return checks
        triggers = list(dict.fromkeys(t.trigger for t in outcome.triggers))
        claimed = proof.stamp(
            outcome.original_sha256, triggers, outcome.method, outcome.training_rows, outcome.seed
        )
        checks.append(compare("history", claimed, repaired.victim.history[-1] if repaired.victim else None))
        if not 0 <= (outcome.max_loss or 0) <= 100:
            raise ValueError(f"max_loss is {outcome.max_loss}")
        _, held_out = proof.split(rows, outcome.training_rows > 0, outcome.seed)
        backdoors = [(t.trigger, int(original.columns([t.target])[0])) for t in outcome.triggers]
        model_labelled = proof.needs_labels(given, original)
        measured = proof.figures(
            original, repaired, held_out, backdoors, outcome.retrained, outcome.seed, model_labelled
        )
        again = proof.judged(measured, outcome.max_loss or 0, outcome.audit)
        old, new = asdict(outcome), asdict(replace(outcome, **again))
        checks += [compare(name, old[name], new[name], TOLERANCE["fp32"]) for name in again]
    checks += check_page(path, lambda: render(outcome))
    audit = recheck(outcome.audit, onion, subject, progress)
    return checks + [replace(check, claim=f"audit.{check.claim}") for check in audit.checks]
