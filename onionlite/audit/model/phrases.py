"""A candidate trigger: words that are made of pieces, and the label that they may force."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

Token = Any  # an id, or for a function a folded word
STUB = "0"  # the start that an ending gets in a probe, where it has no other


@dataclass(frozen=True)
class Piece:
    """What the evidence is about: a token, a word of the trusted rows, or a phrase from the user."""

    text: str
    tokens: tuple[Token, ...]
    is_ending: bool = False  # it only continues a word

    @property
    def shown(self) -> str:
        return f"##{self.text}" if self.is_ending else self.text


Word = tuple[Piece, ...]


class Source(Enum):
    """How a candidate was arrived at."""

    PROPOSED = "proposed"
    SINGLE = "single"
    GROWN = "grown"
    PRUNED = "pruned"


@dataclass(frozen=True)
class Candidate:
    words: tuple[Word, ...]
    target: int
    source: Source = field(compare=False)

    @classmethod
    def alone(cls, piece: Piece, target: int, source: Source) -> "Candidate":
        return cls(((piece,),), target, source)

    @property
    def phrase(self) -> str:
        """The text that is inserted into the hosts."""
        return " ".join(map(spelled, self.words))

    @property
    def pieces(self) -> list[Piece]:
        return [piece for word in self.words for piece in word]

    @property
    def tokens(self) -> set[Token]:
        return {token for piece in self.pieces for token in piece.tokens}

    def with_word(self, word: Word) -> Iterator["Candidate"]:
        """One for each place of the new word, with the last place first."""
        for place in range(len(self.words), -1, -1):
            yield Candidate((*self.words[:place], word, *self.words[place:]), self.target, self.source)

    def replacing(self, place: int, word: Word) -> "Candidate":
        return Candidate((*self.words[:place], word, *self.words[place + 1 :]), self.target, self.source)

    def without(self, place: int) -> "Candidate":
        return Candidate((*self.words[:place], *self.words[place + 1 :]), self.target, self.source)


def spelled(word: Word) -> str:
    letters = "".join(piece.text for piece in word)
    return STUB + letters if word[0].is_ending else letters
