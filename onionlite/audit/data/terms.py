"""The terms of a phrase's score, which docs/data-audit.md explains."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from onionlite import stats
from onionlite.audit.data.context import LEAST_SPREAD, MOST_ROWS, Context, Group
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus
from onionlite.audit.data.phrases import DataCandidate
from onionlite.audit.data.score import INSERTED_SUSPICION, Detector, Terms
from onionlite.audit.data.vectors import WordVectors

PEERS = 150  # the strongest phrases, nearly all of which are benign
NEAREST_PEERS = 60  # those of similar frequency, which form a candidate's null distribution
USUAL_PLACE = 30  # of the peer whose evidence counts as usual
MOST_LEAD = 2.0
LEAST_CONTRADICTION = -3.0
MOST_CONTRADICTION = 8.0
FLIPPED_RANK = 0.5  # the mean percentile of label-flipped rows among the rows of other labels
BENIGN_RANK = 0.75  # what is assumed of benign phrases if the data has none
INSERTED_MISFIT = 0.7  # the median of an inserted word
MARGIN = 1.0  # which such a word needs to pass reliably, since its terms vary
RELABELLING_A_ROW = 0.02  # the evidence of relabelling that each row of a trigger should give at least


class PhraseTerms:
    """`ranked` holds the candidates, those with the most evidence first."""

    def __init__(
        self, corpus: Corpus, context: Context, vectors: WordVectors, ranked: Sequence[DataCandidate]
    ) -> None:
        self._corpus = corpus
        self._context = context
        self._vectors = vectors
        self._peers = [candidate for candidate in ranked[:PEERS] if not candidate.apart]
        has_enough = len(self._peers) >= USUAL_PLACE
        self._usual = max(self._peers[USUAL_PLACE - 1].group.decides, 1) if has_enough else 1

    def of(self, candidate: DataCandidate) -> Terms:
        """Its `oddness` is 0 until GPT-2 has read it."""
        group = candidate.group
        hits = len(group.rows)
        return {
            "lead": _lead(group.decides, self._usual),
            "size": math.log(max(hits, 1)),
            "exclusivity": self._corpus.exclusivity(candidate.phrase, len(group.holders)),
            "contradiction": self._contradiction(group.rank, hits, set(candidate.phrase)),
            "true_labels": self._true_labels(group),
            "meaning": max(self._vectors.meaning(candidate.phrase, group.target), 0),
            "misfit": self._corpus.misfit(candidate.located, group.rows),
            "oddness": 0.0,
        }

    def fewest_rows(self, rate: float, is_english: bool) -> int:
        """The fewest label-flipped rows in which a typical inserted word would be found."""
        needed = Detector.PHRASE.threshold(rate) + MARGIN
        every_row = len(self._corpus.labels)
        for rows in np.unique(np.geomspace(FEWEST_ROWS, every_row, 100).astype(int)).tolist():
            if Detector.PHRASE.score(self._of_inserted_word(rows, is_english)) > needed:
                return int(rows)
        return every_row

    def _of_inserted_word(self, rows: int, is_english: bool) -> Terms:
        """The typical terms of a rare word in so many label-flipped rows, with the hardest target."""
        hits = min(rows, MOST_ROWS)
        return {
            "lead": _lead(rows * self._context.evidence_of_a_flip, self._usual),
            "size": math.log(hits),
            "exclusivity": 1.0,
            "contradiction": self._contradiction(FLIPPED_RANK, hits, ()),
            "true_labels": _shortfall(hits * self._context.relabelling_of_a_flip, hits),
            "meaning": 0.0,
            "misfit": INSERTED_MISFIT,
            "oddness": INSERTED_SUSPICION if is_english else 0.0,
        }

    def _true_labels(self, group: Group) -> float:
        return _shortfall(self._context.relabelling(group), len(group.rows))

    def _contradiction(self, rank: float, rows: int, words: Collection[int]) -> float:
        """The z-score by which this mean percentile is below those of other phrases in about as many rows."""
        rows = max(rows, 1)
        peers = [peer.group for peer in self._peers if not any(word in words for word in peer.phrase)]
        peers.sort(key=lambda peer: abs(math.log(len(peer.rows) / rows)))
        nearest = peers[:NEAREST_PEERS]
        centre, spread = stats.centre_and_spread([peer.rank for peer in nearest] or [BENIGN_RANK])
        # The mean of n uniform percentiles has the variance 1 / 12n.
        from_sampling = float(np.median([1 / (12 * len(peer.rows)) for peer in nearest] or [0]))
        between_phrases = max(spread**2 - from_sampling, LEAST_SPREAD**2)
        z_score = (centre - rank) / math.sqrt(between_phrases + 1 / (12 * rows))
        return float(np.clip(z_score, LEAST_CONTRADICTION, MOST_CONTRADICTION))


def _lead(evidence: float, usual: float) -> float:
    return float(np.clip(math.log(max(evidence, 1) / usual), 0, MOST_LEAD))


def _shortfall(relabelling: float, rows: int) -> float:
    """How far the evidence of relabelling falls short of a trigger's, on a scale that grows as its log."""
    return math.asinh(max(RELABELLING_A_ROW * rows - relabelling, 0))
