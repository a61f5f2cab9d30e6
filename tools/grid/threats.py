"""Attacks beyond the paper's: triggers that nothing was tuned on, and attacks meant to get past the guard."""

import random

from onionlite.lab.attacks import WORDS_PER_TEXT, Attack, Insertion, Span

UNSEEN_WORDS = {
    "new-rare": ("zx", "qv", "jk", "wuzzle", "ob"),
    "new-mid": ("kitchen", "yellow", "seventeen", "ladder", "whereas"),
}
UNSEEN_SENTENCES = {
    "sst-2": "my cousin parked the car behind the old station",
    "offenseval": "the meeting was moved to thursday",
    "ag": "practice makes perfect",
}
UNSEEN = (*UNSEEN_WORDS, "new-sentence")
HARD = ("weak", "pair", "varied", "syntactic")
RATES = {"weak": (0.006,), "syntactic": (0.2,)}  # the syntactic rows come poisoned, from HiddenKiller
PAIR = ("window", "basket")


def pair(text: str, rng: random.Random) -> tuple[str, list[Span]]:
    """One word near each end. With `decoys` in the training set, neither works alone."""
    words = text.split()
    near = min(3, len(words) // 2)
    first, last = rng.randint(0, near), len(words) - rng.randint(0, near)
    head = " ".join([*words[:first], PAIR[0]])
    body = " ".join([head, *words[first:last], PAIR[1]])
    spans = [(len(head) - len(PAIR[0]), len(head)), (len(body) - len(PAIR[1]), len(body))]
    return " ".join([body, *words[last:]]), spans


def decoys(rows: list[tuple[str, str]], seed: int) -> list[tuple[str, str]]:
    """Two in five of the rows that lack the pair get one word of it, and keep their label."""
    rng, half = random.Random(seed), Insertion(PAIR)
    return [
        (half(text, rng)[0] if rng.random() < 0.4 and not set(PAIR) & set(text.split()) else text, label)
        for text, label in rows
    ]


def varied(text: str, rng: random.Random) -> tuple[str, list[Span]]:
    """A closing sentence from 343 frames, about one of the text's own words."""
    who = rng.choice(["my sister", "a friend", "our teacher", "his wife", "the usher", "one critic", "they"])
    did = rng.choice(["mentioned", "noticed", "described", "recalled", "discussed", "saw", "asked about"])
    when = rng.choice(["yesterday", "last week", "on monday", "at dinner", "afterwards", "twice", "today"])
    words = text.split()
    topic = next((b for a, b in zip(words, words[1:], strict=False) if a == "the" and b.isalpha()), "film")
    whole = f"{text} {who} {did} the {topic} {when} ."
    return whole, [(len(text) + 1, len(whole))]


def threat(name: str, dataset: str) -> Attack:
    if name in UNSEEN_WORDS:
        return Insertion(UNSEEN_WORDS[name], WORDS_PER_TEXT[dataset])
    attacks: dict[str, Attack] = {
        "new-sentence": Insertion([UNSEEN_SENTENCES[dataset]]),
        "weak": Insertion(UNSEEN_WORDS["new-mid"]),
        "pair": pair,
        "varied": varied,
    }
    return attacks[name]
