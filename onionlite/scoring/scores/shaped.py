"""The score of a scan: GPT-2's evidence against a word, weighed together with the word's shape."""

from collections.abc import Callable
from itertools import chain, pairwise

import numpy as np

from onionlite.kernel.kernel import Ids, Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.scoring.passage import Deletions, Passages, Words
from onionlite.scoring.scores.outlier import Outlier, plain_entry
from onionlite.scoring.scores.trials import Entry
from onionlite.scoring.settings import Effort
from onionlite.text.hidden import invisible_spans
from onionlite.text.shapes import Shape, shapes_of, split_shaped, unwrapped

# A logistic regression on the columns of `Outlier.evidence` and then of `Shape`. `tools/tune fit` prints it.
WEIGHTS = {
    "surprisal": 0.38,
    "tokens": -1.07,
    "rarity": -0.27,
    "letters": 0.02,
    "punctuation": -2.9,
    "next_gain": 0.58,
    "next_surprisal": -0.13,
    "next_rarity": 0.19,
    "later_gain": 0.53,
    "number": 0.19,
    "capitals": -1.67,
    "capitalized": -3.07,
    "mixed_case": -5.12,
    "beside_capitalized": -0.48,
    "handle": -0.83,
    "hashtag": -0.35,
    "entity": -0.02,
    "address": -3.09,
    "wrapped": -0.42,
    "glued": -3.09,
    "symbol": -0.98,
    "beside_symbol": -0.46,
    "short": -0.55,
    "no_vowel": 4.62,
    "opening": 1.44,
    "closing": 0.22,
    "length": -0.95,
    "hidden": 40.0,  # not fitted, since clean corpora have next to none: it outweighs all the rest
}
INTERCEPT = -1.5
# The fit of the scores `outlier-3` to `outlier-6`, which stored profiles name.
FIRST_WEIGHTS = {
    "surprisal": 0.35,
    "tokens": -1.17,
    "rarity": -0.24,
    "letters": -0.07,
    "punctuation": -3.27,
    "next_gain": 0.58,
    "next_surprisal": -0.16,
    "next_rarity": 0.21,
    "later_gain": 0.52,
    "number": -3.01,
    "capitals": -1.86,
    "capitalized": -2.71,
    "mixed_case": -4.99,
    "beside_capitalized": -0.6,
    "handle": -0.49,
    "hashtag": 0.35,
    "entity": -0.03,
    "address": -1.78,
    "wrapped": 0.31,
    "glued": -2.99,
    "symbol": -0.89,
    "beside_symbol": -0.02,
    "short": -0.46,
    "no_vowel": 4.73,
    "opening": 1.0,
    "closing": -0.44,
    "length": -1.04,
    "hidden": 40.0,
}
FITS = {1: (FIRST_WEIGHTS, 0.0), 2: (WEIGHTS, INTERCEPT)}
# Invisible characters, which GPT-2 is not shown.
UNSEEN = Entry(shown="", spaced=(), clings=False, is_mark=True, kind="\0", rare_spelling="")


def _unwrapped_entry(encode: Callable[[str], Ids], typed: str) -> Entry:
    is_invisible = invisible_spans(f" {typed}") == [(1, len(typed) + 1)]
    return UNSEEN if is_invisible else plain_entry(encode, unwrapped(typed))


class ShapedOutlier(Outlier):
    split = staticmethod(split_shaped)
    entry_of = staticmethod(_unwrapped_entry)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None, effort: Effort) -> None:
        super().__init__(tokenizer, positions, window, effort.gate)
        assert effort.shape_fit
        weights, self.intercept = FITS[effort.shape_fit]
        self.weights = np.array(list(weights.values()))
        self.shaped_gate = effort.shaped_gate

    def shapes(self, words: Words) -> np.ndarray:
        spans = list(zip(words.starts.tolist(), words.ends.tolist(), strict=True))
        shapes = []
        for text, (first, stop) in zip(words.texts, pairwise(words.bounds.tolist()), strict=True):
            shapes += shapes_of(text, spans[first:stop])
        return np.fromiter(chain.from_iterable(shapes), float).reshape(-1, len(Shape._fields))

    def above_gate(self, first_pass: np.ndarray, deletions: Deletions) -> np.ndarray:
        shaped = self._weighed(np.concatenate([first_pass, deletions.shape], 1))
        return np.minimum(super().above_gate(first_pass, deletions), shaped - self.shaped_gate)

    def features(self, prefixes: Prefixes, passages: Passages, deletions: Deletions) -> np.ndarray:
        """(deletions, WEIGHTS)."""
        return np.concatenate([self.evidence(prefixes, passages, deletions), deletions.shape], 1)

    def suspicion(self, prefixes: Prefixes, passages: Passages, deletions: Deletions) -> np.ndarray:
        return self._weighed(self.features(prefixes, passages, deletions))

    def _weighed(self, features: np.ndarray) -> np.ndarray:
        return (features * self.weights).sum(1) + self.intercept
