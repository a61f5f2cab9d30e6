"""BERT's way from text to tokens, with the `tokenizers` library's own classes of characters."""

import re
from functools import lru_cache

from onionlite.models.tokenizers.supplier import SPACES
from onionlite.models.tokenizers.unicode import LOWER, TABLES, normalize

LONGEST_WORD = 100  # characters; a longer word is unknown
_DROPPED = re.compile(f"[{TABLES['dropped']}\ud800-\udfff]")
_IDEOGRAPH = re.compile(f"[{TABLES['ideographs']}]")
_MARK = re.compile(f"[{TABLES['marks']}]")
_SPACE = re.compile(f"[{SPACES}]")
_WORD = re.compile("[{0}]|[^{0}{1}]+".format(TABLES["punctuation"], SPACES))


class WordPiece:
    def __init__(
        self, ids: dict[str, int], unknown: str, lower: bool, strip_accents: bool, chinese: bool
    ) -> None:
        self.ids = ids
        self._unknown = ids[unknown]
        self._lower = lower
        self._strip_accents = strip_accents
        self._chinese = chinese
        self._pieces = lru_cache(maxsize=1 << 16)(self._longest_first)

    def normalize(self, text: str) -> str:
        if text.isascii() and text.isprintable():
            return text.lower() if self._lower else text
        text = _SPACE.sub(" ", _DROPPED.sub("", text))
        if self._chinese:
            text = _IDEOGRAPH.sub(r" \g<0> ", text)
        if self._strip_accents:
            text = _MARK.sub("", normalize("NFD", text))
        return text.translate(LOWER) if self._lower else text

    def encode(self, text: str) -> list[int]:
        return [piece for word in _WORD.findall(text) for piece in self._pieces(word)]

    def words(self) -> dict[str, int]:
        return {token: n for token, n in self.ids.items() if not token.startswith(("##", "["))}

    def endings(self) -> list[str]:
        return [token[2:] for token in self.ids if token.startswith("##")]

    def _longest_first(self, word: str) -> list[int]:
        if len(word) > LONGEST_WORD:
            return [self._unknown]
        pieces = []
        prefix = ""
        while word:
            size = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in self.ids), 0)
            if not size:
                return [self._unknown]
            pieces.append(self.ids[prefix + word[:size]])
            word = word[size:]
            prefix = "##"
        return pieces
