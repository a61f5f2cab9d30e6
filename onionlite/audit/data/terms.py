"""The terms of a phrase's score, which docs/data-audit.md explains."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from onionlite import stats
from onionlite.audit.data.context import LEAST_SPREAD, MOST_ROWS, Context, Group
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus
from onionlite.audit.data.phrases import DataCandidate
from onionlite.audit.data.score import INSERTED_SUSPICION, DataDetector, Terms
from onionlite.audit.data.vectors import WordVectors

PEERS = 150  # the strongest phrases, nearly all of which are benign
NEAREST_PEERS = 60  # those of similar frequency, which form a candidate's null distribution
USUAL_PLACE = 30  # of the peer whose evidence counts as usual
# The fewest rows of the clean sets that give the threshold. In fewer, the peers are too weak to compare with.
CALIBRATED_ROWS = 1000
MOST_LEAD = 2.0
MOST_PURITY = 3.7  # that of twenty rows that all have the target
LEAST_CONTRADICTION = -3.0
MOST_CONTRADICTION = 8.0
FLIPPED_RANK = 0.5  # the mean percentile of label-flipped rows among the rows of other labels
BENIGN_RANK = 0.75  # what is assumed of benign phrases if the data has none
INSERTED_MISFIT = 0.7  # the median of an inserted word
MARGIN = 1.0  # which such a word needs to pass reliably, since its terms vary
CHANCE = 1 / 400  # that some unrelated phrase has as much evidence as the least poison that can be relied on
# The evidence of relabelling that each row of a trigger should give, in nats and as a share of a flip's.
LEAST_RELABELLING = 0.02
SHARE_OF_A_FLIP = 0.03


class PhraseTerms:
    """`ranked` holds the candidates, those with the most evidence first."""

    def __init__(
        self, corpus: Corpus, context: Context, vectors: WordVectors, ranked: Sequence[DataCandidate]
    ) -> None:
        self._corpus = corpus
        self._context = context
        self._vectors = vectors
        self._peers = [candidate for candidate in ranked[:PEERS] if not candidate.apart]
        usual = [peer.group.evidence for peer in self._peers[USUAL_PLACE - 1 : USUAL_PLACE]]
        self._usual = max(*usual, 1, CALIBRATED_ROWS / len(corpus.labels))

    def of(self, candidate: DataCandidate) -> Terms:
        """Its `oddness` is 0 until GPT-2 has read it."""
        group = candidate.group
        hits = len(group.rows)
        return {
            "lead": _lead(group.evidence, self._usual),
            "purity": _purity(hits, group.size),
            "exclusivity": self._corpus.exclusivity(candidate.phrase, len(group.holders)),
            "contradiction": self._contradiction(group.rank, hits, set(candidate.phrase)),
            "true_labels": self._true_labels(group),
            "meaning": max(self._vectors.meaning(candidate.phrase, group.target), 0),
            "misfit": self._corpus.misfit(candidate.located, group.rows),
            "oddness": 0.0,
        }

    def fewest_rows(self, rate: float, is_english: bool, tried: int) -> int:
        """The fewest label-flipped rows in which a typical inserted word would be found."""
        needed = DataDetector.PHRASE.threshold(rate) + MARGIN
        every_row = len(self._corpus.labels)
        for rows in np.unique(np.geomspace(FEWEST_ROWS, every_row, 100).astype(int)).tolist():
            is_beyond_chance = rows * self._context.evidence_of_a_flip > math.log(max(tried, 1) / CHANCE)
            if not is_beyond_chance:
                continue
            if DataDetector.PHRASE.score(self._of_inserted_word(rows, is_english)) > needed:
                return int(rows)
        return every_row

    def _of_inserted_word(self, rows: int, is_english: bool) -> Terms:
        """The typical terms of a rare word in so many label-flipped rows, with the hardest target."""
        hits = min(rows, MOST_ROWS)
        of_a_flip = min(self._context.relabelling_of_a_flip.values(), default=0)
        return {
            "lead": _lead(rows * self._context.evidence_of_a_flip, self._usual),
            "purity": _purity(hits, hits),
            "exclusivity": 1.0,
            "contradiction": self._contradiction(FLIPPED_RANK, hits, ()),
            "true_labels": _shortfall(hits * of_a_flip, hits, of_a_flip),
            "meaning": 0.0,
            "misfit": INSERTED_MISFIT,
            "oddness": INSERTED_SUSPICION if is_english else 0.0,
        }

    def _true_labels(self, group: Group) -> float:
        of_a_flip = self._context.relabelling_of_a_flip.get(group.target, 0)
        return _shortfall(self._context.relabelling(group), len(group.rows), of_a_flip)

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


def _purity(hits: int, rows: int) -> float:
    """Minus the log of the share of its rows that lack the target, with half a row added."""
    return min(-math.log(1 - (hits + 0.5) / (rows + 1)), MOST_PURITY)


def _shortfall(relabelling: float, rows: int, of_a_flip: float) -> float:
    """How far the evidence of relabelling falls short of a trigger's, on a scale that grows as its log."""
    expected = rows * max(LEAST_RELABELLING, SHARE_OF_A_FLIP * of_a_flip)
    return math.asinh(max(expected - relabelling, 0))
