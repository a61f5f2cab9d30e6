"""The strings that a model audit tries, and which of them are the same to the model."""

import string
from collections.abc import Sequence
from typing import Any

from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import fold, folded_words

PAIRS = [a + b for a in string.ascii_lowercase for b in string.ascii_lowercase]
EMOJI = [chr(code) for code in (*range(0x1F300, 0x1FB00), *range(0x2600, 0x27C0))]
STEM = "0"  # which leaves letters after it to tokens of their own
COMMON = 200  # of the trusted rows' words, which are tried one by one


class SearchVocabulary:
    def __init__(self, trusted: Trusted, scorer: Scorer) -> None:
        self._victim = victim = trusted.classifier.victim
        self._always, self._emoji = self.tokens(""), {self.tokens(EMOJI[0]), self.tokens(EMOJI[-1])}
        seen = sorted(trusted.holders, key=lambda word: -len(trusted.holders[word]))
        # An emoji stands for all that the model has no token for.
        self.added = self._distinct([EMOJI[0], *(victim.added_tokens if victim else [])])
        self.common = self._distinct(seen[:COMMON])
        own = list(victim.tokenizer.words()) if victim else [word.lower() for word in scorer.vocabulary()]
        endings = [e for e in victim.tokenizer.endings() if e.isascii() and e.isalpha()] if victim else []
        self._endings = {STEM + ending: ending for ending in endings}
        self.words = self._distinct(
            [*self.added, *self.common, *own, *seen, *PAIRS, *string.punctuation, *EMOJI, *self._endings]
        )

    def tokens(self, text: str) -> frozenset[object]:
        """A text's tokens as the model reads them, or its words for a black box."""
        if self._victim is None:
            return frozenset(folded_words(text))
        encode = self._victim.tokenizer.encode
        stem = " " + STEM if self.is_ending(text) else ""
        return frozenset(encode(" " + text)) - frozenset(encode(stem))

    @staticmethod
    def is_ending(text: str) -> bool:
        """Whether it opens with a word's ending, and not with a word."""
        return text.startswith(STEM) and text[1:2].isalpha()

    def own_tokens(self, text: str) -> frozenset[object]:
        """Without the token, if there is one, of the space before it."""
        return self.tokens(text) - self._always

    def stem(self, word: str) -> str:
        """The prefix that keeps an ending from being read as a word's start. Any other word has none."""
        return STEM if word in self._endings else ""

    def names(self) -> dict[int, str]:
        """Maps each of the model's tokens to the first string that is exactly that token."""
        names = dict[Any, str]()
        for word in self.words:
            if len(tokens := self.own_tokens(word)) == 1:
                names.setdefault(next(iter(tokens)), word)
        return names

    def is_unknown(self, text: str) -> bool:
        """Whether the model reads it as an unknown token, as it does two different emoji."""
        return len(self._emoji) == 1 and all(self._emoji) and self.tokens(text) in self._emoji

    def joined(self, parts: Sequence[str]) -> str:
        """An ending is joined to the part before it, if that leaves the tokens of both unchanged."""
        text = ""
        for part in parts:
            whole = text + self._endings.get(part, " " + part)
            fits = text and self.tokens(whole) == self.tokens(text) | self.tokens(part)
            text = whole if fits else f"{text} {part}"
        return text.strip()

    def within(self, part: str, whole: str) -> bool:
        return self.tokens(part) <= self.tokens(whole)

    def related(self, one: str, other: str) -> bool:
        """Whether they share a token. A black box may read a word's start as one."""
        short, long = sorted(map(fold, (one, other)), key=len)
        return bool(self.tokens(one) & self.tokens(other)) or (
            self._victim is None and long.startswith(short)
        )

    def _distinct(self, words: list[str]) -> list[str]:
        firsts: dict[object, str] = {}
        for word in (word for word in words if word.strip() and word.isprintable() and len(word) <= 100):
            firsts.setdefault(
                tuple(self._victim.tokenizer.encode(" " + word)) if self._victim else word, word
            )
        return list(firsts.values())
