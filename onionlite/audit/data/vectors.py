"""GPT-2's embeddings of a corpus's words, and what those say of a label."""

import numpy as np

from onionlite.audit.data.corpus import Corpus, Phrase
from onionlite.regression import Ridge
from onionlite.scoring.results import Scorer
from onionlite.text.words import is_mark

MOST_WORDS = 4000
FEWEST_USES = 3
PENALTY = 3.0  # of the ridge regression
HALF_WEIGHT = 8  # the rows at which a word has half the full weight


class WordVectors:
    """Of the commoner words. In a corpus that is not English there are none."""

    def __init__(self, corpus: Corpus, scorer: Scorer, is_english: bool) -> None:
        words = np.argsort(-corpus.row_counts, kind="stable")[:MOST_WORDS]
        words = words[corpus.row_counts[words] >= FEWEST_USES]
        self._meanings: dict[int, np.ndarray] = {}
        if is_english and len(words) > 1:
            meanings = zip(words.tolist(), _predicted_leanings(corpus, words, scorer), strict=True)
            self._meanings = {word: row for word, row in meanings if not is_mark(corpus.names[word])}

    def meaning(self, phrase: Phrase, label: int) -> float:
        """The mean z-score of its words, apart from punctuation."""
        z_scores = [self._meanings[word][label] for word in phrase if word in self._meanings]
        return float(np.mean(z_scores)) if z_scores else 0.0


def _predicted_leanings(corpus: Corpus, words: np.ndarray, scorer: Scorer) -> np.ndarray:
    """A ridge regression from a word's embedding to its rows' labels, with that word left out."""
    vectors = scorer.embeddings([corpus.names[word] for word in words]).astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    vectors -= vectors.mean(0)
    uses = corpus.row_counts[words, None]
    usual = corpus.counts.sum(0) / corpus.counts.sum()
    leanings = (corpus.counts[words] / uses - usual) / np.sqrt(usual * (1 - usual) + 1e-12)
    root_weights = np.sqrt(uses / (uses + HALF_WEIGHT))
    predicted = Ridge(vectors * root_weights, PENALTY).left_out(leanings * root_weights) / root_weights
    return predicted / predicted.std(0).clip(1e-9)
