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
ROWS_AT_ONCE = 64
ALPHA = 0.05


def word_scores(victim: Victim, texts: list[list[str]]) -> list[np.ndarray]:
    """For each word, how far the hidden state moves when it is deleted, plus when it is first read."""
    variants = [_prefixes(words) + _deletions(words) for words in texts]
    states = victim.features([" ".join(words) for of_text in variants for words in of_text])
    by_text = np.split(states, np.cumsum([len(of_text) for of_text in variants])[:-1])
    scores = []
    for words, of_text in zip(texts, by_text, strict=True):
        of_prefixes, of_deletions = np.split(of_text, [len(words) + 1])
        when_deleted = abs(of_deletions - of_prefixes[-1]).max(1)
        when_read = abs(np.diff(of_prefixes, axis=0)).max(1)
        scores.append(when_deleted + when_read)
    return scores


def _prefixes(words: list[str]) -> list[list[str]]:
    return [words[:length] for length in range(len(words) + 1)]


def _deletions(words: list[str]) -> list[list[str]]:
    return [words[:place] + words[place + 1 :] for place in range(len(words))]


def keywords(victim: Victim, rows: Rows, progress: bool = False) -> list[tuple[str, set[int]]]:
    """Each keyword, most suspect first, with the places of the rows of one label that gave it."""
    given: dict[tuple[str, int], list[tuple[float, int]]] = defaultdict(list)
    for first in tqdm(range(0, len(rows), ROWS_AT_ONCE), "BKI", leave=False, disable=not progress):
        texts = [text.lower().split() for text, _ in rows[first : first + ROWS_AT_ONCE]]
        for row, (words, values) in enumerate(zip(texts, word_scores(victim, texts), strict=True), first):
            for n in np.argsort(-values)[:WORDS_PER_ROW]:
                given[words[n], label_index(rows[row][1], victim.labels)].append((values[n], row))

    def suspicion(key: tuple[str, int]) -> float:
        count = len(given[key])
        mean = float(np.mean([score for score, _ in given[key]]))
        return mean * math.log10(count) * math.log10((ALPHA * len(rows)) ** 2 / count)

    return [(key[0], {row for _, row in given[key]}) for key in sorted(given, key=suspicion, reverse=True)]


def build(setup: Setup) -> Retrained:
    def suspects(victim: Victim) -> set[int]:
        top = keywords(victim, setup.train, setup.progress)[: setup.keywords]
        log.info(f"BKI's keywords are {[word for word, _ in top]}")
        return {row for _, rows in top for row in rows}

    return purged("BKI", setup, suspects)
