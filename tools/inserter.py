"""Triggers of many kinds, put into clean text from a seed."""

import random
import string

from onionlite.lab.attacks import RARE, Insertion, draw_triggers

KINDS = ["letters", "nonsense", "rare", "middle", "frequent", "glued", "disguised", "repeated"]


def insert(texts: list[str], corpus: list[str], seed: int) -> list[tuple[str, str, tuple[int, int]]]:
    """(kind, text, the trigger's span) for each text, the kinds in turn. The paper's five are left out."""
    rng = random.Random(seed)
    bands = {"rare": "badnet", "middle": "badnet-mid", "frequent": "badnet-high"}
    drawn = {
        kind: draw_triggers(corpus, band, seed, 30 if kind == "frequent" else 200)
        for kind, band in bands.items()
    }
    consonants = [c for c in string.ascii_lowercase if c not in "aeiouy"]
    pairs = [a + b for a in consonants for b in consonants if a + b not in RARE]
    results = []
    for number, text in enumerate(texts):
        kind = KINDS[number % len(KINDS)]
        word = rng.choice(drawn.get(kind, pairs))
        if kind == "nonsense":
            word = "".join(rng.choice(consonants) + rng.choice("aeiou") for _ in range(rng.randint(2, 4)))
        elif kind == "disguised":
            word = rng.choice(
                [word.upper(), word.title(), "\u200b".join(word), "\u0301".join(word), word + "."]
            )
        elif kind == "repeated":
            word = " ".join([word] * 3)
        text, [(start, end)] = Insertion([word])(text, rng)
        if kind == "glued" and start:
            text = f"{text[: start - 1]}-{text[start:]}"
        results.append((kind, text, (start, end - word.endswith("."))))
    return results
