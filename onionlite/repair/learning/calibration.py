"""Whether probabilities mean what they say, and temperature scaling (Guo et al., 2017), which mends them."""

import numpy as np
import torch

BINS = 10
SCALES = np.geomspace(0.05, 50, 300)


def softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).double().softmax(-1).numpy()


def best_scale(logits: np.ndarray, targets: np.ndarray, offsets: np.ndarray | float = 0.0) -> float:
    """The factor for which softmax(factor * logits + offsets) fits the `targets`, (rows, labels), best.

    One row's worth of doubt is spread over the targets, or rows that are all right would ask for infinity.
    """
    rows, labels = targets.shape
    smoothed = (rows * targets + 1 / labels) / (rows + 1)

    def log_likelihood(scale: float) -> float:
        probabilities = softmax(scale * logits + offsets)
        return float((smoothed * np.log(probabilities.clip(1e-300))).sum())

    return float(max(SCALES, key=log_likelihood))


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The expected calibration error (ECE), in points: how far confidence is from accuracy, on average."""
    confidence = probabilities.max(1)
    is_right = probabilities.argmax(1) == truth
    bins = (confidence * BINS).astype(int).clip(max=BINS - 1)
    gaps = np.bincount(bins, confidence - is_right)
    return 100 * float(abs(gaps).sum()) / len(truth)
