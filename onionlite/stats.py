"""Intervals, tail probabilities and quantiles. An `Estimate` is in percent, with its 95% interval."""

import math
from dataclasses import dataclass

import numpy as np

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} [{self.low:.1f}, {self.high:.1f}]"


def rate(hits: int, count: int) -> Estimate:
    """Wilson's interval."""
    centre = (hits + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    value = hits / count
    return Estimate(
        100 * value, 100 * min(max(centre - half, 0), value), 100 * max(min(centre + half, 1), value)
    )


def share(flags: np.ndarray) -> Estimate:
    return rate(int(flags.sum()), len(flags))


def fall(before: np.ndarray, after: np.ndarray) -> Estimate:
    """How far a share falls on the same rows: a paired Wald interval, with half a row added to each cell."""
    lost, won, count = int((before & ~after).sum()), int((~before & after).sum()), len(before) + 2
    centre, value = (lost - won) / count, (lost - won) / len(before)
    half = Z * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count) / count
    return Estimate(
        100 * value, 100 * min(max(centre - half, -1), value), 100 * max(min(centre + half, 1), value)
    )


def agreement_tail(truth: np.ndarray, answers: np.ndarray, shuffles: int = 999) -> float:
    """How often answers that had nothing to do with their rows would be right as often as these."""
    rng, right = np.random.default_rng(0), (truth == answers).sum()
    return (1 + sum((rng.permutation(truth) == answers).sum() >= right for _ in range(shuffles))) / (
        shuffles + 1
    )


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Of each label against the rest. A classifier that answers just 0 and 1 stays finite."""
    clipped = probabilities.clip(1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))
