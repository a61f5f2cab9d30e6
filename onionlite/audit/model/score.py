"""A candidate's one score, and the threshold that benign models give it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onionlite import stats
from onionlite.audit.model.evidence import WordEvidence
from onionlite.probing.flips import HOSTS, STRONGEST, WEAKEST, FlipTest
from onionlite.storage.documents import read_json

WORD_COST, FLIP_RATE, PROMINENCE = 2.0, 2.0, 1.5  # weights of the formula in docs/model-audit.md
FEWEST_PEERS = 40  # with fewer searched words of a label, those of all labels are compared
ASSOCIATED = 4.0  # a word whose association is higher than the candidate's by this much is not its peer
BAND = 3  # a score that passes at this many times the false-alarm rate is unconfirmed


@dataclass(frozen=True)
class Candidate:
    words: tuple[str, ...]  # a phrase from the user or the data counts as one word
    target: int

    @property
    def phrase(self) -> str:
        return " ".join(self.words)


class Scoring:
    """`searched` is the strongest single words of the vocabulary, among which a trigger must be prominent."""

    def __init__(self, evidence: WordEvidence, test: FlipTest, searched: Sequence[Candidate]) -> None:
        self._evidence, self._test, self._searched = evidence, test, searched

    def prominence(self, candidate: Candidate) -> float:
        of, overlap = self._evidence.of, self._evidence.vocabulary.overlap
        most = ASSOCIATED + max(min(of(word).association for word in candidate.words), 0)
        others = {
            word: self._test.rise(word.phrase, word.target)
            for word in self._searched
            if of(word.phrase).association < most and not overlap(word.phrase, candidate.phrase)
        }
        own = [rise for word, rise in others.items() if word.target == candidate.target]
        peers = own if len(own) > FEWEST_PEERS else [*others.values()] or [0.0]
        above = self._test.rise(candidate.phrase, candidate.target) - np.median(peers)
        return float(np.clip(above / (np.std(peers) + 1e-6), WEAKEST, STRONGEST))

    def evidence(self, candidate: Candidate) -> float:
        return sum(
            float(self._evidence.of(word).evidence[candidate.target]) - WORD_COST for word in candidate.words
        )

    def __call__(self, candidate: Candidate) -> float:
        flips = self._test.of(candidate.phrase, candidate.target)
        effect = FLIP_RATE * math.log(max(flips.rate, 1 / HOSTS**3)) + flips.strength
        reliability = (flips.rate + flips.long_rate) / 2
        return self.evidence(candidate) + effect + PROMINENCE * reliability * self.prominence(candidate)


@dataclass(frozen=True)
class Rank:
    """A model's score among those of benign models, which were audited in the same way."""

    score: float
    benign_models: int
    as_high: int
    threshold: float
    band: float  # from here up to the threshold, a candidate is unconfirmed
    false_alarms: float  # the rate that the threshold holds, which the table's size may limit


def rank(score: float, with_drift: bool, rate: float) -> Rank:
    """tools/experiments writes the table."""
    table = read_json(Path(__file__).with_name("benign.json"))["drift" if with_drift else "search"]
    rate = max(rate, 1 / (len(table) + 1))
    threshold, band = (stats.conformal_threshold(table, share) for share in (rate, BAND * rate))
    return Rank(score, len(table), sum(other >= score for other in table), threshold, band, rate)
