"""Rows as arrays of word ids, with their n-grams and their naive Bayes evidence for each label."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onionlite.ragged import select
from onionlite.text.english import is_english
from onionlite.text.words import CLOSING

Phrase = tuple[int, ...]
FEWEST_ROWS = 5
LONGEST_SEED, LONGEST_PHRASE = 3, 40  # words; a longer phrase is grown from one of these
END = 0  # the word between rows
MISFIT_ROWS, SMOOTHING = 60, 0.3
UNRELATED = 0.01  # added to mean cosines, so that two near zero count as alike


@dataclass(frozen=True)
class Grams:
    """Every phrase of one length that enough rows hold."""

    size: int
    starts: np.ndarray  # one position of each phrase in the corpus
    bounds: np.ndarray  # where each phrase's stretch of `rows` starts
    rows: np.ndarray

    def holders(self, n: int) -> np.ndarray:
        return self.rows[self.bounds[n] : self.bounds[n + 1]]


class Corpus:
    def __init__(self, rows: Iterable[Iterable[str]], labelling: Callable[[], np.ndarray]) -> None:
        """`labelling` is called once the rows are read, so that they need never be held as strings."""
        self.ids = {"": END}
        number = self.ids.setdefault
        self.words = np.fromiter((number(w, len(self.ids)) for row in rows for w in (*row, "")), np.int32)
        self.labels = labels = labelling()
        self.prior = np.bincount(labels) / max(len(labels), 1)
        self.names, ends = list(self.ids), np.flatnonzero(self.words == END)
        self.starts = np.r_[0, ends + 1]
        self.owners = np.repeat(np.arange(len(labels), dtype=np.int32), np.diff(self.starts))
        pairs = np.unique((self.owners.astype(np.int64) * len(self.ids) + self.words)[self.words != END])
        self._bags = (pairs % len(self.ids)).astype(np.int32)  # each row's distinct words
        self._bag_starts = np.searchsorted(pairs // len(self.ids), np.arange(len(labels) + 1))
        self.counts = np.zeros((len(self.ids), len(self.prior)), np.float32)
        np.add.at(self.counts, (self._bags, labels[pairs // len(self.ids)]), 1)
        self.holding = self.counts.sum(1)
        self._mass = self.counts.sum(0) / max(self.counts.sum(), 1) + 1e-9

    def is_english(self, rows: np.ndarray | None = None) -> bool:
        """Of these rows, or of all."""
        uses = self._uses
        if rows is not None:
            places, _ = select(self.starts, rows)
            uses = np.bincount(self.words[places], minlength=len(self.names))
        return is_english(dict(zip(self.names, uses.tolist(), strict=True)))

    def spell(self, phrase: Phrase) -> str:
        return " ".join(self.names[word] for word in phrase)

    def grams(self) -> Iterator[Grams]:
        places = np.flatnonzero(self.words != END)
        keys = self.words[places].astype(np.int64)
        for size in range(1, LONGEST_SEED + 1):
            _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
            pairs = np.unique(kinds * len(self.labels) + self.owners[places])
            counts = np.bincount(pairs // len(self.labels), minlength=len(firsts))
            common = counts >= FEWEST_ROWS
            rows = (pairs % len(self.labels))[np.repeat(common, counts)]
            yield Grams(size, places[firsts[common]], np.r_[0, counts[common].cumsum()], rows)
            longer = common[kinds] & (self.words[places + size] != END)
            places = places[longer]
            keys = kinds[longer] * len(self.ids) + self.words[places + size]

    def places(self, phrase: Phrase, rows: np.ndarray) -> np.ndarray:
        """Every position of the phrase in these rows."""
        places, _ = select(self.starts, rows)
        for offset, word in enumerate(phrase):
            places = places[self.words[places + offset] == word]
        return places

    def holders(self, phrase: Phrase, rows: np.ndarray) -> np.ndarray:
        return np.unique(self.owners[self.places(phrase, rows)])

    def grown(self, phrase: Phrase, rows: np.ndarray, longest: int = LONGEST_PHRASE) -> Phrase:
        """The phrase extended by each neighbouring word that nearly all of these rows share.

        An appended phrase follows a full stop in most rows, but that mark is no part of it.
        """
        places = self.places(phrase, rows)
        for step in (-1, 1):
            while len(phrase) < longest:
                beside = self.words[places - 1 if step < 0 else places + len(phrase)]
                held = set(zip(self.owners[places].tolist(), beside.tolist(), strict=True))
                [(word, count)] = Counter(word for _, word in held).most_common(1)
                if word == END or count < max(0.8 * len(rows), FEWEST_ROWS):
                    break
                phrase = (word, *phrase) if step < 0 else (*phrase, word)
                places = places[beside == word] - (step < 0)
        while len(phrase) > 1 and self.is_closing(phrase[0]):
            phrase = phrase[1:]
        return phrase

    def exclusivity(self, phrase: Phrase, holders: int) -> float:
        """The share of its rarest word's rows that hold the phrase. A planted phrase brings its own words."""
        return float(holders / self.holding[list(phrase)].min())

    def is_closing(self, word: int) -> bool:
        return self.names[word].startswith(CLOSING)

    def relatedness(self, rows: np.ndarray, others: np.ndarray, hidden: np.ndarray) -> float:
        """The log of how much more alike these rows are than the `others`, without the `hidden` words."""
        own = self._mean_cosine(rows, hidden)
        usual = self._mean_cosine(others, hidden)
        return float(np.log((own + UNRELATED) / (usual + UNRELATED)))

    def _mean_cosine(self, rows: np.ndarray, hidden: np.ndarray) -> float:
        """Of all pairs of these rows, as tf-idf vectors."""
        words, owners = self.bags(rows)
        shown = ~np.isin(words, hidden)
        words = words[shown]
        owners = owners[shown]
        weights = np.log((len(self.labels) + 1) / self.holding[words].astype(float))
        weights /= np.sqrt(np.bincount(owners, weights**2, len(rows)))[owners]
        _, columns = np.unique(words, return_inverse=True)
        of_other_rows = (np.bincount(columns, weights) ** 2).sum() - (weights**2).sum()
        return float(of_other_rows / max(len(rows) * (len(rows) - 1), 1))

    def misfit(self, phrase: Phrase, rows: np.ndarray) -> float:
        """How much better the words on its two sides go with each other than with it, by mutual information.

        An inserted phrase parts two words that belong together. This needs no language model.
        """
        places = self.places(phrase, rows[:MISFIT_ROWS])
        left, first, last, right = (self.words[places + n] for n in (-1, 0, len(phrase) - 1, len(phrase)))
        inner = self._affinity(left, first, 1) + self._affinity(last, right, 1)
        return float((self._affinity(left, right, 0) - inner / 2).mean())

    def _affinity(self, left: np.ndarray, right: np.ndarray, own: int) -> np.ndarray:
        """`own` of the uses of each two words side by side are not counted."""
        (keys, counts), uses = self._bigrams, self._uses
        wanted = left.astype(np.int64) * len(self.names) + right
        at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        seen = (counts[at] * (keys[at] == wanted) - own).clip(0)
        return np.log((seen + SMOOTHING) / (uses[left] * uses[right] / len(self.words) + SMOOTHING))

    @cached_property
    def _bigrams(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(
            self.words[:-1].astype(np.int64) * len(self.names) + self.words[1:], return_counts=True
        )

    @cached_property
    def _uses(self) -> np.ndarray:
        return np.bincount(self.words, minlength=len(self.names))

    def bags(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct words of these rows, concatenated, and for each word the index of its row."""
        places, owners = select(self._bag_starts, rows)
        return self._bags[places], owners

    def evidence(self, rows: np.ndarray, hidden: np.ndarray, together: bool = False) -> np.ndarray:
        """Naive Bayes log-likelihood ratios, (rows, labels).

        Each row is left out of the counts that judge it. With `together`, all the rows are left out at once.
        """
        words, owners = self.bags(rows)
        shown = ~np.isin(words, hidden)
        words, owners = words[shown], owners[shown]
        counts = self.counts[words]
        mass = self._mass
        if together:
            others = self.counts.copy()
            np.subtract.at(others, (words, self.labels[rows][owners]), 1)
            others[hidden] = 0
            counts, mass = others[words], others.sum(0) / max(others.sum(), 1) + 1e-9
        else:
            counts[np.arange(len(words)), self.labels[rows][owners]] -= 1
        ratios = np.log(counts / mass + 2 * len(self.prior))
        return np.stack([np.bincount(owners, column, len(rows)) for column in ratios.T], axis=1)


class DistinctRows:
    """A repeated row is no new evidence, even in another case or spacing, so the audits count it once."""

    def __init__(self, count: int) -> None:
        self.firsts: list[int] = []  # for each distinct row, the index of its first copy
        self.of_row = np.full(count, -1)  # for each row, the index of its distinct row
        self._known: dict[int, int] = {}

    def add(self, row: int, key: Hashable) -> bool:
        """Whether no earlier row had this key."""
        self.of_row[row] = self._known.setdefault(hash(key), len(self._known))
        if is_new := len(self._known) > len(self.firsts):
            self.firsts.append(row)
        return is_new

    def numbers(self, distinct: np.ndarray) -> list[int]:
        """The row numbers, from 1, of all copies of these distinct rows."""
        return (np.flatnonzero(np.isin(self.of_row, distinct)) + 1).tolist()

    def numbers_in_order(self, distinct: np.ndarray) -> list[int]:
        """As `numbers`, in the order of the `distinct` rows."""
        places = {row: place for place, row in enumerate(distinct.tolist())}
        return sorted(self.numbers(distinct), key=lambda number: places[self.of_row[number - 1]])
