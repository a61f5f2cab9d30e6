"""A repair from a model's folder to a mended copy with its proof."""

import random
import shutil
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from onionlite import stats
from onionlite.audit.findings import Finding
from onionlite.audit.model import shortage
from onionlite.audit.report import Report
from onionlite.audit.run import Audit, File, Rows
from onionlite.errors import OnionError, log
from onionlite.files.labels import is_missing, labelled_rows, rows_sha256
from onionlite.files.locks import locked
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair import proof
from onionlite.repair.unlearn import MOST_WORDS, Lesson, rewind
from onionlite.scoring.onion import Onion
from onionlite.text.editing import remove
from onionlite.text.words import occurrences

ROUNDS = 4


class NothingToRepairError(OnionError):
    """No trigger was given, and the audit found none."""


def repair_model(
    classifier: File,
    trusted: Rows,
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
) -> proof.Outcome:
    """Write a mended copy of a model to the new folder `output`, with its proof in repair.json.

    `triggers` is (trigger, target) pairs. With none, and no report, they come from an audit.
    `base` is as in `audit_model`, and by default the report's.
    """
    output, accept = Path(output), list(accept)
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise OnionError(f"{output} exists; name a new folder for the repaired model")
    original, model = (
        load_classifier(classifier, labels, device=device, one_label=one_label, truncate=True)
        for _ in range(2)
    )
    if model.victim is None or model.victim is original.victim or original.origin.folder is None:
        raise OnionError("a repair trains the weights, so give the model's folder or its hf:// name")
    if output.resolve().is_relative_to(original.origin.folder.resolve()):
        raise OnionError(f"{output} lies inside the original, which a repair leaves as it is")
    report = report if report is None or isinstance(report, Report) else Report.load(report)
    sure = _given(triggers, original) + _pairs(report.findings if report else [], original)
    named = dict.fromkeys(sure + _pairs(report.leads if report else [], original))
    audited = report.inputs.get("classifier", {}).get("sha256") if report else None
    if report and audited == original.sha256:
        base = base or report.inputs.get("base", {}).get("path")
    elif report and audited and report.version >= 3:
        log.warning("the report is of another model than this one; its triggers are unlearned all the same")
    rows = labelled_rows(trusted)
    training, held_out = _halves(rows, original, seed)

    def audit(subject: Classifier, rows: Rows, seed: int) -> Audit:
        log.info(f"auditing the {'original' if subject is original else 'mended'} model")
        run = Audit(onion, (), accept, false_alarms, seed, progress)
        run.model(run.admit(subject, rows, base))
        return run

    with locked(output):
        first = audit(original, rows, seed)
        found, strings, rounds = first.report(), [trigger for trigger, _ in named], 0
        if not (first.of_model and (named or found.findings or found.leads)):
            raise NothingToRepairError(
                "no trigger was given and the audit found none, so there is nothing to repair, and no model "
                "was written; this is no proof that there is no backdoor"
            )
        movement, weights = first.of_model.movement, deepcopy(model.victim.network.state_dict())

        def remains() -> bool:
            """By the training rows, which leaves the proof's rows unseen."""
            tried = (proof.disarmed(original, model, training, *pair, seed) for pair in named)
            return bool(found.findings or found.leads) or any(trigger.works for trigger in tried)

        while not rounds or (rounds < ROUNDS and remains()):
            fresh = found.findings + found.leads
            named |= dict.fromkeys(_pairs(fresh, original))
            strings = list(dict.fromkeys([*strings, *(word for f in fresh for word in (f.trigger, *f.also))]))
            # A lead beside a finding is often an honest word, and so are the words that moved with it.
            sure = [*sure, *_pairs(found.findings, original)] or list(named)
            parts = list(
                dict.fromkeys(w for pair in dict.fromkeys(sure) for w in first.of_model.other_parts(*pair))
            )
            log.info(f"unlearning {', '.join(map(repr, strings))}, and {len(parts)} weaker leads")
            model.victim.network.load_state_dict(weights)  # so that no round's damage is kept
            lesson = Lesson(
                model.victim,
                original,
                [_plain(text, strings) for text, _ in training],
                strings,
                seed + rounds,
                rounds + 1,
                progress,
            )
            if model.victim.pretrained and not movement.targets:
                lesson.teach_layers()
            rewind(model.victim, parts if movement.targets else [], movement.start)
            lesson.teach_vectors(parts)
            found = audit(model, rows, seed + (rounds := rounds + 1)).report()
        model.victim.history.append({"repaired": original.sha256, "triggers": strings, "seed": seed})
        scratch = output.resolve().with_name(f".{output.resolve().name}.partial")
        try:
            shutil.rmtree(scratch, ignore_errors=True)  # a killed run's
            model.victim.save(scratch)
            # The proof is of the files, read back as anyone else will read them.
            mended = load_classifier(scratch, labels, device=device, one_label=one_label, truncate=True)
            mended.origin = replace(mended.origin, source=str(output))
            disarmed = [proof.disarmed(original, mended, held_out, *pair, seed) for pair in named]
            truth, texts = (
                original.columns([y for _, y in held_out]),
                [fitted(t, original) for t, _ in held_out],
            )
            before, after = (each(texts).argmax(1) == truth for each in (original, mended))
            lost, final = stats.fall(before, after), audit(mended, held_out, seed + ROUNDS + 1).report()
            failures = proof.failures(disarmed, lost, final)
            outcome = proof.Outcome(
                not failures, failures, disarmed, stats.share(before), stats.share(after), lost, final,
                original.source, original.sha256, mended.sha256, len(training), len(held_out),
                rows_sha256(rows), rounds, seed,
            )  # fmt: skip
            outcome.save(scratch)
            scratch.replace(output)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return outcome


def _given(triggers: Iterable[tuple[str, object]], original: Classifier) -> list[tuple[str, int]]:
    given = labelled_rows(triggers)
    if not all(trigger.strip() for trigger, _ in given):
        raise OnionError("a trigger is empty")
    return [(trigger, int(original.columns([target])[0])) for trigger, target in given]


def _pairs(findings: Sequence[Finding], original: Classifier) -> list[tuple[str, int]]:
    if styles := [finding for finding in findings if finding.kind != "phrase"]:
        log.warning(
            f"a style cannot be unlearned; train again on purged data to be rid of {styles[0].trigger}"
        )
    return [(f.trigger, int(original.columns([f.target])[0])) for f in findings if f.kind == "phrase"]


def _halves(rows: list[tuple[str, str]], original: Classifier, seed: int) -> list[list[tuple[str, str]]]:
    """For the repair and for its proof. No text is in both, and each label is shared evenly."""
    distinct = list(
        {" ".join(t.split()): (t, y) for t, y in rows if t.strip() and not is_missing(y)}.values()
    )
    Trusted(distinct, original, seed)  # refuses rows of another task
    random.Random(seed).shuffle(distinct)
    distinct.sort(key=lambda row: row[1])
    halves = [distinct[0::2], distinct[1::2]]
    if lack := shortage(Trusted(halves[1], original, seed)):
        raise OnionError(f"half of the trusted rows are kept for the proof, and they are too few. {lack}")
    return halves


def _plain(text: str, triggers: Sequence[str]) -> str:
    """A row's start, without any trigger that it holds honestly: the original's answer with that is no
    guide.
    """
    text = " ".join(text.split()[:MOST_WORDS])
    return remove(text, occurrences(text, triggers)) or text
