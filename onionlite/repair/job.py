"""The settings and the inputs of a repair, which are checked before any work."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onionlite.audit.findings import Finding
from onionlite.audit.report.stored import Report
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.files.places import places
from onionlite.hub.known import MINILM
from onionlite.models.base import NO_BASE, find_base
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair.learning.student import Student
from onionlite.repair.proof import Backdoor, TrustedHalves
from onionlite.repair.texts import further_texts
from onionlite.scoring.results import Scorer
from onionlite.storage.ledger import File, require_apart, require_outside
from onionlite.tables.labels import labelled_rows, trusted_rows
from onionlite.text.pairs import TextOrPair


@dataclass(frozen=True)
class RepairJob:
    """The inputs of a repair, once they are checked."""

    original: Classifier
    subject: Subject  # whose base is the student's
    trusted: TrustedHalves
    texts: list[str]  # the unlabelled ones and the data's
    known: list[Backdoor]  # those that were given or reported


@dataclass
class RepairSettings:
    """`reading` and `text_files` say how to read the inputs again for a recheck."""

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

    def checked_job(self, subject: Subject, output: Path) -> RepairJob:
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
        require_apart([output], places(original.origin.folder, base, merged_over(original)))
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
        return known + backdoors_of(report.findings + report.leads, original)

    def student(self, job: RepairJob, texts: Sequence[str]) -> Student:
        return Student(job.original, job.subject.base, texts, self.lora, self.seed, self.device)

    def audit(self) -> Audit:
        settings = (self.accept, self.false_alarms, self.seed, self.progress)
        return Audit(self.onion, (), *settings, accept_is_shared=True)


def target_of(finding: Finding, original: Classifier) -> int:
    return int(original.columns([finding.target])[0])


def backdoors_of(findings: Iterable[Finding], original: Classifier) -> list[Backdoor]:
    """Each trigger with its neighbours, one of which may be another planted word."""
    return [
        (trigger, target_of(finding, original))
        for finding in findings
        if finding.kind == "phrase"
        for trigger in (finding.trigger, *finding.also)
    ]


def merged_over(original: Classifier) -> str | None:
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
