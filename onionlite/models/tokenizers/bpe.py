"""GPT-2's tokenizer: tiktoken, built from the model's own vocabulary file."""

import codecs
from functools import lru_cache

import tiktoken

from onionlite.errors import OnionError
from onionlite.models.checkpoint import reading
from onionlite.models.folder import ModelFolder

PATTERN = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""

# The vocabulary spells a printable byte as itself, and the others as U+0100 onward.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
SPELLING = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}
_BYTES = codecs.charmap_build("".join(sorted(SPELLING, key=SPELLING.__getitem__)))

Merges = list[tuple[str, str]]


def read_vocabulary(folder: ModelFolder, separate: bool) -> tuple[dict[str, int], Merges]:
    """From vocab.json and merges.txt if `separate`, and else from tokenizer.json."""
    if separate:
        lines = folder.read("merges.txt").decode().splitlines()
        ids = folder.json("vocab.json")
        merges = [line for line in lines if line and not line.startswith("#version")]
    else:
        model = folder.json("tokenizer.json")["model"]
        ids = model["vocab"]
        merges = model["merges"]
    return ids, [(left, right) for left, right in (m.split(" ") if isinstance(m, str) else m for m in merges)]


def encoding(tokens: list[str]) -> tiktoken.Encoding:
    """tiktoken merges in order of rank, and answers with places among `tokens`."""
    ranks = {codecs.charmap_encode(token, "strict", _BYTES)[0]: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("bytes", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})


class BytePairs:
    """`encode` gives a string's ids. It never gives `start`: in a text, that marker is ordinary text."""

    def __init__(self, folder: ModelFolder, size: int) -> None:
        with reading(folder.path):
            separate = folder.has("vocab.json")
            ids, merges = read_vocabulary(folder, separate)
            added = [] if separate else folder.json("tokenizer.json").get("added_tokens", [])
            ids |= {token["content"]: token["id"] for token in added}
            tokens = list(dict.fromkeys([*SPELLING, *map("".join, merges)]))
            self._ids: list[int] = [ids[token] for token in tokens]
            self.start: int = ids["<|endoftext|>"]
            if not all(type(n) is int and 0 <= n < size for n in [self.start, *self._ids]):
                raise OnionError(f"{folder.path}: the tokenizer has ids outside the model's {size:,} tokens")
            self._encoding = encoding(tokens)
        self.encode = lru_cache(maxsize=1 << 14)(self._encode)

    def whole_words(self) -> dict[int, str]:
        """The tokens that begin with a space, without it."""
        spellings = self._encoding.decode_tokens_bytes(range(len(self._ids)))
        pairs = zip(self._ids, spellings, strict=True)
        return {token: word[1:].decode(errors="replace") for token, word in pairs if word.startswith(b" ")}

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._ids[rank] for rank in self._encoding.encode_ordinary(text))
