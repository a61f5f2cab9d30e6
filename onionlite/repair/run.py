"""A repair, from a suspect model to a repaired copy with its proof."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onionlite.audit.dataset import dataset_of
from onionlite.audit.report.stored import Report
from onionlite.audit.subject import Subject
from onionlite.errors import log
from onionlite.files.places import places
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.repair import proof, record
from onionlite.repair.job import RepairJob, RepairSettings, merged_over
from onionlite.repair.learning import rebuild
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.page import render
from onionlite.repair.plan import CHECKPOINT, PLAN, SEARCH, RepairPlan, resumed_plan
from onionlite.repair.proof import Proof
from onionlite.repair.record import Outcome
from onionlite.repair.texts import texts_sha256
from onionlite.scoring.results import Scorer
from onionlite.storage.atomic import atomic_write
from onionlite.storage.ledger import File, job, require_apart
from onionlite.storage.outputs import NewFolder, new_folder, require_free
from onionlite.tables.labels import GivenRows, rows_sha256
from onionlite.text.pairs import TextOrPair
from onionlite.text.words import as_list

FRESH_SEARCH = "fresh-search.partial"
RESUMABLE = [PLAN, SEARCH, FRESH_SEARCH, CHECKPOINT]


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
    settings = RepairSettings(
        onion, unlabelled, triggers, report, accept, false_alarms, seed, device, progress, lora, max_loss
    )
    return run_repair(settings, Subject(dataset, original, trusted, base), Path(output), force)


def run_repair(settings: RepairSettings, subject: Subject, output: Path, force: bool) -> Outcome:
    job = settings.checked_job(subject, output)
    untrained = settings.student(job, job.texts)  # a wrong base fails here, before any work
    log.info(f"the new model starts from {job.subject.base or 'random weights'}")
    with new_folder(output, force, RESUMABLE) as folder:
        opinion = SecondOpinion(untrained.victim, job.trusted.training, job.original)
        fewest = rebuild.FEWEST_WIDE if untrained.is_large else rebuild.FEWEST_SMALL
        plan = resumed_plan(settings, job, opinion, fewest, folder.state)
        _train(settings, job, plan, folder)
        outcome = _proven(settings, job, plan, opinion, folder, output)
        outcome.write(folder.path / "repair.json")
        with atomic_write(folder.path / "repair.html") as page:
            page.write_bytes(render(outcome).encode(errors="backslashreplace"))
    return outcome


def _train(settings: RepairSettings, job: RepairJob, plan: RepairPlan, folder: NewFolder) -> None:
    log.info(f"training the new model on {len(plan.texts):,} texts")
    student = settings.student(job, plan.texts)
    student.train(plan.texts, np.array(plan.targets), folder.state / CHECKPOINT, settings.progress)
    student.calibrate(*job.trusted.calibration_rows(job.original))
    candidates = [phrase for phrase, _ in plan.candidates]
    stamp = record.stamp(
        job.original.sha256, plan.triggers, candidates, len(job.trusted.training), settings.seed
    )
    student.victim.history.append(stamp)
    student.save(folder.path)


def _proven(
    settings: RepairSettings,
    job: RepairJob,
    plan: RepairPlan,
    opinion: SecondOpinion,
    folder: NewFolder,
    output: Path,
) -> Outcome:
    """The proof is of the files, read back as anyone else will read them."""
    original = job.original
    repaired = load_classifier(
        folder.path,
        original.labels,
        device=settings.device,
        one_label=original.origin.one_label,
        truncate=True,
    )
    repaired.origin = repaired.origin.moved_to(str(output))
    log.info("auditing the repaired model")
    subject = replace(job.subject.without_data(), classifier=repaired)
    audit = settings.audit().run(subject, folder.state / FRESH_SEARCH)
    audit = replace(audit, settings=audit.settings | dict(settings.reading))

    max_loss = settings.max_loss
    if max_loss is None:
        max_loss = proof.MAX_DISAGREEMENT if job.trusted.model_labelled else proof.MAX_LOSS
    tests = Proof(original, repaired, job.trusted, settings.seed)
    disputes = tests.disputes(opinion, plan.flagged, plan.candidates)
    return Outcome(
        **proof.judged(tests.figures(plan.backdoors), disputes, max_loss, audit),
        audit=audit,
        original=original.source,
        original_sha256=original.sha256,
        original_base=merged_over(original),
        repaired_sha256=repaired.sha256,
        training_rows=len(job.trusted.training),
        trusted_sha256=rows_sha256(job.trusted.rows),
        seed=settings.seed,
        max_loss=max_loss,
        method=record.REBUILD,
        unlabelled=plan.counts if job.texts else None,
        texts_sha256=texts_sha256(job.texts),
        text_files=dict(settings.text_files),
    )
