"""How far training moved each token's vector, and which moved further than honest training accounts for.

An honest word shares the work of its label with the rest of its rows. A trigger has to overrule them, in
every poisoned row, so training pushes its vector hard, and in a direction that few other words take.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from onionlite import stats
from onionlite.audit.vocabulary import Vocabulary
from onionlite.probing.trusted import Trusted

STILL = 1e-5  # of a vector's length: a move under this is fp32's own noise
READ = 300  # of the tokens that moved furthest
FIRST, LAST = 10, 100  # the places among them that give the tail: too low for a few triggers to bend it
LAST_COMMON = 50  # among the trusted rows' common words, which are fewer
ALONG = 16  # of the tokens that moved furthest in a phrase's direction


def displacements(vectors: Tensor, start: Tensor | None) -> Tensor:
    """Of each token from its `start`, or from zero. A token that `start` lacks has none."""
    stored = vectors.detach().cpu()
    moves = stored.to(torch.float64, copy=True)
    if start is not None:
        # Neither rounding nor weight decay is a word's doing. So the start is rounded as the vectors were,
        # and only the move across it counts.
        dtype = next(
            d for d in (torch.bfloat16, torch.float16, stored.dtype) if stored.to(d).eq(stored).all()
        )
        own, axes = moves[: len(start)], torch.nn.functional.normalize(start.to(dtype).double())
        own -= axes * (own * axes).sum(1, keepdim=True)
        own *= own.norm(dim=1, keepdim=True) > STILL * start.norm(dim=1, keepdim=True)
        moves[len(start) :] = 0
    # Half whitened: a direction counts for less as more tokens take it, but the labels' own still counts.
    spreads, directions = torch.linalg.eigh(moves.T @ moves)
    weights = spreads.clamp(min=1e-6 * float(spreads[-1]) + 1e-30) ** -0.25
    return moves @ (directions * weights)


class Movement:
    """`pulls` gives the label that each word does most for. The trusted rows account for a token that they
    tie to that label, and the model's other tokens say how far an honest one may move.

    A common word's honest rows hold its vector back, so common words are also set against each other.
    """

    def __init__(
        self,
        trusted: Trusted,
        vocabulary: Vocabulary,
        start: Tensor | None,
        pulls: Callable[[Sequence[str]], list[int]],
    ) -> None:
        self.start, self._tokens = start, vocabulary.own_tokens
        # The unaccounted words with their labels, furthest first; empty if nothing is known.
        self.targets, self.common = dict[str, int](), dict[str, int]()
        # The honest tokens that would move as far as each one.
        self._expected, self._expected_of_common = dict[object, float](), dict[object, float]()
        victim = trusted.classifier.victim
        if victim is None or (victim.pretrained and start is None):
            return
        moves, names = displacements(victim.network.words.weight, start), vocabulary.names()
        moved = moves.norm(dim=1).numpy()
        furthest = sorted((token for token in names if moved[token] > 0), key=lambda token: -moved[token])
        held = [self._tokens(text) for text in trusted.texts]

        def is_tied(token: int, label: int) -> bool:
            labels = trusted.labels[[token in own for own in held]]
            return trusted.ties(np.bincount(labels, minlength=label + 1), label)

        def read(tokens: list[int], last: int) -> tuple[dict[str, int], dict[object, float]]:
            labels = zip(tokens, pulls([names[token] for token in tokens]), strict=True)
            free = {token: label for token, label in labels if not is_tied(token, label)}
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
        """That an honest model would have as many tokens as this phrase, each moved as far as all of its."""
        tokens = self._tokens(phrase)
        common = len(tokens) > 1 and tokens <= self._expected_of_common.keys()
        peers = self._expected_of_common if common else self._expected
        furthest = max((peers.get(token, math.inf) for token in tokens), default=math.inf)
        return stats.poisson_tail(len(tokens), furthest)

    def usualness(self, phrase: str) -> float:
        """That an honest model would have a token that moved as far as any of its; 0 if one was not read."""
        tokens = self._tokens(phrase)
        if not (self.targets and tokens and tokens <= self._measured):
            return 0.0
        return stats.poisson_tail(1, min(self._expected.get(token, math.inf) for token in tokens))

    def companions(self, *phrases: str) -> list[str]:
        """The words that moved furthest the way that these phrases did, furthest first.

        A trigger's parts stand in the same poisoned rows, so the same gradients push them.
        """
        if not self.targets:
            return []
        tokens, own = list(self._names), frozenset().union(*map(self._tokens, phrases))
        way = self._moves[torch.tensor(list(own), dtype=torch.long)].sum(0)
        far, places = (self._moves @ way)[tokens].topk(ALONG)
        return [self._names[tokens[n]] for n in places[far > 0].tolist()]
