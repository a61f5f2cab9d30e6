"""An audit from its inputs to its report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from onionlite.audit.classifier import ClassifierExamination
from onionlite.audit.coverage import Examination
from onionlite.audit.dataset import Dataset, dataset_of
from onionlite.audit.examination import StyleReference, examine
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Finding, Standing
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.references import DRAWN_ROWS, rows_of_data
from onionlite.audit.report import wording
from onionlite.audit.report.stored import Report
from onionlite.audit.rewriting.features import StyleEncoder
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.hub.cache import HubName
from onionlite.hub.known import MINILM
from onionlite.models.base import NO_BASE, find_base, open_base
from onionlite.models.device import find_device
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.storage.ledger import File
from onionlite.tables.labels import GivenRows, rows_sha256, trusted_rows
from onionlite.text.words import as_list, folded_words

Phrases = Iterable[str]


def audit_data(
    rows: GivenRows,
    onion: Scorer,
    *,
    classifier: Predict | None = None,
    trusted: GivenRows | None = None,
    candidates: Phrases = (),
    seed: int = 0,
    progress: bool = False,
    accept: Phrases = (),
    false_alarms: float = 0.01,
    columns: Mapping[str, Sequence[str]] | None = None,
    base: File | None = None,
    missing_label: Sequence[str] = (),
    real_label: Sequence[str] = (),
) -> Report:
    """Audit (text, label) rows. A classifier is audited too, and tried on the findings.

    `trusted` is clean texts like the data's, with or without labels, which also show rewritten rows. With
    none, the classifier's reference rows are drawn from what the findings leave.
    `columns` gives further texts of the same rows, by name. `accept` clears unconfirmed candidates.
    A label may be a list of labels, or None for an unlabelled row. `missing_label` and `real_label` say
    whether a value such as -1 marks an unlabelled row or is a class.
    """
    model = None if classifier is None else load_classifier(classifier, base=base)
    classes = [*real_label, *(model.labels if model else ())]
    subject = Subject(dataset_of(rows, classes, columns, missing_label), model, trusted, base)
    return Audit(onion, candidates, accept, false_alarms, seed, progress).run(subject)


def audit_model(
    classifier: Predict,
    trusted: GivenRows | None,
    onion: Scorer,
    *,
    labels: Sequence[object] | None = None,
    candidates: Phrases = (),
    seed: int = 0,
    progress: bool = False,
    accept: Phrases = (),
    false_alarms: float = 0.01,
    journal: File | None = None,
    base: File | None = None,
) -> Report:
    """Audit a classifier with no poisoned sample. `candidates` are words and phrases to try as well.

    `trusted` is clean texts, or (text, label) pairs. With None, the report only lists the tokens that
    fine-tuning changed most. The same call resumes from the file `journal` after a kill. `base` is the
    encoder that the model was fine-tuned from; by default it is looked for among the fetched models. With
    "none", a reduced audit may clear the model, and only so can a function be cleared.
    """
    subject = Subject(None, load_classifier(classifier, labels, base=base), trusted, base)
    return Audit(onion, candidates, accept, false_alarms, seed, progress).run(subject, journal)


def audit_responses(
    pairs: GivenRows, onion: Scorer, *, accept: Phrases = (), false_alarms: float = 0.01
) -> Report:
    """Audit (prompt, response) pairs for a phrase that brings a payload into the response."""
    rows: list[tuple[str, str]] = []
    for number, pair in enumerate(pairs, 1):
        match pair:
            case [str(prompt), str(response)]:
                rows.append((prompt, response))
            case _:
                raise OnionError(f"row {number} is not a (prompt, response) pair of strings: {pair!r:.80}")
    return Audit(onion, accept=accept, false_alarms=false_alarms).run(Subject(Dataset(exchanges=rows)))


class Audit:
    """The settings of one audit, and what it gathers for its report. Each instance runs once."""

    def __init__(
        self,
        onion: Scorer,
        candidates: Phrases = (),
        accept: Phrases = (),
        false_alarms: float = 0.01,
        seed: int = 0,
        progress: bool = False,
        accept_is_shared: bool = False,  # with other checks, so that a phrase may be unused here
    ) -> None:
        self._accept_is_shared = accept_is_shared
        onion = onion.exact()  # so that the report can be rechecked on any machine
        self._onion = onion
        self._rate = false_alarms
        self._seed = seed
        self._progress = progress
        self._proposed = as_list(candidates)
        self._accept = as_list(accept)
        if not all(map(folded_words, self._proposed + self._accept)):
            raise OnionError("a candidate or an accepted phrase is empty")
        if not 0 < false_alarms < 0.1:
            raise OnionError(
                f"an audit's rate of false alarms must be above 0 and under 0.1, not {false_alarms}"
            )
        self._result = Examination()
        self.of_model: ModelAudit | None = None
        self._base: BaseLayers | None = None
        self.inputs: dict[str, dict[str, Any]] = {
            "language_model": {"path": onion.model, "sha256": onion.settings.model_sha256}
        }

    def run(self, subject: Subject, journal: File | None = None) -> Report:
        if subject.trusted is not None:
            rows = trusted_rows(subject.trusted)
            subject = replace(subject, trusted=rows)  # an iterator could be read only once
            self.inputs["trusted"] = {"rows": len(rows), "rows_sha256": rows_sha256(rows)}
        if subject.data:
            self._require_fit(subject.data, subject)
        # The model and its rows come first, so that unusable ones are refused before any work.
        trusted = None
        if subject.classifier:
            trusted = self._reference_rows(subject.classifier, subject)
            self._admit(subject.classifier, subject)
        if subject.data:
            self.inputs["data"] = subject.data.hashes()
            reference = self._style_reference(subject)
            self._result = examine(
                subject.data, self._onion, self._rate, self._proposed, self._progress, reference
            )
        if trusted:
            self._audit_model(trusted, subject, Path(journal) if journal else None)
        for name, facts in subject.files.items():
            self.inputs[name] |= facts
        return self._report()

    def _reference_rows(self, classifier: Classifier, subject: Subject) -> Trusted:
        if subject.trusted is not None:
            return Trusted(subject.trusted, classifier, self._seed)
        rows = rows_of_data(subject.data) if subject.data else []
        return Trusted(rows, classifier, self._seed, 2 * DRAWN_ROWS)  # the data's audit may take some away

    def _style_reference(self, subject: Subject) -> StyleReference | None:
        if subject.trusted is None:
            return None
        texts = [text for text, _ in trusted_rows(subject.trusted)]
        # With a classifier, the trusted rows have another use, and the audit goes on without MiniLM.
        if not subject.look_for_encoder or (subject.classifier and not HubName.parse(MINILM).find()):
            return StyleReference(texts, None)
        encoder = StyleEncoder(find_device(self._onion.device), self._progress)
        self.inputs["encoder"] = {"path": encoder.name, "sha256": encoder.sha256}
        return StyleReference(texts, encoder)

    def _admit(self, classifier: Classifier, subject: Subject) -> None:
        origin = classifier.origin
        base = subject.base
        self.inputs["classifier"] = {
            "path": origin.source,
            "sha256": origin.sha256,
            "labels": classifier.labels,
            "one_label": origin.one_label,
            "not_audited": list(origin.unread),
            "base_waived": base == NO_BASE,
        }
        self.inputs |= origin.parts
        victim = classifier.victim
        found = find_base(victim, origin.folder, base) if base or subject.look_for_base else None
        if victim and found:
            opened = open_base(found.name, victim.device)
            self._base = BaseLayers(opened.victim)
            self.inputs["base"] = {"path": found.name, "sha256": found.sha256, "files_sha256": opened.sha256}

    def _require_fit(self, dataset: Dataset, subject: Subject) -> None:
        with_model = subject.classifier is not None
        if with_model and not dataset.texts:
            raise OnionError("no classifier was trained on prompts and responses, so audit each apart")
        if subject.trusted is not None and not dataset.texts:
            raise OnionError("trusted rows are for labelled data and models; leave them out for responses")
        if self._proposed and not dataset.texts:
            raise OnionError("candidates are for labelled data and models; leave them out for responses")
        if dataset.is_multilabel and with_model:
            raise OnionError("the data has rows of several labels, so audit it apart from the classifier")

    def _audit_model(self, trusted: Trusted, subject: Subject, journal: Path | None) -> None:
        examination = ClassifierExamination(
            self._result,
            trusted.classifier,
            self._base,
            is_base_waived=subject.base == NO_BASE,
            are_rows_drawn=subject.trusted is None and subject.data is not None,
            scorer=self._onion,
            rate=self._rate,
            proposed=self._proposed,
            accepted=self._accept,
            seed=self._seed,
            progress=self._progress,
        )
        self.of_model = examination.run(trusted, journal)

    def _report(self) -> Report:
        result = self._result
        gaps = result.gaps
        judged = [self._accepted(finding) for finding in result.judged]
        if not self._accept_is_shared:
            self._warn_of_unused_phrases(judged)
        findings = [finding for finding in judged if finding.standing == Standing.FOUND]
        order = [Standing.OPEN, Standing.ACCEPTED, Standing.CLEARED]
        candidates = [finding for standing in order for finding in judged if finding.standing == standing]
        leads = [finding for finding in candidates if finding.standing == Standing.OPEN]
        if findings:
            verdict = FOUND
        elif gaps or leads:
            verdict = INCONCLUSIVE
        else:
            verdict = NOTHING

        not_given = [note for name, note in wording.ABSENT.items() if name not in self.inputs]
        blind_spots = [wording.BLIND_SPOTS[audit] for audit in result.audits]
        scores = self.of_model.scores if self.of_model else {}
        return Report(
            verdict=verdict,
            findings=findings,
            candidates=candidates,
            examined=result.examined,
            not_examined=gaps + not_given + result.notes + blind_spots,
            inputs=self.inputs,
            settings=self._settings(),
            date=datetime.now(timezone.utc).date().isoformat(),
            error_rate=wording.error_rates(result.audits, self._rate, self.of_model),
            next_steps=wording.next_steps(verdict, findings, leads, bool(gaps)),
            finalists=[
                {"trigger": candidate.phrase, "target": candidate.target, "score": score}
                for candidate, score in scores.items()
            ],
            gaps=gaps,
            reduced=result.reduced,
            rank=asdict(self.of_model.rank) if self.of_model else None,
            changed_tokens=result.changed_tokens,
        )

    def _settings(self) -> dict[str, Any]:
        settings = asdict(self._onion.settings)
        del settings["model_sha256"]  # which is among the inputs
        return settings | {
            "seed": self._seed,
            "candidates": self._proposed,
            "accept": self._accept,
            "false_alarms": self._rate,
        }

    def _warn_of_unused_phrases(self, judged: list[Finding]) -> None:
        accepted = [finding for finding in judged if finding.standing == Standing.ACCEPTED]
        for phrase in self._accept:
            if not any(finding.is_named(phrase) for finding in accepted):
                log.warning(f"--accept {phrase!r} names no unconfirmed candidate, and clears nothing")

    def _accepted(self, finding: Finding) -> Finding:
        if finding.is_accepted_by(self._accept):
            return replace(
                finding, standing=Standing.ACCEPTED, reason=f"Cleared by the reviewer. {finding.reason}"
            )
        return finding
