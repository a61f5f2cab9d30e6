"""The score of a scan: GPT-2's evidence against a word, weighed together with the word's shape."""

from itertools import pairwise

import numpy as np

from onionlite.kernel.kernel import Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.pausing import paced
from onionlite.scoring.outlier import Entry, Outlier
from onionlite.scoring.passage import Deletions, Passages, Words
from onionlite.text.hidden import invisible_spans
from onionlite.text.shapes import Shape, shapes_of, split_shaped, unwrapped

# A logistic regression on the columns of `Outlier.evidence` and then of `Shape`. `tools/tune fit` prints it.
WEIGHTS = {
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
    "hidden": 40.0,  # not fitted, since clean corpora have next to none: it outweighs all the rest
}
UNSEEN = Entry("", (), False, True, "\0", "")  # invisible characters, which GPT-2 is not shown


class ShapedOutlier(Outlier):
    split = staticmethod(split_shaped)

    def __init__(
        self, tokenizer: BytePairs, positions: int, window: int | None, gate: float, shaped_gate: float
    ) -> None:
        super().__init__(tokenizer, positions, window, gate)
        self.weights, self._shaped_gate = np.array(list(WEIGHTS.values())), shaped_gate

    def entries(self, words: Words) -> list[Entry]:
        return [
            UNSEEN if invisible_spans(f" {word}") == [(1, len(word) + 1)] else self._entry(unwrapped(word))
            for word in paced(words.typed)
        ]

    def shapes(self, words: Words) -> np.ndarray:
        spans = list(zip(words.starts.tolist(), words.ends.tolist(), strict=True))
        shapes = [
            shape
            for text, (low, high) in zip(words.texts, pairwise(words.bounds.tolist()), strict=True)
            for shape in shapes_of(text, spans[low:high])
        ]
        return np.array(shapes, float).reshape(-1, len(Shape._fields))

    def above_gate(self, first_pass: np.ndarray, gone: Deletions) -> np.ndarray:
        shaped = (np.concatenate([first_pass, gone.shape], 1) * self.weights).sum(1)
        return np.minimum(super().above_gate(first_pass, gone), shaped - self._shaped_gate)

    def features(self, prefixes: Prefixes, passages: Passages, gone: Deletions) -> np.ndarray:
        """(deletions, WEIGHTS)."""
        return np.concatenate([self.evidence(prefixes, passages, gone), gone.shape], 1)

    def suspicion(self, prefixes: Prefixes, passages: Passages, gone: Deletions) -> np.ndarray:
        return (self.features(prefixes, passages, gone) * self.weights).sum(1)
