"""A repair, from a suspect model to a repaired copy with its proof."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from onionlite.audit.report.stored import Report
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.files.places import places
from onionlite.models.base import NO_BASE, find_base
from onionlite.models.victim import Victim
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair import proof
from onionlite.repair.neutralised import Backdoor, Neutralised, affordable, backdoors_of, unexplained
from onionlite.repair.page import render
from onionlite.repair.rebuild import STATE, Rebuild
from onionlite.repair.student import new_student
from onionlite.repair.unlearn import unlearned
from onionlite.scoring.onion import Onion
from onionlite.storage.atomic import atomic_write
from onionlite.storage.journal import Journal
from onionlite.storage.ledger import File, job, require_apart, require_outside
from onionlite.storage.outputs import new_folder, require_free
from onionlite.tables.labels import GivenRows, Rows, labelled_rows, rows_sha256, trusted_rows
from onionlite.text.pairs import SEPARATOR, TextOrPair, packed

PLAN, *SEARCHES = "plan.partial", "search.partial", "fresh-search.partial"
RESUMABLE = [PLAN, *SEARCHES, *STATE]


class NothingToRepairError(OnionError):
    """There is no text to rebuild from, no trigger was given, and the audit found none."""


@job()
def repair_model(
    classifier: File | Predict,
    trusted: GivenRows,
    onion: Onion,
    output: File,
    *,
    unlabelled: Iterable[TextOrPair] | None = None,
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
    max_loss: float | None = None,
    force: bool = False,
) -> proof.Outcome:
    """Write a repaired model to the new folder `output`, with its proof in repair.json.

    With `unlabelled` texts the model is rebuilt from `base`, and otherwise its triggers are unlearned.
    `triggers` is (trigger, target) pairs, beside those of the `report` and of a new audit. `max_loss` is the
    points of accuracy that the proof allows to be lost, or of agreement with the original if the `trusted`
    texts have no labels. The same call resumes after a kill.
    """
    require_apart([output], places(classifier, onion.model, base, report))
    require_free(Path(output), force, RESUMABLE)
    original = load_classifier(
        classifier, labels, device=device, one_label=one_label, truncate=True, base=base
    )
    accept = [accept] if isinstance(accept, str) else list(accept)
    repair = Repair(
        onion, unlabelled, triggers, report, accept, false_alarms, seed, device, progress, max_loss
    )
    return repair.run(Subject(None, original, trusted, base), Path(output), force)


@dataclass
class Repair:
    """The settings of a repair. `reading` is how the trusted rows were read, which a recheck needs."""

    onion: Onion
    unlabelled: Iterable[TextOrPair] | None = None
    triggers: Iterable[tuple[str, object]] = ()
    report: Report | File | None = None
    accept: Sequence[str] = ()
    false_alarms: float = 0.01
    seed: int = 0
    device: str = "cpu"
    progress: bool = False
    max_loss: float | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)

    def run(self, subject: Subject, output: Path, force: bool) -> proof.Outcome:
        original = subject.classifier
        assert original is not None
        if self.max_loss is not None and not 0 <= self.max_loss <= 100:
            raise OnionError(f"the loss of accuracy must be from 0 to 100 points, not {self.max_loss}")
        if original.origin.folder:
            require_outside(output, original.origin.folder)
        known, base = self._known(original, subject.base)
        merged_over = original.origin.parts.get("adapter_base", {}).get("path")
        require_apart([output], places(original.origin.folder, base, merged_over))
        given = trusted_rows(() if subject.trusted is None else subject.trusted)
        subject = replace(subject, trusted=given, base=base)
        model_labelled = proof.needs_labels(given, original)
        max_loss = self.max_loss
        if max_loss is None:
            max_loss = proof.MAX_DISAGREEMENT if model_labelled else proof.MAX_LOSS
        rows = proof.labelled(given, original)
        training, held_out = proof.split(rows, self.unlabelled is None, self.seed)
        if lack := Trusted([*held_out, *training], original, self.seed).shortage(2 if training else 1):
            raise OnionError(f"the trusted rows are too few for the proof. {lack}")
        texts = (
            [text for text, _ in training] if self.unlabelled is None else _texts(self.unlabelled, held_out)
        )
        with new_folder(output, force, RESUMABLE) as folder:
            if self.unlabelled is None and original.origin.folder:
                model, neutralised, done = self._unlearn(subject, known, texts, folder.state)
            else:
                subject.base = _student_base(original, base)
                model, neutralised, done = self._rebuild(subject, known, texts, folder.state)
            model.history.append(
                proof.stamp(original.sha256, neutralised.triggers, done["method"], len(training), self.seed)
            )
            if original.origin.one_label is None:
                model.labels = original.labels  # which --labels may have named
            model.save(folder.path)
            # The proof is of the files, read back as anyone else will read them.
            repaired = load_classifier(
                folder.path,
                original.labels,
                device=self.device,
                one_label=original.origin.one_label,
                truncate=True,
            )
            repaired.origin = replace(repaired.origin, source=str(output))
            log.info("auditing the repaired model")
            audit = self._audit().run(replace(subject, classifier=repaired), folder.state / SEARCHES[1])
            audit = replace(audit, settings=audit.settings | dict(self.reading))
            measured = proof.figures(
                original,
                repaired,
                held_out,
                neutralised.backdoors,
                neutralised.phrases,
                self.seed,
                model_labelled,
            )
            outcome = proof.Outcome(
                **proof.judged(measured, max_loss, audit), **done, audit=audit, original=original.source,
                original_sha256=original.sha256, repaired_sha256=repaired.sha256, training_rows=len(training),
                trusted_sha256=rows_sha256(rows), seed=self.seed, retrained=neutralised.phrases,
                max_loss=max_loss, original_base=merged_over,
            )  # fmt: skip
            outcome.write(folder.path / "repair.json")
            with atomic_write(folder.path / "repair.html") as page:
                page.write_bytes(render(outcome).encode(errors="backslashreplace"))
        return outcome

    def _audit(self) -> Audit:
        return Audit(self.onion, (), self.accept, self.false_alarms, self.seed, self.progress)

    def _known(self, original: Classifier, base: File | None) -> tuple[list[Backdoor], File | None]:
        """The triggers that were given or reported, and the base, which by default is the report's."""
        given = labelled_rows(self.triggers)
        if not all(trigger.strip() for trigger, _ in given):
            raise OnionError("a trigger is empty")
        known = [(trigger, int(original.columns([target])[0])) for trigger, target in given]
        if self.report is None:
            return known, base
        report = self.report if isinstance(self.report, Report) else Report.load(self.report)
        audited = report.inputs.get("classifier", {})
        if audited and audited["sha256"] == original.sha256:
            waived = NO_BASE if audited.get("base_waived") else None
            base = base or _reported_base(report, original) or waived
        elif audited.get("sha256") and report.version >= 3:
            log.warning("the report is of another model than this one; its triggers are used all the same")
        if self.unlabelled is None and any(finding.kind == "style" for finding in report.findings):
            log.warning("a style cannot be unlearned; give --unlabelled, or train again on purged data")
        return known + backdoors_of(report.findings + report.leads, original), base

    def _neutralised(self, subject: Subject, known: list[Backdoor], state: Path) -> Neutralised:
        log.info("auditing the original model")
        report = (audit := self._audit()).run(subject, state / SEARCHES[0])
        if not (audit.of_model and subject.classifier):
            raise OnionError(report.doubt)
        backdoors = known + backdoors_of(report.findings + report.leads, subject.classifier)
        suspects = affordable(unexplained(audit.of_model), audit.of_model.trusted)
        return Neutralised(list(dict.fromkeys(backdoors)), suspects)

    def _unlearn(
        self, subject: Subject, known: list[Backdoor], texts: list[str], state: Path
    ) -> tuple[Victim, Neutralised, dict[str, Any]]:
        assert subject.classifier
        if not (neutralised := self._neutralised(subject, known, state)).backdoors:
            raise NothingToRepairError(
                "no trigger was given and the audit found none, so no model was written; this is no proof "
                "that there is no backdoor, and --unlabelled FILE rebuilds the model without knowing a "
                "trigger"
            )
        model, layers = unlearned(
            subject.classifier, subject.base, texts, neutralised, self.seed, self.progress
        )
        return model, neutralised, {"method": proof.UNLEARN, "layers_retrained": layers}

    def _rebuild(
        self, subject: Subject, known: list[Backdoor], texts: list[str], state: Path
    ) -> tuple[Victim, Neutralised, dict[str, Any]]:
        """What comes before the training is kept in a journal, since it takes minutes too."""
        teacher, rows = subject.classifier, labelled_rows(subject.trusted or ())
        assert teacher is not None
        new_student(teacher, subject.base, texts, self.seed, "cpu")  # a wrong base fails before any work
        log.info(f"the new model starts from {subject.base or 'random weights'}")
        # A function has no hash of its weights, so some of its answers stand in for that.
        answers = teacher([fitted(text, teacher) for text in texts[:8]]).round(2).tolist()
        key = [teacher.sha256, answers, teacher.origin.one_label, str(subject.base), known, self.accept]
        key += [rows_sha256(rows + [(text, "") for text in texts]), self.false_alarms, self.seed]
        if not (journal := Journal(state / PLAN, key)).resume():
            for stale in STATE:
                (state / stale).unlink(missing_ok=True)
            journal.append(asdict(self._neutralised(_as_teacher(subject), known, state)))
        found, *screened = journal
        neutralised = Neutralised([(trigger, y) for trigger, y in found["backdoors"]], found["suspects"])
        rebuild = Rebuild(teacher, subject.base, neutralised, state, self.seed, self.device, self.progress)
        counts = None
        if self.unlabelled is not None:
            if not screened:
                journal.append(rebuild.screened(texts, rows))
            _, screening = journal
            texts, counts = [texts[n] for n in screening.pop("kept")], screening
        done = {"method": proof.REBUILD, "layers_retrained": True, "unlabelled": counts}
        return rebuild.student(texts), neutralised, done


def _texts(unlabelled: Iterable[TextOrPair], held_out: Rows) -> list[str]:
    """Each text once, and none of the proof's."""
    texts: list[Any] = (
        [None] if isinstance(unlabelled, str | bytes | os.PathLike) else [*map(packed, unlabelled)]
    )
    paired = SEPARATOR in held_out[0][0]
    if not all(isinstance(text, str) and (SEPARATOR in text) == paired for text in texts):
        kind = "pairs of texts, as the trusted rows are" if paired else "texts"
        raise OnionError(f"`unlabelled` must be an iterable of {kind}, and not one text, a path or rows")
    proven = {"", *(" ".join(text.split()) for text, _ in held_out)}
    if not (texts := [text for text in dict.fromkeys(texts) if " ".join(text.split()) not in proven]):
        raise OnionError("there is no unlabelled text apart from the trusted rows, which the proof needs")
    return texts


def _reported_base(report: Report, original: Classifier) -> str | None:
    if not (reported := report.inputs.get("base")):
        return None
    found = find_base(original.victim, original.origin.folder, reported["path"])
    if not found or found.sha256 != reported["sha256"]:
        raise OnionError(
            f"the base {reported['path']} has changed since the report; name the right one with --base"
        )
    return found.name


def _student_base(original: Classifier, base: File | None) -> File | None:
    """None stands for random weights, for a model that began with those too."""
    if base not in (None, NO_BASE):
        return base
    if original.victim and not original.victim.pretrained:
        return None
    if found := find_base(original.victim, original.origin.folder, base):
        return found.name
    raise OnionError("name the public encoder from which to rebuild the model, as in --base hf://OWNER/NAME")


def _as_teacher(subject: Subject) -> Subject:
    """The student's base may be of another architecture, and the teacher's audit then looks for its own."""
    assert subject.classifier
    with suppress(OnionError):
        find_base(subject.classifier.victim, subject.classifier.origin.folder, subject.base)
        return subject
    return replace(subject, base=None)
