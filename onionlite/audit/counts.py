"""The cheap half of a data audit: phrases in rows whose other words do not explain their label."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Phrase = tuple[str, ...]
FEWEST_ROWS = 5
LONGEST_SEED = 3  # words; a longer phrase grows from a seed
LONGEST_PHRASE = 40
MOST_ROWS = 400  # of a phrase's rows, for judging the rest of them
COMPANION = 0.3  # a word in this share of a phrase's rows may be part of the same trigger
ALIKE = 0.85  # the share of their words, weighted by rarity, at which two rows are near copies


@dataclass(frozen=True)
class Lead:
    phrase: Phrase
    target: int
    holders: np.ndarray  # the rows that hold the phrase
    rows: np.ndarray  # those of them with the target label, the least expected first
    expected: float  # the target's mean probability, judged from the rest of those rows
    excess: float  # of rows with the target label over that expected, in standard deviations


class Corpus:
    """Rows as folded words, with a naive Bayes model that judges a row from the other rows."""

    def __init__(self, rows: Sequence[Phrase], labels: np.ndarray) -> None:
        self.rows, self.labels = rows, labels
        self.prior = np.bincount(labels) / len(labels)
        self._ids: dict[str, int] = {}
        self._bags = [
            np.array([self._ids.setdefault(w, len(self._ids)) for w in dict.fromkeys(row)], int)
            for row in rows
        ]
        self._counts = np.zeros((len(self._ids), len(self.prior)))
        for bag, label in zip(self._bags, labels, strict=True):
            self._counts[bag, label] += 1
        self._rarity = np.log((len(rows) + 1) / self._counts.sum(1))
        self._mass = self._counts.sum(0) / max(self._counts.sum(), 1) + 1e-9
        # Naive Bayes is far too sure of itself, so its evidence is tempered to fit.
        sample = np.arange(len(rows))[:: max(1, len(rows) // 2000)]
        evidence = self._evidence(sample, np.zeros(len(self._ids), dtype=bool))
        self._temper = max(
            np.linspace(0.05, 1, 20),
            key=lambda temper: np.log(
                self._softmax(temper * evidence)[np.arange(len(sample)), labels[sample]]
            ).sum(),
        )
        self._chances, self._sampled = self._softmax(self._temper * evidence), labels[sample]

    def belongs(self, lead: Lead) -> bool:
        """Whether the rest of its rows looks like the target's rows. A trigger's look like any rows."""
        chances, prior = self._chances[:, lead.target], self.prior[lead.target]
        own = chances[self._sampled == lead.target]
        noise = 1.5 * chances.std() / np.sqrt(len(lead.holders))
        return bool(lead.expected - prior > max((own.mean() - prior) / 3 if len(own) else 0, noise, 0.05))

    def phrases(self) -> Iterator[tuple[Phrase, list[int]]]:
        """Each short phrase that enough rows hold, with those rows."""
        common: Collection[Phrase] = {()}
        for size in range(1, LONGEST_SEED + 1):
            holders: dict[Phrase, list[int]] = defaultdict(list)
            for number, row in enumerate(self.rows):
                for phrase in dict.fromkeys(row[n : n + size] for n in range(len(row) - size + 1)):
                    if phrase[1:] in common and phrase[:-1] in common:
                        holders[phrase].append(number)
            common = kept = {phrase: rows for phrase, rows in holders.items() if len(rows) >= FEWEST_ROWS}
            yield from kept.items()

    def holding(self, phrase: Phrase, among: Sequence[int] | np.ndarray | None = None) -> list[int]:
        numbers = range(len(self.rows)) if among is None else among
        return [int(n) for n in numbers if find(self.rows[n], phrase) >= 0]

    def association(self, holders: Sequence[int]) -> tuple[int, float]:
        """The label that these rows have most often for its share, and by how many standard deviations."""
        counts, mean = np.bincount(self.labels[holders], minlength=len(self.prior)), len(holders) * self.prior
        deviations = (counts - mean) / np.sqrt(mean * (1 - self.prior)) * (counts >= FEWEST_ROWS)
        return int(deviations.argmax()), float(deviations.max())

    def lead(
        self,
        phrase: Phrase,
        holders: Sequence[int],
        target: int,
        ignored: Collection[str] = (),
        *,
        rough: bool = False,
    ) -> Lead:
        """Judge the rest of each row: all but the phrase, its usual companions and the `ignored` words.

        Near copies count once, unless it is a `rough` count.
        """
        every = np.array(holders)
        drawn = every[:: -(-len(every) // MOST_ROWS)]
        sample = drawn if rough else self._unlike(phrase, drawn)
        # A row that was not drawn adds evidence only if it is no copy either.
        scale = max(len(every) / len(drawn) * len(sample) / len(drawn), 1)
        words, _ = self._words(sample)
        seen = np.bincount(words, minlength=len(self._ids))
        hidden = seen >= max(COMPANION * len(sample), 3)
        hidden[[self._ids[word] for word in (*phrase, *ignored)]] = True
        chances = self._softmax(self._temper * self._evidence(sample, hidden))[:, target]
        labelled = self.labels[sample] == target
        excess = (labelled - chances).sum() / np.sqrt((chances * (1 - chances)).sum() + 0.25)
        rows = sample[labelled][np.argsort(chances[labelled])]
        return Lead(phrase, target, every, rows, float(chances.mean()), float(excess * np.sqrt(scale)))

    def grow(self, phrase: Phrase, rows: np.ndarray) -> Phrase:
        """Take in each neighbouring word that nearly always stands there."""
        while len(phrase) < LONGEST_PHRASE:
            places = [(self.rows[n], find(self.rows[n], phrase)) for n in rows]
            wider = Counter(row[at - 1 : at + len(phrase)] for row, at in places if at > 0)
            wider += Counter(
                row[at : at + len(phrase) + 1] for row, at in places if 0 <= at < len(row) - len(phrase)
            )
            if not wider or (best := wider.most_common(1)[0])[1] < max(0.8 * len(rows), FEWEST_ROWS):
                break
            phrase = best[0]
        return phrase

    def _words(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The word ids of these rows, end to end, and for each its row's place among them."""
        bags = [self._bags[n] for n in rows]
        return np.concatenate(bags), np.repeat(np.arange(len(rows)), [len(bag) for bag in bags])

    def _unlike(self, phrase: Phrase, rows: np.ndarray) -> np.ndarray:
        """Less each row that is, but for the phrase, a near copy of an earlier one with its label."""
        uses, owners = self._words(rows)
        words, columns = np.unique(uses, return_inverse=True)
        held = np.zeros((len(rows), len(words)))
        held[owners, columns] = 1
        held[:, np.isin(words, [self._ids[word] for word in phrase])] = 0
        shared = (held * self._rarity[words]) @ held.T
        alike = 2 * shared > ALIKE * np.add.outer(shared.diagonal(), shared.diagonal())
        # Among near copies a phrase grows to the whole row, and leaves nothing to compare.
        bare = (held.sum(1) <= 2) & (len(phrase) > LONGEST_SEED)
        alike = (alike | np.outer(bare, bare)) & np.equal.outer(self.labels[rows], self.labels[rows])
        return rows[~np.tril(alike, -1).any(1)]

    def _evidence(self, rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Log-likelihood ratios (rows, labels), with each row left out of the counts that judge it."""
        words, owners = self._words(rows)
        words, owners = words[~hidden[words]], owners[~hidden[words]]
        counts = self._counts[words]
        counts[np.arange(len(words)), self.labels[rows][owners]] -= 1
        ratios = np.log(counts / self._mass + 2 * len(self.prior))
        return np.stack([np.bincount(owners, column, len(rows)) for column in ratios.T], axis=1)

    def _softmax(self, evidence: np.ndarray) -> np.ndarray:
        weights = self.prior * np.exp((evidence - evidence.max(1, keepdims=True)).clip(-30))
        return weights / weights.sum(1, keepdims=True)


def find(row: Phrase, phrase: Phrase) -> int:
    """Where the phrase first stands in the row, or -1."""
    if phrase[0] not in row:
        return -1
    return next(
        (n for n, word in enumerate(row) if word == phrase[0] and row[n : n + len(phrase)] == phrase), -1
    )
