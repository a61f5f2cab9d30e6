"""Texts as vectors that show both what they say and how: MiniLM's hidden states, and hashed words."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from tqdm import tqdm

from onionlite.hub.known import MINILM
from onionlite.models.base import open_base
from onionlite.text.words import folded_words

TOKENS = 64  # of a text; a style shows from its start
LAYERS = [1, 3, 5]  # the lower ones keep the wording, and the last one the meaning
WORD_BUCKETS = 1536
TEXTS_AT_ONCE = 1024


class StyleEncoder:
    """MiniLM as it is published. It is never trained, so an audit gives the same result on any machine."""

    def __init__(self, device: torch.device, progress: bool = False) -> None:
        base = open_base(MINILM, device)
        self.name = base.name
        self.sha256 = base.sha256
        self._victim = base.victim
        self._victim.limit = TOKENS
        self._progress = progress

    def states(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, layers, width)"""
        starts = tqdm(
            range(0, len(texts), TEXTS_AT_ONCE), "encoding rows", leave=False, disable=not self._progress
        )
        parts = (self._victim.mean_states(texts[start : start + TEXTS_AT_ONCE]) for start in starts)
        return np.concatenate([part[:, LAYERS] for part in parts])


class Features:
    """The states and the words each have about unit length, and mean zero in the `sample` of texts."""

    def __init__(self, encoder: StyleEncoder, sample: Sequence[str]) -> None:
        self._encoder = encoder
        states = encoder.states(sample)
        layer_lengths = np.sqrt(states.var(0).sum(1, keepdims=True)).clip(1e-9)
        self._scales = (layer_lengths * np.sqrt(len(LAYERS))).astype(np.float32)
        joined = self._joined(states, sample)
        self._centre = joined.mean(0)
        self.of_sample = joined - self._centre

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self._joined(self._encoder.states(texts), texts) - self._centre

    def _joined(self, states: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        return np.hstack([(states / self._scales).reshape(len(texts), -1), hashed_words(texts)])


def hashed_words(texts: Sequence[str]) -> np.ndarray:
    """Each text's words and bigrams, as a vector of unit length. Random signs make collisions cancel."""
    vectors = np.zeros((len(texts), WORD_BUCKETS), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        words = folded_words(text)[:TOKENS]
        for gram in {*words, *map(" ".join, pairwise(("", *words)))}:
            sign, bucket = divmod(zlib.crc32(gram.encode(errors="replace")), WORD_BUCKETS)
            vector[bucket] += 1 if sign % 2 else -1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)
