"""What is known of a piece without a probe: how far it drifted, and how well clean text explains it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from onionlite.audit.model.drift import Drift, Place
from onionlite.audit.model.meaning import Meaning
from onionlite.audit.model.phrases import Piece, Token
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

UNREAD_MEANING = 1.0  # of every word of a language that GPT-2 does not read
EXPLAINED = 2.0  # a z-score


@dataclass(frozen=True)
class Facts:
    """Each array has a value for each label."""

    drift: float  # the tail score of its furthest token, or 0 where no drift was measured
    meaning: np.ndarray  # z-scores
    association: np.ndarray  # z-scores
    uses: np.ndarray  # the trusted rows that hold it

    def explains(self, target: int) -> bool:
        """Whether clean text accounts for its pushing toward this label."""
        return bool(max(self.meaning[target], self.association[target]) >= EXPLAINED)


class PieceEvidence:
    """Neither explanation uses the audited model's answers, so a backdoor cannot make itself look benign."""

    def __init__(
        self, trusted: Trusted, scorer: Scorer, vocabulary: SearchVocabulary, drift: Drift | None
    ) -> None:
        self._labels = trusted.labels
        self._label_count = len(trusted.classifier.labels)
        self._vocabulary = vocabulary
        self._drift = drift
        self.neighbours_drift_along = drift is not None and drift.place is Place.LAYERS
        self._meaning = Meaning(trusted, scorer) if trusted.is_english else None
        self._holders: dict[Token, set[int]] = defaultdict(set)
        for place, text in enumerate(trusted.texts):
            for token in vocabulary.tokens(text):
                self._holders[token].add(place)
        self._shares = self._uses(()) / len(self._labels)
        self.of = cache(self._facts)

    def _facts(self, piece: Piece) -> Facts:
        drift = self._drift.of(piece.tokens) if self._drift else 0.0
        uses = self._uses(piece.tokens)
        association = self._association(uses)
        if " " not in piece.text:  # a word is also explained by any one of its tokens
            for token in piece.tokens:
                association = np.maximum(association, self._association(self._uses((token,))))
        return Facts(drift, self._meaning_of(piece), association, uses)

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

    def _uses(self, tokens: tuple[Token, ...]) -> np.ndarray:
        """How many rows of each label hold all of these tokens."""
        holders = [self._holders[token] for token in tokens] or [set(range(len(self._labels)))]
        places = list(set.intersection(*holders))
        return np.bincount(self._labels[places], minlength=self._label_count)
