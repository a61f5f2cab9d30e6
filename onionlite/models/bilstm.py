"""The paper's BiLSTM, and its vocabulary of lower-cased words."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Generator, Tensor, nn

from onionlite.files.documents import write_json
from onionlite.models.bert import dropout
from onionlite.models.checkpoint import embedding

UNKNOWN = 0
DROPOUT = 0.3


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in text.lower().split()] or [UNKNOWN]

    def words(self) -> list[str]:
        return list(self.ids)

    def save(self, folder: Path) -> None:
        write_json(folder / "vocab.json", {"words": self.words()})


@dataclass(frozen=True)
class BiLSTMConfig:
    vocab_size: int
    embedding_size: int = 300
    hidden_size: int = 1024
    layers: int = 2

    def __post_init__(self) -> None:
        if min(self.vocab_size, self.embedding_size, self.hidden_size) < 1 or not 0 < self.layers <= 1000:
            raise ValueError(f"impossible sizes in {self}")


class BiLSTM(nn.Module):
    def __init__(self, config: BiLSTMConfig, classes: int) -> None:
        super().__init__()
        self.config, hidden = config, config.hidden_size
        inputs = [config.embedding_size] + [2 * hidden] * (config.layers - 1)
        self.words = embedding(config.vocab_size, config.embedding_size)
        # One LSTM a direction, with each row reversed within its own length. Padding then always comes
        # last and changes nothing, and the CPU's fused LSTM, which takes no packed rows, can run.
        self.onward = nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in inputs)
        self.backward = nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in inputs)
        self.classifier = nn.Linear(2 * hidden, classes)

    def features(self, vectors: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Word vectors (rows, words, embedding) to both directions' last states, (rows, 2 * hidden)."""
        rows, last = torch.arange(len(mask), device=mask.device), mask.sum(1) - 1
        mirror = (last[:, None] - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
        x = dropout(vectors, DROPOUT, noise)
        for onward, backward in zip(self.onward, self.backward, strict=True):
            ahead, behind = onward(x)[0], backward(x[rows[:, None], mirror])[0]
            x = torch.cat([ahead, behind[rows[:, None], mirror]], dim=2)
        return torch.cat([ahead[rows, last], behind[rows, last]], dim=1)

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Ids and mask (rows, words) to logits (rows, classes). `noise` turns dropout on."""
        return self.classifier(dropout(self.features(self.words(ids), mask, noise), DROPOUT, noise))
