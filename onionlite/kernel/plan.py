"""The plan of a pass: which tokens to compute, and what each may attend to. It needs no model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

ROOT = -1


@dataclass(frozen=True)
class Tile:
    """Consecutive nodes that go through attention together."""

    start: int
    stop: int
    keys: np.ndarray  # (keys,) every node that one of them sees
    mask: np.ndarray  # (stop - start, keys) who sees what


class Tree:
    """A prefix tree. A node is one distinct prefix, computed once however many sequences share it."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, sequence: Sequence[int]) -> list[int]:
        """The node that predicts each token but the first. The last token predicts nothing, and gets none."""
        path, parent = [], ROOT
        for position, token in enumerate(sequence[:-1]):
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.positions.append(position)
            path.append(parent := node)
        return path

    def prune(self, size: int) -> None:
        """Forget all but the first `size` nodes."""
        while len(self) > size:
            del self._children[self.parents.pop(), self.tokens.pop()]
            self.positions.pop()

    def tiles(self, first: int, size: int) -> Iterator[Tile]:
        """Attention for the nodes from `first` on: each sees its ancestors and itself."""
        sees = np.eye(len(self), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != ROOT:
                sees[node, : parent + 1] = sees[parent, : parent + 1]
        for start in range(first, len(self), size):
            rows = sees[start : start + size]
            keys = np.flatnonzero(rows.any(axis=0))
            yield Tile(start, start + len(rows), keys, np.ascontiguousarray(rows[:, keys]))
