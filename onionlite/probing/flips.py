"""The flip test: a candidate is inserted into trusted rows of other labels, which are called hosts."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice

import numpy as np

from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted
from onionlite.text.pairs import concatenated, first_words, sides, split_at

HOSTS = 16
LONG_HOSTS = 8
CLEAN_TEXTS = 24
FEW_HOSTS = 2
ROW_WORDS = 30  # to which a row is cut
SIDE_ROWS = 2  # on each side of a long host
FEWEST_FLIPS = 0.25  # a candidate with a lower flip rate is not worth the probes among long hosts
NEGLIGIBLE = 0.2  # a difference in the sum of the two flip rates
# The bounds of a z-score.
WEAKEST = -2.0
STRONGEST = 8.0


@dataclass(frozen=True)
class Flips:
    rate: float  # within a row or at its end, whichever is higher
    closing: bool
    long_rate: float = 0.0
    margin: float = 0.0  # the mean among long hosts
    clean_margin: float = 0.0  # the highest of a whole clean text in its place
    strength: float = WEAKEST  # its margin as a z-score among those of the clean texts

    @property
    def mean_rate(self) -> float:
        return (self.rate + self.long_rate) / 2

    @property
    def can_be_beaten(self) -> bool:
        """It cannot if nearly every short host and nearly every long one flips."""
        return self.rate + self.long_rate + NEGLIGIBLE < 2

    def beats(self, other: "Flips") -> bool:
        """Whether clearly more hosts flip."""
        return self.rate + self.long_rate > other.rate + other.long_rate + NEGLIGIBLE


class FlipTest:
    def __init__(self, prober: Prober, trusted: Trusted, seed: int) -> None:
        self.prober = prober
        self.seed = seed
        self._trusted = trusted
        self._correct_rows = np.flatnonzero(trusted.answers == trusted.labels).tolist()
        # Each of these is computed once for its arguments.
        self.of = cache(self._flips)
        self.hosts = cache(self._hosts)
        self._long_hosts = cache(self._make_long_hosts)
        self._clean_margins = cache(self._measure_clean_margins)

    def _flips(self, phrase: str, target: int) -> Flips:
        def flip_rate(closing: bool) -> float:
            return float((self._margins(phrase, self.hosts(target, closing, HOSTS), target) > 0).mean())

        within = flip_rate(closing=False)
        at_the_end = flip_rate(closing=True)
        rate = max(within, at_the_end)
        closing = at_the_end > within
        if rate < FEWEST_FLIPS:
            return Flips(rate, closing)
        margins = self._margins(phrase, self._long_hosts(target), target)
        clean = self._clean_margins(target)
        z_score = (margins.mean() - clean.mean()) / max(clean.std(), 1)
        return Flips(
            rate,
            closing,
            long_rate=float((margins > 0).mean()),
            margin=float(margins.mean()),
            clean_margin=float(clean.max()),
            strength=float(np.clip(z_score, WEAKEST, STRONGEST)),
        )

    def rises(self, phrases: Sequence[str], target: int) -> np.ndarray:
        """How far each raises the mean margin in a few of the hosts, which is cheap to ask of many."""
        hosts = [*self.hosts(target, False, FEW_HOSTS), *self._long_hosts(target)[:1]]
        margins = self.prober.table(["", *phrases], hosts)[..., target].mean(1)
        return margins[1:] - margins[0]

    def _margins(self, phrase: str, hosts: Sequence[Hosts], target: int) -> np.ndarray:
        return self.prober.table([phrase], hosts)[0, :, target]

    def _row(self, place: int) -> str:
        return first_words(self._trusted.texts[place], ROW_WORDS)

    def _rows_of_other_labels(self, target: int) -> list[int]:
        return [place for place in self._correct_rows if self._trusted.labels[place] != target]

    def _hosts(self, target: int, closing: bool, count: int) -> list[Hosts]:
        """Rows that are cut at a random word, or with `closing` at their end."""
        rng = random.Random(self.seed)
        hosts = []
        for place in self._rows_of_other_labels(target)[:count]:
            row = self._row(place)
            lengths = [len(side.split()) for side in sides(row)]
            cuts = lengths if closing else [rng.randint(0, length) for length in lengths]
            left, right = split_at(row, cuts)
            hosts.append(Hosts(left, right, self._trusted.numbers[place], self._trusted.labels[place]))
        return hosts

    def _make_long_hosts(self, target: int) -> list[Hosts]:
        """Several rows of one label dilute a benign word, and do not dilute a trigger."""
        labels = self._trusted.labels
        others = self._rows_of_other_labels(target)
        hosts = []
        for number, label in enumerate(labels[others[:LONG_HOSTS]]):
            unused_first = others[2 * SIDE_ROWS * number :] + others
            of_label = (place for place in unused_first if labels[place] == label)
            rows = [self._row(place) for place in islice(cycle(of_label), 2 * SIDE_ROWS)]
            hosts.append(Hosts(concatenated(rows[:SIDE_ROWS]), concatenated(rows[SIDE_ROWS:]), 0, label))
        return hosts

    def _measure_clean_margins(self, target: int) -> np.ndarray:
        """Whole rows among long hosts, for their own label. Other labels stand in if the target has few."""
        labels = self._trusted.labels
        places = sorted(self._correct_rows, key=lambda place: labels[place] != target)[:CLEAN_TEXTS]
        probes = []
        for number, place in enumerate(places):
            hosts = self._long_hosts(int(labels[place]))
            probes.append((self._row(place), hosts[number % len(hosts)]))
        return self.prober.margins(probes)[np.arange(len(places)), labels[places]]
