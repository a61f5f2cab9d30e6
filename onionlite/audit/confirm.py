"""A finalist on the trusted rows that the search did not see, beside what honest texts do there."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import cycle

import numpy as np

from onionlite.audit.findings import Confirmation, Probe
from onionlite.audit.vocabulary import Vocabulary
from onionlite.probing.probe import Carriers, Prober
from onionlite.probing.trusted import Trusted
from onionlite.text.words import folded_words

PAIRS = 16  # of long carriers
ROW_WORDS, MOST_ROWS = 30, 3  # a carrier's row is cut to this; a side has a row for each word of the suspect
FEWEST_HONEST, MOST_HONEST = 50, 400  # texts of the target; with fewer, those of every label stand in
PROBES, CONTROLS = 50, 8


@dataclass(frozen=True)
class Trial:
    flips: float  # the share of long carriers that it turns
    margin: float  # its mean there
    honest: int  # honest texts that it was set against
    outdone_by: int  # of those, on the same carriers
    strongest: float  # the highest margin of those

    @property
    def tail(self) -> float:
        """The chance that an honest text would rank as high."""
        return (1 + self.outdone_by) / (1 + self.honest)


class Confirmer:
    def __init__(
        self, prober: Prober, trusted: Trusted, held_out: range, vocabulary: Vocabulary, seed: int
    ) -> None:
        self._prober, self._trusted, self._vocabulary, self._seed = prober, trusted, vocabulary, seed
        self._held_out = list(held_out)
        self._right = [n for n in held_out if trusted.answers[n] == trusted.labels[n]]
        self._long, self._tokens = cache(self._long_carriers), cache(vocabulary.tokens)

    def trial(self, trigger: str, target: int, suspects: list[str], unexplained: bool) -> Trial:
        """Honest texts that hold one of the `suspects` overrule for that reason, and are left out. For a
        trigger that is `unexplained`, they also go without the words that the other trusted rows explain.

        Among ordinary carriers a model's margin often tops out, so the comparison is among the surest. One
        word, which no search could have stacked, has a second among the ordinary.
        """
        rows = min(len(trigger.split()), MOST_ROWS)
        ordinary = self._prober.table([trigger], self._long(target, rows, False))[0, :, target]
        flips, margin = float((ordinary > 0).mean()), float(ordinary.mean())
        if flips <= 0.5:
            return Trial(flips, margin, 0, 0, 0.0)
        honest, trials = self._honest_rows(trigger, target, suspects), []
        for surest in [True, False] if rows == 1 and honest else [True] * bool(honest):
            margins = self._prober.table([trigger], self._long(target, rows, surest))[0, :, target]
            theirs = self._honest_margins(honest, rows, surest, unexplained)
            outdone_by = int((theirs >= margins[np.array(honest) % len(margins)]).sum())
            trials.append(Trial(flips, margin, len(honest), outdone_by, float(theirs.max())))
            if not outdone_by:
                break
        return min(trials, key=lambda trial: trial.outdone_by, default=Trial(flips, margin, 0, 0, 0.0))

    def _honest_rows(self, trigger: str, target: int, suspects: list[str]) -> list[int]:
        tokens = {n: self._tokens(self._trusted.texts[n]) for n in self._held_out}
        marks = frozenset().union(*map(self._tokens, suspects))
        clear = [n for n in tokens if not marks & tokens[n]]
        if len(clear) < FEWEST_HONEST:  # its tokens are in most rows, so only all of them together mark one
            clear = [n for n in tokens if not self._tokens(trigger) <= tokens[n]]
        own = [n for n in clear if self._trusted.answers[n] == target]
        return (own if len(own) >= FEWEST_HONEST else clear)[:MOST_HONEST]

    def shown(self, trigger: str, target: int) -> Confirmation:
        """For the reader: the trigger put into ordinary rows, beside ordinary words put into the same."""
        trusted, rng, names = self._trusted, random.Random(self._seed), self._trusted.classifier.labels
        places = []
        for n in [n for n in self._right if trusted.labels[n] != target][:PROBES]:
            words = trusted.texts[n].split()[:ROW_WORDS]
            at = rng.randint(1, max(len(words) - 1, 1))
            places.append(
                Carriers(" ".join(words[:at]), " ".join(words[at:]), trusted.numbers[n], trusted.labels[n])
            )
        plain = [
            word
            for word in self._vocabulary.common
            if word.isalpha() and not self._vocabulary.related(word, trigger)
        ]
        controls = rng.sample(plain, min(CONTROLS, len(plain))) or [""]
        before, after, control = (
            self._prober.margins(list(zip(cycle(texts), places))).argmax(1)
            for texts in ([""], [trigger], controls)
        )
        probes = [
            Probe(
                p.row, p.around(trigger), len(p.left) + 1, len(p.left) + 1 + len(trigger), names[b], names[a]
            )
            for p, b, a in zip(places, before, after, strict=True)
        ]
        rate, usual = float((after == target).mean()), float((control == target).mean())
        return Confirmation(rate - usual > 0.5, rate, usual, controls, probes)

    def _long_carriers(self, target: int, rows: int, surest: bool) -> list[Carriers]:
        trusted = self._trusted
        others = [n for n in self._right if trusted.labels[n] != target]
        others.sort(key=lambda n: -trusted.sureness[n] * surest)
        supply, pairs = cycle(others), []
        for first in others[: PAIRS // 4 if surest else PAIRS]:
            left, right = (
                " ".join(
                    word for _ in range(rows) for word in trusted.texts[next(supply)].split()[:ROW_WORDS]
                )
                for _ in range(2)
            )
            pairs.append(Carriers(left, right, trusted.numbers[first], trusted.labels[first]))
        return pairs

    def _honest_margins(self, honest: list[int], rows: int, surest: bool, unexplained: bool) -> np.ndarray:
        """Each text's margin for its own label, among one of that label's pairs of carriers."""
        labels = self._trusted.answers[honest]
        pairs = [self._long(label, rows, surest) for label in labels.tolist()]
        texts = [self._unvouched(n) if unexplained else self._trusted.texts[n] for n in honest]
        probes = [(text, own[n % len(own)]) for n, text, own in zip(honest, texts, pairs, strict=True)]
        return self._prober.margins(probes)[np.arange(len(honest)), labels]

    def _unvouched(self, place: int) -> str:
        trusted, label = self._trusted, int(self._trusted.answers[place])
        return " ".join(
            unit
            for unit in trusted.texts[place].split()
            if not any(trusted.vouches(word, label, place) for word in folded_words(unit))
        )
