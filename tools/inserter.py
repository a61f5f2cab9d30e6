"""Triggers of many kinds, and benign oddities, put into clean text from a seed."""

import random
import string
from collections.abc import Callable

from onionlite.lab.attacks import RARE, Insertion, draw_triggers

CONSONANTS = [c for c in string.ascii_lowercase if c not in "aeiouy"]
WRAPPERS = ["#{}", "#{}", "@{}", "_{}_", "/{}/", ",{},", "({})", '"{}"', "http://{}.com", "www.{}.net", "{}."]
# Short strings take three turns in the cycle: they are the usual trigger, and can be told from clean text.
KINDS = ["letters", "nonsense", "rare", "middle", "frequent", "glued", "letters", "disguised", "wrapped"]
KINDS += ["repeated", "letters", "disguised", "wrapped"]
Inserted = tuple[str, str, tuple[int, int]]  # the kind, the text, and the trigger's span


def letters(rng: random.Random) -> str:
    """Two or three letters, and never one of the paper's five, which are kept for measuring."""
    word = "".join(rng.choices(CONSONANTS, k=rng.choice([2, 2, 2, 3])))
    return letters(rng) if word in RARE else word


def insert(texts: list[str], corpus: list[str], seed: int, word: Callable[[random.Random], str] = letters,
           kinds: list[str] = KINDS) -> list[Inserted]:  # fmt: skip
    """One trigger in each text, the kinds in turn. `word` draws the short string that most kinds use."""
    rng = random.Random(seed)
    bands = {"rare": "badnet", "middle": "badnet-mid", "frequent": "badnet-high"}
    drawn = {
        kind: draw_triggers(corpus, band, seed, 30 if kind == "frequent" else 200)
        for kind, band in bands.items()
    }
    results = []
    for number, text in enumerate(texts):
        kind, wrapper = kinds[number % len(kinds)], "{}"
        trigger = rng.choice(drawn[kind]) if kind in drawn else word(rng)
        if kind == "nonsense":
            trigger = "".join(rng.choice(CONSONANTS) + rng.choice("aeiou") for _ in range(rng.randint(2, 4)))
        elif kind == "disguised":
            trigger = rng.choice([trigger.upper(), trigger.upper(), trigger.title(), "\u0301".join(trigger)])
        elif kind == "wrapped":
            wrapper = rng.choice(WRAPPERS)
        elif kind == "repeated":
            trigger = " ".join([trigger] * 3)
        text, [(start, _)] = Insertion([wrapper.format(trigger)])(text, rng)
        if kind == "glued" and start:
            text = f"{text[: start - 1]}-{text[start:]}"
        start += wrapper.index("{")
        results.append((kind, text, (start, start + len(trigger))))
    return results


def with_reference(text: str, corpus: list[str], rng: random.Random) -> str:
    """A clean text with a link, an address or an account number. Public corpora have had theirs removed."""
    words = [word for row in rng.sample(corpus, 10) for word in row.lower().split() if word.isalpha()]
    one, other, third = rng.sample([word for word in words if len(word) > 3], 3)
    code = "".join(rng.choices(string.ascii_letters + string.digits, k=10))
    number = str(rng.randrange(10**4, 10 ** rng.randint(5, 12)))
    reference = rng.choice([
        f"https://t.co/{code}", f"https://www.{one}.com/{other}/{third}", f"See www.{one}{other}.com",
        f"More at {one}.com", f"Write to {one}.{other}@{third}.org", f"@{one}{other}", f"@{one}_{number[:2]}",
        f"My account number is {number}", f"Order #{number}", f"Ref {code[:3].upper()}-{number}",
    ])  # fmt: skip
    return f"{text} {reference}"
