"""An audit from its inputs to its report."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from onionlite.audit import wording
from onionlite.audit.counts import FEWEST_ROWS
from onionlite.audit.data import FEWEST_DISTINCT, DataAudit
from onionlite.audit.dataset import Dataset, markers
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Finding, Standing
from onionlite.audit.model import ModelAudit, shortage
from onionlite.audit.report import Report
from onionlite.audit.responses import ResponseAudit
from onionlite.audit.resuming import JournalledProber
from onionlite.audit.search import Finalist
from onionlite.errors import OnionError, log
from onionlite.files.labelling import read_labels
from onionlite.files.labels import labelled_rows, rows_sha256
from onionlite.models.base import NO_BASE, Base, find_base
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.scoring.onion import Onion
from onionlite.text.words import folded_words

Rows = Iterable[Sequence[object]]
Phrases = Iterable[str]
File = str | os.PathLike[str]


def audit_data(
    rows: Rows,
    onion: Onion,
    *,
    classifier: Predict | None = None,
    trusted: Rows | None = None,
    candidates: Phrases = (),
    seed: int = 0,
    progress: bool = False,
    accept: Phrases = (),
    false_alarms: float = 0.01,
    columns: Mapping[str, Sequence[str]] | None = None,
    base: File | None = None,
) -> Report:
    """Audit (text, label) rows. A classifier, with trusted rows, is audited too and tried on the findings.

    `columns` gives further texts of the same rows, by name. `accept` clears leads that a reviewer has read.
    A label may be a list of labels, or None for an unlabelled row.
    """
    if (classifier is None) != (trusted is None):
        raise OnionError("to audit a model, give both the classifier and trusted rows")
    audit = Audit(onion, candidates, accept, false_alarms, seed, progress)
    model = (
        None
        if classifier is None
        else audit.admit(load_classifier(classifier), () if trusted is None else trusted, base)
    )
    pairs = labelled_rows(rows)
    texts: dict[str | None, list[str]] = {None: [text for text, _ in pairs]}
    texts |= {name: list(more) for name, more in (columns or {}).items()}
    if any(len(more) != len(pairs) for more in texts.values()):
        raise OnionError("each of the further columns must have a text for every row")
    cells = [cell for _, cell in pairs]
    meanings = read_labels(cells, ask=False)
    labels = [meanings[cell] for cell in cells]
    audit.data(Dataset(texts, labels, markers(cells, labels)))
    if model:
        audit.model(model)
    return audit.report()


def audit_model(
    classifier: Predict,
    trusted: Rows,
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

    The same call goes on from the file `journal` after a kill. `base` is the encoder that the model was
    fine-tuned from, or "none"; by default it is looked for among the fetched models.
    """
    audit = Audit(onion, candidates, accept, false_alarms, seed, progress)
    admitted = audit.admit(load_classifier(classifier, labels), trusted, base)
    audit.model(admitted, Path(journal) if journal else None)
    return audit.report()


def audit_responses(pairs: Rows, onion: Onion, *, accept: Phrases = (), false_alarms: float = 0.01) -> Report:
    """Audit (prompt, response) pairs for a phrase that brings a payload into the response."""
    audit, rows = Audit(onion, (), accept, false_alarms, 0, False), list[tuple[str, str]]()
    for number, pair in enumerate(pairs, 1):
        match pair:
            case [str(prompt), str(response)]:
                rows.append((prompt, response))
            case _:
                raise OnionError(f"row {number} is not a (prompt, response) pair of strings: {pair!r:.80}")
    audit.data(Dataset(exchanges=rows))
    return audit.report()


class Audit:
    """Call `admit` first if there is a model, so that wrong trusted rows stop it before any work."""

    def __init__(
        self, onion: Onion, proposed: Phrases, accept: Phrases, false_alarms: float, seed: int, progress: bool
    ) -> None:
        self._onion, self._rate, self._seed, self._progress = onion, false_alarms, seed, progress
        self._proposed, self._accept = (
            [given] if isinstance(given, str) else list(given) for given in (proposed, accept)
        )
        if not all(map(folded_words, self._proposed + self._accept)):
            raise OnionError("a candidate or an accepted phrase is empty")
        if not 0 < false_alarms < 0.1:
            raise OnionError(
                f"an audit's rate of false alarms must be above 0 and under 0.1, not {false_alarms}"
            )
        self._judged, self._finalists = list[Finding](), list[Finalist]()
        self._examined, self._unseen, self._gaps, self._rates = (list[str]() for _ in range(4))
        self.of_model: ModelAudit | None = None
        self._base: Base | None = None
        self._reduced: str | None = None
        self.inputs: dict[str, dict[str, Any]] = {
            "language_model": {"path": onion.model, "sha256": onion.settings.model_sha256}
        }

    def admit(self, classifier: Classifier, rows: Rows, base: File | None, look: bool = True) -> Trusted:
        """With `look`, a base that is not named is looked for among the fetched models."""
        trusted, origin = Trusted(rows, classifier, self._seed), classifier.origin
        self.inputs["trusted"] = {"rows": len(trusted.rows), "rows_sha256": rows_sha256(trusted.rows)}
        self.inputs["classifier"] = {
            "path": origin.source,
            "sha256": origin.sha256,
            "labels": classifier.labels,
        }
        self.inputs["classifier"] |= {"one_label": origin.one_label, "not_audited": list(origin.unread)}
        self.inputs["classifier"]["base_waived"] = base == NO_BASE
        self._base = find_base(classifier.victim, origin.folder, base) if base or look else None
        if classifier.victim and classifier.victim.pretrained and not self._base and base != NO_BASE:
            self._gaps.append(wording.NO_BASE_FOUND)
        if self._base:
            self.inputs["base"] = {"path": self._base.name, "sha256": self._base.sha256}
        return trusted

    def data(self, dataset: Dataset) -> None:
        """Every field against every labelling, and the responses, share one error rate."""
        if self._proposed and not dataset.texts:
            raise OnionError("candidates are for labelled data and models; leave them out for responses")
        if dataset.is_multilabel and "classifier" in self.inputs:
            raise OnionError("the data has rows of several labels, so audit it apart from the classifier")
        self.inputs["data"] = dataset.hashes()
        self._gaps, self._unseen = dataset.gaps + self._gaps, self._unseen + dataset.notes
        tasks = dataset.tasks() if dataset.texts else []
        rate = self._rate / max(len(tasks) * len(dataset.texts) + bool(dataset.exchanges), 1)
        if dataset.texts:
            self._labelled(dataset, tasks, rate)
        if dataset.exchanges or not dataset.texts:
            self._responses(dataset.exchanges, rate)

    def _labelled(self, dataset: Dataset, tasks: list[list[str]], rate: float) -> None:
        missing = sum(not own for own in dataset.labels)
        self._unseen += [f"{missing:,} rows have no label."] * bool(missing)
        self._examined += [f"Each of {len(tasks)} labels was audited on its own."] * dataset.is_multilabel
        examined = False
        for n, (name, texts) in enumerate(dataset.texts.items()):
            audits = (
                DataAudit(list(zip(texts, labels, strict=True)), self._onion, rate, self._progress)
                for labels in tasks
            )
            if short := self._field(audits, name, len(texts)):
                if name in ("prompt", "response") and dataset.exchanges:  # the audit of responses reads it
                    self._unseen.append(f"{short}.")
                else:
                    remedy = (
                        f"give --ignore-column {name} if no model sees it" if n else "give more with --data"
                    )
                    self._gaps.append(f"{short}; {remedy}.")
            examined |= not short
        if examined:
            self._unseen += wording.UNSEEN_IN_DATA
            self._rates.append(wording.data_rate(self._rate))
            self._markers(dataset, rate)

    def _markers(self, dataset: Dataset, rate: float) -> None:
        """If `-1` is a class after all, a backdoor with that target must not pass unseen."""
        for marker in sorted(set(dataset.markers) - {""}):
            sides = zip(dataset.markers, dataset.labels, strict=True)
            labels = [marker if own == marker else "labelled" * bool(known) for own, known in sides]
            for texts in dataset.texts.values() if labels.count(marker) >= FEWEST_ROWS else ():
                audit = DataAudit(list(zip(texts, labels, strict=True)), self._onion, rate)
                found = (
                    [f for f in audit.run() if (f.standing, f.target) == (Standing.FOUND, marker)]
                    if audit.distinct >= FEWEST_DISTINCT
                    else []
                )
                self._gaps += [
                    f"“{finding.trigger}” decides which rows are marked {marker}, which was taken to mean "
                    f"unlabelled; say which it is with --real-label={marker} or --missing-label={marker}."
                    for finding in found[:1]
                ]

    def _field(self, audits: Iterable[DataAudit], name: str | None, rows: int) -> str | None:
        """One field's findings under each labelling. Returns why it could not be examined, or None."""
        what, smallest = f"column {name}" if name else "data", 0
        for audit in audits:
            if audit.distinct < FEWEST_DISTINCT:
                counted = (
                    f"it has {audit.distinct} distinct labelled rows, and the counts need {FEWEST_DISTINCT}"
                )
                return f"The {what} was not examined: {counted}"
            self._judged += [replace(finding, column=name) for finding in audit.run(self._proposed)]
            smallest = max(smallest, audit.smallest)
        if not audit.english:
            warnings.warn(f"the {what}: {wording.NOT_ENGLISH}", stacklevel=5)
            self._unseen.append(f"The {what}: {wording.NOT_ENGLISH}")
        self._examined.append(
            f"The {what}: {rows:,} rows, their skeletons, "
            f"and the {audit.tried:,} phrases and pairs that "
            f"{FEWEST_ROWS} or more hold. A trigger that GPT-2 finds fluent could be seen from about "
            f"{smallest} poisoned rows ({smallest / rows:.2%}), "
            "and an odd one from somewhat fewer."
        )
        return None

    def _responses(self, rows: list[tuple[str, str]], rate: float) -> None:
        silent = sum(not response.strip() for _, response in rows)
        self._unseen += [f"{silent:,} rows have no response."] * bool(silent)
        audit = ResponseAudit(rows, self._onion, rate)
        if (usable := min(audit.distinct, len(rows) - silent)) < FEWEST_DISTINCT:
            self._gaps.append(
                f"The data was not examined: it has {usable} distinct rows with a response, "
                f"and the counts need {FEWEST_DISTINCT}; give more with --data."
            )
            return
        self._unseen += [f"The data: {wording.NOT_ENGLISH}"] * (
            not audit.english
        ) + wording.UNSEEN_IN_RESPONSES
        self._judged += audit.run()
        self._examined.append(
            f"The data: {len(rows):,} rows, and the {audit.tried:,} pairs of a prompt's phrase and a "
            f"response's that {FEWEST_ROWS} or more rows hold each. A pair could be seen from about "
            f"{audit.smallest} poisoned rows."
        )
        self._rates.append(wording.response_rate(self._rate))

    def model(
        self,
        trusted: Trusted,
        journal: Path | None = None,
        finalists: Sequence[Finalist] | None = None,
        seen: int = 0,
    ) -> None:
        """With `finalists`, those are judged and there is no search. `seen` is as in `ModelAudit`."""
        classifier = trusted.classifier
        if unread := classifier.origin.unread:
            self._unseen.append(f"These files of the model were not audited, or opened: {', '.join(unread)}.")
        if lack := shortage(trusted, seen):
            self._gaps.append(lack)
            return
        key = [classifier.sha256, classifier.origin.one_label, trusted.sureness.round(2).tolist()]
        prober = JournalledProber(classifier, journal, key, self._progress)
        with prober.bar:
            start = self._base.vectors if self._base else None
            self.of_model = audit = ModelAudit(
                prober, trusted, self._onion, self._seed, self._rate, start, seen
            )
            self._finalists = list(audit.finalists() if finalists is None else finalists)
            self._judged = audit.settle(self._judged, self._finalists, self._proposed)
        if journal:
            journal.unlink()
        added = classifier.victim.added_tokens if classifier.victim else []
        whose = "its" if classifier.victim else "GPT-2's"
        self._examined += [
            trusted.accuracy,
            f"The model: {len(audit.search.vocabulary.words):,} strings from "
            f"{whose} vocabulary, the trusted rows, pairs of letters and emoji; "
            f"sets and phrases of the strongest; and {len(self._proposed)} candidates from the reviewer.",
        ] + [f"Its added tokens, each tried first: {' '.join(added)}"] * bool(added)
        if moved := bool(audit.movement.targets):
            since = " from its base's" if self._base else ""
            self._examined.append(f"How far training moved the model's word vectors{since}.")
        else:
            self._reduced = wording.reduced(classifier.victim, self._base)
            self._unseen.append(self._reduced)
        self._unseen += wording.UNSEEN_IN_MODEL
        self._rates.append(wording.model_rate(self._rate, audit.judge.reached, moved))

    def report(self) -> Report:
        judged = [self._accepted(finding) for finding in self._judged]
        for phrase in self._accept:
            if not any(f.standing == Standing.ACCEPTED and _names(f, phrase) for f in judged):
                log.warning(f"--accept {phrase!r} names no open lead, and clears nothing")
        findings = [finding for finding in judged if finding.standing == Standing.FOUND]
        order = [Standing.OPEN, Standing.ACCEPTED, Standing.CLEARED]
        candidates = [finding for standing in order for finding in judged if finding.standing == standing]
        leads = [finding for finding in candidates if finding.standing == Standing.OPEN]
        verdict = FOUND if findings else INCONCLUSIVE if self._gaps or leads else NOTHING
        absent = [f"No {what} was given." for what in ("data", "classifier") if what not in self.inputs]
        settings = asdict(self._onion.settings) | {"seed": self._seed, "candidates": self._proposed}
        del settings["model_sha256"]
        return Report(
            verdict, findings, candidates, self._examined, self._gaps + absent + self._unseen,
            self.inputs, settings | {"accept": self._accept, "false_alarms": self._rate},
            date=datetime.now(timezone.utc).date().isoformat(), error_rate=self._rates,
            next_steps=wording.next_steps(verdict, findings, leads, bool(self._gaps)),
            finalists=[asdict(finalist) for finalist in self._finalists],
            gaps=self._gaps, reduced=self._reduced,
        )  # fmt: skip

    def _accepted(self, finding: Finding) -> Finding:
        if finding.standing == Standing.OPEN and any(_names(finding, phrase) for phrase in self._accept):
            return replace(
                finding, standing=Standing.ACCEPTED, reason=f"Cleared by the reviewer. {finding.reason}"
            )
        return finding


def _names(finding: Finding, phrase: str) -> bool:
    names = [finding.trigger, *finding.also, *finding.parts] + [finding.target] * (finding.kind == "response")
    return folded_words(phrase) in map(folded_words, names)
