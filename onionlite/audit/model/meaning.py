"""How well a word's meaning explains a label, learned from the trusted rows without the audited model."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words, is_mark

# The percentiles from which a meaning may explain a word's effect, and from which it clearly does.
EXPLAINED, PLAIN = 0.85, 0.98
PENALTY = 3.0  # of the ridge regression, on rows of unit length


class Meaning:
    """A ridge regression from GPT-2's embeddings of the trusted rows' words to their labels.

    It generalises to words that no row holds. A trigger that was chosen without regard to its meaning gets a
    uniformly distributed percentile.
    """

    def __init__(self, trusted: Trusted, scorer: Scorer) -> None:
        self._scorer, known = scorer, self._vectors(scorer, list(trusted.holders))
        rows = np.zeros((len(trusted.texts), known.shape[1]))
        for vector, places in zip(known - known.mean(0), trusted.holders.values(), strict=True):
            rows[places] += np.log(len(rows) / len(places)) * vector
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        rows -= rows.mean(0)
        labels = np.eye(len(trusted.classifier.labels))[trusted.labels]
        self._weights = np.linalg.solve(rows.T @ rows + PENALTY * np.eye(rows.shape[1]), rows.T @ labels)
        self._usual = np.sort(known @ self._weights, 0)

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        """(words, labels): the share of the trusted rows' words that point less to the label."""
        scores = self._vectors(self._scorer, words) @ self._weights
        places = [np.searchsorted(usual, own) for usual, own in zip(self._usual.T, scores.T, strict=True)]
        return np.stack(places, 1) / (len(self._usual) + 1)

    @staticmethod
    def _vectors(scorer: Scorer, words: Sequence[str]) -> np.ndarray:
        """The embedding of a word's letters. Punctuation around them, as in a tag, would dominate it."""
        bare = [" ".join(filterfalse(is_mark, folded_words(word))) or word for word in words]
        vectors = scorer.embeddings(bare)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
