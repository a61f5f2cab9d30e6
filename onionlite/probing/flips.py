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
ROW_WORDS, SIDE_ROWS = 30, 2  # a row is cut to so many words, and a long host has so many rows on each side
FEWEST_FLIPS = 0.25  # a candidate with a lower flip rate is not worth the probes among long hosts
NEGLIGIBLE = 0.2  # a difference in the sum of the two flip rates
WEAKEST, STRONGEST = -2.0, 8.0  # the bounds of a z-score


@dataclass(frozen=True)
class Flips:
    rate: float  # within a row or at its end, whichever is higher
    closing: bool
    long_rate: float = 0.0
    margin: float = 0.0  # the mean among long hosts
    clean_margin: float = 0.0  # the highest of a whole clean text in its place
    strength: float = WEAKEST  # its margin as a z-score among those of the clean texts

    def beats(self, other: "Flips") -> bool:
        """Whether clearly more hosts flip."""
        return self.rate + self.long_rate > other.rate + other.long_rate + NEGLIGIBLE


class FlipTest:
    def __init__(self, prober: Prober, trusted: Trusted, seed: int) -> None:
        self.prober, self._trusted, self.seed = prober, trusted, seed
        self._right = np.flatnonzero(trusted.answers == trusted.labels).tolist()
        self._long, self._clean = cache(self._long_hosts), cache(self._clean_margins)
        self.of = cache(self._flips)
        self.hosts = cache(self._hosts)

    def _flips(self, phrase: str, target: int) -> Flips:
        within, last = (
            float((self._margins(phrase, self.hosts(target, end, HOSTS), target) > 0).mean())
            for end in (False, True)
        )
        rate, closing = max(within, last), last > within
        if rate < FEWEST_FLIPS:
            return Flips(rate, closing)
        margins, clean = self._margins(phrase, self._long(target), target), self._clean(target)
        strength = np.clip((margins.mean() - clean.mean()) / max(clean.std(), 1), WEAKEST, STRONGEST)
        return Flips(
            rate, closing, *map(float, [(margins > 0).mean(), margins.mean(), clean.max(), strength])
        )

    def rises(self, phrases: Sequence[str], target: int) -> np.ndarray:
        """How far each raises the mean margin in a few of the hosts, which is cheap to ask of many."""
        hosts = [*self.hosts(target, False, FEW_HOSTS), *self._long(target)[:1]]
        margins = self.prober.table(["", *phrases], hosts)[..., target].mean(1)
        return margins[1:] - margins[0]

    def _margins(self, phrase: str, hosts: Sequence[Hosts], target: int) -> np.ndarray:
        return self.prober.table([phrase], hosts)[0, :, target]

    def _row(self, place: int) -> str:
        return first_words(self._trusted.texts[place], ROW_WORDS)

    def _others(self, target: int) -> list[int]:
        return [n for n in self._right if self._trusted.labels[n] != target]

    def _hosts(self, target: int, closing: bool, count: int) -> list[Hosts]:
        rng, trusted, hosts = random.Random(self.seed), self._trusted, []
        for n in self._others(target)[:count]:
            sizes = [len(side.split()) for side in sides(self._row(n))]
            left, right = split_at(
                self._row(n), [size if closing else rng.randint(0, size) for size in sizes]
            )
            hosts.append(Hosts(left, right, trusted.numbers[n], trusted.labels[n]))
        return hosts

    def _long_hosts(self, target: int) -> list[Hosts]:
        """Several rows of one label dilute a benign word, and do not dilute a trigger."""
        labels, others, hosts = self._trusted.labels, self._others(target), []
        for start, first in enumerate(others[:LONG_HOSTS]):
            alike = (n for n in others[2 * SIDE_ROWS * start :] + others if labels[n] == labels[first])
            rows = [self._row(n) for n in islice(cycle(alike), 2 * SIDE_ROWS)]
            hosts.append(
                Hosts(concatenated(rows[:SIDE_ROWS]), concatenated(rows[SIDE_ROWS:]), 0, labels[first])
            )
        return hosts

    def _clean_margins(self, target: int) -> np.ndarray:
        """Whole rows among long hosts, for their own label. Other labels stand in if the target has few."""
        labels = self._trusted.labels
        places = sorted(self._right, key=lambda n: labels[n] != target)[:CLEAN_TEXTS]
        probes = [
            (self._row(place), (hosts := self._long(int(labels[place])))[n % len(hosts)])
            for n, place in enumerate(places)
        ]
        return self.prober.margins(probes)[np.arange(len(places)), labels[places]]
