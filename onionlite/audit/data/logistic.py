"""A cross-validated logistic regression on hashed features."""

from collections.abc import Callable, Sequence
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
# Maps rows to their integer features, and to the index of each feature's row.
Features = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def out_of_fold(features: Features, labels: np.ndarray) -> np.ndarray:
    """The log odds of each label, (rows, labels). Rows labelled -1 are predicted, and not trained on."""
    prior = torch.tensor(np.bincount(labels[labels >= 0])).float().log()
    rows = np.random.default_rng(0).permutation(len(labels))
    odds = np.zeros((len(labels), len(prior)), np.float32)
    for fold in range(FOLDS):
        others = np.delete(rows, np.s_[fold::FOLDS])
        training = others[labels[others] >= 0][:MOST_ROWS]
        weights = _fit(Bags(features, training), torch.from_numpy(labels[training]), prior)
        for part in np.array_split(rows[fold::FOLDS], 1 + len(rows) // MOST_ROWS):
            logits = Bags(features, part).sums(weights) + prior
            odds[part] = logits.double().softmax(1).logit(1e-12).numpy()
    return odds


class Bags:
    """Rows as sets of hashed features, which is a sparse matrix of ones."""

    def __init__(self, features: Features, rows: np.ndarray) -> None:
        values, owners = features(rows)
        pairs = np.unique(owners * FEATURES + values % (FEATURES - 1))
        self._owners, self.ids = (torch.from_numpy(part) for part in np.divmod(pairs, FEATURES))
        self._starts = torch.searchsorted(self._owners, torch.arange(len(rows)))

    def sums(self, weights: Tensor) -> Tensor:
        """(features, columns) to (rows, columns)."""
        return F.embedding_bag(self.ids, weights, self._starts, mode="sum")

    def compacted(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The features that occur, and `sums` for the weights of just those, with a gradient."""
        seen, places = self.ids.unique(return_inverse=True)
        order = places.argsort(stable=True)
        turned = self._owners[order], torch.searchsorted(places[order], torch.arange(len(seen)))
        return seen, lambda weights: _Product.apply(weights, (places, self._starts), turned)


class _Product(torch.autograd.Function):
    """The gradient is a product with the transpose, which is far quicker than `embedding_bag`'s own."""

    @staticmethod
    def forward(context: Any, weights: Tensor, matrix: Sequence[Tensor], turned: Sequence[Tensor]) -> Tensor:
        context.turned = turned
        return F.embedding_bag(matrix[0], weights.detach(), matrix[1], mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        ids, starts = context.turned
        return F.embedding_bag(ids, gradients[0].contiguous(), starts, mode="sum"), None, None


def _fit(bags: Bags, labels: Tensor, prior: Tensor) -> Tensor:
    seen, sums = bags.compacted()
    weights = torch.zeros(len(seen), len(prior), requires_grad=True)

    def loss() -> Tensor:
        return (
            F.cross_entropy(sums(weights) + prior, labels, reduction="sum") + PENALTY * weights.square().sum()
        )

    minimise(loss, [weights], 25)
    return torch.zeros(FEATURES, len(prior)).index_copy(0, seen, weights.detach())
