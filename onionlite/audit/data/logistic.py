"""A cross-validated logistic regression on hashed features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onionlite.regression import minimise

FOLDS = 3
MOST_ROWS = 20_000
FEATURES = 1 << 17
PENALTY = 2.0
ITERATIONS = 25
# Maps rows to their integer features, and to the index of each feature's row.
Features = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def out_of_fold(features: Features, labels: np.ndarray) -> np.ndarray:
    """The log odds of each label, (rows, labels). Rows labelled -1 are predicted, and not trained on."""
    prior = torch.tensor(np.bincount(labels[labels >= 0])).float().log()
    rows = np.random.default_rng(0).permutation(len(labels))
    odds = np.zeros((len(labels), len(prior)), np.float32)
    for fold in range(FOLDS):
        held_out = rows[fold::FOLDS]
        others = np.delete(rows, np.s_[fold::FOLDS])
        training = others[labels[others] >= 0][:MOST_ROWS]
        weights = _fit(Bags(features, training), torch.from_numpy(labels[training]), prior)
        for part in np.array_split(held_out, 1 + len(rows) // MOST_ROWS):
            logits = Bags(features, part).sums(weights) + prior
            odds[part] = logits.double().softmax(1).logit(1e-12).numpy()
    return odds


class Bags:
    """Rows as sets of hashed features, which is a sparse matrix of ones."""

    def __init__(self, features: Features, rows: np.ndarray) -> None:
        values, owners = features(rows)
        pairs = np.unique(owners * FEATURES + values % (FEATURES - 1))
        self._owners = torch.from_numpy(pairs // FEATURES)
        self._ids = torch.from_numpy(pairs % FEATURES)
        self._starts = torch.searchsorted(self._owners, torch.arange(len(rows)))

    def sums(self, weights: Tensor) -> Tensor:
        """(features, columns) to (rows, columns)."""
        return _Ones(self._ids, self._starts).times(weights)

    def compacted(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The features that occur, and `sums` for the weights of just those, with a gradient."""
        occurring, columns = self._ids.unique(return_inverse=True)
        by_column = columns.argsort(stable=True)
        column_starts = torch.searchsorted(columns[by_column], torch.arange(len(occurring)))
        matrix = _Ones(columns, self._starts)
        transposed = _Ones(self._owners[by_column], column_starts)
        return occurring, lambda weights: _Product.apply(weights, matrix, transposed)


@dataclass(frozen=True)
class _Ones:
    """A sparse matrix of ones: their columns, row after row, and where each row's start."""

    columns: Tensor
    starts: Tensor

    def times(self, dense: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, dense, self.starts, mode="sum")


class _Product(torch.autograd.Function):
    """The gradient is a product with the transpose, which is far quicker than `embedding_bag`'s own."""

    @staticmethod
    def forward(context: Any, weights: Tensor, matrix: _Ones, transposed: _Ones) -> Tensor:
        context.transposed = transposed
        return matrix.times(weights.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return context.transposed.times(gradients[0].contiguous()), None, None


def _fit(bags: Bags, labels: Tensor, prior: Tensor) -> Tensor:
    occurring, sums = bags.compacted()
    weights = torch.zeros(len(occurring), len(prior), requires_grad=True)

    def loss() -> Tensor:
        error = F.cross_entropy(sums(weights) + prior, labels, reduction="sum")
        return error + PENALTY * weights.square().sum()

    minimise(loss, [weights], ITERATIONS)
    return torch.zeros(FEATURES, len(prior)).index_copy(0, occurring, weights.detach())
