"""All that the guard learns from the trusted rows, which may be saved so that a filter starts at once."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from onionlite.errors import OnionError
from onionlite.files.documents import read_versioned, write_versioned
from onionlite.guard.gate import Case, Gate, Signal
from onionlite.guard.parts import STRETCH, Part, scored, spell, units_of
from onionlite.probing.classifier import Classifier
from onionlite.probing.probe import Carriers, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

VERSION = 1
TRIED, OVERRULED = 60, 0.05  # honest texts that try a label's carriers, and the share that may overrule them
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

    def save(self, path: str | os.PathLike[str]) -> None:
        write_versioned(Path(path), "guard", VERSION, asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        fields = read_versioned(Path(path), "guard", VERSION)
        try:
            fields["carriers"] = [[Carriers(**pair) for pair in pairs] for pairs in fields["carriers"]]
            found, count = cls(**fields), len(fields["made_for"]["labels"])
            readings = np.array(found.readings, float)
            sound = (
                readings.shape == (len(found.answers), len(Signal), 2)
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


def calibrate(trusted: Trusted, scorer: Scorer, made_for: dict[str, Any]) -> Calibration:
    """Each row is measured as a new text would be."""
    classifier, openings = trusted.classifier, trusted.openings(CARRIER_WORDS)
    longer = cache(lambda: trusted.openings(2 * CARRIER_WORDS))
    labels = range(len(classifier.labels))
    gate = Gate(Prober(classifier), [trusted.carriers(openings, label, PAIRS) for label in labels])
    for name, pairs in zip(classifier.labels, gate.carriers, strict=True):
        if len(pairs) < FEWEST_PAIRS:
            raise OnionError(
                f"the guard needs {2 * FEWEST_PAIRS} different trusted rows that are not {name!r} and that "
                "the classifier gets right; give more, or check --labels"
            )
    for label in labels:
        gate.carriers[label] = _holding(gate, trusted, label, longer)
    distinct = list(dict.fromkeys(trusted.texts))
    scans, cases = dict(zip(distinct, scorer.score_words(distinct), strict=True)), []
    for place, (text, label) in enumerate(zip(trusted.texts, trusted.answers.tolist(), strict=True)):
        if not scans[text].error:  # a text like it would be refused, and never judged
            cases.append(Case(scored(_units(trusted, place), scans[text]), label))
    if not cases:
        raise OnionError(f"none of the trusted rows can be scanned: {scans[distinct[0]].error}")
    for signal in Signal:
        gate.measure(signal, cases)
    vouched: list[list[str]] = [[] for _ in labels]
    for word, places in trusted.holders.items():
        for label in set(trusted.labels[places].tolist()):
            vouched[label] += [word] * trusted.vouches(word, label)
    readings = [case.readings.round(4).tolist() for case in cases]
    return Calibration(
        made_for, gate.carriers, vouched, [case.label for case in cases], readings, _baselines(gate)
    )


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
