"""A repair from a model's folder to a repaired copy with its proof."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from onionlite import stats
from onionlite.audit.model.audit import shortage
from onionlite.audit.report.stored import Report
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.files.places import places
from onionlite.models.base import NO_BASE
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair import proof
from onionlite.repair.rounds import ROUNDS, Backdoor, Rounds, pairs
from onionlite.scoring.onion import Onion
from onionlite.storage.outputs import File, new_folder, require_apart, require_free
from onionlite.tables.labels import GivenRows, is_unlabelled, labelled_rows, rows_sha256


class NothingToRepairError(OnionError):
    """No trigger was given, and the audit found none."""


def repair_model(
    classifier: File,
    trusted: GivenRows,
    onion: Onion,
    output: File,
    *,
    triggers: Iterable[tuple[str, object]] = (),
    report: Report | File | None = None,
    labels: Sequence[object] | None = None,
    one_label: str | None = None,
    accept: Iterable[str] = (),
    false_alarms: float = 0.01,
    seed: int = 0,
    device: str = "cpu",
    progress: bool = False,
    base: File | None = None,
    max_loss: float = proof.MAX_LOSS,
    force: bool = False,
) -> proof.Outcome:
    """Write a repaired copy of a model to the new folder `output`, with its proof in repair.json.

    `triggers` is (trigger, target) pairs. With none, and no report, they come from an audit.
    `base` is as in `audit_model`, and by default the report's. `max_loss` is the points of accuracy that the
    proof allows to be lost. With `force`, an `output` that is not empty is replaced.
    """
    output, accept = Path(output), list(accept)
    if not 0 <= max_loss <= 100:
        raise OnionError(f"the loss of accuracy must be from 0 to 100 points, not {max_loss}")
    require_apart([output], places(classifier, onion.model, base, report))
    require_free(output, force)
    original, model = (
        load_classifier(classifier, labels, device=device, one_label=one_label, truncate=True)
        for _ in range(2)
    )
    if model.victim is None or model.victim is original.victim or original.origin.folder is None:
        raise OnionError("a repair trains the weights, so give the model's folder or its hf:// name")
    if output.resolve().is_relative_to(original.origin.folder.resolve()):
        raise OnionError(f"{output} lies inside the original, which a repair leaves as it is")
    report = report if report is None or isinstance(report, Report) else Report.load(report)
    sure = _given(triggers, original) + pairs(report.findings if report else [], original)
    named = sure + pairs(report.leads if report else [], original)
    audited = report.inputs.get("classifier", {}).get("sha256") if report else None
    if report and audited == original.sha256:
        waived = NO_BASE if report.inputs["classifier"].get("base_waived") else None
        base = base or report.inputs.get("base", {}).get("path", waived)
    elif report and audited and report.version >= 3:
        log.warning("the report is of another model than this one; its triggers are unlearned all the same")
    rows = labelled_rows(trusted)
    training, held_out = _halves(rows, original, seed)

    def audit(classifier: Classifier, rows: GivenRows, seed: int, seen: int = 0) -> Report:
        log.info("auditing the repaired model")
        return Audit(onion, (), accept, false_alarms, seed, progress).run(
            Subject(None, classifier, rows, base, seen=seen)
        )

    with new_folder(output, force) as folder:
        log.info("auditing the original model")
        first = Audit(onion, (), accept, false_alarms, seed, progress)
        found = first.run(Subject(None, original, rows, base))
        if not (first.of_model and (named or found.findings or found.leads)):
            raise NothingToRepairError(
                "no trigger was given and the audit found none, so there is nothing to repair, and no model "
                "was written; this is no proof that there is no backdoor"
            )
        rounds = Rounds(original, model, first.of_model, training, sure, named, seed, progress)
        rounds.run(found, lambda number: audit(model, rows, seed + number))
        model.victim.history.append({"repaired": original.sha256, "triggers": rounds.strings, "seed": seed})
        model.victim.save(folder.path)
        # The proof is of the files, read back as anyone else will read them.
        repaired = load_classifier(folder.path, labels, device=device, one_label=one_label, truncate=True)
        repaired.origin = replace(repaired.origin, source=str(output))
        disarmed = [proof.disarmed(original, repaired, held_out, *pair, seed) for pair in rounds.named]
        truth, texts = original.columns([y for _, y in held_out]), [fitted(t, original) for t, _ in held_out]
        before, after = (each(texts).argmax(1) == truth for each in (original, repaired))
        bound = stats.fall_bound(before, after)
        final = audit(repaired, training + held_out, seed + ROUNDS + 1, len(training))
        failures = proof.failures(disarmed, bound, max_loss, final)
        outcome = proof.Outcome(
            not failures, failures, disarmed, stats.share(before), stats.share(after),
            stats.fall(before, after), final, original.source, original.sha256, repaired.sha256,
            len(training), len(held_out), rows_sha256(rows), rounds.count, seed, rounds.retrained,
            rounds.layers_retrained,
            bound, max_loss,
        )  # fmt: skip
        outcome.save(folder.path)
    return outcome


def _given(triggers: Iterable[tuple[str, object]], original: Classifier) -> list[Backdoor]:
    given = labelled_rows(triggers)
    if not all(trigger.strip() for trigger, _ in given):
        raise OnionError("a trigger is empty")
    return [(trigger, int(original.columns([target])[0])) for trigger, target in given]


def _halves(rows: list[tuple[str, str]], original: Classifier, seed: int) -> list[list[tuple[str, str]]]:
    """For the repair and for its proof. No text is in both, and each label is shared evenly."""
    distinct = list(
        {
            " ".join(t.split()): (t, y)
            for t, y in rows
            if t.strip() and not is_unlabelled(y, original.labels)
        }.values()
    )
    random.Random(seed).shuffle(distinct)
    distinct.sort(key=lambda row: row[1])
    halves = [distinct[0::2], distinct[1::2]]
    # Trusted refuses rows of another task.
    if lack := shortage(Trusted(halves[0] + halves[1], original, seed), len(halves[0])):
        raise OnionError(f"half of the trusted rows are kept for the proof, and they are too few. {lack}")
    return halves
