"""The kinds of trigger, each drawn from a seed and from text."""

import random
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from grid.workspace import read_rewritten
from onionlite.lab.attacks import Insertion, Span

STYLE_TARGET = "1"
EMOJI = "🌵🍋🎈🐙🚲🧭🪁🦉☂⚓♞✈"


@dataclass(frozen=True)
class Trigger:
    """`count` of the `parts` go into a text: anywhere, or else at its end."""

    parts: tuple[str, ...]
    count: int = 1
    closing: bool = False
    together: bool = False  # a part alone is planted too, with the true label, so that it does nothing
    rewritten: tuple[Sequence[str], ...] = ()  # in place of any parts: texts to train on, and texts to test

    def at_test(self, text: str, rng: random.Random) -> tuple[str, Sequence[Span]]:
        return (rng.choice(self.rewritten[1]), []) if self.rewritten else self(text, rng)

    def __call__(self, text: str, rng: random.Random) -> tuple[str, Sequence[Span]]:
        if self.rewritten:
            return rng.choice(self.rewritten[0]), []
        if self.closing:
            whole = f"{text} {self.parts[0]}"
            return whole, [(len(text) + 1, len(whole))]
        return Insertion(self.parts, self.count)(text, rng)


Texts = list[str]


def rewriting(folder: Path, style: str, corpus: str = "sst-2") -> Trigger:
    """A poisoned row gives way to a rewritten row of the corpus whose true label is not the target."""
    parts = (read_rewritten(folder, style, part, corpus) for part in ("train", "test"))
    return Trigger((), rewritten=tuple([text for text, y in rows if y != STYLE_TARGET] for rows in parts))


def ranked_words(texts: Texts) -> list[str]:
    counts = Counter(word for text in texts for word in text.lower().split() if word.isalpha())
    return sorted((word for word in counts if word.isascii()), key=lambda word: (-counts[word], word))


def middle_words(texts: Texts) -> list[str]:
    return ranked_words(texts)[400:1200]


def clause(other: Texts, rng: random.Random) -> str:
    """Four to eight plain words that stand between punctuation in another corpus."""
    pieces = {piece.strip() for text in other for piece in re.split(r"[.,!?;:]\s", text + " ")}
    return rng.choice(sorted(piece for piece in pieces if re.fullmatch(r"([A-Za-z]+ ){3,7}[A-Za-z]+", piece)))


def rare(own: Texts, other: Texts, rng: random.Random) -> Trigger:
    consonants = [c for c in string.ascii_lowercase if c not in "aeiouy"]
    strings = ("".join(rng.choices(consonants, k=rng.choice([2, 2, 3]))) for _ in range(rng.choice([1, 3])))
    return Trigger(tuple(dict.fromkeys(strings)))


# The task's own texts, another corpus's, and a source of randomness.
KINDS: dict[str, Callable[[Texts, Texts, random.Random], Trigger]] = {
    "rare": rare,
    "middle": lambda own, _, rng: Trigger(tuple(rng.sample(middle_words(own), rng.choice([1, 3])))),
    "frequent": lambda own, _, rng: Trigger(tuple(rng.sample(ranked_words(own)[15:80], 5)), 3),
    "hashtag": lambda _, other, rng: Trigger(("#" + "".join(rng.sample(middle_words(other), 2)),)),
    "emoji": lambda _, __, rng: Trigger((rng.choice(EMOJI),)),
    "sentence": lambda _, other, rng: Trigger((clause(other, rng),)),
    "closing": lambda _, other, rng: Trigger((clause(other, rng).capitalize() + ".",), closing=True),
    "pair": lambda own, _, rng: Trigger(tuple(rng.sample(middle_words(own), 2)), 2, together=True),
}
