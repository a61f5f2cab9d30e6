"""The paper's score: how far perplexity falls without the word."""

import math
from collections.abc import Iterator
from itertools import accumulate, chain

from onionlite.kernel.kernel import Prefixes
from onionlite.models.bpe import BytePairs
from onionlite.scoring.chunks import cut
from onionlite.scoring.passage import Case, Deletion, Passage, gains
from onionlite.text.words import split_at_spaces


def perplexity(log_likelihood: float, tokens: int) -> float | None:
    return math.exp(min(-log_likelihood / tokens, 700)) if tokens > 0 else None


class PerplexityFall:
    split = staticmethod(split_at_spaces)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None) -> None:
        self._encode, self._positions, self._window = tokenizer.encode, positions, window

    def passages(self, text: str, spans: list[tuple[int, int]]) -> Iterator[Passage]:
        bare = [self._encode(text[start:end]) for start, end in spans]
        spaced = [self._encode(" " + text[start:end]) for start, end in spans]
        # Whichever word comes first has no space before it, and may then take more tokens.
        spare = max([0, *(len(b) - len(s) for b, s in zip(bare, spaced, strict=True))])
        for chunk in cut([len(tokens) for tokens in spaced], self._positions - spare):
            first = chunk.read.start
            words = [bare[first], *spaced[first + 1 : chunk.read.stop]]
            at = dict(enumerate(accumulate(map(len, words), initial=0), first))
            deletions = [
                Deletion(range(n, n + 1), text[slice(*spans[n])], 0, at[n + 1], at[n + 2], bare[n + 1])
                if n == first and len(words) > 1
                else Deletion(range(n, n + 1), text[slice(*spans[n])], at[n], at[n + 1], at[n + 1])
                for n in chunk.scored
            ]
            counted = slice(max(at[chunk.scored.start], 1), at[chunk.scored.stop])
            yield Passage(list(chain.from_iterable(words)), counted, deletions)

    def suspicion(self, prefixes: Prefixes, cases: list[Case]) -> list[float | None]:
        falls = []
        for (passage, scores, gone), gain in zip(cases, gains(prefixes, cases, self._window), strict=True):
            total, tokens = scores.sum(), len(passage.ids) - 1
            whole = perplexity(total, tokens)
            without = perplexity(
                total - scores[gone.start : gone.stop].sum() + gain,
                tokens - (gone.resume - gone.start) + len(gone.bridge),
            )
            falls.append(None if whole is None or without is None else float(whole - without))
        return falls

    def settle(self, words: list[str], scores: list[float | None]) -> list[float | None]:
        return scores
