"""A repair, from a suspect model to a repaired copy with its proof."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onionlite.audit.dataset import Dataset, dataset_of
from onionlite.audit.findings import Finding
from onionlite.audit.report.stored import Report
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.files.places import places
from onionlite.hub.known import MINILM
from onionlite.models.base import NO_BASE, find_base
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair import proof, rebuild, record
from onionlite.repair.disputes import flagged_texts
from onionlite.repair.opinion import SecondOpinion
from onionlite.repair.page import render
from onionlite.repair.proof import Backdoor, Proof, TrustedHalves, triggers_of
from onionlite.repair.record import Outcome
from onionlite.repair.student import Student
from onionlite.repair.texts import apart_from, further_texts, texts_sha256
from onionlite.scoring.results import Scorer
from onionlite.storage.atomic import atomic_write
from onionlite.storage.journal import Journal
from onionlite.storage.ledger import File, job, require_apart, require_outside
from onionlite.storage.outputs import NewFolder, new_folder, require_free
from onionlite.tables.labels import GivenRows, labelled_rows, rows_sha256, trusted_rows
from onionlite.text.pairs import TextOrPair
from onionlite.text.words import as_list

PLAN = "plan.partial"
SEARCH = "search.partial"
FRESH_SEARCH = "fresh-search.partial"
CHECKPOINT = "student.checkpoint"
RESUMABLE = [PLAN, SEARCH, FRESH_SEARCH, CHECKPOINT]
CANDIDATES = 3  # of the audit's cleared candidates, the best of which the proof tries
MEANT = 2.0  # the z-score from which a candidate's meaning explains its label


@job()
def repair_model(
    classifier: File | Predict,
    trusted: GivenRows,
    onion: Scorer,
    output: File,
    *,
    unlabelled: Iterable[TextOrPair] | None = None,
    data: GivenRows | None = None,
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
    lora: int | None = None,
    max_loss: float | None = None,
    force: bool = False,
) -> Outcome:
    """Rebuild the model from `base` in the new folder `output`, with its proof in repair.json.

    It learns from the `unlabelled` texts and from what an audit leaves of the supplier's `data`, or with
    neither from the `trusted` rows alone. With a `lora` rank it is an adapter. `triggers` is (trigger,
    target) pairs, beside those of the `report` and of a new audit. `max_loss` is the points of accuracy that
    the proof allows to be lost, or of agreement with the original if the trusted texts have no labels. The
    same call resumes after a kill.
    """
    require_apart([output], places(classifier, onion.model, base, report))
    require_free(Path(output), force, RESUMABLE)
    original = load_classifier(
        classifier, labels, device=device, one_label=one_label, truncate=True, base=base
    )
    accept = as_list(accept)
    dataset = None if data is None else dataset_of(data, original.labels)
    repair = Repair(
        onion, unlabelled, triggers, report, accept, false_alarms, seed, device, progress, lora, max_loss
    )
    return repair.run(Subject(dataset, original, trusted, base), Path(output), force)


@dataclass(frozen=True)
class RepairJob:
    """The inputs of a repair, once they are checked."""

    original: Classifier
    subject: Subject  # whose base is the student's
    trusted: TrustedHalves
    texts: list[str]  # the unlabelled ones and the data's
    known: list[Backdoor]  # those that were given or reported


@dataclass(frozen=True)
class RepairPlan:
    """All that comes before the training. It takes minutes too, and so is kept for a resumed run."""

    backdoors: list[Backdoor]  # which the student learns to ignore
    candidates: list[Backdoor]  # which only the proof tries
    flagged: list[str]  # of the job's texts and the proof's
    counts: dict[str, int]
    texts: list[str]
    targets: list[list[float]]

    @property
    def triggers(self) -> list[str]:
        return triggers_of(self.backdoors)


@dataclass
class Repair:
    """The settings of a repair. `reading` and `text_files` say how to read its inputs again for a recheck."""

    onion: Scorer
    unlabelled: Iterable[TextOrPair] | None = None
    triggers: Iterable[tuple[str, object]] = ()
    report: Report | File | None = None
    accept: Sequence[str] = ()
    false_alarms: float = 0.01
    seed: int = 0
    device: str = "cpu"
    progress: bool = False
    lora: int | None = None
    max_loss: float | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    text_files: Mapping[str, str] = field(default_factory=dict)

    def run(self, subject: Subject, output: Path, force: bool) -> Outcome:
        job = self._checked(subject, output)
        untrained = self._student(job, job.texts)  # a wrong base fails here, before any work
        log.info(f"the new model starts from {job.subject.base or 'random weights'}")
        with new_folder(output, force, RESUMABLE) as folder:
            opinion = SecondOpinion(untrained.victim, job.trusted.training, job.original)
            fewest = rebuild.FEWEST_WIDE if untrained.is_large else rebuild.FEWEST_SMALL
            plan = self._resumed_plan(job, opinion, fewest, folder.state)
            self._train(job, plan, folder)
            outcome = self._proven(job, plan, opinion, folder, output)
            outcome.write(folder.path / "repair.json")
            with atomic_write(folder.path / "repair.html") as page:
                page.write_bytes(render(outcome).encode(errors="backslashreplace"))
        return outcome

    def _checked(self, subject: Subject, output: Path) -> RepairJob:
        original = subject.classifier
        assert original is not None
        if self.max_loss is not None and not 0 <= self.max_loss <= 100:
            raise OnionError(f"the loss of accuracy must be from 0 to 100 points, not {self.max_loss}")
        if original.origin.folder:
            require_outside(output, original.origin.folder)
        if subject.data and subject.data.is_multilabel:
            raise OnionError(
                "--data takes one label a row; give a table of several with --unlabelled instead"
            )
        known = self._known(original)
        base = self.student_base(original, subject.base)
        require_apart([output], places(original.origin.folder, base, _merged_over(original)))
        if self.lora is not None and (base is None or self.lora < 1):
            raise OnionError(
                "--lora needs a rank of at least 1, and an encoder to adapt; name one with --base"
            )

        given = trusted_rows(() if subject.trusted is None else subject.trusted)
        trusted = TrustedHalves.of(given, original, self.seed)
        if lack := Trusted([*trusted.held_out, *trusted.training], original, self.seed).shortage(parts=2):
            raise OnionError(f"the trusted rows are too few for the proof. {lack}")
        texts = further_texts(self.unlabelled, subject.data, trusted.rows)
        return RepairJob(original, replace(subject, trusted=given, base=base), trusted, texts, known)

    def student_base(self, original: Classifier, named: File | None) -> File | None:
        """None stands for random weights, for a model that began with those too."""
        if named not in (None, NO_BASE):
            return named
        if original.victim and not original.victim.pretrained:
            return None
        if self._report and (reported := _reported_base(self._report, original)):
            return reported
        found = find_base(original.victim, original.origin.folder, None)
        return found.name if found else MINILM

    @cached_property
    def _report(self) -> Report | None:
        return self.report if isinstance(self.report, Report | None) else Report.load(self.report)

    def _known(self, original: Classifier) -> list[Backdoor]:
        """The triggers that were given or reported."""
        given = labelled_rows(self.triggers)
        if not all(trigger.strip() for trigger, _ in given):
            raise OnionError("a trigger is empty")
        known = [(trigger, int(original.columns([target])[0])) for trigger, target in given]
        if (report := self._report) is None:
            return known
        audited = report.inputs.get("classifier", {}).get("sha256")
        if audited not in (None, original.sha256) and report.version >= 3:
            log.warning("the report is of another model than this one; its triggers are used all the same")
        return known + _backdoors_of(report.findings + report.leads, original)

    def _student(self, job: RepairJob, texts: Sequence[str]) -> Student:
        return Student(job.original, job.subject.base, texts, self.lora, self.seed, self.device)

    def _audit(self) -> Audit:
        settings = (self.accept, self.false_alarms, self.seed, self.progress)
        return Audit(self.onion, (), *settings, accept_is_shared=True)

    def _resumed_plan(self, job: RepairJob, opinion: SecondOpinion, fewest: int, state: Path) -> RepairPlan:
        original = job.original
        # A function has no hash of its weights, so some of its answers stand in for that.
        answers = original([fitted(text, original) for text, _ in job.trusted.training[:8]]).round(2).tolist()
        of_model = [original.sha256, answers, original.labels, original.origin.one_label]
        data = job.subject.data.hashes() if job.subject.data else None
        of_rows = [rows_sha256(job.trusted.rows), texts_sha256(job.texts), data]
        settings = [str(job.subject.base), job.known, self.accept, self.false_alarms, self.seed, self.lora]
        journal = Journal(state / PLAN, [of_model, of_rows, settings])
        if not journal.resume():
            (state / CHECKPOINT).unlink(missing_ok=True)
            journal.append(asdict(self._plan(job, opinion, fewest, state)))
        [stored] = journal
        return RepairPlan(**stored)

    def _plan(self, job: RepairJob, opinion: SecondOpinion, fewest: int, state: Path) -> RepairPlan:
        log.info("auditing the original model")
        audit = self._audit()
        report = audit.run(_as_teacher(job.subject), state / SEARCH)
        if audit.of_model is None:
            raise OnionError(report.doubt)
        suspects = report.findings + report.leads
        backdoors = list(dict.fromkeys(job.known + _backdoors_of(suspects, job.original)))
        unexplained = [each for each in report.candidates if self._is_unexplained(each)]
        candidates = [(each.trigger, _target_of(each, job.original)) for each in unexplained[:CANDIDATES]]

        log.info("choosing the texts to learn from")
        proof_texts = [text for text, _ in job.trusted.held_out]
        texts = job.texts + proof_texts
        flagged = flagged_texts(job.original, job.subject.base, job.trusted.training, texts, self.seed)
        purged = _texts_of(suspects, job.subject.data)
        unpurged = [text for text in job.texts if text not in purged]
        passed = apart_from(unpurged, flagged)
        teaching = rebuild.Teaching(job.original, opinion, triggers_of(backdoors), self.seed)
        transfer = teaching.transfer_set(passed, job.trusted.training, fewest)
        counts = {
            "given": len(job.texts),
            "flagged": len(unpurged) - len(passed),
            "disputed": transfer.disputed,
        }
        if job.subject.data:
            counts["purged"] = len(job.texts) - len(unpurged)
            for gap in report.gaps:
                log.warning(f"the audit was not complete, so the data may be poorly purged: {gap}")
        return RepairPlan(backdoors, candidates, flagged, counts, transfer.texts, transfer.targets)

    def _is_unexplained(self, candidate: Finding) -> bool:
        """Of a cleared candidate. A sound model follows a word that means the label, as the original does."""
        return (
            candidate.source == "model"
            and not candidate.is_listed
            and candidate.statistics["meaning"] < MEANT
            and not any(map(candidate.is_named, self.accept))
        )

    def _train(self, job: RepairJob, plan: RepairPlan, folder: NewFolder) -> None:
        log.info(f"training the new model on {len(plan.texts):,} texts")
        student = self._student(job, plan.texts)
        student.train(plan.texts, np.array(plan.targets), folder.state / CHECKPOINT, self.progress)
        student.calibrate(*job.trusted.calibration_rows(job.original))
        candidates = [phrase for phrase, _ in plan.candidates]
        stamp = record.stamp(
            job.original.sha256, plan.triggers, candidates, len(job.trusted.training), self.seed
        )
        student.victim.history.append(stamp)
        student.save(folder.path)

    def _proven(
        self, job: RepairJob, plan: RepairPlan, opinion: SecondOpinion, folder: NewFolder, output: Path
    ) -> Outcome:
        """The proof is of the files, read back as anyone else will read them."""
        original = job.original
        repaired = load_classifier(
            folder.path,
            original.labels,
            device=self.device,
            one_label=original.origin.one_label,
            truncate=True,
        )
        repaired.origin = repaired.origin.moved_to(str(output))
        log.info("auditing the repaired model")
        subject = replace(job.subject.without_data(), classifier=repaired)
        audit = self._audit().run(subject, folder.state / FRESH_SEARCH)
        audit = replace(audit, settings=audit.settings | dict(self.reading))

        max_loss = self.max_loss
        if max_loss is None:
            max_loss = proof.MAX_DISAGREEMENT if job.trusted.model_labelled else proof.MAX_LOSS
        tests = Proof(original, repaired, job.trusted, self.seed)
        disputes = tests.disputes(opinion, plan.flagged, plan.candidates)
        return Outcome(
            **proof.judged(tests.figures(plan.backdoors), disputes, max_loss, audit),
            audit=audit,
            original=original.source,
            original_sha256=original.sha256,
            original_base=_merged_over(original),
            repaired_sha256=repaired.sha256,
            training_rows=len(job.trusted.training),
            trusted_sha256=rows_sha256(job.trusted.rows),
            seed=self.seed,
            max_loss=max_loss,
            method=record.REBUILD,
            unlabelled=plan.counts if job.texts else None,
            texts_sha256=texts_sha256(job.texts),
            text_files=dict(self.text_files),
        )


def _target_of(finding: Finding, original: Classifier) -> int:
    return int(original.columns([finding.target])[0])


def _backdoors_of(findings: Iterable[Finding], original: Classifier) -> list[Backdoor]:
    """Each trigger with its neighbours, one of which may be another planted word."""
    return [
        (trigger, _target_of(finding, original))
        for finding in findings
        if finding.kind == "phrase"
        for trigger in (finding.trigger, *finding.also)
    ]


def _texts_of(findings: Iterable[Finding], data: Dataset | None) -> set[str]:
    texts = data.inputs() if data else []
    return {texts[row - 1] for finding in findings for row in finding.data_rows}


def _merged_over(original: Classifier) -> str | None:
    return original.origin.parts.get("adapter_base", {}).get("path")


def _reported_base(report: Report, original: Classifier) -> str | None:
    reported = report.inputs.get("base")
    if not reported or report.inputs["classifier"]["sha256"] != original.sha256:
        return None
    found = find_base(original.victim, original.origin.folder, reported["path"])
    if not found or found.sha256 != reported["sha256"]:
        raise OnionError(
            f"the base {reported['path']} has changed since the report; name the right one with --base"
        )
    return found.name


def _as_teacher(subject: Subject) -> Subject:
    """The student's base may be of another architecture, and the teacher's audit then looks for its own."""
    assert subject.classifier
    with suppress(OnionError):
        find_base(subject.classifier.victim, subject.classifier.origin.folder, subject.base)
        return subject
    return replace(subject, base=None)
