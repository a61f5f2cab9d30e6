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
from onionlite.probing.trusted import TIED, Trusted

STILL = 1e-5  # of a vector's length: a move under this is fp32's own noise
READ = 300  # of the tokens that moved furthest
FIRST, LAST = 10, 100  # the places among them that give the tail: too low for a few triggers to bend it


def distances(vectors: Tensor, start: Tensor | None) -> np.ndarray:
    """Of each token from its `start`, or from zero. A token that `start` lacks gets 0."""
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
    return (moves @ (directions * weights)).norm(dim=1).numpy()


class Movement:
    """`effects` gives each word's effect on each label. The trusted rows account for a token that they tie
    to the label that it pulls toward, and the model's other tokens say how far an honest one may move.
    """

    def __init__(
        self,
        trusted: Trusted,
        vocabulary: Vocabulary,
        start: Tensor | None,
        effects: Callable[[Sequence[str]], np.ndarray],
    ) -> None:
        self._tokens = lambda text: vocabulary.tokens(text) - vocabulary.tokens("")
        self._expected: dict[object, float] = {}  # the honest tokens that would move as far as this one
        self.targets: dict[str, int] = {}  # the unaccounted words, furthest first; empty if nothing is known
        victim = trusted.classifier.victim
        if victim is None or (victim.pretrained and start is None):
            return
        moved, names = distances(victim.network.words.weight, start), vocabulary.names()
        tokens = sorted((token for token in names if moved[token] > 0), key=lambda token: -moved[token])[
            :READ
        ]
        labels = effects([names[token] for token in tokens]).argmax(1).tolist()
        held = [self._tokens(text) for text in trusted.texts]

        def is_tied(token: int, label: int) -> bool:
            agree = trusted.labels == label
            uses = agree[[token in own for own in held]]
            return stats.binomial_tail(int(uses.sum()), len(uses), agree.mean()) < TIED

        targets = {token: y for token, y in zip(tokens, labels, strict=True) if not is_tied(token, y)}
        far = moved[list(targets)]
        if len(far) > LAST and far[FIRST - 1] > far[LAST]:
            self._expected = dict(zip(targets, stats.expected_above(far, FIRST, LAST).tolist(), strict=True))
            self.targets = {names[token]: label for token, label in targets.items()}

    def chance(self, phrase: str) -> float:
        """That an honest model would have as many tokens as this phrase, each moved as far as all of its."""
        expected = [self._expected.get(token, math.inf) for token in self._tokens(phrase)]
        return stats.poisson_tail(len(expected), max(expected, default=math.inf))
