"""The paper's BiLSTM, and its vocabulary of lower-cased words."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields

import torch
from torch import Generator, Tensor, nn

from onionlite.models.checkpoint import assemble, embedding
from onionlite.models.classifiers.layers import LayeredNetwork, dropout
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import TokenVictim
from onionlite.text.pairs import SEPARATOR

UNKNOWN = 0
DROPOUT = 0.3


def _words(text: str) -> list[str]:
    """What separates the texts of a pair is a word too."""
    return text.lower().replace(SEPARATOR, f" {SEPARATOR} ").split()


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in _words(text)] or [UNKNOWN]

    def words(self) -> dict[str, int]:
        return self.ids

    def endings(self) -> list[str]:
        return []


@dataclass(frozen=True)
class BiLSTMConfig:
    vocab_size: int
    embedding_size: int = 300
    hidden_size: int = 1024
    layers: int = 2

    def __post_init__(self) -> None:
        if min(self.vocab_size, self.embedding_size, self.hidden_size) < 1 or not 0 < self.layers <= 1000:
            raise ValueError(f"impossible sizes in {self}")


class BiLSTM(LayeredNetwork):
    def __init__(self, config: BiLSTMConfig, classes: int) -> None:
        super().__init__()
        self.config = config
        hidden = config.hidden_size
        inputs = [config.embedding_size] + [2 * hidden] * (config.layers - 1)
        self.words = embedding(config.vocab_size, config.embedding_size)
        # One LSTM a direction, with each row reversed within its own length. Padding then always comes
        # last and changes nothing, and the CPU's fused LSTM, which takes no packed rows, can run.
        self.onward = nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in inputs)
        self.backward = nn.ModuleList(nn.LSTM(size, hidden, batch_first=True) for size in inputs)
        self.classifier = nn.Linear(2 * hidden, classes)

    def states(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> list[Tensor]:
        """Ids and mask (rows, words) to each layer's last states in both directions, (rows, 2 * hidden)."""
        rows = torch.arange(len(mask), device=mask.device)
        last = mask.sum(1) - 1
        mirror = (last[:, None] - torch.arange(mask.shape[1], device=mask.device)).clamp(min=0)
        x = dropout(self.words(ids), DROPOUT, noise)
        states = []
        for onward, backward in zip(self.onward, self.backward, strict=True):
            ahead, _ = onward(x)
            behind, _ = backward(x[rows[:, None], mirror])
            x = torch.cat([ahead, behind[rows[:, None], mirror]], dim=2)
            states.append(torch.cat([ahead[rows, last], behind[rows, last]], dim=1))
        return states

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Ids and mask (rows, words) to logits (rows, classes). `noise` turns dropout on."""
        return self.classifier(dropout(self.states(ids, mask, noise)[-1], DROPOUT, noise))


def start(texts: Sequence[str], labels: list[str], seed: int, sizes: tuple[int, ...]) -> TokenVictim:
    """`sizes` is the embedding, the hidden state and the layers."""
    words = sorted({word for text in texts for word in _words(text)})
    config = BiLSTMConfig(len(words) + 1, *sizes)
    with torch.device("meta"):
        shapes = BiLSTM(config, len(labels)).state_dict()
    noise = torch.Generator().manual_seed(seed)
    bound = config.hidden_size**-0.5
    tensors = {
        name: torch.empty(t.shape).uniform_(-bound, bound, generator=noise) for name, t in shapes.items()
    }
    tensors["words.weight"].normal_(0, 0.1, generator=noise)[UNKNOWN] = 0
    return _victim(config, words, labels, tensors)


def load(folder: ModelFolder, _: object) -> TokenVictim:
    raw = folder.json("config.json")
    words = folder.json("vocab.json")["words"]
    sizes = {field.name: raw[field.name] for field in fields(BiLSTMConfig) if field.name in raw}
    config = BiLSTMConfig(**sizes)
    if len(words) >= config.vocab_size:
        raise ValueError("the tokenizer has ids that the model lacks")
    labels = [str(raw["id2label"][str(n)]) for n in range(len(raw["id2label"]))]
    return _victim(config, words, labels, folder.tensors())


def _victim(
    config: BiLSTMConfig, words: list[str], labels: list[str], tensors: dict[str, Tensor]
) -> TokenVictim:
    network = assemble(lambda: BiLSTM(config, len(labels)), tensors)
    if spare := tensors.keys() - network.state_dict().keys():
        raise ValueError(f"config.json does not use the tensor {min(spare)}")
    stored = {"model_type": "onionlite-bilstm", **asdict(config)}
    files = {"vocab.json": json.dumps({"words": words}).encode()}
    return TokenVictim(network, Vocabulary(words), labels, stored, files)
