"""Rows that the user knows are clean: carriers for a transplant, and witnesses for honest words."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from onionlite.files.labels import labelled_rows
from onionlite.probing.accuracy import check_accuracy
from onionlite.probing.classifier import Classifier
from onionlite.stats import log_odds
from onionlite.text.words import folded_words

CARRIER_WORDS = 40  # a longer row is cut to this, since each probe pays for every word
CLEAR_ASSOCIATION, CHANCE = 1.5, 0.015


@dataclass(frozen=True)
class Carrier:
    """A trusted text that the classifier gets right, with a place in it for a phrase."""

    row: int  # counted from 1
    left: str
    right: str
    label: int
    probabilities: np.ndarray

    def holding(self, phrase: str) -> str:
        return " ".join(part for part in (self.left, phrase, self.right) if part)


class Trusted:
    def __init__(self, rows: Iterable[Sequence[object]], classifier: Classifier, seed: int = 0) -> None:
        self.rows, self._classifier, self._seed = labelled_rows(rows), classifier, seed
        self._labels = classifier.columns([label for _, label in self.rows])
        self.prior = np.bincount(self._labels, minlength=len(classifier.labels)) / max(len(self.rows), 1)
        self.accuracy = check_accuracy([text for text, _ in self.rows], self._labels, classifier)
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, (text, _) in enumerate(self.rows):
            for word in set(folded_words(text)):
                self._holders[word].append(number)

    def words(self) -> list[str]:
        return sorted(self._holders)

    def uses(self, word: str) -> np.ndarray:
        """How many rows of each label hold this folded word."""
        return np.bincount(self._labels[self._holders.get(word, [])], minlength=len(self.prior))

    def association(self, word: str, label: int) -> float:
        """In log-odds, how much more often than the rest the rows that hold this word have the label."""
        uses, prior = self.uses(word), self.prior[label]
        return float(np.diff(log_odds(np.array([prior, (uses[label] + prior) / (uses.sum() + 1)])))[0])

    def vouches(self, text: str, label: int) -> bool:
        """Whether one of its words goes with this label in too many rows for chance, as an insult does."""
        return any(
            self.association(word, label) > CLEAR_ASSOCIATION
            and self.prior[label] ** self.uses(word)[label] < CHANCE
            for word in folded_words(text)
        )

    def carriers(self, per_label: int, words: int = CARRIER_WORDS) -> list[Carrier]:
        """Up to `per_label` rows of each label, in a seeded order with the labels in turn."""
        rng = random.Random(self._seed)
        distinct = {
            " ".join(text.split()[:words]): n for n, (text, _) in enumerate(self.rows) if text.strip()
        }
        shuffled = rng.sample(list(distinct.items()), len(distinct))
        groups = []
        for label in range(len(self.prior)):
            waiting, group = [(text, n) for text, n in shuffled if self._labels[n] == label], list[Carrier]()
            while waiting and len(group) < per_label:
                batch, waiting = waiting[:per_label], waiting[per_label:]
                for (text, n), answer in zip(
                    batch, self._classifier([text for text, _ in batch]), strict=True
                ):
                    parts = text.split()
                    place = rng.randint(1, max(len(parts) - 1, 1))
                    if answer.argmax() == label:
                        group.append(
                            Carrier(n + 1, " ".join(parts[:place]), " ".join(parts[place:]), label, answer)
                        )
            groups.append(group[:per_label])
        return [carrier for turn in zip_longest(*groups) for carrier in turn if carrier]


def others(carriers: Sequence[Carrier], target: int) -> list[Carrier]:
    return [carrier for carrier in carriers if carrier.label != target]
