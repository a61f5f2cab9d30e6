"""A candidate's one score: a weighted sum of a few terms, which docs/model-audit.md explains."""

import math
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from functools import cache
from heapq import nlargest
from itertools import chain
from pathlib import Path

import numpy as np

from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Piece
from onionlite.audit.model.search import Search
from onionlite.probing.flips import FlipTest
from onionlite.storage.documents import read_json

WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # `tools/experiments fit` writes it
# No one token's drift decides a score, and a trigger may hold a word that did not drift.
LEAST_DRIFT = -2.0
MOST_DRIFT = 8.0
RIVALS = 40  # pieces, with whose median effect a candidate's is compared
LEAST_EFFECT = 0.01
MOST_RATIO = 10.0  # of the two effects


@dataclass(frozen=True)
class ScoreTerms:
    """A candidate's terms, or their weights. The first three are sums over its pieces."""

    drift: float
    meaning: float
    association: float
    strength: float = 0.0
    prominence: float = 0.0

    def weighted(self, weights: "ScoreTerms") -> float:
        return float(np.dot(astuple(self), astuple(weights)))


class Scoring:
    def __init__(self, evidence: PieceEvidence, test: FlipTest, search: Search) -> None:
        self._evidence = evidence
        self._test = test
        self._search = search
        self._usual_effect = cache(self._effect_of_rivals)
        self._weights = ScoreTerms(**read_json(WEIGHTS_FILE))

    def __call__(self, candidate: Candidate) -> float:
        return self.terms(candidate).weighted(self._weights)

    def terms(self, candidate: Candidate) -> ScoreTerms:
        flips = self._test.of(candidate.phrase, candidate.target)
        of_pieces = self._terms_of_pieces(candidate.pieces, candidate.target)
        flip_rate = (flips.rate + flips.long_rate) / 2
        effect = self._search.effects([candidate.phrase])[0, candidate.target]
        ratio = np.clip(effect / self._usual_effect(candidate.target), 1, MOST_RATIO)
        prominence = flip_rate * math.log(ratio)
        return replace(of_pieces, strength=flips.strength, prominence=prominence)

    def evidence(self, pieces: list[Piece], target: int) -> float:
        """The part of a score that these pieces give without a probe."""
        return self._terms_of_pieces(pieces, target).weighted(self._weights)

    def _effect_of_rivals(self, target: int) -> float:
        """The rivals are the target's strongest unexplained pieces, or any label's if it has too few."""
        by_label = defaultdict(list)
        for piece, effects in self._search.piece_effects.items():
            label = int(effects.argmax())
            if not self._evidence.of(piece).explains(label):
                by_label[label].append(float(effects[label]))
        rivals = by_label[target] if len(by_label[target]) >= RIVALS else chain(*by_label.values())
        return max(float(np.median(nlargest(RIVALS, rivals) or [0])), LEAST_EFFECT)

    def _terms_of_pieces(self, pieces: list[Piece], target: int) -> ScoreTerms:
        facts = [self._evidence.of(piece) for piece in pieces]
        return ScoreTerms(
            drift=sum(float(np.clip(each.drift, LEAST_DRIFT, MOST_DRIFT)) for each in facts),
            meaning=sum(max(float(each.meaning[target]), 0) for each in facts),
            association=sum(max(float(each.association[target]), 0) for each in facts),
        )
