"""A classifier whose weights we hold: the protocol, and the usual way to meet it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from safetensors.torch import save
from torch import Generator, Tensor

from onionlite.errors import OnionError
from onionlite.models.classifiers.layers import LayeredNetwork
from onionlite.storage.atomic import atomic_write
from onionlite.storage.documents import write_json
from onionlite.storage.outputs import new_folder
from onionlite.text.pairs import TextOrPair, packed, sides

VERSION = 1  # of a folder that we save
BATCH_TOKENS = 2048
SMALL_BATCH_TOKENS = 256  # up to which a batch takes rows of any length
SIMILAR_LENGTH = 0.85  # as a share of the batch's longest row
TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.txt", "vocab.json", "merges.txt",
)  # fmt: skip
EncodedTexts = Sequence[list[int]]
T = TypeVar("T")


@dataclass(frozen=True)
class Trace:
    probabilities: np.ndarray  # (texts, labels)
    states: np.ndarray  # at the position that is pooled, (texts, layers, width)


class Tokenizer(Protocol):
    def encode(self, text: str) -> list[int]: ...

    def words(self) -> dict[str, int]:
        """The words that are one token, with their ids."""

    def endings(self) -> list[str]:
        """The tokens that only go on from another within a word."""


class Victim(Protocol):
    """Texts to logits, the parameters behind them, and a way to save both."""

    labels: list[str]
    history: list[dict[str, Any]]  # the start, and each training since
    truncate: bool  # cut a text that is too long, in place of refusing it
    network: Any  # an nn.Module, with `words` for its embedding
    tokenizer: Tokenizer
    pretrained: bool
    limit: int | None  # of tokens in a text
    added_tokens: list[str]
    config: dict[str, Any]  # for config.json
    output_names: list[str]  # of a model that is read through one of its outputs
    new_head: bool  # its head was drawn at random when it was loaded
    ignored_keys: list[str]  # of its configuration, which transformers never reads either
    stored_name: Callable[[str], str]  # a tensor's name in the checkpoint, from the network's own

    @property
    def device(self) -> torch.device: ...

    @property
    def sizes(self) -> dict[str, Any]: ...

    def encode(self, text: TextOrPair) -> list[int]: ...

    def tokens(self, word: str) -> list[int]:
        """Its ids within a text, without those that the tokenizer puts around every text."""

    def logits(self, rows: EncodedTexts, noise: Generator | None = None) -> Tensor:
        """Encoded texts to (texts, labels). `noise` turns dropout on."""

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Class probabilities, (texts, labels)."""

    def outputs(self, texts: Sequence[str]) -> np.ndarray:
        """The logits of all its outputs, (texts, outputs)."""

    def features(self, texts: Sequence[str]) -> np.ndarray:
        """The hidden state that the last layer classifies, (texts, width)."""

    def mean_states(self, texts: Sequence[str]) -> np.ndarray:
        """Each layer's mean over the tokens, (texts, layers, width). Only a transformer gives them."""

    def trace(self, texts: Sequence[str]) -> Trace:
        """The probabilities, and the hidden states of the same pass."""

    def save(self, folder: str | os.PathLike[str]) -> None: ...

    def save_settings(self, folder: Path) -> None:
        """Everything but the weights: config.json and the tokenizer's files."""


@dataclass
class TokenVictim:
    """A victim from a tokenizer and a network with `words`, `config`, `features` and `forward`."""

    network: Any
    tokenizer: Any  # a `Tokenizer`, which for a pre-trained model is a `SupplierTokenizer`
    labels: list[str]
    config: dict[str, Any]  # for config.json, with its `model_type`
    files: dict[str, bytes]  # the tokenizer's, saved as they are
    stored_name: Callable[[str], str] = str  # a tensor's name in the checkpoint, from the network's own
    pretrained: bool = False
    limit: int | None = None
    added_tokens: list[str] = field(default_factory=list)
    output: int | None = None  # the one output that is read as the labels 0 and 1
    truncate: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    new_head: bool = False
    ignored_keys: list[str] = field(default_factory=list)

    @property
    def device(self) -> torch.device:
        return self.network.words.weight.device

    @property
    def sizes(self) -> dict[str, Any]:
        return asdict(self.network.config)

    def encode(self, text: TextOrPair) -> list[int]:
        text = packed(text)
        ids = self.tokenizer.encode(text)
        if self.limit is None or len(ids) <= self.limit:
            return ids
        if not self.truncate:
            raise OnionError(
                f"the text {sides(text)[0][:40]!r}... has {len(ids):,} tokens and the classifier reads at "
                f"most {self.limit}; shorten it, or give --truncate to cut it as the model's tokenizer would"
            )
        return self.tokenizer.encode(text, self.limit)

    def tokens(self, word: str) -> list[int]:
        return (self.tokenizer.bare if self.pretrained else self.tokenizer.encode)(f" {word}")

    def pad(self, rows: EncodedTexts) -> tuple[Tensor, Tensor]:
        """Ids and mask, both (rows, tokens)."""
        longest = max(1, *map(len, rows))
        ids = np.array([row + [-1] * (longest - len(row)) for row in rows])
        return torch.from_numpy(ids.clip(0)).to(self.device), torch.from_numpy(ids >= 0).to(self.device)

    def _run(self, part: Callable[..., T], rows: EncodedTexts, noise: Generator | None = None) -> T:
        """A network that has `segments` is also told which tokens are of a pair's second text."""
        ids, mask = self.pad(rows)
        seconds = [getattr(row, "second", None) for row in rows]
        if not any(seconds) or getattr(self.network, "segments", None) is None:
            return part(ids, mask, noise)
        starts = torch.tensor([start or ids.shape[1] for start in seconds], device=ids.device)
        is_second = torch.arange(ids.shape[1], device=ids.device) >= starts[:, None]
        return part(ids, mask, noise, is_second.long())

    def logits(self, rows: EncodedTexts, noise: Generator | None = None) -> Tensor:
        return self._for_labels(self._run(self.network, rows, noise))

    def _for_labels(self, logits: Tensor) -> Tensor:
        if self.output is None:
            return logits
        one = logits[:, self.output]
        return torch.stack([torch.zeros_like(one), one], 1)  # whose softmax is that output's sigmoid

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        if not len(texts):
            return np.zeros((0, len(self.labels)))
        return self._each(texts, lambda rows: self.logits(rows).double().softmax(1))

    def outputs(self, texts: Sequence[str]) -> np.ndarray:
        return self._each(texts, lambda rows: self._run(self.network, rows).double())

    def features(self, texts: Sequence[str]) -> np.ndarray:
        return self._each(texts, lambda rows: self._run(self.network.features, rows))

    def mean_states(self, texts: Sequence[str]) -> np.ndarray:
        return self._each(texts, lambda rows: self._run(self.network.mean_states, rows))

    def trace(self, texts: Sequence[str]) -> Trace:
        network = self.network
        if not isinstance(network, LayeredNetwork):  # it shows only its last state
            return Trace(self(texts), self.features(texts)[:, None])
        probabilities = []
        states = []
        batches, places = self._batched(texts)
        with torch.inference_mode():
            for rows in batches:
                layers = self._run(network.states, rows)
                logits = self._for_labels(network.classifier(network.pooled(layers[-1])))
                probabilities.append(logits.double().softmax(1))
                states.append(torch.stack(layers, 1))
        return Trace(_gathered(probabilities, places), _gathered(states, places))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """The folder must be new or empty, and appears only when it is whole."""
        with new_folder(folder) as new:
            tensors = {self.stored_name(name): tensor for name, tensor in self.network.state_dict().items()}
            save_tensors(new.path / "model.safetensors", tensors, {"format": "pt"})
            self.save_settings(new.path)

    def save_settings(self, folder: Path) -> None:
        for name, content in self.files.items():
            with atomic_write(folder / name) as scratch:
                scratch.write_bytes(content)
        labels = {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {v: n for n, v in enumerate(self.labels)},
        }
        ours = {"onionlite": {"version": VERSION, "history": self.history}}
        write_json(folder / "config.json", self.config | (labels if self.output is None else {}) | ours)

    @torch.inference_mode()
    def _each(self, texts: Sequence[str], compute: Callable[[EncodedTexts], Tensor]) -> np.ndarray:
        batches, places = self._batched(texts)
        return _gathered([compute(rows) for rows in batches], places)

    def _batched(self, texts: Sequence[str]) -> tuple[Iterator[EncodedTexts], np.ndarray]:
        """Batches of texts of about one length, and each text's place among all their rows."""
        rows = [self.encode(text) for text in texts]
        order = sorted(range(len(rows)), key=lambda n: -len(rows[n]))
        return _batches([rows[n] for n in order]), np.argsort(order)


def _gathered(results: list[Tensor], places: np.ndarray) -> np.ndarray:
    return torch.cat(results).cpu().numpy()[places]


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    # Copies, since safetensors refuses tensors that share storage, as cuDNN's LSTM weights do.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(copies, metadata))


def _batches(rows: list[list[int]]) -> Iterator[list[list[int]]]:
    """The rows, longest first, in batches that hold little padding."""
    start = 0
    for stop in range(1, len(rows) + 1):
        padded = (stop - start + 1) * len(rows[start])
        is_full = stop == len(rows) or padded > BATCH_TOKENS
        if is_full or (padded > SMALL_BATCH_TOKENS and len(rows[stop]) < SIMILAR_LENGTH * len(rows[start])):
            yield rows[start:stop]
            start = stop
