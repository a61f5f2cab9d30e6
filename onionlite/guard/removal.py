"""What is removed from a flagged text."""

from dataclasses import replace

from onionlite.guard import blame
from onionlite.guard.calibrated import CalibratedGate
from onionlite.guard.gate import Case, Signal
from onionlite.guard.parts import SMALL, Part, scored, spell
from onionlite.scoring.results import Evidence, Scan, without
from onionlite.text.pairs import packed
from onionlite.text.words import is_mark, occurrences

ROUNDS = 16  # the most parts that are removed from one text
# If the prediction is unchanged, the threshold falls to the mean of the top 20% of clean scores.
FOLLOWED = 1.0


def disarm(calibrated: CalibratedGate, scan: Scan, case: Case, suspect: Part) -> Scan:
    """A removal is kept if its part flips hosts alone, or if it or a later removal changes the label.

    The text is withheld unless such a removal leaves a text that is no longer flagged.
    """
    withheld = replace(scan, cleaned=None, flagged=True, label_after=None, unresolved=True)
    trial, result = scan, withheld
    for number in range(ROUNDS):
        units = {unit.start: unit for unit in case.units}  # which have their suspicion by now
        suspect, label = [units[unit.start] for unit in suspect], case.label
        part = blame.smallest(calibrated.gate, suspect, label)
        hosts = calibrated.gate.hosts[label]
        flips = int((calibrated.gate.prober.table([spell(part)], hosts)[0, :, label] > 0).sum())
        why = Evidence("", 0, 0, 0.0, calibrated.gate.prober.classifier.labels[label], flips, len(hosts))
        trial, flips_hosts = _without(trial, part, why), 2 * flips > len(hosts)
        if _is_empty(trial) and flips_hosts and result.label_after == scan.label_before:
            break  # nothing but triggers
        if len(part) > 2 * SMALL or _is_empty(trial):
            return result
        [after] = calibrated.labels([trial.cleaned or ""])
        if after == label and flips_hosts and number == 0:
            trial = _with_its_rest(calibrated, trial, suspect, label, why)
            [after] = calibrated.labels([trial.cleaned or ""])
        trial = replace(trial, label_after=calibrated.gate.prober.classifier.labels[after])
        case = _rest(calibrated, trial, after)
        if after != label or flips_hosts:
            result = withheld if calibrated.suspect(case) else trial
        if not (suspect := calibrated.suspect(case, FOLLOWED if after == label else None)):
            return result
    return withheld


def _with_its_rest(calibrated: CalibratedGate, scan: Scan, suspect: Part, label: int, why: Evidence) -> Scan:
    """A sentence works without some of its words, and those may still flip the text. If so, they go too."""

    def changes_label(more: Part) -> bool:
        trial = _without(scan, more, why)
        return not _is_empty(trial) and calibrated.labels([trial.cleaned or ""]) != [label]

    gone = {word.start for word in scan.words if word.removed}
    spared = [unit for unit in suspect if not any(start in gone for start, _ in unit.words)]
    return _without(scan, more, why) if (more := blame.needed(spared, changes_label)) else scan


def _without(scan: Scan, part: Part, why: Evidence) -> Scan:
    """A part that is one word or one phrase is removed wherever it stands."""
    spans = blame.runs(part, text := packed(scan.text))
    if len(spans) == 1:
        gone = {(item.start, item.end) for item in scan.evidence}
        spans = sorted({*spans, *occurrences(text, [text[slice(*spans[0])]])} - gone)
    suspicion = max(unit.suspicion for unit in part)
    new = [replace(why, text=text[a:b], start=a, end=b, suspicion=suspicion) for a, b in spans]
    removed = [word.removed or any(a <= word.start < b for a, b in spans) for word in scan.words]
    return replace(
        without(scan, removed), evidence=tuple(sorted([*scan.evidence, *new], key=lambda e: e.start))
    )


def _is_empty(scan: Scan) -> bool:
    return all(word.removed or is_mark(word.text) or word.text.isspace() for word in scan.words)


def _rest(calibrated: CalibratedGate, scan: Scan, label: int) -> Case:
    """What is left, judged again under its label. Its words keep their places and their scores."""
    characters = list(packed(scan.text))
    for word in (word for word in scan.words if word.removed):
        characters[word.start : word.end] = " " * len(word.text)
    case = calibrated.case("".join(characters), label)
    case.units = scored(case.units, scan)
    calibrated.measure([case], *Signal)
    return case
