"""What is removed from a flagged text: the smallest deletion after which it is no longer flagged."""

from dataclasses import replace

from onionlite.guard import blame
from onionlite.guard.calibrated import CalibratedGate
from onionlite.guard.gate import Case, Signal
from onionlite.guard.parts import SMALL, Part, closing_lines, scored, spell
from onionlite.scoring.results import Evidence, Scan, without
from onionlite.text.pairs import packed
from onionlite.text.words import is_mark, occurrences

ROUNDS = 16  # the most parts that are removed from one text
# While its prediction is unchanged, a text is followed down to the mean of the top 20% of clean scores.
FOLLOWED = 1.0


def disarm(calibrated: CalibratedGate, scan: Scan, case: Case, suspect: Part) -> Scan:
    """The deletion grows by one part at a time. If none leaves an unflagged text, the text is withheld."""
    safe = withheld = replace(scan, cleaned=None, flagged=True, label_after=None, unresolved=True)
    for number in range(ROUNDS):
        label = case.label
        units = {unit.start: unit for unit in case.units}  # which have their suspicion by now
        suspect = [units[unit.start] for unit in suspect]
        core = blame.smallest(calibrated.gate, suspect, label)
        why = _evidence(calibrated, core, label)
        is_trigger = 2 * why.flips > why.probes
        # A sentence works without its strongest word, so the first part may take the words beside it along.
        beside = [suspect] * is_trigger + closing_lines(case.units, core) if number == 0 else []
        scan = _without(scan, _with_its_rest(calibrated, scan, core, beside, label, why), why)
        if len(core) > 2 * SMALL or _is_empty(scan):
            return (
                withheld if is_trigger and _is_empty(scan) and safe.label_after == scan.label_before else safe
            )
        [after] = calibrated.labels([scan.cleaned or ""])
        scan = replace(scan, label_after=calibrated.gate.prober.classifier.labels[after])
        case = _rest(calibrated, scan, after)
        if safe is withheld or is_trigger or after != label:
            safe = withheld if calibrated.suspect(case) else scan
        if not (suspect := calibrated.suspect(case, FOLLOWED if after == label else None)):
            return safe
    return withheld


def _evidence(calibrated: CalibratedGate, part: Part, label: int) -> Evidence:
    prober, hosts = calibrated.gate.prober, calibrated.gate.hosts[label]
    flips = int((prober.table([spell(part)], hosts)[0, :, label] > 0).sum())
    return Evidence("", 0, 0, 0.0, prober.classifier.labels[label], flips, len(hosts))


def _with_its_rest(
    calibrated: CalibratedGate, scan: Scan, core: Part, beside: list[Part], label: int, why: Evidence
) -> Part:
    """The core, with the fewest words of one part `beside` it whose deletion changes the label, if any do."""
    taken = {start for unit in core for start, _ in unit.words}

    def changes_label(more: Part) -> bool:
        trial = _without(scan, sorted([*core, *more], key=lambda unit: unit.start), why)
        return not _is_empty(trial) and calibrated.labels([trial.cleaned or ""]) != [label]

    for part in () if not beside or changes_label([]) else beside:
        spared = [unit for unit in part if taken.isdisjoint(start for start, _ in unit.words)]
        if more := blame.needed(spared, changes_label):
            return sorted([*core, *more], key=lambda unit: unit.start)
    return core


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
