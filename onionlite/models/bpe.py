"""GPT-2's tokenizer: tiktoken, built from the model's own vocabulary file."""

from functools import lru_cache
from pathlib import Path

import tiktoken

from onionlite.errors import OnionError
from onionlite.files.documents import read_json
from onionlite.models.checkpoint import reading

PATTERN = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""

# The vocabulary spells a printable byte as itself, and the others as U+0100 onward.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
SPELLING = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}


class BytePairs:
    """`encode` gives a string's ids. It never gives `start`: in a text, that marker is ordinary text."""

    def __init__(self, folder: Path, size: int) -> None:
        with reading(folder):
            if (folder / "vocab.json").exists():
                ids = read_json(folder / "vocab.json")
                lines = (folder / "merges.txt").read_text("utf-8").splitlines()
                merges = [line for line in lines if line and not line.startswith("#version")]
            else:
                stored = read_json(folder / "tokenizer.json")
                ids = stored["model"]["vocab"] | {
                    t["content"]: t["id"] for t in stored.get("added_tokens", [])
                }
                merges = stored["model"]["merges"]
            # tiktoken merges in order of rank. A user's vocabulary may number its tokens in another order.
            tokens = list(dict.fromkeys([*SPELLING, *("".join(merge).replace(" ", "") for merge in merges)]))
            ranks = {bytes(SPELLING[c] for c in token): rank for rank, token in enumerate(tokens)}
            self._ids: list[int] = [ids[token] for token in tokens]
            self.start: int = ids["<|endoftext|>"]
            if not all(type(n) is int and 0 <= n < size for n in [self.start, *self._ids]):
                raise OnionError(f"{folder}: the tokenizer has ids outside the model's {size:,} tokens")
        self._encoding = tiktoken.Encoding("gpt2", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
        self.encode = lru_cache(maxsize=1 << 14)(self._encode)

    def whole_words(self) -> dict[int, str]:
        """The tokens that begin with a space, without it."""
        spellings = self._encoding.decode_tokens_bytes(range(len(self._ids)))
        pairs = zip(self._ids, spellings, strict=True)
        return {token: word[1:].decode(errors="replace") for token, word in pairs if word.startswith(b" ")}

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._ids[rank] for rank in self._encoding.encode_ordinary(text))
