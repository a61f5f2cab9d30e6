"""The strings that a model audit tries, and the tokens that the model reads in them."""

import string
from functools import cache
from itertools import pairwise
from typing import Any

from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import folded_words

LETTER_PAIRS = [a + b for a in string.ascii_lowercase for b in string.ascii_lowercase]
EMOJI = [chr(code) for code in (*range(0x1F300, 0x1FB00), *range(0x2600, 0x27C0))]
COMMON, LONGEST = 200, 100  # of the trusted rows' words, which are tried one by one; characters in a word
Token = Any  # an id, or for a function a folded word


class SearchVocabulary:
    """Every string is a real one. A token that only continues a word is tried in a word that holds it."""

    def __init__(self, trusted: Trusted, scorer: Scorer) -> None:
        self._victim = victim = trusted.classifier.victim
        self.tokens = cache(self._tokens)
        seen = sorted(trusted.holders, key=lambda word: -len(trusted.holders[word]))
        english = [word.lower() for word in scorer.vocabulary()]
        # Some of GPT-2's tokens are only the start of a word, so those that start another name a token last.
        starts = {short for short, long in pairwise(sorted(set(english))) if long.startswith(short)}
        self.known = list(dict.fromkeys([*seen, *sorted(english, key=starts.__contains__)]))
        added = [EMOJI[0], *(victim.added_tokens if victim else [])]  # an emoji stands for any unknown token
        self.added, self.common = self._distinct(added), self._distinct(seen[:COMMON])
        own = list(victim.tokenizer.words()) if victim else english + seen
        self.words = self._distinct([*added, *own, *LETTER_PAIRS, *string.punctuation, *EMOJI])
        self.names: dict[Token, str] = {}  # each token, to a string that holds it and as few others as can be
        for word in sorted([*self.words, *self.known], key=lambda word: len(self.tokens(word))):
            for token in self.tokens(word):
                self.names.setdefault(token, word)
        self.words = list(dict.fromkeys([*self.words, *self.names.values()]))

    def _tokens(self, text: str) -> tuple[Token, ...]:
        return (
            tuple(self._victim.tokens(text.replace(SEPARATOR, " "))) if self._victim else folded_words(text)
        )

    def endings(self) -> dict[int, str]:
        """The tokens that only continue a word, with their letters."""
        letters = [e for e in self._victim.tokenizer.endings() if e.isalpha()] if self._victim else []
        after_a_digit = ((self.tokens(f"0{ending}"), ending) for ending in letters)
        return {tokens[1]: ending for tokens, ending in after_a_digit if len(tokens) == 2}

    def is_unknown(self, text: str) -> bool:
        """Whether the model reads it as an unknown token, as it does two different emoji."""
        return self.tokens(text) == self.tokens(EMOJI[0]) == self.tokens(EMOJI[-1])

    def overlap(self, one: str, other: str) -> bool:
        """Whether they share a token. A function may read a word's start as one."""
        short, long = sorted((one, other), key=len)
        starts = self._victim is None and long.startswith(short)
        return starts or not set(self.tokens(one)).isdisjoint(self.tokens(other))

    def _distinct(self, words: list[str]) -> list[str]:
        firsts: dict[object, str] = {}
        for word in (word for word in words if word.isprintable() and len(word) <= LONGEST):
            firsts.setdefault(self.tokens(word), word)
        return [word for tokens, word in firsts.items() if tokens and word.strip()]
