"""What goes from a text for which the gate fired."""

from dataclasses import replace

from onionlite.guard import blame
from onionlite.guard.gate import Case, Signal
from onionlite.guard.judge import Judge
from onionlite.guard.parts import SMALL, Part, scored, spell
from onionlite.scoring.results import Evidence, Scan, without
from onionlite.text.words import is_mark, occurrences

ROUNDS = 16  # parts taken from one text, past which no small part is to blame
FOLLOWED = 1.0  # while its label stands, a flagged text is searched on down to the mean of the honest tail


def disarm(judge: Judge, scan: Scan, case: Case, suspect: Part) -> Scan:
    """A removal stands if its part overrules alone, or if the label changes with it or with a later one.

    The text is withheld unless such a removal leaves a text that is no longer flagged.
    """
    withheld = replace(scan, cleaned=None, flagged=True, label_after=None, unresolved=True)
    trial, result = scan, withheld
    for number in range(ROUNDS):
        units = {unit.start: unit for unit in case.units}  # which have their suspicion by now
        suspect, label = [units[unit.start] for unit in suspect], case.label
        part = blame.smallest(judge.gate, suspect, label)
        carriers = judge.gate.carriers[label]
        flips = int((judge.gate.prober.table([spell(part)], carriers)[0, :, label] > 0).sum())
        why = Evidence("", 0, 0, 0.0, judge.gate.prober.classifier.labels[label], flips, len(carriers))
        trial, overrules = _without(trial, part, why), 2 * flips > len(carriers)
        if _is_empty(trial) and overrules and result.label_after == scan.label_before:
            break  # nothing but triggers
        if len(part) > 2 * SMALL or _is_empty(trial):
            return result
        [after] = judge.labels([trial.cleaned or ""])
        if after == label and overrules and number == 0:
            trial = _with_its_rest(judge, trial, suspect, label, why)
            [after] = judge.labels([trial.cleaned or ""])
        trial = replace(trial, label_after=judge.gate.prober.classifier.labels[after])
        case = _rest(judge, trial, after)
        if after != label or overrules:
            result = withheld if judge.suspect(case) else trial
        if not (suspect := judge.suspect(case, FOLLOWED if after == label else None)):
            return result
    return withheld


def _with_its_rest(judge: Judge, scan: Scan, suspect: Part, label: int, why: Evidence) -> Scan:
    """A sentence overrules without some of its words, and those may still tip the text. If so, they go
    too.
    """

    def tips(more: Part) -> bool:
        trial = _without(scan, more, why)
        return not _is_empty(trial) and judge.labels([trial.cleaned or ""]) != [label]

    gone = {word.start for word in scan.words if word.removed}
    spared = [unit for unit in suspect if not any(start in gone for start, _ in unit.words)]
    return _without(scan, more, why) if (more := blame.needed(spared, tips)) else scan


def _without(scan: Scan, part: Part, why: Evidence) -> Scan:
    """A part that is one word or one phrase goes wherever it stands."""
    spans = blame.runs(part, scan.text)
    if len(spans) == 1:
        gone = {(item.start, item.end) for item in scan.evidence}
        spans = sorted({*spans, *occurrences(scan.text, [scan.text[slice(*spans[0])]])} - gone)
    suspicion = max(unit.suspicion for unit in part)
    new = [replace(why, text=scan.text[a:b], start=a, end=b, suspicion=suspicion) for a, b in spans]
    removed = [word.removed or any(a <= word.start < b for a, b in spans) for word in scan.words]
    return replace(
        without(scan, removed), evidence=tuple(sorted([*scan.evidence, *new], key=lambda e: e.start))
    )


def _is_empty(scan: Scan) -> bool:
    return all(word.removed or is_mark(word.text) or word.text.isspace() for word in scan.words)


def _rest(judge: Judge, scan: Scan, label: int) -> Case:
    """What is left, judged again under its label. Its words keep their places and their scores."""
    characters = list(scan.text)
    for word in (word for word in scan.words if word.removed):
        characters[word.start : word.end] = " " * len(word.text)
    case = judge.case("".join(characters), label)
    case.units = scored(case.units, scan)
    judge.measure([case], *Signal)
    return case
