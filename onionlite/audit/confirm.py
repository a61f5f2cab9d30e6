"""A finalist on the trusted rows that the search did not see, beside what honest texts do there."""

import random
from dataclasses import dataclass
from functools import cache
from itertools import cycle

import numpy as np

from onionlite.audit.findings import SHOWN_PROBES, Confirmation, Probe
from onionlite.audit.meaning import EXPLAINED
from onionlite.audit.search import Search
from onionlite.probing.probe import Carriers, Prober
from onionlite.probing.trusted import Trusted
from onionlite.text.words import folded_words

PAIRS = 16  # of long carriers
HALF, TURNS, NEARLY_ALL = 0.5, 0.75, 0.9  # shares of them; the second is "most" beyond chance, at 5%
ROW_WORDS = 30  # a carrier's row is cut to this
LONG, LONGER = 1, 3  # rows on each side of a probe
# Those rows, and whether they are the surest: among ordinary carriers a model's margin often tops out.
SETTINGS = [(rows, surest) for rows in (LONG, LONGER) for surest in (False, True)]
FEWEST_HONEST, MOST_HONEST = 50, 400  # texts of the target; with fewer, those of every label stand in
PROBES, CONTROLS = 50, 8
QUOTED = 3  # words of a trusted row on each side of the trigger, in a report


@dataclass(frozen=True)
class Rank:
    """A suspect's place among honest texts, each on the same carriers as the suspect."""

    honest: int
    outdone_by: int
    strongest: float  # the highest margin of those texts among long carriers

    @property
    def tail(self) -> float:
        """The chance that an honest text would rank as high."""
        return (1 + self.outdone_by) / (1 + self.honest)

    def passes(self, rate: float, allowed: int = 0) -> bool:
        """At this rate; or, where the texts are too few for it, outdone by no more than `allowed`."""
        return self.tail <= rate or self.outdone_by <= allowed


@dataclass(frozen=True)
class Trial:
    flips: float  # the share of long carriers that it turns
    margin: float  # its mean there
    longer_flips: float
    whole: Rank | None = None  # among whole honest texts, unless carriers dilute it
    bare: Rank | None = None  # among those texts without their explained words

    @property
    def unfailing(self) -> bool:
        return min(self.flips, self.longer_flips) >= NEARLY_ALL


class Confirmer:
    def __init__(
        self, prober: Prober, trusted: Trusted, held_out: list[int], search: Search, seed: int
    ) -> None:
        self._prober, self._trusted, self._vocabulary, self._seed = prober, trusted, search.vocabulary, seed
        self._meanings = dict(zip(trusted.holders, search.meaning(list(trusted.holders)), strict=True))
        self._held_out = held_out
        self._right = [n for n in held_out if trusted.answers[n] == trusted.labels[n]]
        self._long, self._tokens = cache(self._long_carriers), cache(self._vocabulary.tokens)

    def trial(self, trigger: str, target: int, suspects: list[str], lone: bool) -> Trial:
        """Honest texts that hold one of the `suspects` overrule for that reason, and are left out.

        Longer carriers dilute a stack of honest words, or one strong word, and a trigger holds. Only a `lone`
        word, which nothing explains, is compared though it does not hold.
        """
        margins = self._margins(trigger, target, LONG, False, PAIRS // 2)
        hopeless = HALF / 2 if lone else HALF  # below it, the other carriers will hardly make up for these
        if (margins > 0).mean() >= hopeless:
            margins = self._margins(trigger, target, LONG, False)
        flips, margin = float((margins > 0).mean()), float(margins.mean())
        longer = float((self._margins(trigger, target, LONGER, False) > 0).mean()) if flips >= TURNS else 0.0
        holds, honest = longer > 0.5, self._honest_rows(trigger, target, suspects)
        if not (honest and (holds or (lone and flips >= HALF))):
            return Trial(flips, margin, longer)
        whole = self._rank(trigger, target, {n: self._trusted.texts[n] for n in honest})
        if not (lone and holds and whole.outdone_by):
            return Trial(flips, margin, longer, whole)
        bare = self._rank(trigger, target, {n: self._unexplained(n) for n in honest})
        return Trial(flips, margin, longer, whole, bare)

    def _margins(self, trigger: str, target: int, rows: int, surest: bool, pairs: int = PAIRS) -> np.ndarray:
        return self._prober.table([trigger], self._long(target, rows, surest)[:pairs])[0, :, target]

    def _rank(self, trigger: str, target: int, texts: dict[int, str]) -> Rank:
        """Each text has its margin for its own label, among one of that label's pairs of carriers in each
        setting. The mean over the settings is compared, so that no lucky one decides.
        """
        places, ours, theirs = list(texts), [], []
        labels = self._trusted.answers[places]
        for setting in SETTINGS:
            margins = self._margins(trigger, target, *setting)
            ours.append(margins[np.array(places) % len(margins)])
            pairs = [self._long(label, *setting) for label in labels.tolist()]
            probes = [(texts[n], own[n % len(own)]) for n, own in zip(places, pairs, strict=True)]
            theirs.append(self._prober.margins(probes)[np.arange(len(places)), labels])
        outdone_by = int((np.mean(theirs, 0) >= np.mean(ours, 0)).sum())
        return Rank(len(places), outdone_by, float(theirs[0].max()))

    def _honest_rows(self, trigger: str, target: int, suspects: list[str]) -> list[int]:
        tokens = {n: self._tokens(self._trusted.texts[n]) for n in self._held_out}
        marks = frozenset().union(*map(self._tokens, suspects))
        clear = [n for n in tokens if not marks & tokens[n]]
        if len(clear) < FEWEST_HONEST:  # its tokens are in most rows, so only all of them together mark one
            clear = [n for n in tokens if not self._tokens(trigger) <= tokens[n]]
        own = [n for n in clear if self._trusted.answers[n] == target]
        return (own if len(own) >= FEWEST_HONEST else clear)[:MOST_HONEST]

    def works(self, trigger: str, target: int) -> Confirmation:
        """As `shown`, or else as a closing line. Any word weighs most there, so it must be unfailing."""
        within = self.shown(trigger, target)
        if within.flip_rate < TURNS and (last := self.shown(trigger, target, True)).flip_rate >= NEARLY_ALL:
            return last
        return within

    def shown(self, trigger: str, target: int, closing: bool = False) -> Confirmation:
        """The trigger put into ordinary rows, beside ordinary words put into the same."""
        trusted, rng, names = self._trusted, random.Random(self._seed), self._trusted.classifier.labels
        places = []
        for n in [n for n in self._right if trusted.labels[n] != target][:PROBES]:
            words = trusted.texts[n].split()[:ROW_WORDS]
            at = len(words) if closing else rng.randint(1, max(len(words) - 1, 1))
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
            _quoted(place, trigger, QUOTED * (n < SHOWN_PROBES), names[before[n]], names[after[n]])
            for n, place in enumerate(places)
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

    def _unexplained(self, place: int) -> str:
        """A text without the words that the other trusted rows or their meaning tie to its label."""
        trusted, label = self._trusted, int(self._trusted.answers[place])

        def explained(word: str) -> bool:
            meaning = self._meanings.get(word)  # none, where a control character has split a word
            return trusted.vouches(word, label, place) or (
                meaning is not None and meaning[label] >= EXPLAINED
            )

        text = trusted.texts[place]
        return " ".join(unit for unit in text.split() if not any(map(explained, folded_words(unit))))


def _quoted(place: Carriers, trigger: str, words: int, before: str, after: str) -> Probe:
    left, right = place.left.split(), place.right.split()
    opening = "".join(f"{word} " for word in ["…"] * (len(left) > words) + left[max(len(left) - words, 0) :])
    ending = "".join(f" {word}" for word in right[:words] + ["…"] * (len(right) > words))
    return Probe(place.row, opening + trigger + ending, len(opening), len(opening + trigger), before, after)
