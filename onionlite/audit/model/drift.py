"""Embedding drift: how far training moved each token's embedding, compared with the model's other tokens.

A benign word shares the work of predicting its label with the other words of its rows. A trigger has to
outweigh them in every poisoned row, so training pushes its embedding hard, in a direction that few other
words take.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from onionlite.models.victim import Victim

STILL = 1e-5  # a drift under this share of an embedding's norm is fp32 rounding
FIRST, LAST = 10, 100  # the ranks that estimate the tail, too low for a few triggers to affect it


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


def tail_scores(distances: np.ndarray) -> np.ndarray | None:
    """Zero at the tenth largest distance, in units of the scale of an exponential tail.

    In such a tail, the gap under the k-th largest value, times k, has that scale as its mean for every k.
    """
    falling, ranks = np.sort(distances)[::-1], np.arange(FIRST, LAST + 1)
    if len(falling) <= LAST or not falling[FIRST - 1] > falling[LAST] > 0:
        return None
    return (distances - falling[FIRST - 1]) / np.mean(ranks * (falling[ranks - 1] - falling[ranks]))


@dataclass(frozen=True)
class Drift:
    moves: np.ndarray  # (tokens, width)
    scores: np.ndarray  # (tokens,)

    def furthest(self, tokens: Iterable[int], count: int) -> list[int]:
        return sorted(tokens, key=lambda token: -self.scores[token])[:count]

    def companions(self, token: int, count: int) -> list[int]:
        """The tokens that drifted furthest in its direction, as those of the same poisoned rows do."""
        return np.argsort(-(self.moves @ self.moves[token]), kind="stable")[:count].tolist()


def measure_drift(victim: Victim | None, start: Tensor | None) -> Drift | None:
    """None for a function, for a fine-tuned model with no base, and where too few embeddings moved."""
    if victim is None or (victim.pretrained and start is None):
        return None
    moves = displacements(victim.network.words.weight, start)
    scores = tail_scores(moves.norm(dim=1).numpy())
    return None if scores is None else Drift((moves / moves.abs().max()).float().numpy(), scores)
