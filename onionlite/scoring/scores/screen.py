"""The first stage of `fast`: each word's score, estimated with no layer of GPT-2.

A small convolutional network reads GPT-2's token embeddings, and estimates the language model's part of the
score. The shape's part is known exactly. `tools/fit-screen` trains the network.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from onionlite.models.checkpoint import assemble
from onionlite.models.folder import WHOLE, ModelFolder
from onionlite.scoring.passage import Deletions, Passages
from onionlite.scoring.scores.outlier import rarity
from onionlite.scoring.scores.shaped import WEIGHTS
from onionlite.text.shapes import Shape

WEIGHTS_FILE = Path(__file__).with_name("screen.safetensors")
SETTLED = -2.0  # a word with a lower estimate keeps it as its score, unless the threshold is lower still
SHAPE_WEIGHTS = np.array([WEIGHTS[name] for name in Shape._fields])
SHAPE_EMPHASIS = 1.5  # so that the network's error seldom settles a word whose shape is suspect
WIDTH = 96
LAYERS = 5
TOKENS_AT_ONCE = 2048


class ScreenNetwork(nn.Module):
    """Gated convolutions over three tokens each, with residual connections."""

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(embedding_width + 1, WIDTH)
        self.convolutions = nn.ModuleList(nn.Linear(3 * WIDTH, 2 * WIDTH) for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, embeddings: Tensor, ids: np.ndarray, bounds: np.ndarray) -> Tensor:
        """Sequences of `ids`, end to end, to states (tokens, WIDTH). No state sees past its `bounds`."""
        device = embeddings.device
        rarities = torch.from_numpy(rarity(ids)).to(device, torch.float32)
        has_next = torch.ones(len(ids), 1, dtype=torch.float32, device=device)
        has_next[bounds[1:] - 1] = 0
        x = self.projection(torch.cat([embeddings[ids], rarities[:, None]], 1))
        for convolution in self.convolutions:
            normed = F.layer_norm(x, [WIDTH])
            before = (normed * has_next).roll(1, 0)
            after = normed.roll(-1, 0) * has_next
            x = x + F.glu(convolution(torch.cat([before, normed, after], 1)))
        return F.layer_norm(x, [WIDTH])


def language_part(outputs: Tensor, starts: np.ndarray, stops: np.ndarray) -> Tensor:
    """Of the head's two `outputs`, (tokens, 2), a deletion takes one at each of its ends."""
    return outputs[starts, 0] + outputs[stops - 1, 1]


def shape_part(deletions: Deletions) -> np.ndarray:
    return (deletions.shape * SHAPE_WEIGHTS).sum(1)


@dataclass(frozen=True)
class Screen:
    network: ScreenNetwork
    embeddings: Tensor  # GPT-2's, (vocabulary, width)
    window: int | None

    @classmethod
    def fitted_to(cls, folder: ModelFolder, embeddings: Tensor, window: int | None) -> "Screen | None":
        """Another model has other embeddings, so it gets no screen."""
        with safe_open(WEIGHTS_FILE, "pt") as file:
            if folder.hashes.get(WHOLE) != file.metadata()["weights_sha256"]:
                return None
        network = assemble(lambda: ScreenNetwork(embeddings.shape[1]), load_file(WEIGHTS_FILE))
        return cls(network.to(embeddings.device), embeddings, window)

    @torch.inference_mode()
    def estimates(self, passages: Passages, deletions: Deletions) -> np.ndarray:
        """Each deletion's score, about."""
        bounds = passages.bounds
        outputs = [self.embeddings.new_zeros(0, 2)]
        first = 0
        while first < len(passages.trunks):
            last = max(int(bounds.searchsorted(bounds[first] + TOKENS_AT_ONCE, "right")) - 1, first + 1)
            ids = passages.ids[bounds[first] : bounds[last]]
            states = self.network(self.embeddings, ids, bounds[first : last + 1] - bounds[first])
            outputs.append(self.network.head(states))
            first = last
        language = language_part(torch.cat(outputs).cpu(), deletions.start, deletions.stop)
        return language.numpy() + SHAPE_EMPHASIS * shape_part(deletions)

    def lengths(self, passages: Passages, suspects: Deletions) -> np.ndarray:
        """The tokens of each passage that the suspects' scores depend on. No later token can change them."""
        window = min(self.window or len(passages.ids), len(passages.ids))
        needed = suspects.resume + window - passages.bounds[suspects.passage]
        lengths = np.zeros(len(passages.trunks), int)
        np.maximum.at(lengths, suspects.passage, needed)
        return np.minimum(lengths, np.diff(passages.bounds))
