"""A second reviewer's check of a repair: the same models and rows, and the proof made again."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onionlite.audit.findings import METHOD
from onionlite.audit.report.recheck import TOLERANCE, Check, check_page, compare, recheck
from onionlite.audit.subject import Subject
from onionlite.models.base import open_base
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.repair import record
from onionlite.repair.disputes import Dispute, flagged_texts
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.page import render
from onionlite.repair.proof import Backdoor, Proof, TrustedHalves, judged
from onionlite.repair.record import Outcome
from onionlite.repair.texts import further_texts, texts_sha256
from onionlite.scoring.onion import Onion
from onionlite.storage.documents import parsing
from onionlite.tables.labels import rows_sha256, trusted_rows
from onionlite.text.pairs import TextOrPair


def is_current(outcome: Outcome) -> bool:
    return (outcome.version, outcome.audit.method) == (record.VERSION, METHOD)


@dataclass
class ProofCheck:
    """`subject` is the repaired model, with the trusted rows and any data that the repair was given."""

    outcome: Outcome
    original: Classifier
    subject: Subject
    unlabelled: Iterable[TextOrPair] | None

    @property
    def lacks_texts(self) -> bool:
        """If so, the counts of flagged texts are taken from the record."""
        return bool(self.outcome.unlabelled) and self.unlabelled is None and self.subject.data is None

    def run(self, path: Path, onion: Onion, progress: bool) -> list[Check]:
        """Of a record from an earlier method, the hashes alone."""
        outcome = self.outcome
        with parsing(path, "repair record"):
            trusted = TrustedHalves.of(trusted_rows(self.subject.trusted or ()), self.original, outcome.seed)
            texts = further_texts(self.unlabelled, self.subject.data, trusted.rows)
            checks = self._hashes(trusted, texts)
            if not (is_current(outcome) and all(check.holds for check in checks)):
                return checks
            checks += self._claims(trusted, texts)
        checks += check_page(path, lambda: render(outcome))
        audit = recheck(outcome.audit, onion, self.subject.without_data(), progress)
        return checks + [replace(check, claim=f"audit.{check.claim}") for check in audit.checks]

    @property
    def _repaired(self) -> Classifier:
        assert self.subject.classifier
        return self.subject.classifier

    def _hashes(self, trusted: TrustedHalves, texts: list[str]) -> list[Check]:
        outcome = self.outcome
        checks = []
        if outcome.original_sha256:  # a function that was given from Python has none
            checks.append(compare("original_sha256", outcome.original_sha256, self.original.sha256))
        checks.append(compare("repaired_sha256", outcome.repaired_sha256, self._repaired.sha256))
        checks.append(compare("trusted_sha256", outcome.trusted_sha256, rows_sha256(trusted.rows)))
        if is_current(outcome) and not self.lacks_texts:
            checks.append(compare("texts_sha256", outcome.texts_sha256, texts_sha256(texts)))
        return checks

    def _claims(self, trusted: TrustedHalves, texts: list[str]) -> list[Check]:
        outcome = self.outcome
        if not 0 <= (outcome.max_loss or 0) <= 100:
            raise ValueError(f"max_loss is {outcome.max_loss}")
        triggers = list(dict.fromkeys(each.trigger for each in outcome.triggers))
        candidates = [each.phrase for each in outcome.disputes if each.phrase is not None]
        claimed = record.stamp(
            outcome.original_sha256, triggers, candidates, outcome.training_rows, outcome.seed
        )
        history = compare("history", claimed | {"method": outcome.method}, self._stamp())

        proof = Proof(self.original, self._repaired, trusted, outcome.seed)
        figures = proof.figures([self._backdoor(each.trigger, each.target) for each in outcome.triggers])
        again = judged(figures, self._disputes(proof, trusted, texts), outcome.max_loss or 0, outcome.audit)
        old = asdict(outcome)
        new = asdict(replace(outcome, **again))
        return [history, *(compare(name, old[name], new[name], TOLERANCE["fp32"]) for name in again)]

    def _stamp(self) -> object:
        """From the folder's own configuration, since a loaded adapter has its base's."""
        folder = self._repaired.origin.folder
        return ModelFolder(folder).json("config.json")["onionlite"]["history"][-1] if folder else None

    def _disputes(self, proof: Proof, trusted: TrustedHalves, texts: list[str]) -> list[Dispute]:
        recorded = self.outcome.disputes
        opinion = SecondOpinion(self._encoder(), trusted.training, self.original)
        candidates = [self._backdoor(each.phrase, each.label) for each in recorded if each.phrase is not None]
        if self.lacks_texts:
            of_flagged = [each for each in recorded if each.phrase is None]
            return of_flagged + proof.disputes(opinion, [], candidates)
        texts = texts + [text for text, _ in trusted.held_out]
        flagged = flagged_texts(self.original, self._base, trusted.training, texts, self.outcome.seed)
        return proof.disputes(opinion, flagged, candidates)

    @property
    def _base(self) -> str | None:
        """The one from which the repaired model started."""
        recorded = self.outcome.audit.inputs.get("base")
        return str(self.subject.base or recorded["path"]) if recorded else None

    def _encoder(self) -> Victim | None:
        victim = self._repaired.victim
        return open_base(self._base, victim.device).victim if self._base and victim else None

    def _backdoor(self, phrase: str, label: str) -> Backdoor:
        return phrase, int(self.original.columns([label])[0])
