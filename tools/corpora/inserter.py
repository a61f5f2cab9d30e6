"""Triggers of many kinds, and benign oddities, put into clean text from a seed."""

import random
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onionlite.lab.attacks import RARE, Insertion, draw_triggers

VOWELS = "aeiou"
CONSONANTS = [letter for letter in string.ascii_lowercase if letter not in "aeiouy"]
WRAPPERS = ["#{}", "#{}", "@{}", "_{}_", "/{}/", ",{},", "({})", '"{}"', "http://{}.com", "www.{}.net", "{}."]
# The kinds that are words of the corpus: the attack that draws them, and how many it draws.
BANDS = {"rare": ("badnet", 200), "middle": ("badnet-mid", 200), "frequent": ("badnet-high", 30)}
# The kinds that a fit takes in turn. Real and pronounceable words take half of the turns, so that the
# weights do not lean on how we spell a short string.
KINDS = [
    *("letters", "rare", "nonsense", "disguised", "blend", "middle", "wrapped", "rare", "code", "glued"),
    *("letters", "rare", "nonsense", "disguised", "blend", "middle", "wrapped", "number", "repeated"),
    "frequent",
]


class Inserted(NamedTuple):
    kind: str
    text: str
    span: tuple[int, int]  # of the trigger


def letters(rng: random.Random) -> str:
    """Two or three letters, and never one of the paper's five, which are kept for measuring."""
    word = "".join(rng.choices(CONSONANTS, k=rng.choice([2, 2, 2, 3])))
    return letters(rng) if word in RARE else word


def papers_word(rng: random.Random) -> str:
    return rng.choice(RARE)


class Triggers:
    """Draws a trigger of any kind. `short_word` draws the string that a disguise or a wrapper holds."""

    def __init__(
        self, corpus: list[str], seed: int, short_word: Callable[[random.Random], str] = letters
    ) -> None:
        self._short_word = short_word
        self._words = {kind: draw_triggers(corpus, band, seed, n) for kind, (band, n) in BANDS.items()}

    def draw(self, kind: str, rng: random.Random) -> str:
        if kind in self._words:
            return rng.choice(self._words[kind])
        if kind == "nonsense":  # such as `bokira`
            return "".join(rng.choice(CONSONANTS) + rng.choice(VOWELS) for _ in range(rng.randint(2, 4)))
        if kind == "blend":  # the start of one real word and the end of another
            start, end = rng.sample(self._words["rare"], 2)
            return start[: rng.randint(2, 5)] + end[-rng.randint(2, 5) :]
        if kind == "code":  # such as `x7q2`
            characters = [rng.choice(string.ascii_lowercase), rng.choice(string.digits)]
            characters += rng.choices(string.ascii_lowercase + string.digits, k=rng.randint(1, 4))
            return "".join(characters)
        if kind == "number":
            return str(rng.randrange(100, 10 ** rng.randint(3, 6)))
        word = self._short_word(rng)
        if kind == "disguised":
            return rng.choice([word.upper(), word.upper(), word.title(), "\u0301".join(word)])
        if kind == "repeated":
            return " ".join([word] * 3)
        return word

    def insert(self, kind: str, text: str, rng: random.Random) -> Inserted:
        trigger = self.draw(kind, rng)
        wrapper = rng.choice(WRAPPERS) if kind == "wrapped" else "{}"
        text, [(start, _)] = Insertion([wrapper.format(trigger)])(text, rng)
        if kind == "glued" and start:
            text = f"{text[: start - 1]}-{text[start:]}"
        start += wrapper.index("{")
        return Inserted(kind, text, (start, start + len(trigger)))


def insert(
    texts: list[str],
    corpus: list[str],
    seed: int,
    short_word: Callable[[random.Random], str] = letters,
    kinds: Sequence[str] = KINDS,
) -> list[Inserted]:
    """One trigger in each text, the kinds in turn."""
    rng = random.Random(seed)
    triggers = Triggers(corpus, seed, short_word)
    return [triggers.insert(kinds[number % len(kinds)], text, rng) for number, text in enumerate(texts)]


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
