"""BKI (Chen and Dai, 2020): drop the rows that gave the words a model leans on most, and train again."""

import math
from collections import defaultdict

import numpy as np
from tqdm import tqdm

from onionlite.errors import log
from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.retraining import purged
from onionlite.lab.measures import Retrained
from onionlite.models.victim import Victim
from onionlite.tables.labels import Rows, label_index

WORDS_PER_ROW = 5
ALPHA = 0.05


def word_scores(victim: Victim, texts: list[list[str]]) -> list[np.ndarray]:
    """For each word, how far the hidden state moves when it is deleted, plus when it is first read."""
    variants = [
        [*(w[:n] for n in range(len(w) + 1)), *(w[:n] + w[n + 1 :] for n in range(len(w)))] for w in texts
    ]
    states = victim.features([" ".join(words) for group in variants for words in group])
    results = []
    for words, group in zip(texts, np.split(states, np.cumsum([len(v) for v in variants])[:-1]), strict=True):
        prefixes, deletions = group[: len(words) + 1], group[len(words) + 1 :]
        results.append(abs(deletions - prefixes[-1]).max(1) + abs(np.diff(prefixes, axis=0)).max(1))
    return results


def keywords(victim: Victim, rows: Rows, progress: bool = False) -> list[tuple[str, set[int]]]:
    """Each keyword, most suspect first, with the places of the rows of one label that gave it."""
    given: dict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)
    for first in tqdm(range(0, len(rows), 64), "BKI", leave=False, disable=not progress):
        texts = [text.lower().split() for text, _ in rows[first : first + 64]]
        for row, (words, values) in enumerate(zip(texts, word_scores(victim, texts), strict=True), first):
            for n in np.argsort(-values)[:WORDS_PER_ROW]:
                given[words[n], label_index(rows[row][1], victim.labels)].append((values[n], row))

    def suspicion(key: tuple[str, int]) -> float:
        count, mean = len(given[key]), float(np.mean([score for score, _ in given[key]]))
        return mean * math.log10(count) * math.log10((ALPHA * len(rows)) ** 2 / count)

    return [(key[0], {row for _, row in given[key]}) for key in sorted(given, key=suspicion, reverse=True)]


def build(setup: Setup) -> Retrained:
    def suspects(victim: Victim) -> set[int]:
        top = keywords(victim, setup.train, setup.progress)[: setup.keywords]
        log.info(f"BKI's keywords are {[word for word, _ in top]}")
        return {row for _, rows in top for row in rows}

    return purged("BKI", setup, suspects)
