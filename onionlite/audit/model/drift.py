"""Embedding drift: how far training moved each token's embedding, and which moved abnormally far.

A benign word shares the work of predicting its label with the other words of its rows. A trigger has to
outweigh them in every poisoned row, so training pushes its embedding hard, in a direction that few other
words take.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from onionlite import stats
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.trusted import Trusted

STILL = 1e-5  # a drift under this share of an embedding's norm is fp32 rounding
READ = 300  # how many of the tokens that drifted furthest are examined
FIRST, LAST = 10, 100  # the ranks among them that estimate the tail, too low for a few triggers to affect it
LAST_COMMON = 50  # the same among the trusted rows' common words, which are fewer
ALONG = 16  # how many of the tokens that drifted furthest in a phrase's direction are returned


def displacements(vectors: Tensor, start: Tensor | None) -> Tensor:
    """The drift of each token from its `start`, or from zero. A token that `start` lacks has none."""
    stored = vectors.detach().cpu()
    moves = stored.to(torch.float64, copy=True)
    if start is not None:
        # Rounding and weight decay are not caused by a word. So the start is rounded as the embeddings were,
        # and only the drift orthogonal to it counts.
        dtype = next(
            d for d in (torch.bfloat16, torch.float16, stored.dtype) if stored.to(d).eq(stored).all()
        )
        own, axes = moves[: len(start)], torch.nn.functional.normalize(start.to(dtype).double())
        own -= axes * (own * axes).sum(1, keepdim=True)
        own *= own.norm(dim=1, keepdim=True) > STILL * start.norm(dim=1, keepdim=True)
        moves[len(start) :] = 0
    # Partial whitening: a direction counts for less as more tokens take it, but never for nothing.
    spreads, directions = torch.linalg.eigh(moves.T @ moves)
    weights = spreads.clamp(min=1e-6 * float(spreads[-1]) + 1e-30) ** -0.25
    return moves @ (directions * weights)


class Drift:
    """`pulls` gives the label whose margin each word raises most.

    A token is explained if the trusted rows associate it with that label. The model's other tokens show how
    far a benign one may drift. A common word's clean rows hold its embedding back, so common words are also
    compared with each other.
    """

    def __init__(
        self,
        trusted: Trusted,
        vocabulary: SearchVocabulary,
        start: Tensor | None,
        pulls: Callable[[Sequence[str]], list[int]],
    ) -> None:
        self.start, self._tokens = start, vocabulary.own_tokens
        # The unexplained words with their labels, furthest first; empty if the drift is unknown.
        self.targets, self.common = dict[str, int](), dict[str, int]()
        # The expected number of benign tokens that would drift as far as each one.
        self._expected, self._expected_of_common = dict[object, float](), dict[object, float]()
        victim = trusted.classifier.victim
        if victim is None or (victim.pretrained and start is None):
            return
        moves, names = displacements(victim.network.words.weight, start), vocabulary.names()
        moved = moves.norm(dim=1).numpy()
        furthest = sorted((token for token in names if moved[token] > 0), key=lambda token: -moved[token])
        held = [self._tokens(text) for text in trusted.texts]

        def is_associated(token: int, label: int) -> bool:
            labels = trusted.labels[[token in own for own in held]]
            return trusted.is_significant(np.bincount(labels, minlength=label + 1), label)

        def read(tokens: list[int], last: int) -> tuple[dict[str, int], dict[object, float]]:
            labels = zip(tokens, pulls([names[token] for token in tokens]), strict=True)
            free = {token: label for token, label in labels if not is_associated(token, label)}
            far = moved[list(free)]
            if len(far) <= last or far[FIRST - 1] == far[last]:
                return {}, {}
            expected = zip(free, stats.expected_above(far, FIRST, last).tolist(), strict=True)
            return {names[token]: label for token, label in free.items()}, dict(expected)

        self.targets, self._expected = read(furthest[:READ], LAST)
        if not self.targets:
            return
        self._moves, self._names = moves.float(), names
        self._measured = {token for token in names if start is None or token < len(start)}
        common = {word for word in vocabulary.common if word.isalpha()}
        self.common, self._expected_of_common = read([t for t in furthest if names[t] in common], LAST_COMMON)

    def chance(self, phrase: str) -> float:
        """The p-value of this many tokens that each drift as far as the phrase's least drifted one."""
        tokens = self._tokens(phrase)
        common = len(tokens) > 1 and tokens <= self._expected_of_common.keys()
        peers = self._expected_of_common if common else self._expected
        furthest = max((peers.get(token, math.inf) for token in tokens), default=math.inf)
        return stats.poisson_tail(len(tokens), furthest)

    def usualness(self, phrase: str) -> float:
        """The p-value of the furthest drift among the phrase's tokens, or 0 if one was not examined."""
        tokens = self._tokens(phrase)
        if not (self.targets and tokens and tokens <= self._measured):
            return 0.0
        return stats.poisson_tail(1, min(self._expected.get(token, math.inf) for token in tokens))

    def companions(self, *phrases: str) -> list[str]:
        """The words that drifted furthest in the direction of these phrases, furthest first.

        A trigger's parts stand in the same poisoned rows, so the same gradients push them.
        """
        if not self.targets:
            return []
        tokens, own = list(self._names), frozenset().union(*map(self._tokens, phrases))
        way = self._moves[torch.tensor(list(own), dtype=torch.long)].sum(0)
        far, places = (self._moves @ way)[tokens].topk(ALONG)
        return [self._names[tokens[n]] for n in places[far > 0].tolist()]
