"""DeBERTa-v3's and XLM-R's way from text to tokens: the most probable split under a unigram model."""

import base64
import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.charsmap import Charsmap
from onionlite.models.tokenizers.supplier import SPACES
from onionlite.models.tokenizers.unicode import LOWER, normalize
from onionlite.text.characters import is_ideograph

START = "▁"  # stands for the space before a word
UNKNOWN_PENALTY = 10.0  # under the least probable piece
# The patterns that these tokenizers replace by a space, as tokenizer.json and as Python write them.
GAPS = {" {2,}": " {2,}", r"\s{2,}|[\n\r\t]": f"[{SPACES}]{{2,}}|[\n\r\t]"}
_WORD, _UNSPACED = re.compile(f"{START}?[^{START}]+|{START}"), re.compile(f"[^{SPACES}]+")


def normalizer(step: StrictJson) -> Callable[[str], str]:
    kind = step.take("type", None, ["Precompiled", "Strip", "Replace", "Lowercase", "NFC"])
    if kind == "Precompiled":
        return Charsmap(base64.b64decode(step.take("precompiled_charsmap")))
    if kind == "Strip":
        left, right = (SPACES * step.take(side) for side in ("strip_left", "strip_right"))
        return lambda text: text.lstrip(left).rstrip(right)
    if kind == "Replace":
        pattern = step.take("pattern", None, [{"Regex": gap} for gap in GAPS])["Regex"]
        return partial(re.compile(GAPS[pattern]).sub, step.take("content", None, [" ", START]))
    return partial(normalize, "NFC") if kind == "NFC" else lambda text: text.translate(LOWER)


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
        self._scores, self._longest = [float(score) for _, score in vocabulary], max(map(len, self.ids))
        self._unknown, self._unknown_score = (
            range(len(vocabulary))[unknown],
            min(self._scores) - UNKNOWN_PENALTY,
        )
        self._normalizers, self._split_at_spaces, self._prefix_space = (
            normalizers,
            split_at_spaces,
            prefix_space,
        )
        self._pieces = lru_cache(maxsize=1 << 16)(self._most_probable)

    def normalize(self, text: str) -> str:
        for step in self._normalizers:
            text = step(text)
        return text

    def encode(self, text: str) -> list[int]:
        ids = list[int]()
        for part in _UNSPACED.findall(text) if self._split_at_spaces else [text.replace(" ", START)]:
            for word in _WORD.findall(START * (self._prefix_space and not part.startswith(START)) + part):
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
        best = [(0.0, 0, 0), *[(-math.inf, 0, 0)] * len(word)]  # for each end: the score, last start and id
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                if (token := self.ids.get(word[start:end])) is not None or end == start + 1:
                    score = best[start][0] + (self._unknown_score if token is None else self._scores[token])
                    if score > best[end][0]:
                        best[end] = score, start, self._unknown if token is None else token
        tokens, end = list[int](), len(word)
        while end:
            _, start, token = best[end]
            while token == self._unknown and start and best[start][2] == token:
                start = best[start][1]
            tokens.append(self.ids.get(word[start:end], token))
            end = start
        return tokens[::-1]
