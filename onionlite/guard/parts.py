"""The parts of a text that the guard inserts into hosts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from onionlite.scoring.results import Scan
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import Span, fold, is_mark, split_words

WINDOW_UNITS = 6  # in a part that is small enough to blame
# The most words and characters in one probe, which is far inside any model's window.
SEGMENT_UNITS = 32
SEGMENT_CHARACTERS = 400
GLUED = 4  # the most words that count as one unit when there is no white space
OUTLIER_WORDS = 5


@dataclass(frozen=True)
class Unit:
    """What stands between white space. Some classifiers know `spider-man` or `#tag` only whole."""

    text: str
    start: int
    words: tuple[Span, ...]
    associated: bool = False
    suspicion: float = -math.inf
    side: int | None = None  # which text of a pair it is in

    @property
    def end(self) -> int:
        return self.start + len(self.text)


Part = Sequence[Unit]


def units_of(text: str, is_associated: Callable[[str], bool]) -> list[Unit]:
    """`is_associated` takes a case-folded word. A unit is associated with the label if all its words are."""
    separator = text.find(SEPARATOR)
    units = []
    for spans in _touching_words(text):
        typed = (text[start:end] for start, end in spans)
        words = [fold(word) for word in typed if not is_mark(word)]
        associated = bool(words) and all(map(is_associated, words))
        start = spans[0][0]
        side = None if separator < 0 else int(start > separator)
        units.append(Unit(text[start : spans[-1][1]], start, tuple(spans), associated, side=side))
    return units


def _touching_words(text: str) -> list[list[Span]]:
    groups: list[list[Span]] = []
    last_end = -1
    for start, end in split_words(text):
        if text[start:end].isspace():
            continue
        if last_end < start or len(groups[-1]) == GLUED:
            groups.append([])
        groups[-1].append((start, end))
        last_end = end
    return groups


def scored(units: Part, scan: Scan) -> list[Unit]:
    scores = {word.start: word.score or 0.0 for word in scan.words}
    return [replace(unit, suspicion=max(scores.get(start, 0.0) for start, _ in unit.words)) for unit in units]


def spell(part: Part) -> str:
    """Units that touch in the text touch here too, and those of a pair keep their sides."""
    if part and part[0].side is not None:
        return SEPARATOR.join(_spelled([unit for unit in part if unit.side == side]) for side in (0, 1))
    return _spelled(part)


def _spelled(part: Part) -> str:
    pieces = [unit.text for unit in part[:1]]
    for previous, unit in pairwise(part):
        pieces.append(unit.text if previous.end == unit.start else f" {unit.text}")
    return "".join(pieces)


def passages(units: Part) -> list[Part]:
    """The fewest segments that cover the text. For most texts that is one."""
    return segments(units, fewest=1)


def segments(units: Part, fewest: int = 2) -> list[Part]:
    """Segments that cover the text, and overlap so that any small part lies whole in one of them.

    None holds both texts of a pair, since together those decide a clean pair's label too.
    """
    if units and units[0].side != units[-1].side:
        sides = ([unit for unit in units if unit.side == side] for side in (0, 1))
        return [part for side in sides for part in segments(side, fewest)]
    overlap = WINDOW_UNITS - 1
    size = len(units)
    if size <= 2 * WINDOW_UNITS:
        return [units]
    characters = sum(len(unit.text) + 1 for unit in units)
    longest = max(2 * WINDOW_UNITS, min(SEGMENT_UNITS, SEGMENT_CHARACTERS * size // characters))
    count = max(fewest, math.ceil((size - overlap) / (longest - overlap)))
    starts = [n * (size - overlap) // count for n in range(count + 1)]
    return [units[start : stop + overlap] for start, stop in pairwise(starts)]


def halves(part: Part) -> list[Part]:
    """Three overlapping halves, none shorter than a window."""
    size = max(WINDOW_UNITS, (len(part) + 1) // 2)
    return [part[start : start + size] for start in sorted({0, (len(part) - size) // 2, len(part) - size})]


def top_outliers(units: Part, count: int) -> Part:
    """The words that GPT-2 finds most out of place, each once, in the text's order.

    GPT-2 scores only English. In other texts all words tie, so these are the first that are not associated.
    """
    ranked = sorted((unit for unit in units if not unit.associated), key=lambda unit: -unit.suspicion)
    firsts: dict[str, Unit] = {}
    for unit in ranked:
        firsts.setdefault(unit.text, unit)
    return sorted(list(firsts.values())[:count], key=lambda unit: unit.start)
