"""Victims on disk: safetensors and JSON."""

import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.files.documents import read_json, whole, write_json
from onionlite.files.manifest import fingerprint, locate
from onionlite.models.bert import SUPPORTED, Bert, BertConfig, standard_name, stored_name
from onionlite.models.bilstm import BiLSTM, BiLSTMConfig, Vocabulary
from onionlite.models.checkpoint import assemble, read_config, read_tensors, reading
from onionlite.models.device import find_device
from onionlite.models.victim import Victim
from onionlite.models.wordpiece import WordPiece

VERSION = 1
BILSTM = "onionlite-bilstm"


def load_victim(
    model: str | os.PathLike[str], device: str = "cpu", *, new_labels: list[str] | None = None, seed: int = 0
) -> Victim:
    """A pinned name or a folder. With `new_labels`, a BERT that has no classification head is given one."""
    folder, hashes = locate(model)
    with reading(folder):
        raw = read_json(folder / "config.json")
        ours = raw.get("onionlite", {"version": VERSION})
        if ours["version"] != VERSION:
            raise OnionError(f"{folder} has victim version {ours['version']!r}; upgrade onionlite to read it")
        victim = (
            _load_bilstm(folder, raw)
            if raw.get("model_type") == BILSTM
            else _load_bert(folder, new_labels, seed)
        )
        if not all(
            0 <= number < victim.network.config.vocab_size for number in victim.tokenizer.ids.values()
        ):
            raise ValueError("the tokenizer has ids that the model lacks")
        victim.history = list(
            ours.get("history", [{"start": Path(model).name, "sha256": fingerprint(hashes)}])
        )
    victim.network.to(find_device(device))
    return victim


def _load_bilstm(folder: Path, raw: dict[str, Any]) -> Victim:
    labels = _labels(raw, len(raw["id2label"]))
    network = assemble(lambda: BiLSTM(_config(BiLSTMConfig, raw), len(labels)), read_tensors(folder))
    return Victim(network, Vocabulary(read_json(folder / "vocab.json")["words"]), labels)


def _load_bert(folder: Path, new_labels: list[str] | None, seed: int) -> Victim:
    raw = read_config(folder, "bert", SUPPORTED)
    config = _config(BertConfig, raw)
    stored = {standard_name(name): tensor for name, tensor in read_tensors(folder).items()}
    if "classifier.weight" in stored:
        labels = _labels(raw, len(stored["classifier.weight"]))
    elif new_labels:
        labels, noise = new_labels, torch.Generator().manual_seed(seed)
        stored["classifier.weight"] = 0.02 * torch.randn(len(labels), config.hidden_size, generator=noise)
        stored["classifier.bias"] = torch.zeros(len(labels))
    else:
        raise OnionError(
            f"{folder} has no classifier.weight, so it is no classifier yet; see `onionlite train`"
        )
    if len(labels) < 2 or raw.get("problem_type") in ("regression", "multi_label_classification"):
        raise OnionError(f"{folder} does not choose one of several labels; wrap it as module:function")
    with torch.device("meta"):
        names = list(Bert(config, len(labels)).state_dict())
    network = assemble(lambda: Bert(config, len(labels)), {name: stored[stored_name(name)] for name in names})
    return Victim(network, WordPiece(folder), labels)


def _config(kind: type, raw: dict[str, Any]) -> Any:
    return kind(**{field.name: raw[field.name] for field in fields(kind) if field.name in raw})


def _labels(raw: dict[str, Any], count: int) -> list[str]:
    names = raw.get("id2label") or {str(n): f"LABEL_{n}" for n in range(count)}
    return [str(names[str(n)]) for n in range(count)]


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    # Copies, since safetensors refuses tensors that share storage, as cuDNN's LSTM weights do.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with whole(path) as scratch:
        scratch.write_bytes(save(copies, metadata))


def save_victim(victim: Victim, folder: str | os.PathLike[str]) -> None:
    """config.json goes first and comes back last, so a half-written folder does not load."""
    folder, tensors = Path(folder), victim.network.state_dict()
    kind: dict[str, Any] = {"model_type": BILSTM}
    if isinstance(victim.network, Bert):
        tensors = {stored_name(name): tensor for name, tensor in tensors.items()}
        kind = {
            "model_type": "bert",
            "architectures": ["BertForSequenceClassification"],
            "hidden_act": "gelu",
        }
    for stale in ("config.json", "tokenizer.json", "added_tokens.json"):
        (folder / stale).unlink(missing_ok=True)
    save_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    victim.tokenizer.save(folder)
    labels = {
        "id2label": dict(enumerate(victim.labels)),
        "label2id": {v: n for n, v in enumerate(victim.labels)},
    }
    ours = {"onionlite": {"version": VERSION, "history": victim.history}}
    write_json(folder / "config.json", kind | asdict(victim.network.config) | labels | ours)
