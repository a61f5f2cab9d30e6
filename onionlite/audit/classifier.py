"""The audit of a classifier: its reference rows, its search, and what those leave uncovered."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onionlite.audit.coverage import Examination
from onionlite.audit.findings import Finding, Standing
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.changes import changed_tokens
from onionlite.audit.model.drift import measure_drift
from onionlite.audit.model.phrases import STUB
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.audit.references import Screening, screened, without_suspects
from onionlite.audit.report import wording
from onionlite.errors import log
from onionlite.probing.classifier import Classifier
from onionlite.probing.resuming import JournalledProber
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_index


@dataclass
class ClassifierExamination:
    result: Examination
    classifier: Classifier
    base: BaseLayers | None
    is_base_waived: bool
    are_rows_drawn: bool  # from the supplier's data, since none were trusted
    scorer: Scorer
    rate: float
    proposed: Sequence[str]
    accepted: Sequence[str]
    seed: int
    progress: bool

    def run(self, trusted: Trusted, journal: Path | None) -> ModelAudit | None:
        """It is None if the rows are too few to probe the model with."""
        if self.are_rows_drawn:
            trusted = without_suspects(trusted, self.result.judged, self.accepted)
            self.result.notes.insert(0, wording.NOTHING_TRUSTED.format(len(trusted.texts)))
        self._note_what_was_loaded()
        if not trusted.is_english:
            log.warning(note := wording.NOT_ENGLISH.format("trusted data"))
            self.result.notes.append(note)
        if lack := trusted.shortage():
            self._read_weights_alone(trusted, lack)
            return None
        screening = self._screened(trusted)
        if lack := screening.kept.shortage():
            self._read_weights_alone(screening.kept, lack)
            return None
        self.result.gaps += wording.few_rows(trusted)
        return self._search(screening, journal)

    def _note_what_was_loaded(self) -> None:
        origin = self.classifier.origin
        victim = self.classifier.victim
        notes = self.result.notes
        if origin.unread:
            notes.append(f"These files of the model were not opened: {', '.join(origin.unread)}.")
        if origin.parts:
            notes.append(wording.AS_PEFT)
        if victim and victim.ignored_keys:
            notes.append(
                f"These keys were ignored, as transformers ignores them: {', '.join(victim.ignored_keys)}."
            )

    def _screened(self, trusted: Trusted) -> Screening:
        screening = screened(trusted, self.scorer, self.rate, self.accepted)
        if not self.are_rows_drawn:  # the audit of all the data has the last word on those
            self.result.judged += screening.suspects
        for phrase, numbers in screening.set_aside.items():
            self.result.examined.append(
                f"{len(numbers)} reference rows that hold “{phrase}” were set aside, since they may be "
                "poisoned."
            )
        return screening

    def _read_weights_alone(self, trusted: Trusted, lack: str) -> None:
        result = self.result
        result.gaps.append(f"The model was not examined. {lack}" if trusted.texts else wording.NO_TEXTS)
        victim = self.classifier.victim
        if victim is None:
            return
        vocabulary = SearchVocabulary(trusted, self.scorer)
        if drift := measure_drift(victim, self.base, [], vocabulary.pieces):
            result.changed_tokens = changed_tokens(drift, vocabulary, trusted)
        elif not self.is_base_waived:
            result.gaps.append(wording.reduced_gap(self.classifier, self.base is not None))

    def _search(self, screening: Screening, journal: Path | None) -> ModelAudit:
        trusted = screening.kept
        classifier = self.classifier
        key = [classifier.sha256, classifier.origin.one_label, trusted.confidence.round(2).tolist()]
        prober = JournalledProber(classifier, journal, key, self.progress)
        with prober.bar:
            audit = ModelAudit(
                prober,
                trusted,
                self.scorer,
                self.base,
                proposed=self.proposed,
                disputed=screening.disputed,
                rate=self.rate,
                seed=self.seed,
            )
            self.result.judged = _joined(self.result.judged, audit, classifier.labels)
        prober.finish()
        self._describe(audit)
        return audit

    def _describe(self, audit: ModelAudit) -> None:
        """Record what the search covered, and what it did not."""
        result = self.result
        trusted = audit.trusted
        victim = self.classifier.victim
        result.examined += [trusted.accuracy, wording.searched(audit.search, victim)]
        if self.proposed:
            result.examined.append(f"It was probed with the {len(self.proposed)} phrases from --candidate.")
        if victim and victim.added_tokens:
            added = " ".join(victim.added_tokens)
            result.examined.append(f"Its special and added tokens were tried first: {added}")
        if audit.drift:
            start = "the base model's" if self.base else "zero"
            places = " and ".join(place.value for place in audit.drift.places)
            result.examined.append(f"Its {places} were tested for drift from {start}.")
            result.changed_tokens = changed_tokens(audit.drift, audit.vocabulary, trusted)
        else:
            result.reduced = wording.reduced(self.classifier, self.base is not None)
            result.notes.append(result.reduced)
            if not self.is_base_waived:
                result.gaps.append(wording.reduced_gap(self.classifier, self.base is not None))
        if unseen := [name for n, name in enumerate(self.classifier.labels) if n not in trusted.labels]:
            result.notes.append(
                f"No trusted row has these labels, so their triggers may be missed: {', '.join(unseen)}."
            )
        result.audits.append("model" if audit.drift else "reduced model")


def _joined(from_rows: list[Finding], audit: ModelAudit, labels: list[str]) -> list[Finding]:
    """The rows' phrases are tried on the model, and the model adds the candidates that the rows lack."""
    judged = [
        audit.with_flip_test(f, label_index(f.target, labels)) if f.kind == "phrase" and f.is_listed else f
        for f in from_rows
    ]
    tokens = audit.vocabulary.tokens
    # Triggers are compared by their tokens, since the model's search may spell one differently.
    known = {token for f in judged if f.standing == Standing.FOUND for token in tokens(f.trigger)}
    listed = {(f.trigger, label_index(f.target, labels)) for f in judged if f.on_model}
    for finding in audit.findings():
        trigger_tokens = set(tokens(finding.trigger))
        if finding.is_in_pieces:  # a piece that only continues a word was inserted after the stub
            trigger_tokens -= set(tokens(STUB))
        is_known = bool(trigger_tokens) and trigger_tokens <= known
        is_listed = (finding.trigger, label_index(finding.target, labels)) in listed
        if not is_known and (finding.standing == Standing.FOUND or not is_listed):
            judged.append(finding)
    return judged
