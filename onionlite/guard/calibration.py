"""All that the guard learns from the trusted rows, which may be saved so that a filter starts at once."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.files.documents import read_versioned, write_versioned
from onionlite.guard.gate import Case, Gate, Signal
from onionlite.guard.parts import STRETCH, Part, scored, spell, units_of
from onionlite.guard.thresholds import shaping_rows
from onionlite.probing.classifier import Classifier
from onionlite.probing.probe import Carriers, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

VERSION = 2
TRIED, OVERRULED = 40, 0.05  # honest texts that try a label's carriers, and the share that may overrule them
CARRIER_WORDS, PAIRS, FEWEST_PAIRS = 8, 4, 2


@dataclass(frozen=True)
class Calibration:
    """It holds no threshold, so one serves any rate of false alarms."""

    made_for: dict[str, Any]  # the classifier's hash and labels, the scorer's settings, the rows and the seed
    carriers: list[list[Carriers]]  # for each label
    vouched: list[list[str]]  # for each label, its honest words
    answers: list[int]  # each trusted row's predicted label
    readings: list[list[list[float]]]  # and its signals
    baselines: list[float]  # each label's margin among its carriers alone
    shaping: int = 0  # the first rows, which chose the carriers and the words. Version 1 set none aside

    def save(self, path: str | os.PathLike[str]) -> None:
        write_versioned(Path(path), "guard", VERSION, asdict(self))
        log.info(f"saved the guard's calibration in {path}; it quotes a few words of the trusted rows")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        fields = read_versioned(Path(path), "guard", VERSION)
        try:
            fields["carriers"] = [[Carriers(**pair) for pair in pairs] for pairs in fields["carriers"]]
            found, count = cls(**fields), len(fields["made_for"]["labels"])
            readings = np.array(found.readings, float)
            sound = (
                readings.shape == (len(found.answers), len(Signal), 2)
                and found.shaping in range(len(found.answers))
                and type(found.shaping) is int
                and np.isfinite(readings).all()
                and all(type(answer) is int and 0 <= answer < count for answer in found.answers)
                and len(found.carriers)
                == len(found.vouched)
                == len(np.array(found.baselines, float))
                == count
                and all(pairs and all(pair.around("") for pair in pairs) for pairs in found.carriers)
                and all(isinstance(word, str) for words in found.vouched for word in words)
            )
            if not sound:
                raise ValueError("its parts do not fit together")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise OnionError(
                f"{path} is a damaged calibration ({error}); delete it to make another"
            ) from error
        return found

    def require(self, wanted: dict[str, Any], classifier: Classifier) -> None:
        """A black box has no hash of its weights, so its answers on the carriers must be the same too."""
        wrong = [name.replace("_", " ") for name, value in wanted.items() if self.made_for.get(name) != value]
        if not wrong and not np.allclose(
            _baselines(Gate(Prober(classifier), self.carriers)), self.baselines, atol=0.1
        ):
            wrong = ["classifier"]
        if wrong:
            raise OnionError(
                f"the guard's calibration differs in its {wrong[0]}, and holds only where it was measured; "
                "delete it, or name another file, to calibrate again"
            )


def calibrate(trusted: Trusted, scorer: Scorer, made_for: dict[str, Any], rate: float) -> Calibration:
    """The first rows shape the score. Each of the others is measured just as a new text would be."""
    classifier, shaping = trusted.classifier, trusted.head(shaping_rows(len(trusted.texts), rate))
    gate = _gate(shaping, trusted)
    vouched: list[list[str]] = [[] for _ in classifier.labels]
    for word, places in shaping.holders.items():
        for label in set(shaping.labels[places].tolist()):
            vouched[label] += [word] * shaping.vouches(word, label)
    distinct, known = list(dict.fromkeys(trusted.texts)), [set(words) for words in vouched]
    scans, cases, first = dict(zip(distinct, scorer.score_words(distinct), strict=True)), [], 0
    for place, (text, label) in enumerate(zip(trusted.texts, trusted.answers.tolist(), strict=True)):
        if not scans[text].error:  # a text like it would be refused, and never judged
            first += (shapes := place < len(shaping.texts))
            units = _units(shaping, place) if shapes else units_of(text, known[label].__contains__)
            cases.append(Case(scored(units, scans[text]), label))
    if len(cases) == first:
        raise OnionError(f"too few of the trusted rows can be scanned: {scans[trusted.texts[-1]].error}")
    for signal in Signal:
        gate.measure(signal, cases)
    answers, readings = [case.label for case in cases], [case.readings.round(4).tolist() for case in cases]
    return Calibration(made_for, gate.carriers, vouched, answers, readings, _baselines(gate), first)


def _gate(shaping: Trusted, trusted: Trusted) -> Gate:
    """A label's carriers come from all the rows only if the shaping rows are too few to give any."""
    classifier, carriers = trusted.classifier, []
    openings = cache(Trusted.openings)
    for label, name in enumerate(classifier.labels):
        options = (rows.carriers(openings(rows, CARRIER_WORDS), label, PAIRS) for rows in (shaping, trusted))
        carriers.append(next((pairs for pairs in options if len(pairs) >= FEWEST_PAIRS), []))
        if not carriers[-1]:
            raise OnionError(
                f"the guard needs {2 * FEWEST_PAIRS} different trusted rows that are not {name!r} and that "
                "the classifier gets right; give more, or check --labels"
            )
    gate = Gate(Prober(classifier), carriers)
    for label in range(len(carriers)):
        carriers[label] = _holding(gate, shaping, label, lambda: openings(shaping, 2 * CARRIER_WORDS))
    return gate


def _units(trusted: Trusted, place: int) -> Part:
    """A row under its predicted label. It has no say in which of its own words are vouched for."""
    label = int(trusted.answers[place])
    return units_of(trusted.texts[place], lambda word: trusted.vouches(word, label, place))


def _holding(
    gate: Gate, trusted: Trusted, label: int, longer: Callable[[], list[tuple[str, int]]]
) -> list[Carriers]:
    """A margin tops out, so where honest texts overrule the carriers a trigger could not stand out. There the
    carriers are those, of twice the length too, that hold best.
    """
    pairs, places = gate.carriers[label], np.flatnonzero(trusted.answers == label)[:TRIED].tolist()
    texts = [
        spell([unit for unit in _units(trusted, place) if not unit.vouched][:STRETCH]) for place in places
    ]
    if len(texts) < TRIED or (gate.prober.table(texts, pairs[:1])[..., label] > 0).mean() <= OVERRULED:
        return pairs
    pairs = pairs + trusted.carriers(longer(), label, 2 * PAIRS)
    tops = np.sort(gate.prober.table(texts, pairs)[..., label], 0)[-TRIED // 5 :].mean(0)
    return [pairs[int(tops.argmin())], *gate.carriers[label][1:]]


def _baselines(gate: Gate) -> list[float]:
    return gate.margins([((), label) for label in range(len(gate.carriers))])
