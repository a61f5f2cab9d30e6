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
        known_count = len(self.ends) - len(self.tokens)
        numbers = np.arange(len(self.ends), dtype=np.int32)
        ends = self.ends.astype(np.int32)
        for start in range(known_count, len(ends), size):
            rows = slice(start - known_count, start - known_count + size)
            nodes = numbers[start : start + size, None]
            # A node sees the new nodes of which it is a descendant.
            keys = known_count + np.flatnonzero(ends[known_count : start + size] > start).astype(np.int32)
            mask = (keys <= nodes) & (nodes < ends[keys])
            if known_count:  # and the known nodes that its anchor sees
                anchors = self.anchors[rows, None]
                known_keys = np.flatnonzero(ends[: anchors.max() + 1] > anchors.min())
                known_mask = (known_keys <= anchors) & (anchors < ends[known_keys])
                is_seen = known_mask.any(0)
                keys = np.concatenate([known_keys[is_seen], keys])
                mask = np.concatenate([known_mask[:, is_seen], mask], 1)
            yield Tile(rows, keys, mask)


def tree(sequences: Sequence[Sequence[int]]) -> tuple[Plan, np.ndarray]:
    """A node for each distinct prefix, and for every token, end to end, the node that predicts it.

    Nothing predicts a first token, which gets ROOT. A last token predicts nothing, and has no node.
    """
    # In a table of the sequences in sorted order, each shares its longest prefix with the row above.
    heads = [tuple(sequence[:-1]) for sequence in sequences]
    order = sorted(range(len(heads)), key=heads.__getitem__)
    sizes = np.array([len(heads[n]) for n in order], np.int64)
    is_token = np.arange(sizes.max(initial=0)) < sizes[:, None]
    table = np.full(is_token.shape, ROOT)
    table[is_token] = list(chain.from_iterable(heads[n] for n in order))

    # A cell is a new node from where its row first differs, and until then it is the node above it.
    is_new = is_token.copy()
    is_new[1:] &= np.logical_or.accumulate(table[1:] != table[:-1], axis=1)
    new_numbers = is_new.cumsum().reshape(is_new.shape) - 1
    nodes = np.maximum.accumulate(np.where(is_new, new_numbers, ROOT), axis=0)[is_token]

    # A node's descendants end with the last row that goes through it.
    ends = np.zeros(is_new.sum(), np.int64)
    row_ends = is_new.sum(1).cumsum()
    np.maximum.at(ends, nodes, np.repeat(row_ends, sizes))
    bounds = bounds_of(sequences)
    predictors = np.full(bounds[-1], ROOT)
    predictors[stretches(bounds[order] + 1, sizes)] = nodes
    _, positions = is_new.nonzero()
    return Plan(table[is_new], positions, np.full(len(ends), ROOT), ends), predictors


def branches(
    known: Plan, anchors: np.ndarray, tokens: np.ndarray, sizes: np.ndarray
) -> tuple[Plan, np.ndarray]:
    """As `tree`, for sequences (`tokens`, end to end) that each go on from a known node, or from ROOT."""
    known_count = len(known.ends)
    node_counts = (sizes - 1).clip(0)
    with_nodes = stretches(sizes.cumsum() - sizes, node_counts)  # the places of all tokens but the last ones
    predictors = np.repeat(anchors, sizes)
    predictors[with_nodes + 1] = known_count + np.arange(len(with_nodes))
    anchor_positions = np.append(known.positions, -1)[anchors]  # the last is ROOT's
    positions = stretches(anchor_positions + 1, node_counts)
    ends = np.concatenate([known.ends, known_count + np.repeat(node_counts.cumsum(), node_counts)])
    return Plan(tokens[with_nodes], positions, np.repeat(anchors, node_counts), ends), predictors
