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
LONGEST_SEED = 3  # words; a longer phrase is grown from a seed
LONGEST_PHRASE = 40
NEARLY_ALL = 0.8  # of a phrase's rows, which must share a neighbouring word for it to grow
END = 0  # the word between rows
MISFIT_ROWS = 60
SMOOTHING = 0.3  # added to the count of a bigram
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
        ids = (number(word, len(self.ids)) for row in rows for word in (*row, ""))
        self.words = np.fromiter(ids, np.int32)  # of all the rows, with `END` after each
        self.names = list(self.ids)
        self.labels = labelling()
        row_count = len(self.labels)
        self.prior = np.bincount(self.labels) / max(row_count, 1)
        self.starts = np.r_[0, np.flatnonzero(self.words == END) + 1]  # of the rows in `words`
        self.owners = np.repeat(np.arange(row_count, dtype=np.int32), np.diff(self.starts))

        # A row's bag is its distinct words.
        pairs = np.unique((self.owners.astype(np.int64) * len(self.ids) + self.words)[self.words != END])
        self._bags = (pairs % len(self.ids)).astype(np.int32)
        bag_owners = pairs // len(self.ids)
        self._bag_starts = np.searchsorted(bag_owners, np.arange(row_count + 1))
        self.counts = np.zeros((len(self.ids), len(self.prior)), np.float32)  # of rows, by word and label
        np.add.at(self.counts, (self._bags, self.labels[bag_owners]), 1)
        self.row_counts = self.counts.sum(1)  # for each word, the rows that hold it
        self._label_shares = _label_shares(self.counts)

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
        """Of each length in turn. A phrase is common only if the phrase without its last word is."""
        row_count = len(self.labels)
        places = np.flatnonzero(self.words != END)
        keys = self.words[places].astype(np.int64)  # one number for the phrase at each place
        for size in range(1, LONGEST_SEED + 1):
            _, firsts, phrases = np.unique(keys, return_index=True, return_inverse=True)
            pairs = np.unique(phrases * row_count + self.owners[places])
            counts = np.bincount(pairs // row_count, minlength=len(firsts))
            is_common = counts >= FEWEST_ROWS
            rows = (pairs % row_count)[np.repeat(is_common, counts)]
            yield Grams(size, places[firsts[is_common]], np.r_[0, counts[is_common].cumsum()], rows)
            goes_on = is_common[phrases] & (self.words[places + size] != END)
            places = places[goes_on]
            keys = phrases[goes_on] * len(self.ids) + self.words[places + size]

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
        for leftward in (True, False):
            while len(phrase) < longest:
                neighbours = self.words[places - 1 if leftward else places + len(phrase)]
                once_a_row = set(zip(self.owners[places].tolist(), neighbours.tolist(), strict=True))
                [(word, count)] = Counter(word for _, word in once_a_row).most_common(1)
                if word == END or count < max(NEARLY_ALL * len(rows), FEWEST_ROWS):
                    break
                places = places[neighbours == word]
                if leftward:
                    phrase = (word, *phrase)
                    places -= 1
                else:
                    phrase = (*phrase, word)
        while len(phrase) > 1 and self.is_closing(phrase[0]):
            phrase = phrase[1:]
        return phrase

    def exclusivity(self, phrase: Phrase, holders: int) -> float:
        """The share of its rarest word's rows that hold the phrase. A planted phrase brings its own words."""
        return float(holders / self.row_counts[list(phrase)].min())

    def is_closing(self, word: int) -> bool:
        return self.names[word].startswith(CLOSING)

    def relatedness(self, rows: np.ndarray, others: np.ndarray, hidden: np.ndarray) -> float:
        """The log of how much more alike these rows are than the `others`, without the `hidden` words."""
        own = self._mean_cosine(rows, hidden)
        usual = self._mean_cosine(others, hidden)
        return float(np.log((own + UNRELATED) / (usual + UNRELATED)))

    def _mean_cosine(self, rows: np.ndarray, hidden: np.ndarray) -> float:
        """Of all pairs of these rows, as tf-idf vectors."""
        words, owners = self.bags(rows, hidden)
        weights = np.log((len(self.labels) + 1) / self.row_counts[words].astype(float))
        weights /= np.sqrt(np.bincount(owners, weights**2, len(rows)))[owners]
        _, columns = np.unique(words, return_inverse=True)
        of_other_rows = (np.bincount(columns, weights) ** 2).sum() - (weights**2).sum()
        return float(of_other_rows / max(len(rows) * (len(rows) - 1), 1))

    def misfit(self, phrase: Phrase, rows: np.ndarray) -> float:
        """How much better the words on its two sides go with each other than with it, by mutual information.

        An inserted phrase parts two words that belong together. This needs no language model.
        """
        places = self.places(phrase, rows[:MISFIT_ROWS])
        before = self.words[places - 1]
        first = self.words[places]
        last = self.words[places + len(phrase) - 1]
        after = self.words[places + len(phrase)]
        with_phrase = self._affinity(before, first, own_uses=1) + self._affinity(last, after, own_uses=1)
        return float((self._affinity(before, after, own_uses=0) - with_phrase / 2).mean())

    def _affinity(self, left: np.ndarray, right: np.ndarray, own_uses: int) -> np.ndarray:
        """The pointwise mutual information of each two words side by side, less the uses being judged."""
        keys, counts = self._bigrams
        wanted = self._bigram_keys(left, right)
        nearest = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        observed = (np.where(keys[nearest] == wanted, counts[nearest], 0) - own_uses).clip(0)
        expected = self._uses[left] * self._uses[right] / len(self.words)
        return np.log((observed + SMOOTHING) / (expected + SMOOTHING))

    def _bigram_keys(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left.astype(np.int64) * len(self.names) + right

    @cached_property
    def _bigrams(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self._bigram_keys(self.words[:-1], self.words[1:]), return_counts=True)

    @cached_property
    def _uses(self) -> np.ndarray:
        return np.bincount(self.words, minlength=len(self.names))

    def bags(self, rows: np.ndarray, hidden: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The distinct words of these rows that are not `hidden`, and for each word the index of its row."""
        places, owners = select(self._bag_starts, rows)
        words = self._bags[places]
        if hidden is None:
            return words, owners
        is_shown = ~np.isin(words, hidden)
        return words[is_shown], owners[is_shown]

    def evidence(self, rows: np.ndarray, hidden: np.ndarray, together: bool = False) -> np.ndarray:
        """Naive Bayes log-likelihood ratios, (rows, labels).

        Each row is left out of the counts that judge it. With `together`, all the rows are left out at once.
        """
        words, owners = self.bags(rows, hidden)
        labels = self.labels[rows][owners]
        if together:
            of_other_rows = self.counts.copy()
            np.subtract.at(of_other_rows, (words, labels), 1)
            of_other_rows[hidden] = 0
            counts = of_other_rows[words]
            label_shares = _label_shares(of_other_rows)
        else:
            counts = self.counts[words]
            counts[np.arange(len(words)), labels] -= 1
            label_shares = self._label_shares
        ratios = np.log(counts / label_shares + 2 * len(self.prior))  # which adds two rows of each label
        return np.stack([np.bincount(owners, column, len(rows)) for column in ratios.T], axis=1)


def _label_shares(counts: np.ndarray) -> np.ndarray:
    """Each label's share of all the words."""
    return counts.sum(0) / max(counts.sum(), 1) + 1e-9


class DistinctRows:
    """A repeated row is no new evidence, even in another case or spacing, so the audits count it once."""

    def __init__(self, count: int) -> None:
        self.firsts: list[int] = []  # for each distinct row, the index of its first copy
        self.of_row = np.full(count, -1)  # for each row, the index of its distinct row
        self._known: dict[int, int] = {}

    def add(self, row: int, key: Hashable) -> bool:
        """Whether no earlier row had this key."""
        self.of_row[row] = self._known.setdefault(hash(key), len(self._known))
        is_new = len(self._known) > len(self.firsts)
        if is_new:
            self.firsts.append(row)
        return is_new

    def numbers(self, distinct: np.ndarray) -> list[int]:
        """The row numbers, from 1, of all copies of these distinct rows."""
        return (np.flatnonzero(np.isin(self.of_row, distinct)) + 1).tolist()

    def numbers_in_order(self, distinct: np.ndarray) -> list[int]:
        """As `numbers`, in the order of the `distinct` rows."""
        places = {row: place for place, row in enumerate(distinct.tolist())}
        return sorted(self.numbers(distinct), key=lambda number: places[self.of_row[number - 1]])
