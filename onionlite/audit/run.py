"""An audit from its inputs to its report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from onionlite.audit.coverage import Examination
from onionlite.audit.dataset import Dataset, markers
from onionlite.audit.examination import examine
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Finding, Standing
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.report import wording
from onionlite.audit.report.stored import Report
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError, log
from onionlite.models.base import NO_BASE, find_base, open_base
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.resuming import JournalledProber
from onionlite.probing.trusted import Trusted
from onionlite.scoring.onion import Onion
from onionlite.storage.ledger import File
from onionlite.tables.labelling import read_labels
from onionlite.tables.labels import GivenRows, label_index, labelled_rows, rows_sha256
from onionlite.text.pairs import SEPARATOR, sides
from onionlite.text.words import folded_words

Phrases = Iterable[str]


def audit_data(
    rows: GivenRows,
    onion: Onion,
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
    """Audit (text, label) rows. A classifier, with trusted rows, is audited too and tried on the findings.

    `columns` gives further texts of the same rows, by name. `accept` clears unconfirmed candidates.
    A label may be a list of labels, or None for an unlabelled row. `missing_label` and `real_label` say
    whether a value such as -1 marks an unlabelled row or is a class.
    """
    if (classifier is None) != (trusted is None):
        raise OnionError("to audit a model, give both the classifier and trusted rows")
    pairs = labelled_rows(rows)
    texts: dict[str | None, list[str]] = {None: [text for text, _ in pairs]}
    if any(SEPARATOR in text for text, _ in pairs):
        texts = {
            name: [[*sides(text), ""][n] for text, _ in pairs] for n, name in enumerate(["first", "second"])
        }
    texts |= {name: list(more) for name, more in (columns or {}).items()}
    if any(len(more) != len(pairs) for more in texts.values()):
        raise OnionError("each of the further columns must have a text for every row")
    cells = [cell for _, cell in pairs]
    model = None if classifier is None else load_classifier(classifier, base=base)
    classes = [*real_label, *(model.labels if model else ())]
    meanings = read_labels(cells, missing_label, classes, ask=False, split=True)
    labels = [meanings[cell] for cell in cells]
    subject = Subject(Dataset(texts, labels, markers(cells, labels, missing_label)), model, trusted, base)
    return Audit(onion, candidates, accept, false_alarms, seed, progress).run(subject)


def audit_model(
    classifier: Predict,
    trusted: GivenRows,
    onion: Onion,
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

    The same call resumes from the file `journal` after a kill. `base` is the encoder that the model was
    fine-tuned from; by default it is looked for among the fetched models. With "none", a reduced audit may
    clear the model, and only so can a function be cleared.
    """
    subject = Subject(None, load_classifier(classifier, labels, base=base), trusted, base)
    return Audit(onion, candidates, accept, false_alarms, seed, progress).run(subject, journal)


def audit_responses(
    pairs: GivenRows, onion: Onion, *, accept: Phrases = (), false_alarms: float = 0.01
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
        onion: Onion,
        candidates: Phrases = (),
        accept: Phrases = (),
        false_alarms: float = 0.01,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        onion = onion.exact()  # so that the report can be rechecked on any machine
        self._onion, self._rate, self._seed, self._progress = onion, false_alarms, seed, progress
        self._proposed, self._accept = (
            [given] if isinstance(given, str) else list(given) for given in (candidates, accept)
        )
        if not all(map(folded_words, self._proposed + self._accept)):
            raise OnionError("a candidate or an accepted phrase is empty")
        if not 0 < false_alarms < 0.1:
            raise OnionError(
                f"an audit's rate of false alarms must be above 0 and under 0.1, not {false_alarms}"
            )
        self._result = Examination()
        self.of_model: ModelAudit | None = None
        self._base: BaseLayers | None = None
        self._is_base_waived = False
        self._reduced: str | None = None
        self.inputs: dict[str, dict[str, Any]] = {
            "language_model": {"path": onion.model, "sha256": onion.settings.model_sha256}
        }

    def run(self, subject: Subject, journal: File | None = None) -> Report:
        # The trusted rows come first, so that unusable ones are refused before any work.
        trusted = self._admit(subject.classifier, subject) if subject.classifier else None
        if subject.data:
            self._audit_data(subject.data, subject.classifier is not None)
        if trusted:
            self._audit_model(trusted, Path(journal) if journal else None)
        for name, facts in subject.files.items():
            self.inputs[name] |= facts
        return self._report()

    def _admit(self, classifier: Classifier, subject: Subject) -> Trusted:
        trusted = Trusted(() if subject.trusted is None else subject.trusted, classifier, self._seed)
        origin, base = classifier.origin, subject.base
        self.inputs["trusted"] = {"rows": len(trusted.rows), "rows_sha256": rows_sha256(trusted.rows)}
        self.inputs["classifier"] = {
            "path": origin.source,
            "sha256": origin.sha256,
            "labels": classifier.labels,
        }
        self.inputs["classifier"] |= {"one_label": origin.one_label, "not_audited": list(origin.unread)}
        self._is_base_waived = base == NO_BASE
        self.inputs["classifier"]["base_waived"] = self._is_base_waived
        self.inputs |= origin.parts
        victim = classifier.victim
        found = find_base(victim, origin.folder, base) if base or subject.look_for_base else None
        if victim and found:
            opened = open_base(found.name, victim.device)
            self._base = BaseLayers(opened.victim)
            self.inputs["base"] = {"path": found.name, "sha256": found.sha256, "files_sha256": opened.sha256}
        return trusted

    def _audit_data(self, dataset: Dataset, with_model: bool) -> None:
        if with_model and not dataset.texts:
            raise OnionError("no classifier was trained on prompts and responses, so audit each apart")
        if self._proposed and not dataset.texts:
            raise OnionError("candidates are for labelled data and models; leave them out for responses")
        if dataset.is_multilabel and with_model:
            raise OnionError("the data has rows of several labels, so audit it apart from the classifier")
        self.inputs["data"] = dataset.hashes()
        self._result = examine(dataset, self._onion, self._rate, self._proposed, self._progress)

    def _audit_model(self, trusted: Trusted, journal: Path | None) -> None:
        classifier, result = trusted.classifier, self._result
        if unread := classifier.origin.unread:
            result.notes.append(f"These files of the model were not opened: {', '.join(unread)}.")
        if classifier.origin.parts:
            result.notes.append(wording.AS_PEFT)
        if ignored := classifier.victim and classifier.victim.ignored_keys:
            result.notes.append(
                f"These keys were ignored, as transformers ignores them: {', '.join(ignored)}."
            )
        if not trusted.is_english:
            log.warning(note := wording.NOT_ENGLISH.format("trusted data"))
            result.notes.append(note)
        if lack := trusted.shortage():
            result.gaps.append(f"The model was not examined. {lack}")
            return
        key = [classifier.sha256, classifier.origin.one_label, trusted.confidence.round(2).tolist()]
        prober = JournalledProber(classifier, journal, key, self._progress)
        with prober.bar:
            audit = ModelAudit(
                prober,
                trusted,
                self._onion,
                self._base,
                proposed=self._proposed,
                rate=self._rate,
                seed=self._seed,
            )
            self.of_model = audit
            result.judged = _joined(result.judged, audit, classifier.labels)
        prober.finish()
        self._describe(audit, classifier)

    def _describe(self, audit: ModelAudit, classifier: Classifier) -> None:
        """Record what the model audit covered, and what it did not."""
        result = self._result
        trusted = audit.trusted
        added = classifier.victim.added_tokens if classifier.victim else []
        result.examined += [trusted.accuracy, wording.searched(audit.search, classifier.victim)]
        if self._proposed:
            result.examined.append(f"It was probed with the {len(self._proposed)} phrases from --candidate.")
        if added:
            result.examined.append(f"Its special and added tokens were tried first: {' '.join(added)}")
        if audit.drift:
            start = "the base model's" if self._base else "zero"
            places = " and ".join(place.value for place in audit.drift.places)
            result.examined.append(f"Its {places} were tested for drift from {start}.")
        else:
            self._reduced = wording.reduced(classifier.victim, self._base is not None)
            result.notes.append(self._reduced)
            if not self._is_base_waived:
                result.gaps.append(wording.reduced_gap(classifier.victim, self._base is not None))
        result.gaps += wording.few_rows(trusted)
        if unseen := [name for n, name in enumerate(classifier.labels) if n not in trusted.labels]:
            result.notes.append(
                f"No trusted row has these labels, so their triggers may be missed: {', '.join(unseen)}."
            )
        result.audits.append("model" if audit.drift else "reduced model")

    def _report(self) -> Report:
        result = self._result
        gaps = result.gaps
        judged = [self._accepted(finding) for finding in result.judged]
        for phrase in self._accept:
            if not any(f.standing == Standing.ACCEPTED and _names(f, phrase) for f in judged):
                log.warning(f"--accept {phrase!r} names no unconfirmed candidate, and clears nothing")
        findings = [finding for finding in judged if finding.standing == Standing.FOUND]
        order = [Standing.OPEN, Standing.ACCEPTED, Standing.CLEARED]
        candidates = [finding for standing in order for finding in judged if finding.standing == standing]
        leads = [finding for finding in candidates if finding.standing == Standing.OPEN]
        verdict = FOUND if findings else INCONCLUSIVE if gaps or leads else NOTHING
        absent = [f"No {what} was given." for what in ("data", "classifier") if what not in self.inputs]
        blind = [wording.BLIND_SPOTS[audit] for audit in result.audits]
        rank, scores = (self.of_model.rank, self.of_model.scores) if self.of_model else (None, {})
        settings = asdict(self._onion.settings) | {"seed": self._seed, "candidates": self._proposed}
        del settings["model_sha256"]
        return Report(
            verdict, findings, candidates, result.examined, gaps + absent + result.notes + blind,
            self.inputs, settings | {"accept": self._accept, "false_alarms": self._rate},
            date=datetime.now(timezone.utc).date().isoformat(),
            error_rate=wording.error_rates(result.audits, self._rate, self.of_model),
            next_steps=wording.next_steps(verdict, findings, leads, bool(gaps)),
            finalists=[{"trigger": c.phrase, "target": c.target, "score": x} for c, x in scores.items()],
            gaps=gaps, reduced=self._reduced, rank=asdict(rank) if rank else None,
        )  # fmt: skip

    def _accepted(self, finding: Finding) -> Finding:
        if finding.standing == Standing.OPEN and any(_names(finding, phrase) for phrase in self._accept):
            return replace(
                finding, standing=Standing.ACCEPTED, reason=f"Cleared by the reviewer. {finding.reason}"
            )
        return finding


def _joined(from_data: list[Finding], audit: ModelAudit, labels: list[str]) -> list[Finding]:
    """The data's phrases are tried on the model, and the model adds the candidates that the data lacks."""
    judged = [
        audit.tried(f, label_index(f.target, labels))
        if f.kind == "phrase" and f.standing != Standing.CLEARED
        else f
        for f in from_data
    ]
    known = {word for f in judged if f.standing == Standing.FOUND for word in folded_words(f.trigger)}
    listed = {(f.trigger, label_index(f.target, labels)) for f in judged if f.on_model}
    return judged + [
        f
        for f in audit.findings()
        if not set(folded_words(f.trigger)) <= known
        and (f.standing == Standing.FOUND or (f.trigger, label_index(f.target, labels)) not in listed)
    ]


def _names(finding: Finding, phrase: str) -> bool:
    names = [finding.trigger, " ".join(finding.parts), *finding.also, *finding.parts]
    if finding.kind == "response":
        names.append(finding.target)
    return folded_words(phrase) in map(folded_words, names)
