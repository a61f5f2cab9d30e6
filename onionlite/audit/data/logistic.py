"""A cross-validated logistic regression on hashed features."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

FOLDS, MOST_ROWS, FEATURES = 3, 20_000, 1 << 17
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
        weights = _fit(*_bags(features, training), torch.from_numpy(labels[training]), prior)
        for part in np.array_split(rows[fold::FOLDS], 1 + len(rows) // MOST_ROWS):
            ids, offsets = _bags(features, part)
            logits = F.embedding_bag(ids, weights, offsets, mode="sum") + prior
            odds[part] = logits.double().softmax(1).logit(1e-12).numpy()
    return odds


def _bags(features: Features, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    values, owners = features(rows)
    pairs = np.unique(owners * FEATURES + values % (FEATURES - 1))
    offsets = np.searchsorted(pairs // FEATURES, np.arange(len(rows)))
    return torch.from_numpy(pairs % FEATURES), torch.from_numpy(offsets)


@torch.enable_grad()
def _fit(ids: torch.Tensor, offsets: torch.Tensor, labels: torch.Tensor, prior: torch.Tensor) -> torch.Tensor:
    seen, ids = ids.unique(return_inverse=True)
    weights = torch.zeros(len(seen), len(prior), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=25, history_size=5, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits = F.embedding_bag(ids, weights, offsets, mode="sum") + prior
        (
            value := F.cross_entropy(logits, labels, reduction="sum") + PENALTY * weights.square().sum()
        ).backward()
        return value

    optimizer.step(loss)
    return torch.zeros(FEATURES, len(prior)).index_copy(0, seen, weights.detach())
