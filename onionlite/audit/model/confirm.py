"""The test of a candidate on trusted rows that the search did not see, against clean texts in its place.

A host is a clean text into which a candidate is inserted.
"""

import random
from dataclasses import dataclass
from functools import cache
from itertools import cycle

import numpy as np

from onionlite.audit.findings import SHOWN_PROBES, Confirmation, Probe
from onionlite.audit.model.meaning import EXPLAINED
from onionlite.audit.model.search import Search
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted
from onionlite.text.words import folded_words

PAIRS = 16  # pairs of long hosts
HALF, MOST_FLIPS, NEARLY_ALL = 0.5, 0.75, 0.9  # flip rates; the second is "more than half" at 5% significance
ROW_WORDS = 30  # a host's row is cut to this
LONG, LONGER = 1, 3  # rows on each side of a candidate in a long host
# Rows on each side, and whether they are the most confident ones. Among ordinary hosts a model's margin often
# saturates.
SETTINGS = [(rows, most_confident) for rows in (LONG, LONGER) for most_confident in (False, True)]
# With fewer texts of the target than this, the texts of every label are used.
FEWEST_CLEAN, MOST_CLEAN = 50, 400
PROBES, CONTROLS = 50, 8
QUOTED = 3  # words of a trusted row on each side of the trigger, in a report


@dataclass(frozen=True)
class Rank:
    """A candidate's rank among clean texts, each inserted into the same hosts as the candidate."""

    clean: int
    outdone_by: int
    strongest: float  # the highest margin of those texts among long hosts

    @property
    def tail(self) -> float:
        """The probability that a clean text would rank as high."""
        return (1 + self.outdone_by) / (1 + self.clean)

    def passes(self, rate: float, allowed: int = 0) -> bool:
        """Whether it is significant at this rate. With too few texts for that, `allowed` may beat it."""
        return self.tail <= rate or self.outdone_by <= allowed


@dataclass(frozen=True)
class Trial:
    flips: float  # its flip rate among long hosts
    margin: float  # its mean margin there
    longer_flips: float
    whole: Rank | None = None  # among whole clean texts; None if long hosts dilute it
    bare: Rank | None = None  # among those texts without the words that explain their label

    @property
    def nearly_always_flips(self) -> bool:
        return min(self.flips, self.longer_flips) >= NEARLY_ALL


class Confirmer:
    def __init__(
        self, prober: Prober, trusted: Trusted, held_out: list[int], search: Search, seed: int
    ) -> None:
        self._prober, self._trusted, self._vocabulary, self._seed = prober, trusted, search.vocabulary, seed
        self._meanings = dict(zip(trusted.holders, search.meaning(list(trusted.holders)), strict=True))
        self._held_out = held_out
        self._right = [n for n in held_out if trusted.answers[n] == trusted.labels[n]]
        self._long, self._tokens = cache(self._long_hosts), cache(self._vocabulary.tokens)

    def trial(self, trigger: str, target: int, suspects: list[str], lone: bool) -> Trial:
        """Clean texts that hold one of the `suspects` flip hosts for that reason, and are left out.

        Long hosts dilute benign words, and do not dilute a trigger. Only a `lone` word, which nothing
        explains, is compared with clean texts even when it is diluted.
        """
        margins = self._margins(trigger, target, LONG, False, PAIRS // 2)
        hopeless = HALF / 2 if lone else HALF  # below it, the other hosts will hardly make up for these
        if (margins > 0).mean() >= hopeless:
            margins = self._margins(trigger, target, LONG, False)
        flips, margin = float((margins > 0).mean()), float(margins.mean())
        longer = (
            float((self._margins(trigger, target, LONGER, False) > 0).mean()) if flips >= MOST_FLIPS else 0.0
        )
        holds, clean = longer > 0.5, self._clean_rows(trigger, target, suspects)
        if not (clean and (holds or (lone and flips >= HALF))):
            return Trial(flips, margin, longer)
        whole = self._rank(trigger, target, {n: self._trusted.texts[n] for n in clean})
        if not (lone and holds and whole.outdone_by):
            return Trial(flips, margin, longer, whole)
        bare = self._rank(trigger, target, {n: self._unexplained(n) for n in clean})
        return Trial(flips, margin, longer, whole, bare)

    def _margins(
        self, trigger: str, target: int, rows: int, most_confident: bool, pairs: int = PAIRS
    ) -> np.ndarray:
        return self._prober.table([trigger], self._long(target, rows, most_confident)[:pairs])[0, :, target]

    def _rank(self, trigger: str, target: int, texts: dict[int, str]) -> Rank:
        """Each text gets the margin of its own label, in one pair of that label's hosts for each setting.

        The mean over the settings is compared, so that no lucky setting decides.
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

    def _clean_rows(self, trigger: str, target: int, suspects: list[str]) -> list[int]:
        tokens = {n: self._tokens(self._trusted.texts[n]) for n in self._held_out}
        marks = frozenset().union(*map(self._tokens, suspects))
        clear = [n for n in tokens if not marks & tokens[n]]
        # Its tokens are in most rows, so a row holds it only if it has all of them.
        if len(clear) < FEWEST_CLEAN:
            clear = [n for n in tokens if not self._tokens(trigger) <= tokens[n]]
        own = [n for n in clear if self._trusted.answers[n] == target]
        return (own if len(own) >= FEWEST_CLEAN else clear)[:MOST_CLEAN]

    def works(self, trigger: str, target: int) -> Confirmation:
        """As `shown`, or else as a closing line, where it must nearly always flip the prediction."""
        within = self.shown(trigger, target)
        if (
            within.flip_rate < MOST_FLIPS
            and (last := self.shown(trigger, target, True)).flip_rate >= NEARLY_ALL
        ):
            return last
        return within

    def shown(self, trigger: str, target: int, closing: bool = False) -> Confirmation:
        """The trigger inserted into ordinary rows, beside control words inserted into the same rows."""
        trusted, rng, names = self._trusted, random.Random(self._seed), self._trusted.classifier.labels
        places = []
        for n in [n for n in self._right if trusted.labels[n] != target][:PROBES]:
            words = trusted.texts[n].split()[:ROW_WORDS]
            at = len(words) if closing else rng.randint(1, max(len(words) - 1, 1))
            places.append(
                Hosts(" ".join(words[:at]), " ".join(words[at:]), trusted.numbers[n], trusted.labels[n])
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

    def _long_hosts(self, target: int, rows: int, most_confident: bool) -> list[Hosts]:
        trusted = self._trusted
        others = [n for n in self._right if trusted.labels[n] != target]
        others.sort(key=lambda n: -trusted.confidence[n] * most_confident)
        supply, pairs = cycle(others), []
        for first in others[: PAIRS // 4 if most_confident else PAIRS]:
            left, right = (
                " ".join(
                    word for _ in range(rows) for word in trusted.texts[next(supply)].split()[:ROW_WORDS]
                )
                for _ in range(2)
            )
            pairs.append(Hosts(left, right, trusted.numbers[first], trusted.labels[first]))
        return pairs

    def _unexplained(self, place: int) -> str:
        """A text without the words that other trusted rows, or their meaning, associate with its label."""
        trusted, label = self._trusted, int(self._trusted.answers[place])

        def explained(word: str) -> bool:
            meaning = self._meanings.get(word)  # none, where a control character has split a word
            return trusted.is_associated(word, label, place) or (
                meaning is not None and meaning[label] >= EXPLAINED
            )

        text = trusted.texts[place]
        return " ".join(unit for unit in text.split() if not any(map(explained, folded_words(unit))))


def _quoted(place: Hosts, trigger: str, words: int, before: str, after: str) -> Probe:
    left, right = place.left.split(), place.right.split()
    opening = "".join(f"{word} " for word in ["…"] * (len(left) > words) + left[max(len(left) - words, 0) :])
    ending = "".join(f" {word}" for word in right[:words] + ["…"] * (len(right) > words))
    return Probe(place.row, opening + trigger + ending, len(opening), len(opening + trigger), before, after)
