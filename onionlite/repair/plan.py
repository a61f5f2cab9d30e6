"""What a repair decides before it trains: the triggers to ignore, and the texts to learn from."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.models.base import find_base
from onionlite.probing.accuracy import fitted
from onionlite.repair.disputes import flagged_texts
from onionlite.repair.job import RepairJob, RepairSettings, backdoors_of, target_of
from onionlite.repair.learning import rebuild
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.proof import Backdoor, triggers_of
from onionlite.repair.texts import apart_from, texts_sha256
from onionlite.storage.journal import Journal
from onionlite.tables.labels import rows_sha256

PLAN = "plan.partial"
SEARCH = "search.partial"
CHECKPOINT = "student.checkpoint"
CANDIDATES = 3  # of the audit's cleared candidates, the best of which the proof tries
MEANT = 2.0  # the z-score from which a candidate's meaning explains its label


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


def resumed_plan(
    settings: RepairSettings, job: RepairJob, opinion: SecondOpinion, fewest: int, state: Path
) -> RepairPlan:
    original = job.original
    # A function has no hash of its weights, so some of its answers stand in for that.
    answers = original([fitted(text, original) for text, _ in job.trusted.training[:8]]).round(2).tolist()
    of_model = [original.sha256, answers, original.labels, original.origin.one_label]
    data = job.subject.data.hashes() if job.subject.data else None
    of_rows = [rows_sha256(job.trusted.rows), texts_sha256(job.texts), data]
    choices = [
        str(job.subject.base),
        job.known,
        settings.accept,
        settings.false_alarms,
        settings.seed,
        settings.lora,
    ]
    journal = Journal(state / PLAN, [of_model, of_rows, choices])
    if not journal.resume():
        (state / CHECKPOINT).unlink(missing_ok=True)
        journal.append(asdict(_plan(settings, job, opinion, fewest, state)))
    [stored] = journal
    return RepairPlan(**stored)


def _plan(
    settings: RepairSettings, job: RepairJob, opinion: SecondOpinion, fewest: int, state: Path
) -> RepairPlan:
    log.info("auditing the original model")
    audit = settings.audit()
    report = audit.run(_as_teacher(job.subject), state / SEARCH)
    if audit.of_model is None:
        raise OnionError(report.doubt)
    suspects = report.findings + report.leads
    backdoors = list(dict.fromkeys(job.known + backdoors_of(suspects, job.original)))
    unexplained = [each for each in report.candidates if _is_unexplained(settings, each)]
    candidates = [(each.trigger, target_of(each, job.original)) for each in unexplained[:CANDIDATES]]

    log.info("choosing the texts to learn from")
    proof_texts = [text for text, _ in job.trusted.held_out]
    texts = job.texts + proof_texts
    flagged = flagged_texts(job.original, job.subject.base, job.trusted.training, texts, settings.seed)
    purged = _texts_of(suspects, job.subject.data)
    unpurged = [text for text in job.texts if text not in purged]
    passed = apart_from(unpurged, flagged)
    teaching = rebuild.Teaching(job.original, opinion, triggers_of(backdoors), settings.seed)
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


def _is_unexplained(settings: RepairSettings, candidate: Finding) -> bool:
    """Of a cleared candidate. A sound model follows a word that means the label, as the original does."""
    return (
        candidate.source == "model"
        and not candidate.is_listed
        and candidate.statistics["meaning"] < MEANT
        and not any(map(candidate.is_named, settings.accept))
    )


def _texts_of(findings: Iterable[Finding], data: Dataset | None) -> set[str]:
    texts = data.inputs() if data else []
    return {texts[row - 1] for finding in findings for row in finding.data_rows}


def _as_teacher(subject: Subject) -> Subject:
    """The student's base may be of another architecture, and the teacher's audit then looks for its own."""
    assert subject.classifier
    with suppress(OnionError):
        find_base(subject.classifier.victim, subject.classifier.origin.folder, subject.base)
        return subject
    return replace(subject, base=None)
