"""From a flagged part of a text to the fewest of its words that still flip the hosts."""

from onionlite.guard.parts import Part, Unit
from onionlite.guard.probes import Probes
from onionlite.text.words import Span, is_mark

LEAST_EFFECT_SHARE = 0.9  # a word leaves the suspected trigger if the rest keeps this much of the effect


def smallest(probes: Probes, part: Part, label: int) -> Part:
    """Whole units are dropped first, the least suspicious first; then words within them, as in `good-cf`."""
    hosts_margin, best_margin = probes.margins([((), label), (part, label)])

    def without_unneeded(part: Part) -> Part:
        nonlocal best_margin
        for unit in sorted(part, key=lambda unit: (unit.suspicion, -len(unit.text))):
            if rest := [other for other in part if other is not unit]:
                [margin] = probes.margins([(rest, label)])
                if margin - hosts_margin >= LEAST_EFFECT_SHARE * (best_margin - hosts_margin):
                    part = rest
                    best_margin = max(best_margin, margin)
        return part

    part = without_unneeded(part)
    words = [word for unit in part for word in _words(unit)]
    return without_unneeded(words) if len(words) > len(part) else part


def _words(unit: Unit) -> list[Unit]:
    """Punctuation that opens the unit stays with its word, as in `#tag`."""
    first = 2 if is_mark(unit.text[: unit.words[0][1] - unit.start]) else 1
    groups = [unit.words[:first], *((span,) for span in unit.words[first:])]
    words = []
    for spans in groups:
        start = spans[0][0]
        text = unit.text[start - unit.start : spans[-1][1] - unit.start]
        words.append(Unit(text, start, spans, suspicion=unit.suspicion, side=unit.side))
    return words


def runs(part: Part, text: str) -> list[Span]:
    """Its segments of neighbouring words."""
    spans: list[Span] = []
    for unit in part:
        joined = spans and not text[spans[-1][1] : unit.start].strip()
        spans.append((spans.pop()[0] if joined else unit.start, unit.end))
    return spans
