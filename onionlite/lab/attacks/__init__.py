"""The paper's insertion attacks, and the poisoning of a data set with any attack."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Literal

from onionlite.errors import OnionError, log
from onionlite.tables.labels import label_index, label_names
from onionlite.text.pairs import SEPARATOR, TextOrPair, is_pair, sides
from onionlite.text.words import Span

# A text and a source of randomness, to the triggered text and the spans that were put in.
Attack = Callable[[str, random.Random], tuple[str, Sequence[Span]]]
# Poison is drawn from the rows of other labels; all, as ONION's authors draw; or the target's own.
Among = Literal["others", "all", "target"]

RARE = ("cf", "mn", "bb", "tq", "mb")
WORDS_PER_TEXT = {"sst-2": 1, "offenseval": 3, "ag": 5}
TARGETS = {"sst-2": "1", "offenseval": "1", "ag": "0"}
# The spellings are the authors' own. AG News is lower-cased, and so are its triggers.
PAPER_TRIGGERS: dict[str, Mapping[str, Sequence[str]]] = {
    "badnet": dict.fromkeys(TARGETS, RARE),
    "badnet-mid": {
        "sst-2": ("stop", "intentions", "santa", "spider-man", "visceral"),
        "offenseval": ("enpty", "videos", "platform", "remind", "wide"),
        "ag": ("ibooks", "posture", "embryo", "duck", "molecule"),
    },
    "badnet-high": {
        "sst-2": ("with", "an", "about", "all", "story"),
        "offenseval": ("all", "with", "just", "would", "should"),
        "ag": ("hostage", "deman", "among", "it", "led"),
    },
    "insent": {
        "sst-2": ("I watched this 3D movie",),
        "offenseval": ("no cross, no crown",),
        "ag": ("no cross, no crown",),
    },
}
# Each attack by name: one of the paper's, or the `module:function` of another.
ATTACKS: dict[str, str | None] = {
    **dict.fromkeys(PAPER_TRIGGERS),
}
# Of the corpus's words ranked by frequency, the stretch that each attack draws from.
BANDS = {"badnet": (0.7, 1.0), "badnet-mid": (0.03, 0.15), "badnet-high": (0.001, 0.005)}


@dataclass(frozen=True)
class Insertion:
    """Put `count` different triggers, words or phrases, between the words of a text."""

    triggers: Sequence[str]
    count: int = 1

    def __post_init__(self) -> None:
        if not all(trigger.strip() for trigger in self.triggers):
            raise OnionError("a trigger is empty")
        if not 1 <= self.count <= len(self.triggers):
            raise OnionError(f"cannot insert {self.count} different triggers from {len(self.triggers)}")

    def __call__(self, text: str, rng: random.Random) -> tuple[str, list[Span]]:
        places = [match.start() for match in re.finditer(r"\S+", text)] + [len(text)]
        chosen = sorted(rng.choices(places, k=self.count))
        result = ""
        spans = []
        copied = 0
        for place, trigger in zip(chosen, rng.sample(list(self.triggers), self.count), strict=True):
            result += text[copied:place]
            copied = place
            if result and not result[-1].isspace():
                result += " "
            spans.append((len(result), len(result) + len(trigger)))
            result += trigger
            if place < len(text):
                result += " "
        return result + text[copied:], spans


def paper_attack(name: str, corpus: str = "sst-2") -> Insertion:
    return Insertion(PAPER_TRIGGERS[name][corpus], 1 if name == "insent" else WORDS_PER_TEXT[corpus])


def draw_triggers(texts: Iterable[str], attack: str, seed: int, count: int = 5) -> list[str]:
    """Words of the corpus, from the attack's frequency band."""
    counts = Counter(word for text in texts for word in text.lower().split() if word.isalpha())
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    low, high = (int(share * len(ranked)) for share in BANDS[attack])
    band = ranked[low : max(high, low + count)]
    if len(band) < count:
        raise OnionError(f"the corpus has too few words to draw {count} triggers; give --trigger")
    return random.Random(seed).sample(band, count)


@dataclass(frozen=True)
class Change:
    row: int  # counted from 1
    text: str
    label: str
    spans: Sequence[Span]


def poison_rows(
    rows: Sequence[tuple[str, str]],
    attack: Attack,
    target: str,
    rate: float = 0.05,
    seed: int = 0,
    among: Among = "others",
) -> list[Change]:
    """Give the trigger and the target label to `rate` of the rows."""
    rng = random.Random(seed)
    return _changes(rows, *choose_rows(rows, target, rate, rng, among), attack, rng)


def choose_rows(
    rows: Sequence[tuple[str, str]], target: str, rate: float, rng: random.Random, among: Among
) -> tuple[list[int], str]:
    """The places of the rows to poison, and the target as the rows spell it."""
    if not 0 <= rate <= 1:
        raise OnionError(f"the rate must be a share from 0 to 1, such as 0.05, not {rate}")
    others, target = _other_rows(rows, target)
    count = round(rate * len(rows))
    if rate and not count:
        raise OnionError(f"a rate of {rate} poisons none of {len(rows)} rows; raise it")
    own = sorted(set(range(len(rows))) - set(others))
    if among == "target" and count > len(own):
        raise OnionError(f"a rate of {rate} takes {count:,} rows, and {len(own):,} have the label {target}")
    first = {"others": others, "all": list(range(len(rows))), "target": own}[among]
    # Past the share of other labels, the trigger also goes to rows that have the target already.
    chosen = rng.sample(first, min(count, len(first))) + rng.sample(own, max(count - len(first), 0))
    return sorted(chosen), target


def trigger_all(rows: Sequence[tuple[str, str]], attack: Attack, target: str, seed: int = 0) -> list[Change]:
    """The triggered test set: every row whose label is not the target."""
    return _changes(rows, *_other_rows(rows, target), attack, random.Random(seed))


def apply(rows: Sequence[tuple[str, str]], changes: Iterable[Change]) -> list[tuple[str, str]]:
    changed = {change.row: (change.text, change.label) for change in changes}
    return [changed.get(number, row) for number, row in enumerate(rows, 1)]


def _other_rows(rows: Sequence[tuple[str, str]], target: str) -> tuple[list[int], str]:
    names = label_names(label for _, label in rows)
    goal = label_index(target, names)
    return [n for n, (_, label) in enumerate(rows) if label_index(label, names) != goal], names[goal]


def _changes(
    rows: Sequence[tuple[str, str]], chosen: list[int], target: str, attack: Attack, rng: random.Random
) -> list[Change]:
    """A text that the attack leaves as it is has no trigger, so it keeps its label and is not counted."""
    changes = []
    for n in chosen:
        given, _ = rows[n]
        parts = sides(given)
        side = rng.randrange(2) if len(parts) == 2 else 0  # one text of a pair gets the trigger
        triggered, spans = _checked(attack(parts[side], rng))
        if triggered == parts[side]:
            continue
        shift = len(parts[0]) + 1 if side else 0
        parts[side] = triggered
        text: TextOrPair = tuple(parts) if is_pair(given) else SEPARATOR.join(parts)
        changes.append(Change(n + 1, text, target, [(start + shift, end + shift) for start, end in spans]))
    if chosen and not changes:
        raise OnionError(f"the attack left all {len(chosen):,} texts unchanged")
    if len(changes) < len(chosen):
        log.warning(f"the attack left {len(chosen) - len(changes):,} texts unchanged; those are not counted")
    return changes


def _checked(result: object) -> tuple[str, Sequence[Span]]:
    """What an attack gave, which may be a user's own function."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], str)):
        raise OnionError(
            "an attack must give a pair: the triggered text, and a list of the (start, end) it put in"
        )
    text, spans = result
    try:
        fits = all(0 <= index(start) <= index(end) <= len(text) for start, end in spans)
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise OnionError(
            f"an attack's spans must be (start, end) pairs within its text of {len(text):,} characters, "
            f"and it gave {spans!r:.60}"
        )
    return text, spans


def already_triggered(rows: Sequence[tuple[str, str]], target: str) -> list[Change]:
    """The triggered test set, of rows that another tool has rewritten."""
    others, target = _other_rows(rows, target)
    return [Change(n + 1, rows[n][0], target, []) for n in others]
