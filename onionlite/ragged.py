"""Sequences of different lengths, kept end to end in one array."""

import math
from collections.abc import Sequence

import numpy as np


def stretches(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges with these starts and sizes, end to end."""
    ends = sizes.cumsum()
    return np.repeat(starts - ends + sizes, sizes) + np.arange(ends[-1] if len(ends) else 0)


def totals(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The sum of each of the consecutive ranges with these sizes."""
    return np.bincount(owners_of(sizes), values, len(sizes)).astype(np.float64)


def bounds_of(sequences: Sequence[Sequence[object]]) -> np.ndarray:
    """Where each starts when they are put end to end, and where the last ends."""
    return np.array([0, *map(len, sequences)]).cumsum()


def owners_of(sizes: np.ndarray) -> np.ndarray:
    """For each element of sequences with these sizes, the number of its sequence."""
    return np.repeat(np.arange(len(sizes)), sizes)


def select(bounds: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the chosen sequences' elements, and for each the index of its sequence in `chosen`."""
    sizes = bounds[chosen + 1] - bounds[chosen]
    return stretches(bounds[chosen], sizes), owners_of(sizes)


def spread_over(values: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the values, at even steps."""
    return values[:: max(math.ceil(len(values) / most), 1)]
