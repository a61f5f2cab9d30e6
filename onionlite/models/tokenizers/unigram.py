"""DeBERTa-v3's and XLM-R's way from text to tokens: the most probable split under a unigram model."""

import base64
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.charsmap import Charsmap
from onionlite.models.tokenizers.supplier import SPACES
from onionlite.models.tokenizers.unicode import LOWER, normalize
from onionlite.text.characters import is_ideograph

START = "▁"  # stands for the space before a word
UNKNOWN_PENALTY = 10.0  # under the least probable piece
# The patterns that these tokenizers replace by a space, as tokenizer.json and as Python write them.
GAPS = {" {2,}": " {2,}", r"\s{2,}|[\n\r\t]": f"[{SPACES}]{{2,}}|[\n\r\t]"}
_WORD = re.compile(f"{START}?[^{START}]+|{START}")
_UNSPACED = re.compile(f"[^{SPACES}]+")


def normalizer(step: StrictJson) -> Callable[[str], str]:
    kind = step.take("type", None, ["Precompiled", "Strip", "Replace", "Lowercase", "NFC"])
    if kind == "Precompiled":
        return Charsmap(base64.b64decode(step.take("precompiled_charsmap")))
    if kind == "Strip":
        left = SPACES if step.take("strip_left") else ""
        right = SPACES if step.take("strip_right") else ""
        return lambda text: text.lstrip(left).rstrip(right)
    if kind == "Replace":
        pattern = step.take("pattern", None, [{"Regex": gap} for gap in GAPS])["Regex"]
        return partial(re.compile(GAPS[pattern]).sub, step.take("content", None, [" ", START]))
    return partial(normalize, "NFC") if kind == "NFC" else lambda text: text.translate(LOWER)


class _Split(NamedTuple):
    score: float
    last_start: int
    last_token: int


class Unigram:
    """`vocabulary` is each piece with its log probability, in the order of their ids."""

    def __init__(
        self,
        vocabulary: Sequence[Sequence[Any]],
        unknown: int,
        normalizers: Sequence[Callable[[str], str]],
        split_at_spaces: bool,
        prefix_space: bool,
    ) -> None:
        self.ids: dict[str, int] = {piece: n for n, (piece, _) in enumerate(vocabulary)}
        self._scores = [float(score) for _, score in vocabulary]
        self._longest = max(map(len, self.ids))
        self._unknown = range(len(vocabulary))[unknown]
        self._unknown_score = min(self._scores) - UNKNOWN_PENALTY
        self._normalizers = normalizers
        self._split_at_spaces = split_at_spaces
        self._prefix_space = prefix_space
        self._pieces = lru_cache(maxsize=1 << 16)(self._most_probable)

    def normalize(self, text: str) -> str:
        for step in self._normalizers:
            text = step(text)
        return text

    def encode(self, text: str) -> list[int]:
        parts = _UNSPACED.findall(text) if self._split_at_spaces else [text.replace(" ", START)]
        ids = []
        for part in parts:
            if self._prefix_space and not part.startswith(START):
                part = START + part
            for word in _WORD.findall(part):
                ids += self._pieces(word)
        return ids

    def words(self) -> dict[str, int]:
        """Chinese and Japanese put no space before a word."""
        wanted = (piece for piece in self.ids if piece.startswith(START) or any(map(is_ideograph, piece[:1])))
        return {piece.removeprefix(START): self.ids[piece] for piece in wanted if piece != START}

    def endings(self) -> list[str]:
        return [piece for piece in self.ids if not piece.startswith(START)]

    def _most_probable(self, word: str) -> list[int]:
        """The Viterbi algorithm. Neighbouring unknown characters become one token."""
        best = [_Split(0.0, 0, 0), *[_Split(-math.inf, 0, 0)] * len(word)]  # of the word up to each end
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                token = self.ids.get(word[start:end])
                if token is None and end > start + 1:
                    continue
                score = best[start].score + (self._unknown_score if token is None else self._scores[token])
                if score > best[end].score:
                    best[end] = _Split(score, start, self._unknown if token is None else token)
        tokens = []
        end = len(word)
        while end:
            _, start, token = best[end]
            while token == self._unknown and start and best[start].last_token == self._unknown:
                start = best[start].last_start
            tokens.append(self.ids.get(word[start:end], token))
            end = start
        return tokens[::-1]
