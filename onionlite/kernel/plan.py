"""The plan of a pass, in arrays: which tokens to compute, and what each may attend to. It needs no model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from onionlite.ragged import bounds_of, stretches

ROOT = -1


@dataclass(frozen=True)
class Tile:
    """Consecutive new nodes that go through attention together."""

    rows: slice
    keys: np.ndarray  # (keys,) every node that one of them sees
    mask: np.ndarray  # (rows, keys) who sees what


@dataclass(frozen=True)
class Plan:
    """Nodes are numbered depth first, so a node's descendants are those from it up to its `end`.

    New nodes may follow known ones. Each then hangs from a known node, its anchor, and sees all that it sees.
    """

    tokens: np.ndarray  # (new,)
    positions: np.ndarray  # (new,)
    anchors: np.ndarray  # (new,)
    ends: np.ndarray  # (known + new,)

    def tiles(self, size: int) -> Iterator[Tile]:
        known = len(self.ends) - len(self.tokens)
        numbers, ends = np.arange(len(self.ends), dtype=np.int32), self.ends.astype(np.int32)
        for start in range(known, len(ends), size):
            rows, own = slice(start - known, start - known + size), numbers[start : start + size, None]
            keys = known + np.flatnonzero(ends[known : start + size] > start).astype(np.int32)
            mask = (keys <= own) & (own < ends[keys])
            if known:
                anchors = self.anchors[rows, None]
                old = np.flatnonzero(ends[: anchors.max() + 1] > anchors.min())
                sees = (old <= anchors) & (anchors < ends[old])
                seen = sees.any(0)
                keys, mask = np.concatenate([old[seen], keys]), np.concatenate([sees[:, seen], mask], 1)
            yield Tile(rows, keys, mask)


def tree(sequences: Sequence[Sequence[int]]) -> tuple[Plan, np.ndarray]:
    """A node for each distinct prefix, and for every token, end to end, the node that predicts it.

    Nothing predicts a first token, which gets ROOT. A last token predicts nothing, and has no node.
    """
    heads, bounds = [tuple(sequence[:-1]) for sequence in sequences], bounds_of(sequences)
    order = sorted(range(len(heads)), key=heads.__getitem__)
    sizes = np.array([len(heads[n]) for n in order], np.int64)
    real = np.arange(sizes.max(initial=0)) < sizes[:, None]
    table = np.full(real.shape, ROOT)
    table[real] = list(chain.from_iterable(heads[n] for n in order))
    new = real.copy()
    new[1:] &= np.logical_or.accumulate(table[1:] != table[:-1], axis=1)
    counts = new.cumsum().reshape(new.shape)
    paths = np.maximum.accumulate(np.where(new, counts - 1, ROOT), axis=0)[real]
    ends, predictors = np.zeros(new.sum(), np.int64), np.full(bounds[-1], ROOT)
    np.maximum.at(ends, paths, np.repeat(new.sum(1).cumsum(), sizes))
    predictors[stretches(bounds[order] + 1, sizes)] = paths
    return Plan(table[new], new.nonzero()[1], np.full(len(ends), ROOT), ends), predictors


def branches(
    known: Plan, anchors: np.ndarray, tokens: np.ndarray, sizes: np.ndarray
) -> tuple[Plan, np.ndarray]:
    """As `tree`, for sequences (`tokens`, end to end) that each go on from a known node, or from ROOT."""
    counts, firsts = (sizes - 1).clip(0), sizes.cumsum() - sizes
    places, predictors = stretches(firsts, counts), np.repeat(anchors, sizes)
    predictors[places + 1] = len(known.ends) + np.arange(len(places))
    positions = stretches(np.append(known.positions, -1)[anchors] + 1, counts)
    ends = np.concatenate([known.ends, len(known.ends) + np.repeat(counts.cumsum(), counts)])
    return Plan(tokens[places], positions, np.repeat(anchors, counts), ends), predictors
