"""SentencePiece's precompiled normalizer, as the `tokenizers` library applies it."""

import re
from functools import lru_cache

import numpy as np

from onionlite.models.tokenizers.unicode import TABLES

WHOLE_UNDER = 6  # bytes. A shorter grapheme is looked up whole, and a longer one character by character
# The graphemes of several characters that can be so short. Longer kinds, such as flags, need no rule.
_GRAPHEME = re.compile(
    "\r\n|[{prepending}]*[^{controls}][{extending}]+|[{prepending}]+[^{controls}]".format_map(TABLES)
)


class Charsmap:
    """The map is a double-array trie over UTF-8, followed by the replacements, each ending in a zero byte."""

    def __init__(self, stored: bytes) -> None:
        size = int.from_bytes(stored[:4], "little")
        self._units = np.frombuffer(stored, "<u4", size // 4, 4).tolist()
        self._replacements = stored[4 + size :]
        self._replaced = lru_cache(maxsize=1 << 16)(self._grapheme)

    def __call__(self, text: str) -> str:
        parts = list[str]()
        done = 0
        for match in _GRAPHEME.finditer(text):
            parts += [*text[done : match.start()], match[0]]
            done = match.end()
        return "".join(map(self._replaced, [*parts, *text[done:]]))

    def _grapheme(self, text: str) -> str:
        key = text.encode(errors="surrogatepass")
        if len(key) < WHOLE_UNDER and (replacement := self._shortest_match(key)) is not None:
            return replacement
        return text if len(text) == 1 else "".join(map(self._replaced, text))

    def _shortest_match(self, key: bytes) -> str | None:
        """The replacement of the key's shortest start that has one. The library drops the rest of the key."""
        units = self._units
        node = _offset(units[0])
        for byte in key:
            node ^= byte
            if not byte or node >= len(units) or (unit := units[node]) & 0x800000FF != byte:
                return None
            node ^= _offset(unit)
            if unit & 0x100:  # a key ends here
                start = units[node] & 0x7FFFFFFF
                return self._replacements[start : self._replacements.index(0, start)].decode()
        return None


def _offset(unit: int) -> int:
    return (unit >> 10) << ((unit & 0x200) >> 6)
