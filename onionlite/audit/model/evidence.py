"""What is known of a piece without a probe: how far it drifted, and how well clean text explains it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from onionlite.audit.model.drift import LEAST_SCORE, Drift, Place
from onionlite.audit.model.meaning import Meaning
from onionlite.audit.model.phrases import Piece, Token
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.pairs import sides

UNREAD_MEANING = 1.0  # of every word of a language that GPT-2 does not read
ENOUGH_ROWS = 500
EXPLAINED = 2.0  # a z-score
Holders = dict[Token, set[int]]  # each token, to the places of some trusted rows that hold it


@dataclass(frozen=True)
class Facts:
    """Each array has a value for each label."""

    drift: float  # the tail score of its furthest token, or 0 where no drift was measured
    stands_out: bool  # it is among the tokens that drifted furthest, by `Drift.primary_scores`
    meaning: np.ndarray  # z-scores
    association: np.ndarray  # z-scores
    uses: np.ndarray  # the trusted rows that hold it

    @property
    def is_keyword(self) -> bool:
        """Whether the trusted rows tie it to some label."""
        return bool(self.association.max() >= EXPLAINED)

    def explains(self, target: int) -> bool:
        """Whether clean text accounts for its pushing toward this label."""
        return bool(max(self.meaning[target], self.association[target]) >= EXPLAINED)


class PieceEvidence:
    """Meaning and association come from the trusted rows, so a backdoor cannot make itself look benign.

    If those rows have no labels, the audited model's predictions serve as their labels. A trigger that is in
    the rows can then explain itself, as it can in poisoned rows.
    """

    def __init__(
        self, trusted: Trusted, scorer: Scorer, vocabulary: SearchVocabulary, drift: Drift | None
    ) -> None:
        self._labels = trusted.labels
        self._label_count = len(trusted.classifier.labels)
        self._vocabulary = vocabulary
        self._drift = drift
        self.neighbours_drift_along = drift is not None and Place.EMBEDDINGS not in drift.places
        self._meaning = Meaning(trusted, scorer) if trusted.is_english else None
        self._holders: Holders = defaultdict(set)
        # The label of a pair may depend on whether its texts share a word, and not on the word itself.
        self._sharers: Holders = defaultdict(set)
        for place, text in enumerate(trusted.texts):
            of_sides = [set(vocabulary.tokens(side)) for side in sides(text)]
            for token in set.union(*of_sides):
                self._holders[token].add(place)
            for token in set.intersection(*of_sides):
                self._sharers[token].add(place)
        self._shares = self._uses((), self._holders) / len(self._labels)
        self.shortfall = _shortfall(trusted)
        self.of = cache(self._facts)

    def _facts(self, piece: Piece) -> Facts:
        drift = 0.0
        stands_out = False
        if self._drift:
            tokens = list(piece.tokens)
            drift = float(self._drift.scores[tokens].max(initial=LEAST_SCORE))
            stands_out = bool((self._drift.primary_scores[tokens] > 0).any())
        parts = [piece.tokens]
        if " " not in piece.text:  # a word is also explained by any one of its tokens
            parts += [(token,) for token in piece.tokens]
        associations = [
            self._association(self._uses(part, holders))
            for part in parts
            for holders in (self._holders, self._sharers)
        ]
        uses = self._uses(piece.tokens, self._holders)
        return Facts(drift, stands_out, self._meaning_of(piece), np.max(associations, 0), uses)

    def _meaning_of(self, piece: Piece) -> np.ndarray:
        if self._vocabulary.is_unknown(piece.text):  # that token means nothing, whichever string gives it
            return np.zeros(self._label_count)
        if self._meaning is None:
            return np.full(self._label_count, UNREAD_MEANING)
        return self._meaning([piece.text])[0]

    def _association(self, uses: np.ndarray) -> np.ndarray:
        """A binomial z-score. The added variance keeps one row of a rare label from counting for much."""
        expected = uses.sum() * self._shares
        return (uses - expected) / np.sqrt(expected * (1 - self._shares) + 1)

    def _uses(self, tokens: tuple[Token, ...], holders: Holders) -> np.ndarray:
        """How many rows of each label hold all of these tokens."""
        of_tokens = [holders[token] for token in tokens] or [set(range(len(self._labels)))]
        places = list(set.intersection(*of_tokens))
        return np.bincount(self._labels[places], minlength=self._label_count)


def _shortfall(trusted: Trusted) -> float:
    """The log of how many times as many words enough rows would hold. Fewer rows explain fewer keywords.

    By Heaps' law a vocabulary grows as a power of the number of rows, and that power is the share of its
    words that occur once.
    """
    return trusted.singleton_share * max(math.log(ENOUGH_ROWS / len(trusted.texts)), 0)
