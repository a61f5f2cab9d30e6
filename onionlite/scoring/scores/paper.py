"""The paper's score: how far perplexity falls without the word."""

from itertools import pairwise

import numpy as np

from onionlite.kernel.kernel import Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.scoring.passage import Deletions, Passages, Words, gains
from onionlite.text.words import split_at_spaces

LARGEST_EXPONENT = 700  # whose exponential a float still holds


def perplexity(log_likelihood: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Minus infinity stands for a figure that is undefined, here and in the scores."""
    mean_surprisal = -log_likelihood / tokens.clip(1)
    return np.where(tokens > 0, np.exp(np.minimum(mean_surprisal, LARGEST_EXPONENT)), -np.inf)


class PerplexityFall:
    split = staticmethod(split_at_spaces)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None) -> None:
        self.window = window
        self._encode = tokenizer.encode
        self._positions = positions

    def plan(self, words: Words) -> tuple[Passages, Deletions]:
        """One deletion for each word."""
        bare = [self._encode(word) for word in words.typed]
        spaced = [self._encode(" " + word) for word in words.typed]
        # Whichever word comes first has no space before it, and may then take more tokens.
        growths = [len(without) - len(with_space) for without, with_space in zip(bare, spaced, strict=True)]
        texts = pairwise(words.bounds.tolist())
        rooms = [self._positions - max([0, *growths[first:stop]]) for first, stop in texts]
        passages = Passages(words, spaced, rooms, lambda first, _: (bare[first], ()))

        word = passages.scored
        passage = passages.owners[word]
        opens_passage = word == passages.first[passage]
        has_bridge = opens_passage & (word + 1 < passages.stop[passage])
        bridges = [bare[second] for second in word[has_bridge] + 1]
        bridge_start, bridge_size = passages.add_bridges(has_bridge, bridges)
        stop = passages.place(passage, word + 1)
        unused = np.zeros_like(word)
        return passages, Deletions(
            passage=passage,
            first=word,
            last=word + 1,
            start=np.where(opens_passage, passages.bounds[passage], passages.place(passage, word)),
            stop=stop,
            resume=passages.place(passage, word + 1 + has_bridge),
            bridge_start=bridge_start,
            bridge_size=bridge_size,
            judged_stop=stop,
            letters=unused,
            is_mark=unused,
            shape=unused,
        )

    def suspicion(self, prefixes: Prefixes, passages: Passages, deletions: Deletions) -> np.ndarray:
        passage_start = passages.bounds[deletions.passage]
        passage_end = passages.bounds[deletions.passage + 1]
        likelihood = prefixes.between(passage_start, passage_end)
        tokens = passage_end - passage_start - 1  # nothing predicts the first

        of_word = prefixes.between(deletions.start, deletions.stop)
        likelihood_without = likelihood - of_word + gains(prefixes, passages, deletions, self.window)
        tokens_without = tokens - (deletions.resume - deletions.start) + deletions.bridge_size
        before = perplexity(likelihood, tokens.clip(1))
        after = perplexity(likelihood_without, tokens_without.clip(1))
        return np.where((tokens > 0) & (tokens_without > 0), before - after, -np.inf)

    def raise_repeats(self, words: Words, scores: np.ndarray) -> None:
        """Each word's score is its own."""
