"""Z-defence (He et al., EMNLP 2023), on words alone: drop the rows of words that are biased to one label."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from statistics import NormalDist

import numpy as np

from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.retraining import purged
from onionlite.lab.measures import Retrained


def tied(texts: Sequence[str], labels: np.ndarray, false_alarms: float) -> set[int]:
    """The places of the rows with a word whose z-score stands out from all the others.

    It stands out if a normal curve fitted to the scores would reach it with the chance `false_alarms`.
    """
    rows = defaultdict(list)
    for n, text in enumerate(texts):
        for word in set(text.lower().split()):
            rows[word].append(n)
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or not rows:
        return set()
    counts = np.array([np.bincount(labels[places], minlength=len(sizes)) for places in rows.values()])
    chance = sizes / len(labels)
    total = counts.sum(1, keepdims=True)
    scores = (counts - total * chance) / np.sqrt(total * chance * (1 - chance))
    chance_for_one = max(false_alarms / scores.size, 1e-300)
    threshold = scores.mean() - scores.std() * NormalDist().inv_cdf(chance_for_one)
    stands_out = scores.max(1) > threshold
    return {row for places in compress(rows.values(), stands_out) for row in places}


def build(setup: Setup) -> Retrained:
    texts, labels = zip(*setup.train, strict=True)
    columns = setup.classifier.columns(labels)
    return purged("Z-defence", setup, lambda _: tied(texts, columns, setup.false_alarms))
