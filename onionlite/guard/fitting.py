"""Making a calibration: the host texts, and every reading of every trusted row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.guard import distance
from onionlite.guard.calibration import Calibration, baselines_of
from onionlite.guard.parts import SEGMENT_UNITS, Part, scored, spell, units_of
from onionlite.guard.probes import DECIMALS, Case, Probes, Reading
from onionlite.guard.states import StateReader
from onionlite.guard.suspicion import word_scores
from onionlite.guard.thresholds import fitting_rows
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

HOST_WORDS = 8
PAIRS = 4  # of hosts, for each label
FEWEST_PAIRS = 2
TRIED = 40  # clean texts that test a label's hosts
MAY_FLIP = 0.05  # the share of them that may flip those hosts
CACHED_PROBES = 20_000  # since a short text is its own passage, segment and window


def calibrate(
    trusted: Trusted, scorer: Scorer | None, states: StateReader, made_for: dict[str, Any], rate: float
) -> Calibration:
    """The first rows fit the score. Each of the others is measured just as a new text would be."""
    if scorer and not trusted.is_english:
        log.warning("most trusted rows are not English, and the guard judges such texts without GPT-2")
    fitting = trusted.head(fitting_rows(len(trusted.texts), rate))
    probes = _probes(fitting, trusted)
    associated = _associated_words(fitting)
    cases = _cases(trusted, fitting, associated, scorer)
    fitting_count = sum(place < len(fitting.texts) for place in cases)
    if len(cases) == fitting_count:
        raise OnionError("too few of the trusted rows can be scanned; see --max-word and --max-text")
    rows = list(cases.values())
    probes.passage(rows)
    probes.search(rows)
    readings = {name: [case.readings[name] for case in rows] for name in rows[0].readings}
    answers = [case.label for case in rows]
    clean_states = None
    base = None
    if trusted.classifier.victim and fitting_count >= distance.FEWEST_ROWS:
        hidden = states([case.text for case in rows]).states
        clean_states, distances = distance.fit_distances(
            hidden, np.array(answers), len(associated), fitting_count
        )
        readings[Reading.DISTANCE] = distances.round(DECIMALS).tolist()
        base = {"name": states.base.name, "sha256": states.base.sha256} if states.base else None
    baselines = baselines_of(probes)
    return Calibration(
        made_for, probes.hosts, associated, answers, readings, baselines, fitting_count, clean_states, base
    )


def _associated_words(fitting: Trusted) -> list[list[str]]:
    associated: list[list[str]] = [[] for _ in fitting.classifier.labels]
    for word, places in fitting.holders.items():
        for label in set(fitting.labels[places].tolist()):
            if fitting.is_associated(word, label):
                associated[label].append(word)
    return associated


def _cases(
    trusted: Trusted, fitting: Trusted, associated: list[list[str]], scorer: Scorer | None
) -> dict[int, Case]:
    """By their places among the trusted rows. A text that GPT-2 refuses is never judged, so it has none."""
    known = [set(words) for words in associated]
    certain = np.eye(len(associated))
    cases = {}
    for place, (text, scan) in enumerate(zip(trusted.texts, word_scores(scorer, trusted.texts), strict=True)):
        if scan.error:
            continue
        label = int(trusted.answers[place])
        is_fitting = place < len(fitting.texts)
        units = _units(fitting, place) if is_fitting else units_of(text, known[label].__contains__)
        cases[place] = Case(text, scored(units, scan), certain[label], scan)
    return cases


def _units(trusted: Trusted, place: int) -> Part:
    """A row under its predicted label. The row is left out when its own words are tested for association."""
    label = int(trusted.answers[place])
    return units_of(trusted.texts[place], lambda word: trusted.is_associated(word, label, place))


def _probes(fitting: Trusted, trusted: Trusted) -> Probes:
    """A label's hosts come from all the rows only if the fitting rows are too few to give any."""
    prober = Prober(trusted.classifier, CACHED_PROBES)
    openings = cache(Trusted.openings)
    hosts = []
    for label, name in enumerate(trusted.classifier.labels):
        options = (rows.hosts(openings(rows, HOST_WORDS), label, PAIRS) for rows in (fitting, trusted))
        pairs = next((pairs for pairs in options if len(pairs) >= FEWEST_PAIRS), None)
        if pairs is None:
            raise OnionError(
                f"the guard needs {2 * FEWEST_PAIRS} different trusted rows that are not {name!r} and that "
                "the classifier gets right; give more, or check --labels"
            )
        hosts.append(_resistant(pairs, prober, fitting, label, lambda: openings(fitting, 2 * HOST_WORDS)))
    return Probes(prober, hosts)


def _resistant(
    pairs: list[Hosts],
    prober: Prober,
    trusted: Trusted,
    label: int,
    longer: Callable[[], list[tuple[str, int]]],
) -> list[Hosts]:
    """A margin saturates, so a trigger could not stand out where clean texts flip the hosts too.

    In that case the first pair is the one that resists best, which may be twice as long.
    """
    places = np.flatnonzero(trusted.answers == label)[:TRIED].tolist()
    parts = ([unit for unit in _units(trusted, place) if not unit.associated] for place in places)
    texts = [spell(part[:SEGMENT_UNITS]) for part in parts]
    if len(texts) < TRIED or (prober.table(texts, pairs[:1])[..., label] > 0).mean() <= MAY_FLIP:
        return pairs
    options = pairs + trusted.hosts(longer(), label, 2 * PAIRS)
    margins = prober.table(texts, options)[..., label]  # (texts, options)
    highest_fifth = np.sort(margins, 0)[-TRIED // 5 :].mean(0)
    best = options[int(highest_fifth.argmin())]
    return [best, *(pair for pair in pairs[1:] if pair != best)]
