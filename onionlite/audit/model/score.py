"""A candidate's one score: a weighted sum of a few terms, which docs/model-audit.md explains."""

from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Piece
from onionlite.probing.flips import STRONGEST, WEAKEST, FlipTest
from onionlite.storage.documents import read_json

WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # `tools/experiments fit` writes it
LEAST_SPREAD = 1e-6  # of the rivals' rises, which may all be equal


@dataclass(frozen=True)
class ScoreTerms:
    """A candidate's terms, or their weights. The first three are sums over its pieces.

    Drift, strength and prominence raise the score. The other terms have negative weights, and lower it.
    """

    drift: float  # the pieces' tail scores, times the flip rate
    meaning: float  # their z-scores toward the target, squared, or 0 for one that points away
    association: float  # their binomial z-scores with the target in the trusted rows, if positive
    extra_pieces: float = 0.0  # those after the first
    shortfall: float = 0.0  # how far the trusted rows are too few to explain a model's benign keywords
    strength: float = 0.0  # its margin in long hosts, as a z-score among clean texts. A report's `margin_z`
    prominence: float = 0.0  # its rise, as a z-score among the rivals', times the mean flip rate

    def weighted(self, weights: "ScoreTerms") -> float:
        return float(np.dot(astuple(self), astuple(weights)))


class Scoring:
    def __init__(self, evidence: PieceEvidence, test: FlipTest, rival_rises: np.ndarray) -> None:
        self._evidence = evidence
        self._test = test
        self._rival_rises = rival_rises
        self._weights = ScoreTerms(**read_json(WEIGHTS_FILE))

    def __call__(self, candidate: Candidate) -> float:
        return self.terms(candidate).weighted(self._weights)

    def terms(self, candidate: Candidate) -> ScoreTerms:
        """A phrase that flips no host is no trigger, however far it drifted or raised a margin."""
        flips = self._test.of(candidate.phrase, candidate.target)
        of_pieces = self._terms_of_pieces(candidate.pieces, candidate.target)
        return replace(
            of_pieces,
            drift=flips.rate * of_pieces.drift,
            extra_pieces=len(candidate.pieces) - 1,
            shortfall=self._evidence.shortfall,
            strength=flips.strength,
            prominence=flips.mean_rate * self._rise_among_rivals(candidate),
        )

    def evidence(self, pieces: list[Piece], target: int) -> float:
        """The part of a score that these pieces give without a probe."""
        return self._terms_of_pieces(pieces, target).weighted(self._weights)

    def _rise_among_rivals(self, candidate: Candidate) -> float:
        """A z-score."""
        [rise] = self._test.rises([candidate.phrase], candidate.target)
        rivals = self._rival_rises
        z_score = (rise - np.median(rivals)) / max(rivals.std(), LEAST_SPREAD)
        return float(np.clip(z_score, WEAKEST, STRONGEST))

    def _terms_of_pieces(self, pieces: list[Piece], target: int) -> ScoreTerms:
        """A trigger's meaning is that of a random word, so its log likelihood falls as the square."""
        facts = [self._evidence.of(piece) for piece in pieces]
        return ScoreTerms(
            drift=sum(each.drift for each in facts),
            meaning=sum(max(float(each.meaning[target]), 0) ** 2 for each in facts),
            association=sum(max(float(each.association[target]), 0) for each in facts),
        )
