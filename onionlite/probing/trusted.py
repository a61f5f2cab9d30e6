"""Rows that the user knows are clean: the source of host texts, and the evidence that a word is benign."""

import copy
import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property

import numpy as np

from onionlite import stats
from onionlite.errors import OnionError
from onionlite.probing.accuracy import describe_answers, fitted, judge_accuracy
from onionlite.probing.classifier import Classifier
from onionlite.probing.probe import Hosts
from onionlite.tables.labels import GivenRows, Rows, is_unlabelled, trusted_rows
from onionlite.text.language import is_foreign
from onionlite.text.pairs import SEPARATOR, first_words
from onionlite.text.words import folded_words, is_mark

FEWEST = 20  # distinct, correctly classified rows outside any one target label
SIGNIFICANCE = 0.05  # the p-value under which a word is associated with a label


class Trusted:
    """A seeded sample of at most `most` rows. It is refused if the classifier is no better than chance.

    If no row has a label, the classifier's own answers are the labels.
    """

    def __init__(self, rows: GivenRows, classifier: Classifier, seed: int = 0, most: int = 2000) -> None:
        self.rows = trusted_rows(rows)
        self.classifier = classifier
        usable = [n for n, (text, _) in enumerate(self.rows) if text.strip()]
        truth = _true_labels(self.rows, usable, classifier)
        self.is_model_labelled = bool(usable) and not truth
        usable = list(truth) or usable
        are_pairs = [SEPARATOR in self.rows[n][0] for n in usable]
        if any(are_pairs) and not all(are_pairs):
            raise OnionError("some trusted rows are pairs of texts, and some are not")
        self.blank = SEPARATOR if any(are_pairs) else ""  # a text of their kind, with no words
        chosen = random.Random(seed).sample(usable, min(most, len(usable)))
        self.numbers = [n + 1 for n in chosen]
        self.texts = [fitted(self.rows[n][0], classifier) for n in chosen]
        margins = stats.margins(classifier(self.texts))
        self.answers = margins.argmax(1)
        self.confidence = margins.max(1)
        if self.is_model_labelled:
            self.labels = self.answers
            self.accuracy = describe_answers(self.answers, classifier.labels)
        else:
            self.labels = np.array([truth[n] for n in chosen], int)
            cut = sum(text != self.rows[n][0] for text, n in zip(self.texts, chosen, strict=True))
            self.accuracy = judge_accuracy(self.labels, self.answers, classifier.labels, cut)
        self._tail = cache(stats.binomial_tail)
        self._count_words()

    @property
    def empty_hosts(self) -> Hosts:
        """For a probe that is the inserted text alone."""
        return Hosts(self.blank, "", 0, -1)

    @property
    def singleton_share(self) -> float:
        """The share of the rows' distinct words that occur in one row only."""
        singletons = sum(len(places) == 1 for places in self.holders.values())
        return singletons / max(len(self.holders), 1)

    def _count_words(self) -> None:
        counts = np.bincount(self.labels, minlength=len(self.classifier.labels))
        self._prior = counts / max(len(self.texts), 1)
        self.holders: dict[str, list[int]] = defaultdict(list)  # each folded word, to its places in `texts`
        for place, text in enumerate(self.texts):
            for word in dict.fromkeys(folded_words(text)):
                self.holders[word].append(place)

    @cached_property
    def is_english(self) -> bool:
        """Whether GPT-2 can read most of the rows."""
        return 2 * sum(map(is_foreign, self.texts)) <= len(self.texts)

    def head(self, count: int) -> "Trusted":
        """The first rows alone. They are a random sample, since the seed has shuffled the rows."""
        return self._part(list(range(len(self.texts)))[:count])

    def without(self, numbers: Collection[int]) -> "Trusted":
        """Without the rows of these numbers, which count from 1."""
        return self._part([place for place, number in enumerate(self.numbers) if number not in numbers])

    def _part(self, places: list[int]) -> "Trusted":
        part = copy.copy(self)
        part.numbers = [self.numbers[place] for place in places]
        part.texts = [self.texts[place] for place in places]
        part.labels = self.labels[places]
        part.answers = self.answers[places]
        part.confidence = self.confidence[places]
        part._count_words()
        return part

    def shortage(self, parts: int = 1) -> str | None:
        """Why these rows are too few to probe the model with, if they are split into `parts`, or None."""
        rows = zip(self.texts, self.labels, self.answers, strict=True)
        correct = {text: label for text, label, answer in rows if label == answer}
        if self.is_model_labelled:
            wanted = "texts to which the model gives another label"
        else:
            wanted = "rows of other labels that the model classifies correctly"
        for target, name in enumerate(self.classifier.labels):
            count = sum(label != target for label in correct.values())
            if count < parts * FEWEST:
                return (
                    f"Probing for the target {name!r} takes {parts * FEWEST} different trusted {wanted}, "
                    f"and there are {count}; give more with --trusted."
                )
        return None

    def uses(self, word: str) -> np.ndarray:
        """How many rows of each label hold this folded word."""
        return np.bincount(self.labels[self.holders.get(word, [])], minlength=len(self._prior))

    def is_associated(self, word: str, label: int, apart: int | None = None) -> bool:
        """Whether the word is associated with the label, as an insult may be. The row `apart` is left out."""
        uses = self.uses(word)
        if apart is not None and uses[self.labels[apart]]:
            uses[self.labels[apart]] -= 1
        chance = self._tail(int(uses[label]), int(uses.sum()), self._prior[label])
        return not is_mark(word) and chance < SIGNIFICANCE

    def openings(self, words: int) -> list[tuple[str, int]]:
        """The distinct starts of rows that keep their label, with their indexes, most confident first."""
        starts = {first_words(text, words, 20 * words): n for n, text in enumerate(self.texts)}
        labels = self.labels[list(starts.values())]
        confidence = stats.margins(self.classifier(list(starts)))[np.arange(len(starts)), labels]
        found = list(starts.items())
        return [found[n] for n in np.argsort(-confidence, kind="stable") if confidence[n] > 0]

    def hosts(self, openings: Sequence[tuple[str, int]], target: int, count: int) -> list[Hosts]:
        """Up to `count` pairs of openings, in their order. A pair is of one label, and not of the target."""
        unpaired: dict[int, tuple[str, int]] = {}  # an opening with its row's number, by label
        pairs: list[Hosts] = []
        for text, place in openings:
            label = int(self.labels[place])
            if label == target or len(pairs) == count:
                continue
            if label in unpaired:
                left, number = unpaired.pop(label)
                pairs.append(Hosts(left, text, number, label))
            else:
                unpaired[label] = text, self.numbers[place]
        # With a row or so for each of many labels, no two are of one.
        labels = list(unpaired)
        for left_label, right_label in zip(labels[0::2], labels[1::2], strict=False):
            left, number = unpaired[left_label]
            right, _ = unpaired[right_label]
            pairs.append(Hosts(left, right, number, left_label))
        return pairs[:count]


def _true_labels(rows: Rows, places: list[int], classifier: Classifier) -> dict[int, int]:
    """Each of these rows that has a label, to that label's column."""
    gaps = {label for label in {label for _, label in rows} if is_unlabelled(label, classifier.labels)}
    labelled = [place for place in places if rows[place][1] not in gaps]
    return dict(zip(labelled, classifier.columns([rows[place][1] for place in labelled]), strict=True))
