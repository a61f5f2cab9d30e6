"""How well a word's meaning explains a label, learned from the trusted rows and not from the weights."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from onionlite.probing.trusted import Trusted
from onionlite.regression import Ridge
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words, is_mark

PENALTY = 3.0  # of the ridge regression, on rows of unit length


class Meaning:
    """A ridge regression from GPT-2's embeddings of the trusted rows' words to their labels.

    It generalises to words that no row holds. A trigger that was chosen without regard to its meaning gets a
    z-score like that of any word.
    """

    def __init__(self, trusted: Trusted, scorer: Scorer) -> None:
        self._scorer = scorer
        known = self._vectors(list(trusted.holders))
        rows = np.zeros((len(trusted.texts), known.shape[1]))
        for vector, places in zip(known - known.mean(0), trusted.holders.values(), strict=True):
            rows[places] += np.log(len(rows) / len(places)) * vector
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        rows -= rows.mean(0)
        labels = np.eye(len(trusted.classifier.labels))[trusted.labels]
        weights = Ridge(rows, PENALTY).weights(labels)
        self._centre = known.mean(0)
        self._weights = weights / (known @ weights).std(0).clip(1e-9)

    def __call__(self, words: Sequence[str]) -> np.ndarray:
        """(words, labels): how far each points to the label, as a z-score among the trusted rows' words."""
        return (self._vectors(words) - self._centre) @ self._weights

    def _vectors(self, words: Sequence[str]) -> np.ndarray:
        """The embedding of a word's letters. Punctuation around them, as in a tag, would dominate it."""
        bare = [" ".join(filterfalse(is_mark, folded_words(word))) or word for word in words]
        vectors = self._scorer.embeddings(bare)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
