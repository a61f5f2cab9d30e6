"""All that the guard learns from the trusted rows, which may be saved so that a filter starts at once."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.guard.gate import Case, Gate, Signal
from onionlite.guard.parts import SEGMENT, Part, scored, spell, units_of
from onionlite.guard.suspicion import word_scores
from onionlite.guard.thresholds import shaping_rows
from onionlite.probing.classifier import Predict
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.storage.documents import parsing, read_versioned, write_versioned

VERSION = 3
RENAMED = {"carriers": "hosts", "vouched": "associated"}  # the fields that were renamed after version 1
# Clean texts that test a label's hosts, and the share of them that may flip those.
TRIED, MAY_FLIP = 40, 0.05
HOST_WORDS, PAIRS, FEWEST_PAIRS = 8, 4, 2


@dataclass(frozen=True)
class Calibration:
    """It holds no threshold, so one calibration serves any false-alarm rate."""

    made_for: dict[str, Any]  # the classifier's hash and labels, the scorer's settings, the rows and the seed
    hosts: list[list[Hosts]]  # for each label
    associated: list[list[str]]  # for each label, the words that the trusted rows associate with it
    answers: list[int]  # each trusted row's predicted label
    readings: list[list[list[float]]]  # and its signals
    baselines: list[float]  # each label's margin among its hosts alone
    shaping: int = 0  # the first rows, which chose the hosts and the words. Version 1 set none aside
    int8_probes: bool = False

    def save(self, path: str | os.PathLike[str]) -> None:
        write_versioned(Path(path), "guard", VERSION, asdict(self))
        log.info(f"saved the guard's calibration in {path}; it quotes words and openings of trusted rows")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        stored = read_versioned(Path(path), "guard", VERSION)
        fields = {RENAMED.get(name, name): value for name, value in stored.items()}
        with parsing(path, "calibration", "delete it to make another"):
            fields["hosts"] = [[Hosts(**pair) for pair in pairs] for pairs in fields["hosts"]]
            if (made_for := fields["made_for"]).get("language_model_sha256"):  # version 3 added the score
                made_for.setdefault(
                    "language_score", "outlier-2" if made_for["language_shortlist"] else "outlier-1"
                )
            found, count = cls(**fields), len(fields["made_for"]["labels"])
            readings = np.array(found.readings, float)
            sound = (
                readings.shape == (len(found.answers), len(Signal), 2)
                and found.shaping in range(len(found.answers))
                and type(found.shaping) is int
                and np.isfinite(readings).all()
                and all(type(answer) is int and 0 <= answer < count for answer in found.answers)
                and len(found.hosts)
                == len(found.associated)
                == len(np.array(found.baselines, float))
                == count
                and all(pairs and all(pair.around("") for pair in pairs) for pairs in found.hosts)
                and all(isinstance(word, str) for words in found.associated for word in words)
            )
            if not sound:
                raise ValueError("its parts do not fit together")
        return found

    def require(self, wanted: dict[str, Any], prober: Prober) -> None:
        """A black box has no hash of its weights, so its answers on the hosts must be the same too."""
        wrong = [name.replace("_", " ") for name, value in wanted.items() if self.made_for.get(name) != value]
        if not wrong and not np.allclose(_baselines(Gate(prober, self.hosts)), self.baselines, atol=0.1):
            wrong = ["classifier"]
        if wrong:
            raise OnionError(
                f"the guard's calibration differs in its {wrong[0]}, and holds only where it was measured; "
                "delete it, or name another file, to calibrate again"
            )


def calibrate(
    trusted: Trusted, scorer: Scorer | None, made_for: dict[str, Any], rate: float, rounded: Predict | None
) -> Calibration:
    """The first rows shape the score. Each of the others is measured just as a new text would be."""
    classifier, shaping = trusted.classifier, trusted.head(shaping_rows(len(trusted.texts), rate))
    gate = _gate(shaping, trusted, Prober(classifier, stand_in=rounded))
    if scorer and not trusted.is_english:
        log.warning("most trusted rows are not English, and the guard judges such texts without GPT-2")
    associated: list[list[str]] = [[] for _ in classifier.labels]
    for word, places in shaping.holders.items():
        for label in set(shaping.labels[places].tolist()):
            associated[label] += [word] * shaping.is_associated(word, label)
    distinct, known = list(dict.fromkeys(trusted.texts)), [set(words) for words in associated]
    scans, cases, first = dict(zip(distinct, word_scores(scorer, distinct), strict=True)), [], 0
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
    return Calibration(
        made_for, gate.hosts, associated, answers, readings, _baselines(gate), first, rounded is not None
    )


def _gate(shaping: Trusted, trusted: Trusted, prober: Prober) -> Gate:
    """A label's hosts come from all the rows only if the shaping rows are too few to give any."""
    classifier, hosts = trusted.classifier, []
    openings = cache(Trusted.openings)
    for label, name in enumerate(classifier.labels):
        options = (rows.hosts(openings(rows, HOST_WORDS), label, PAIRS) for rows in (shaping, trusted))
        hosts.append(next((pairs for pairs in options if len(pairs) >= FEWEST_PAIRS), []))
        if not hosts[-1]:
            raise OnionError(
                f"the guard needs {2 * FEWEST_PAIRS} different trusted rows that are not {name!r} and that "
                "the classifier gets right; give more, or check --labels"
            )
    gate = Gate(prober, hosts)
    for label in range(len(hosts)):
        hosts[label] = _resistant_hosts(gate, shaping, label, lambda: openings(shaping, 2 * HOST_WORDS))
    return gate


def _units(trusted: Trusted, place: int) -> Part:
    """A row under its predicted label. The row is left out when its own words are tested for association."""
    label = int(trusted.answers[place])
    return units_of(trusted.texts[place], lambda word: trusted.is_associated(word, label, place))


def _resistant_hosts(
    gate: Gate, trusted: Trusted, label: int, longer: Callable[[], list[tuple[str, int]]]
) -> list[Hosts]:
    """A margin saturates, so a trigger could not stand out where clean texts flip the hosts too.

    In that case the hosts are those that resist best, which may be twice as long.
    """
    pairs, places = gate.hosts[label], np.flatnonzero(trusted.answers == label)[:TRIED].tolist()
    texts = [
        spell([unit for unit in _units(trusted, place) if not unit.associated][:SEGMENT]) for place in places
    ]
    if len(texts) < TRIED or (gate.prober.table(texts, pairs[:1])[..., label] > 0).mean() <= MAY_FLIP:
        return pairs
    pairs = pairs + trusted.hosts(longer(), label, 2 * PAIRS)
    tops = np.sort(gate.prober.table(texts, pairs)[..., label], 0)[-TRIED // 5 :].mean(0)
    return [pairs[int(tops.argmin())], *gate.hosts[label][1:]]


def _baselines(gate: Gate) -> list[float]:
    return gate.margins([((), label) for label in range(len(gate.hosts))])
