"""The ridge regression and the optimiser that the audits share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


class Ridge:
    """A ridge regression on fixed `features`, (rows, width), which is cheap to fit to many targets.

    Targets are (rows, columns). There is no intercept, so the features should be centred.
    """

    def __init__(self, features: np.ndarray, penalty: float) -> None:
        identity = np.eye(features.shape[1], dtype=features.dtype)
        factor = np.linalg.cholesky(features.T @ features + penalty * identity)
        self._whitening = np.linalg.inv(factor).T
        self._whitened = features @ self._whitening

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """(width, columns)"""
        return self._whitening @ self._projected(targets)

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Each row's prediction by the model that is fitted to all the other rows."""
        fitted = self._whitened @ self._projected(targets)
        return (fitted - self._leverages * targets) / (1 - self._leverages)

    def _projected(self, targets: np.ndarray) -> np.ndarray:
        return self._whitened.T @ targets.astype(self._whitened.dtype)

    @cached_property
    def _leverages(self) -> np.ndarray:
        return (self._whitened**2).sum(1, keepdims=True)


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], weights: list[Tensor], steps: int, history: int = 5) -> None:
    """Change the weights in place, by L-BFGS."""
    optimizer = torch.optim.LBFGS(
        weights, max_iter=steps, history_size=history, line_search_fn="strong_wolfe"
    )

    def with_gradient() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(with_gradient)
