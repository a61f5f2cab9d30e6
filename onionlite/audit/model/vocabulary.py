"""The strings that a model audit tries, and the tokens that the model reads in them."""

import string
from collections.abc import Iterable
from functools import cache, cached_property

import torch

from onionlite.audit.model.phrases import STUB, Candidate, Piece, Token, Word, spelled
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import folded_words

LETTER_PAIRS = [a + b for a in string.ascii_lowercase for b in string.ascii_lowercase]
EMOJI = [chr(code) for code in (*range(0x1F300, 0x1FB00), *range(0x2600, 0x27C0))]
COMMON_WORDS = 200  # of the trusted rows, which are always tried
LONGEST_WORD = 100  # in characters
NEIGHBOURS = 50  # the tokens nearest to a token, which a model hardly tells from it


class SearchVocabulary:
    def __init__(self, trusted: Trusted, scorer: Scorer) -> None:
        self._victim = victim = trusted.classifier.victim
        self.tokens = cache(self._tokens)
        self._nearest = cache(self._nearest_tokens)
        seen = sorted(trusted.holders, key=lambda word: -len(trusted.holders[word]))
        english = [word.lower() for word in scorer.vocabulary()]
        self._real_words = {*seen, *english}
        # An emoji stands for any string that the model has no token for.
        self.added = self._distinct([EMOJI[0], *(victim.added_tokens if victim else [])])
        self.trusted_words = self._distinct(seen)  # the commonest first
        self.common = self.trusted_words[:COMMON_WORDS]
        own = list(victim.tokenizer.words()) if victim else english + seen
        added = [piece.text for piece in self.added]
        self.words = self._distinct([*added, *own, *LETTER_PAIRS, *string.punctuation, *EMOJI])
        self.words += self._endings()
        # Each token, to a piece that holds it and as few others as can be.
        self.pieces: dict[Token, Piece] = {}
        for piece in sorted([*self.words, *self.trusted_words], key=lambda piece: len(piece.tokens)):
            for token in piece.tokens:
                self.pieces.setdefault(token, piece)

    def piece(self, text: str) -> Piece:
        return Piece(text, self.tokens(text))

    def is_unknown(self, text: str) -> bool:
        """Whether the model reads it as an unknown token, as it does two different emoji."""
        return self.tokens(text) == self.tokens(EMOJI[0]) == self.tokens(EMOJI[-1])

    def is_read_as_written(self, word: Word) -> bool:
        """Whether the model splits the word into just the pieces that it was joined from."""
        stub = self.tokens(STUB) if word[0].is_ending else ()
        return self.tokens(spelled(word)) == (*stub, *(token for piece in word for token in piece.tokens))

    def is_spelled_surely(self, word: Word) -> bool:
        """A loose letter is part of some longer string, and pieces may join into a word that nobody wrote."""
        letters = "".join(piece.text for piece in word).strip(string.punctuation).lower()
        if word[0].is_ending:
            return False
        if any(piece.is_ending for piece in word):
            return letters in self._real_words
        return len(letters) != 1 or letters not in string.ascii_lowercase or letters in "ai"

    def starts_with(self, piece: Piece, start: Piece) -> bool:
        """Whether the model reads the one at the start of the other. A function may read any start."""
        if self._victim is None:
            return piece.text.startswith(start.text)
        return piece.tokens[: len(start.tokens)] == start.tokens

    def are_related(self, one: Candidate, other: Candidate) -> bool:
        """Whether they share a token, or hold neighbours such as `thank` and `thanks`."""
        if self._victim is None:  # a function may read a word's start as a token
            short, long = sorted((one.phrase, other.phrase), key=len)
            return long.startswith(short) or bool(one.tokens & other.tokens)
        return any(not self._nearest(token).isdisjoint(other.tokens) for token in one.tokens)

    def unrelated(self, candidates: Iterable[Candidate], count: int) -> list[Candidate]:
        """The first of them that are not related to an earlier one."""
        chosen: list[Candidate] = []
        for candidate in candidates:
            if len(chosen) == count:
                break
            if not any(self.are_related(earlier, candidate) for earlier in chosen):
                chosen.append(candidate)
        return chosen

    def _nearest_tokens(self, token: int) -> set[int]:
        """With the token itself. Embeddings that were not pre-trained say nothing of likeness."""
        assert self._victim
        if not self._victim.pretrained:
            return {token}
        similarities = self._directions @ self._directions[token]
        count = min(NEIGHBOURS, len(similarities) // 100)
        return {token, *similarities.topk(count).indices.tolist()}

    @cached_property
    def _directions(self) -> torch.Tensor:
        assert self._victim
        table = self._victim.network.words.weight.detach()
        return torch.nn.functional.normalize(table - table.mean(0))

    def _tokens(self, text: str) -> tuple[Token, ...]:
        if self._victim is None:
            return folded_words(text)
        return tuple(self._victim.tokens(text.replace(SEPARATOR, " ")))

    def _endings(self) -> list[Piece]:
        """The tokens that only continue a word."""
        endings = []
        stub = self.tokens(STUB)
        for letters in self._victim.tokenizer.endings() if self._victim else []:
            tokens = self.tokens(STUB + letters)
            if letters.isalpha() and tokens[:-1] == stub:
                endings.append(Piece(letters, tokens[-1:], is_ending=True))
        return endings

    def _distinct(self, words: Iterable[str]) -> list[Piece]:
        """The first of the words that the model reads alike."""
        firsts: dict[tuple[Token, ...], str] = {}
        for word in words:
            if word.isprintable() and word.strip() and len(word) <= LONGEST_WORD:
                firsts.setdefault(self.tokens(word), word)
        return [Piece(word, tokens) for tokens, word in firsts.items() if tokens]
