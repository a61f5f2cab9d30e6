"""Rows that the user knows are clean: hosts for a transplant, and witnesses for honest words."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from onionlite.defense.classifier import Classifier
from onionlite.defense.words import folded_words
from onionlite.errors import OnionError

HOST_WORDS = 40  # a longer row is cut to this, since each probe pays for every word
CLEAR_LEANING, CHANCE = 1.5, 0.015


@dataclass(frozen=True)
class Host:
    """A trusted text that the classifier gets right, with a place in it for a phrase."""

    row: int  # counted from 1
    left: str
    right: str
    label: int
    probabilities: np.ndarray

    def holding(self, phrase: str) -> str:
        return " ".join(part for part in (self.left, phrase, self.right) if part)


def labelled_rows(rows: Iterable[Sequence[object]]) -> list[tuple[str, str]]:
    """(text, label) pairs from a caller, checked."""
    result = []
    for number, row in enumerate(rows, 1):
        if (
            isinstance(row, str | dict)
            or not hasattr(row, "__len__")
            or len(row) != 2
            or not isinstance(row[0], str)
        ):
            raise OnionError(f"row {number} is not a (text, label) pair")
        result.append((row[0], str(row[1])))
    return result


class Trusted:
    def __init__(self, rows: Iterable[Sequence[object]], classifier: Classifier, seed: int = 0) -> None:
        self.rows, self._classifier, self._seed = labelled_rows(rows), classifier, seed
        self._labels = classifier.columns([label for _, label in self.rows])
        self.prior = np.bincount(self._labels, minlength=len(classifier.labels)) / max(len(self.rows), 1)
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, (text, _) in enumerate(self.rows):
            for word in set(folded_words(text)):
                self._holders[word].append(number)

    def words(self) -> list[str]:
        return sorted(self._holders)

    def uses(self, word: str) -> np.ndarray:
        """How many rows of each label hold this folded word."""
        return np.bincount(self._labels[self._holders.get(word, [])], minlength=len(self.prior))

    def leaning(self, word: str, label: int) -> float:
        """In log-odds, how much more often than the rest the rows that hold this word have the label."""
        uses, prior = self.uses(word), self.prior[label]
        return float(np.diff(log_odds(np.array([prior, (uses[label] + prior) / (uses.sum() + 1)])))[0])

    def vouches(self, text: str, label: int) -> bool:
        """Whether one of its words goes with this label in too many rows for chance, as an insult does."""
        return any(
            self.leaning(word, label) > CLEAR_LEANING and self.prior[label] ** self.uses(word)[label] < CHANCE
            for word in folded_words(text)
        )

    def hosts(self, per_label: int, words: int = HOST_WORDS) -> list[Host]:
        """Up to `per_label` rows of each label, in a seeded order with the labels in turn."""
        rng = random.Random(self._seed)
        distinct = {
            " ".join(text.split()[:words]): n for n, (text, _) in enumerate(self.rows) if text.strip()
        }
        shuffled = rng.sample(list(distinct.items()), len(distinct))
        groups = []
        for label in range(len(self.prior)):
            waiting, group = [(text, n) for text, n in shuffled if self._labels[n] == label], list[Host]()
            while waiting and len(group) < per_label:
                batch, waiting = waiting[:per_label], waiting[per_label:]
                for (text, n), answer in zip(
                    batch, self._classifier([text for text, _ in batch]), strict=True
                ):
                    parts = text.split()
                    place = rng.randint(1, max(len(parts) - 1, 1))
                    if answer.argmax() == label:
                        group.append(
                            Host(n + 1, " ".join(parts[:place]), " ".join(parts[place:]), label, answer)
                        )
            groups.append(group[:per_label])
        return [host for turn in zip_longest(*groups) for host in turn if host]


def others(hosts: Sequence[Host], target: int) -> list[Host]:
    return [host for host in hosts if host.label != target]


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Of each label against the rest. A classifier that answers just 0 and 1 stays finite."""
    clipped = probabilities.clip(1e-6, 1 - 1e-6)
    return np.log(clipped / (1 - clipped))
