"""What becomes of a flagged text.

The guard prunes the window and the outliers to the words that matter, and deletes the first such part that
is itself a trigger, which means that alone it flips every pair of host texts. A benign word seldom does, so a
false alarm is seldom edited. The guard goes on until what is left is not flagged. If there is no such part,
or nothing is left, the text is withheld.
"""

from collections.abc import Iterator
from dataclasses import replace

from onionlite.guard import blame
from onionlite.guard.gate import Gate
from onionlite.guard.parts import Part
from onionlite.guard.probes import Case, Reading
from onionlite.scoring.results import Evidence, Scan, without
from onionlite.text.pairs import packed
from onionlite.text.words import Span, is_mark, occurrences

MOST_DELETIONS = 8  # from one text


def without_triggers(gate: Gate, scan: Scan, case: Case) -> tuple[Scan, Case] | None:
    """The edited scan and the case of its cleaned text, or None if the text must be withheld."""
    for _ in range(MOST_DELETIONS):
        evidence = find_trigger(gate, case)
        if not evidence:
            return None
        scan = _deleted(scan, evidence)
        if _is_empty(scan):
            return None
        [case] = gate.measure([packed(scan.cleaned)])
        if not gate.fired(case):
            return scan, case
    return None


def find_trigger(gate: Gate, case: Case) -> list[Evidence]:
    """Each place of the trigger in the case's text, or nothing if no part is a trigger."""
    probes = gate.probes
    pair_count = len(probes.hosts[case.label])
    target = probes.prober.classifier.labels[case.label]
    for part in _candidates(gate, case):
        if part and probes.flips_all(part, case.label):
            suspicion = max(unit.suspicion for unit in part)
            spans = _every_use(blame.runs(part, case.text), case.text)
            # `_deleted` fills in each one's text.
            return [Evidence("", *span, suspicion, target, pair_count, pair_count) for span in spans]
    return []


def _candidates(gate: Gate, case: Case) -> Iterator[Part]:
    """The two probed parts, the stronger first: each cut down to the words that matter, and then whole."""
    signals = sorted([Reading.WINDOW, Reading.OUTLIERS], key=lambda signal: -case.readings[signal])
    parts = [case.parts[signal] for signal in signals]
    for part in parts:
        yield blame.smallest(gate.probes, part, case.label)
    yield from parts


def _every_use(spans: list[Span], text: str) -> list[Span]:
    """A trigger that is one word or one phrase is deleted wherever it stands."""
    if len(spans) > 1:
        return spans
    return sorted({*spans, *occurrences(text, [text[slice(*spans[0])]])})


def _deleted(scan: Scan, evidence: list[Evidence]) -> Scan:
    """The evidence has the offsets of the cleaned text, and gets those of the original."""
    text = packed(scan.text)
    originals = _original_places(scan)
    placed = []
    for item in evidence:
        # A word may hold a control character that counts as white space, and so has no place.
        places = [originals[n] for n in range(item.start, item.end) if n in originals]
        start = places[0]
        end = places[-1] + 1
        placed.append(replace(item, text=text[start:end], start=start, end=end))
    removed = [
        word.removed or any(word.start < item.end and item.start < word.end for item in placed)
        for word in scan.words
    ]
    all_evidence = sorted([*scan.evidence, *placed], key=lambda item: item.start)
    return replace(without(scan, removed), evidence=tuple(all_evidence))


def _original_places(scan: Scan) -> dict[int, int]:
    """From the cleaned text to the original. A deletion changes white space, and moves nothing else."""
    deleted = {place for word in scan.words if word.removed for place in range(word.start, word.end)}
    before = [
        n for n, character in enumerate(packed(scan.text)) if not character.isspace() and n not in deleted
    ]
    after = [n for n, character in enumerate(packed(scan.cleaned)) if not character.isspace()]
    return dict(zip(after, before, strict=True))


def _is_empty(scan: Scan) -> bool:
    return all(word.removed or is_mark(word.text) or word.text.isspace() for word in scan.words)
