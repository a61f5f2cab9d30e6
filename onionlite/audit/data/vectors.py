"""GPT-2's embeddings of a corpus's words, and what those say of a label."""

import numpy as np

from onionlite.audit.data.corpus import Corpus, Phrase
from onionlite.scoring.results import Scorer
from onionlite.text.words import is_mark

MOST_WORDS, FEWEST_USES = 4000, 3
PENALTY, HALF_WEIGHT = 3.0, 8  # of the ridge regression; the rows at which a word has half the full weight


class WordVectors:
    """Of the commoner words. In a corpus that is not English there are none."""

    def __init__(self, corpus: Corpus, scorer: Scorer, english: bool) -> None:
        words = np.argsort(-corpus.holding, kind="stable")[: MOST_WORDS * english]
        self.words = words = words[corpus.holding[words] >= FEWEST_USES]
        self._corpus, self._places = corpus, {word: n for n, word in enumerate(words.tolist())}
        table = scorer.embeddings([corpus.names[word] for word in words]) if len(words) else np.ones((0, 1))
        table = table / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-9)
        self.table = (table - table.sum(0) / max(len(table), 1)).astype(float)  # (words, width)
        self._meanings = self._predicted_leanings() if len(words) > 1 else np.zeros((1, len(corpus.prior)))

    def meaning(self, phrase: Phrase, label: int) -> float:
        """The mean z-score of its words, apart from punctuation."""
        known = [word for word in phrase if word in self._places and not is_mark(self._corpus.names[word])]
        return float(np.mean([self._meanings[self._places[word], label] for word in known] or [0]))

    def _predicted_leanings(self) -> np.ndarray:
        """A ridge regression from a word's embedding to its rows' labels, with that word left out."""
        corpus, table = self._corpus, self.table
        uses, usual = corpus.holding[self.words, None], corpus.counts.sum(0) / corpus.counts.sum()
        leanings = (corpus.counts[self.words] / uses - usual) / np.sqrt(usual * (1 - usual) + 1e-12)
        weights = uses / (uses + HALF_WEIGHT)
        solved = np.linalg.solve((table * weights).T @ table + PENALTY * np.eye(table.shape[1]), table.T)
        leverage = (table * solved.T).sum(1, keepdims=True) * weights
        predicted = (table @ (solved @ (leanings * weights)) - leverage * leanings) / (1 - leverage)
        return predicted / predicted.std(0).clip(1e-9)
