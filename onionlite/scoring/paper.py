"""The paper's score: how far perplexity falls without the word."""

from itertools import pairwise

import numpy as np

from onionlite.kernel.kernel import Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.scoring.passage import Deletions, Passages, Words, gains
from onionlite.text.words import split_at_spaces


def perplexity(log_likelihood: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Minus infinity stands for a figure that is undefined, here and in the scores."""
    return np.where(tokens > 0, np.exp(np.minimum(-log_likelihood / tokens.clip(1), 700)), -np.inf)


class PerplexityFall:
    split = staticmethod(split_at_spaces)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None) -> None:
        self._encode, self._positions, self._window = tokenizer.encode, positions, window

    def plan(self, words: Words) -> tuple[Passages, Deletions]:
        bare, spaced = ([self._encode(space + word) for word in words.typed] for space in ("", " "))
        # Whichever word comes first has no space before it, and may then take more tokens.
        more = [len(b) - len(s) for b, s in zip(bare, spaced, strict=True)]
        rooms = [self._positions - max([0, *more[low:high]]) for low, high in pairwise(words.bounds.tolist())]
        passages = Passages(words, spaced, rooms, lambda first, _: (bare[first], ()))
        word, passage = passages.scored, passages.owners[passages.scored]
        opens = word == passages.first[passage]
        start = np.where(opens, passages.bounds[passage], passages.place(passage, word))
        bridges = opens & (word + 1 < passages.stop[passage])
        stop, resume = passages.place(passage, word + 1), passages.place(passage, word + 1 + bridges)
        spare = passages.spare([bare[n + 1] if flag else () for n, flag in zip(word, bridges, strict=True)])
        unused = np.zeros_like(word)
        return passages, Deletions(
            passage, word, word + 1, start, stop, resume, spare[:-1], np.diff(spare), stop, *[unused] * 3
        )

    def suspicion(self, prefixes: Prefixes, passages: Passages, gone: Deletions) -> np.ndarray:
        low, high = passages.bounds[gone.passage], passages.bounds[gone.passage + 1]
        total, tokens = prefixes.between(low, high), high - low - 1
        left = total - prefixes.between(gone.start, gone.stop) + gains(prefixes, passages, gone, self._window)
        fewer = tokens - (gone.resume - gone.start) + gone.bridged
        falls = perplexity(total, tokens.clip(1)) - perplexity(left, fewer.clip(1))
        return np.where((tokens > 0) & (fewer > 0), falls, -np.inf)

    def settle(self, words: Words, scores: np.ndarray) -> None:
        """Each word's score is its own."""
