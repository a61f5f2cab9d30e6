"""Drift: how much fine-tuning changed the model's reading of each token, compared with its other tokens.

A benign word shares the work of predicting its label with the other words of its rows. A trigger has to
outweigh them in every poisoned row, so training pushes hard on it, in a direction that few other words take.
That shows in the token's embedding, unless the embeddings were frozen, and in the first layers' updates.
"""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum

import numpy as np
import torch
from torch import Tensor

from onionlite.audit.model.updates import BaseLayers, rounded_like
from onionlite.models.victim import Victim

ROUNDING = 1e-5  # a drift under this share of an embedding's norm is fp32 rounding
# The ranks that estimate the tail. They are too low for a few triggers to affect it.
FIRST_RANK = 10
LAST_RANK = 100
LEAST_SCORE = -4.0  # below it, a place says only that a token did not drift
FEWEST_MOVED = 20  # tokens, without which there is no tail to estimate


class Place(Enum):
    """The weights in which a drift was measured."""

    EMBEDDINGS = "token embeddings"
    LAYERS = "first layers"


@dataclass(frozen=True)
class Drift:
    places: tuple[Place, ...]
    scores: np.ndarray  # (tokens,)
    # Those of the embeddings, if they were trained, and else of the layers. An embedding moves only if
    # training read the token itself, but in the layers a token's neighbours drift with it.
    primary_scores: np.ndarray
    ranking: list[int]  # the tokens that moved, furthest first


def displacements(vectors: Tensor, start: Tensor | None) -> Tensor:
    """The drift of each embedding from its `start`, or from zero. A token that `start` lacks has none."""
    stored = vectors.detach().cpu()
    if start is not None and stored.equal(start):
        return torch.zeros(len(stored), 1, dtype=torch.float64)
    moves = stored.to(torch.float64, copy=True)
    if start is not None:
        # Rounding and weight decay are not caused by a word. So the start is rounded as the embeddings were,
        # and only the drift orthogonal to it counts.
        axes = torch.nn.functional.normalize(rounded_like(start, stored).double())
        shared = moves[: len(start)]
        shared -= axes * (shared * axes).sum(1, keepdim=True)
        has_moved = shared.norm(dim=1) > ROUNDING * start.norm(dim=1)
        shared[~has_moved] = 0
        moves[len(start) :] = 0
    # Partial whitening: a direction counts for less as more tokens take it, but never for nothing.
    moved = moves.any(1)
    spreads, directions = torch.linalg.eigh(moves[moved].T @ moves[moved])
    weights = spreads.clamp(min=1e-6 * float(spreads[-1]) + 1e-30) ** -0.25
    moves[moved] = moves[moved] @ (directions * weights)
    return moves


def tail_scores(distances: np.ndarray) -> np.ndarray | None:
    """(distance - the tenth largest) / the scale of an exponential tail that is fitted to the next ranks.

    In such a tail, the gap under the k-th largest value, times k, has that scale as its mean for every k.
    """
    falling = np.sort(distances[distances > 0])[::-1]
    if len(falling) < FEWEST_MOVED:
        return None
    ranks = np.arange(FIRST_RANK, min(LAST_RANK + 1, len(falling)))
    scale = np.mean(ranks * (falling[ranks - 1] - falling[ranks]))
    if not scale > 0:
        return None
    return (distances - falling[FIRST_RANK - 1]) / scale


def measure_drift(
    victim: Victim, base: BaseLayers | None, texts: list[str], tokens: Collection[int]
) -> Drift | None:
    """The drift of these `tokens`, given the trusted `texts`. It is None where nothing can be measured.

    It is the mean of the tail scores in the places that changed. A task's keywords stand out in the
    embeddings, and a trigger's neighbours in the layers, but a trigger stands out in both.
    """
    if victim.pretrained and base is None:
        return None
    moves = displacements(victim.network.words.weight, base.embeddings if base else None)
    distances = {Place.EMBEDDINGS: moves.norm(dim=1).numpy()}
    if base:
        distances[Place.LAYERS] = base.distances(victim, texts)
    is_counted = np.zeros(len(moves), bool)
    is_counted[list(tokens)] = True
    is_counted[list(_frame_tokens(victim))] = False
    scores = {}
    for place, column in distances.items():
        if (in_place := tail_scores(column * is_counted)) is not None:
            scores[place] = in_place.clip(min=LEAST_SCORE)
    if not scores:
        return None
    # A mean has a thinner tail than its parts, so it is standardised again.
    mean = np.mean(list(scores.values()), 0)
    standardised = tail_scores(mean - mean.min())
    if standardised is None:
        return None
    has_moved = is_counted & np.any(list(distances.values()), 0)
    order = np.argsort(-mean, kind="stable")
    return Drift(
        places=tuple(scores),
        scores=standardised.clip(min=LEAST_SCORE),
        primary_scores=next(iter(scores.values())),
        ranking=order[has_moved[order]].tolist(),
    )


def has_embedding_drift(victim: Victim, start: Tensor | None) -> bool:
    """Whether the embeddings were trained, as far as the base's embeddings in `start` can show."""
    if victim.pretrained and start is None:
        return False
    distances = displacements(victim.network.words.weight, start).norm(dim=1)
    return tail_scores(distances.numpy()) is not None


def _frame_tokens(victim: Victim) -> set[int]:
    """Those that the tokenizer puts around every text, and that every row therefore trains."""
    return set(victim.encode(" a")) - set(victim.tokens("a"))
