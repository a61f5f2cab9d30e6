"""The first stage of `fast`: each word's score, estimated from GPT-2's first layers.

The estimate is a logistic regression, as the score is, so the two share a scale. It reads the word's shape
and rarity, and the residual stream at a few tokens in and after the word. `tools/fit-screen` fits it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onionlite.kernel.kernel import Kernel
from onionlite.models.folder import WHOLE, ModelFolder
from onionlite.ragged import stretches, totals
from onionlite.scoring.outlier import rarity
from onionlite.scoring.passage import Deletions, Passages

FITTED = Path(__file__).with_name("screen.json")
SETTLED = -2.0  # a word with a lower estimate keeps it as its score


def places(passages: Passages, gone: Deletions) -> np.ndarray:
    """Where the residual stream is read, (deletions, 3): the last deleted token, and the two after it."""
    last = passages.bounds[gone.passage + 1] - 1
    return np.minimum(gone.stop[:, None] + np.arange(-1, 2), last[:, None])


def plain_features(passages: Passages, gone: Deletions) -> np.ndarray:
    """Those that need no model, (deletions, features). The first is the intercept."""
    size = gone.stop - gone.start
    own = totals(rarity(passages.ids[stretches(gone.start, size)]), size)
    return np.column_stack([np.ones(len(size)), size, own, gone.letters.clip(max=10), gone.mark, gone.shape])


@dataclass(frozen=True)
class Screen:
    depth: int  # layers
    directions: np.ndarray  # (width, places)
    weights: np.ndarray  # of the plain features
    window: int | None

    @classmethod
    def fitted_to(cls, folder: ModelFolder, window: int | None) -> "Screen | None":
        """Another model has other states, so it gets no screen."""
        fitted = json.loads(FITTED.read_text("utf-8"))
        if folder.hashes.get(WHOLE) != fitted["weights_sha256"]:
            return None
        return cls(fitted["depth"], np.array(fitted["directions"]).T, np.array(fitted["weights"]), window)

    def estimates(self, kernel: Kernel, passages: Passages, gone: Deletions) -> np.ndarray:
        states = kernel.early(passages.trunks, self.depth, self.directions)  # (tokens, places)
        read = np.take_along_axis(states, places(passages, gone), 0)
        return read.sum(1) + (plain_features(passages, gone) * self.weights).sum(1)

    def lengths(self, passages: Passages, suspects: Deletions) -> np.ndarray:
        """The tokens of each passage that the suspects' scores depend on. No later token can change them."""
        lengths, window = np.zeros(len(passages.trunks), int), min(self.window or np.inf, len(passages.ids))
        np.maximum.at(
            lengths, suspects.passage, suspects.resume + int(window) - passages.bounds[suspects.passage]
        )
        return np.minimum(lengths, np.diff(passages.bounds))
