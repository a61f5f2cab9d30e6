"""RoBERTa's and ModernBERT's way from text to tokens: byte pairs, through tiktoken."""

import math
import re

from onionlite.errors import OnionError
from onionlite.models.tokenizers.bpe import SPELLING, Merges, encoding
from onionlite.models.tokenizers.unicode import normalize

NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}
MOST_SPACES = 100_000  # in a row. On a far longer run tiktoken's pattern overflows its stack, and panics
_LONG_GAP = re.compile(rf"(?<!\s)\s{{{MOST_SPACES + 1}}}")


class ByteLevel:
    def __init__(self, ids: dict[str, int], merges: Merges, compose: bool, prefix_space: bool) -> None:
        self.ids = ids
        self._compose = compose
        self._prefix_space = prefix_space
        tokens = [c for c, byte in SPELLING.items() if c in ids or byte not in NEVER_IN_UTF8]
        tokens += reachable(merges)
        self._ids = [ids[token] for token in tokens]
        self._encoding = encoding(tokens)

    def normalize(self, text: str) -> str:
        return normalize("NFC", text) if self._compose else text

    def encode(self, text: str) -> list[int]:
        if _LONG_GAP.search(text):
            raise OnionError(f"a run of white space is longer than the limit of {MOST_SPACES:,} characters")
        text = " " + text if self._prefix_space and not text.startswith(" ") else text
        return [self._ids[rank] for rank in self._encoding.encode_ordinary(text)]

    def words(self) -> dict[str, int]:
        spellings = zip(self._encoding.decode_tokens_bytes(range(len(self._ids))), self._ids, strict=True)
        return {
            word[1:].decode(errors="replace"): n for word, n in spellings if word[:1] == b" " and word[1:]
        }

    def endings(self) -> list[str]:
        return [t.decode() for t in self._encoding.decode_tokens_bytes(range(len(self._ids))) if t.isalpha()]


def reachable(merges: Merges) -> list[str]:
    """The tokens that these merges can ever make, in order.

    tiktoken joins any two neighbours that spell a token, and the reference only the pairs that are listed.
    They agree once tiktoken knows no token whose two halves never meet, because an earlier merge crosses the
    seam.
    """
    ranks: dict[str, int] = dict.fromkeys(SPELLING, -1)
    halves: dict[str, tuple[str, str]] = {}
    made: dict[tuple[str, str], int] = {}
    for rank, (left, right) in enumerate(merges):
        if left not in ranks or right not in ranks or left + right in ranks:
            raise ValueError(
                f"the merge of {left!r} and {right!r} is repeated, or comes before that of a half"
            )
        ranks[left + right] = rank
        halves[left + right] = (left, right)
        made[left, right] = rank
    good = dict.fromkeys(SPELLING)
    for token, (left, right) in halves.items():
        meets = left in good and right in good
        while meets and max(ranks[left], ranks[right]) >= 0:  # undo the halves' merges, the latest first
            if ranks[left] > ranks[right]:
                before = ranks[left]
                _, left = halves[left]
            else:
                before = ranks[right] + 1  # of equal merges, the left one goes first
                right, _ = halves[right]
            meets = made.get((left, right), math.inf) >= before
        if meets:
            good[token] = None
    return list(good)[len(SPELLING) :]
