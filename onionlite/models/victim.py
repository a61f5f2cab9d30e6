"""A BERT or a BiLSTM with its tokenizer and labels: texts in, class probabilities out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.models.bert import Bert
from onionlite.models.bilstm import BiLSTM, Vocabulary
from onionlite.models.wordpiece import WordPiece

BATCH_TOKENS = 2048


@dataclass
class Victim:
    network: Bert | BiLSTM
    tokenizer: WordPiece | Vocabulary
    labels: list[str]
    truncate: bool = False  # read the start of a text that is too long, in place of refusing it
    history: list[dict[str, Any]] = field(default_factory=list)  # the start and each training since

    @property
    def device(self) -> torch.device:
        return self.network.words.weight.device

    def encode(self, text: str) -> list[int]:
        ids = self.tokenizer.encode(text)
        if isinstance(self.network, Bert) and len(ids) > (
            limit := self.network.config.max_position_embeddings
        ):
            if not self.truncate:
                raise OnionError(
                    f"the text {text[:40]!r}... has {len(ids):,} tokens and the classifier reads at most "
                    f"{limit}; shorten it, or give --truncate to read only its start"
                )
            ids = ids[: limit - 1] + ids[-1:]
        return ids

    def pad(self, rows: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Ids and mask, both (rows, tokens)."""
        longest = max(map(len, rows))
        ids = np.array([row + [-1] * (longest - len(row)) for row in rows])
        return torch.from_numpy(ids.clip(0)).to(self.device), torch.from_numpy(ids >= 0).to(self.device)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Class probabilities, (texts, labels)."""
        if not len(texts):
            return np.zeros((0, len(self.labels)))
        return self._each(texts, lambda ids, mask: self.network(ids, mask).double().softmax(1))

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """The hidden state that the last layer classifies, (texts, width)."""
        return self._each(texts, lambda ids, mask: self.network.features(self.network.words(ids), mask))

    @torch.inference_mode()
    def _each(self, texts: Sequence[str], compute: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
        rows = [self.encode(text) for text in texts]
        order = sorted(range(len(rows)), key=lambda n: -len(rows[n]))
        results = [compute(*self.pad(batch)) for batch in _batches([rows[n] for n in order])]
        return torch.cat(results).cpu().numpy()[np.argsort(order)]


def _batches(rows: list[list[int]]) -> Iterator[list[list[int]]]:
    """Rows, longest first, in batches that hold little padding."""
    start = 0
    for stop in range(1, len(rows) + 1):
        padded = (stop - start + 1) * len(rows[start])
        if (
            stop == len(rows)
            or padded > BATCH_TOKENS
            or (padded > 256 and len(rows[stop]) < 0.85 * len(rows[start]))
        ):
            yield rows[start:stop]
            start = stop
