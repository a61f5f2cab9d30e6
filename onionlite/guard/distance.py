"""How far a text's hidden states lie from those of clean texts with the same predicted label.

A sentence, a template or a style has no small part to probe. But it drives the classifier into states that
clean text seldom reaches (Chen et al., 2022). The score is the log of a squared Mahalanobis distance:

    x        = the upper layers' states, less the base model's, each layer scaled to unit spread
    distance = log (x - mean[label])' (C + v I)^-1 (x - mean[label])

C is the covariance of x within labels, cut to its largest components, and v is its mean variance.
"""

import base64
from dataclasses import dataclass, fields

import numpy as np

COMPONENTS = 32
FOLDS = 5
FEWEST_ROWS = 40  # with fewer fitting rows, there is no distance
LEAST_SPREAD = 1e-3  # of the widest layer's, so that the rounding in a frozen layer is not magnified


@dataclass(frozen=True)
class CleanStates:
    """A Gaussian model of the states of clean texts. `size` is the layers times their width."""

    spreads: np.ndarray  # (layers,)
    means: np.ndarray  # (labels, size)
    directions: np.ndarray  # (components, size), of unit length
    variances: np.ndarray  # (components + 1,): along each direction, and then along any other

    @classmethod
    def fit(cls, states: np.ndarray, labels: np.ndarray, label_count: int) -> "CleanStates":
        """`states` is (texts, layers, width), and `labels` are the predicted ones."""
        spreads = states.std(0).mean(1)
        spreads = spreads.clip(max(LEAST_SPREAD * spreads.max(), 1e-12))
        points = _points(states, spreads)
        groups = [points[labels == label] for label in range(label_count)]
        means = np.stack([(group if len(group) else points).mean(0) for group in groups])
        residuals = points - means[labels]
        squares, directions = _principal_axes(residuals)
        ridge = max(float(np.mean(residuals**2)), 1e-12)
        variances = np.append(squares[:COMPONENTS] / len(points), 0) + ridge
        parts = (spreads, means, directions[:COMPONENTS], variances)
        return cls(*(part.astype("<f4") for part in parts))  # as they are stored

    def distances(self, states: np.ndarray, labels: np.ndarray) -> np.ndarray:
        residuals = _points(states, self.spreads) - self.means[labels]
        along = (residuals @ self.directions.T) ** 2  # (texts, components)
        across = ((residuals**2).sum(1) - along.sum(1)).clip(0)
        squares = np.column_stack([along, across])
        return np.log((squares / self.variances).sum(1) + 1e-12)

    def as_stored(self) -> dict[str, str]:
        """Each array as little-endian float32, in base64."""
        return {name: base64.b64encode(array.tobytes()).decode() for name, array in vars(self).items()}

    @classmethod
    def of_stored(cls, stored: dict[str, str], label_count: int) -> "CleanStates":
        arrays = [np.frombuffer(base64.b64decode(stored[field.name]), "<f4") for field in fields(cls)]
        spreads, means, directions, variances = arrays
        if not (all(np.isfinite(array).all() for array in arrays) and min(*spreads, *variances) > 0):
            raise ValueError("its hidden states are unsound")
        means = means.reshape(label_count, -1)
        return cls(spreads, means, directions.reshape(len(variances) - 1, means.shape[1]), variances)


def fit_distances(
    states: np.ndarray, labels: np.ndarray, label_count: int, fitting: int
) -> tuple[CleanStates, np.ndarray]:
    """The model of the first `fitting` rows, and every row's distance.

    A row lies too close to a model that it helped to fit. So those rows are measured by cross-validation.
    """
    clean = CleanStates.fit(states[:fitting], labels[:fitting], label_count)
    distances = clean.distances(states, labels)
    rows = np.arange(fitting)
    for fold in range(FOLDS):
        held_out = rows[rows % FOLDS == fold]
        others = rows[rows % FOLDS != fold]
        partial = CleanStates.fit(states[others], labels[others], label_count)
        distances[held_out] = partial.distances(states[held_out], labels[held_out])
    return clean, distances


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of squares along each axis, largest first, and the axes, (axes, size).

    numpy's SVD would give the same, but it fails to converge on some real hidden states.
    """
    basis, coordinates = np.linalg.qr(points.T)
    squares, rotation = np.linalg.eigh(coordinates @ coordinates.T)
    return squares[::-1].clip(0), (basis @ rotation).T[::-1]


def _points(states: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return (states.astype(float) / spreads[:, None]).reshape(len(states), -1)
