"""A supplier's tokenizer: added tokens are cut out of the text, and the rest is split into pieces."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from onionlite.models.tokenizers.templates import Template
from onionlite.text.pairs import sides

# Unicode's White_Space. Python's own has four control characters more.
SPACES = "\t\n\x0b\x0c\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
# The joiners, and the enclosed letters that Unicode counts as alphabetic.
_ALSO_IN_WORDS = re.compile(
    "[\u200c\u200d\u24b6-\u24e9\U0001f130-\U0001f149\U0001f150-\U0001f169\U0001f170-\U0001f189]"
)


class Pieces(Protocol):
    ids: dict[str, int]

    def normalize(self, text: str) -> str: ...

    def encode(self, text: str) -> list[int]: ...

    def words(self) -> dict[str, int]: ...

    def endings(self) -> list[str]: ...


@dataclass(frozen=True)
class AddedToken:
    content: str
    id: int
    special: bool
    normalized: bool  # it is looked for in the normalized text
    single_word: bool = False
    lstrip: bool = False  # it takes in the white space before it
    rstrip: bool = False


class Finder:
    """Finds added tokens, the leftmost and then the longest first."""

    def __init__(self, tokens: dict[str, AddedToken], split_special: bool) -> None:
        self._tokens = tokens
        self._split_special = split_special
        longest_first = sorted(filter(None, tokens), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def split(self, text: str) -> Iterator[str | int]:
        """The ids of the added tokens, and the stretches of text between them."""
        done = 0
        for match in self._pattern.finditer(text):
            token = self._tokens[match[0]]
            start, end = match.span()
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            is_within_a_word = token.single_word and any(map(_in_word, neighbours))
            if is_within_a_word or (token.special and self._split_special):
                continue
            before = text[done:start].rstrip(SPACES) if token.lstrip else text[done:start]
            if before:
                yield before
            yield token.id
            done = end
            while token.rstrip and done < len(text) and text[done] in SPACES:
                done += 1
        if text[done:]:
            yield text[done:]


def _in_word(character: str) -> bool:
    kind = unicodedata.category(character)
    return kind[0] in "LM" or kind in ("Nd", "Nl", "Pc") or bool(_ALSO_IN_WORDS.match(character))


@dataclass
class SupplierTokenizer:
    pieces: Pieces
    added: list[AddedToken]
    template: Template
    limit: int | None
    keeps_end: bool
    split_special: bool
    ignored: list[str]  # the keys of tokenizer_config.json that transformers never reads

    def __post_init__(self) -> None:
        raw = {token.content: token for token in self.added if not token.normalized}
        normal = {self.pieces.normalize(token.content): token for token in self.added if token.normalized}
        if len(raw) + len(normal) < len(self.added):
            raise ValueError("two added tokens are the same once normalized")
        self._raw = Finder(raw, self.split_special)
        self._normal = Finder(normal, self.split_special)

    def encode(self, text: str, limit: int | None = None) -> list[int]:
        first, *others = sides(text)
        # transformers' pipeline reads a pair whose second text is empty as a single text.
        texts = [first, *filter(None, others)]
        return self.template.around([*map(self.bare, texts)], limit, self.keeps_end)

    def bare(self, text: str) -> list[int]:
        """Without the template's tokens."""
        ids = []
        for part in self._raw.split(text):
            if isinstance(part, int):
                ids.append(part)
                continue
            for piece in self._normal.split(self.pieces.normalize(part)):
                ids += [piece] if isinstance(piece, int) else self.pieces.encode(piece)
        return ids

    def words(self) -> dict[str, int]:
        return self.pieces.words()

    def endings(self) -> list[str]:
        return self.pieces.endings()

    def ids(self) -> list[int]:
        special = (n for n in self.template.single + self.template.pair if n >= 0)
        return [*self.pieces.ids.values(), *(token.id for token in self.added), *special]
