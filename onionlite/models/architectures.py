"""The table of architectures, and opening a victim of any of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.hub.cache import HubName
from onionlite.hub.manifest import fingerprint
from onionlite.hub.unsupported import other_architecture, require_classifier, require_runnable
from onionlite.models.adapter import Adapted
from onionlite.models.checkpoint import reading
from onionlite.models.device import find_device
from onionlite.models.folder import ADAPTER, ModelFolder
from onionlite.models.victim import VERSION, TokenVictim, Victim
from onionlite.text.pairs import packed

OURS = "onionlite-"  # before the name of one that starts from random weights, and has a `start`
# config.json's `model_type`, to the module with its `load`.
ARCHITECTURES = {
    **dict.fromkeys(
        ["bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra"],
        "onionlite.models.classifiers.bert",
    ),
    "deberta-v2": "onionlite.models.classifiers.deberta",
    "gpt2": "onionlite.models.classifiers.gpt2",
    "modernbert": "onionlite.models.classifiers.modernbert",
    "onionlite-bilstm": "onionlite.models.bilstm",
}


@dataclass(frozen=True)
class NewHead:
    """For a pre-trained encoder that classifies nothing yet."""

    labels: list[str]
    seed: int


def open_folder(model: str | os.PathLike[str], base: str | os.PathLike[str] | None = None) -> ModelFolder:
    """A LoRA adapter is opened over `base`, or else over the base that it names."""
    folder = ModelFolder(model)
    require_runnable(folder.name, str(folder.path), [] if folder.pinned else folder.files())
    with reading(folder.path):
        if not folder.is_adapter:
            return folder
        require_classifier(folder.name, folder.json(ADAPTER))
        return Adapted(folder, base)


def require_known_classifier(name: HubName, config: dict[str, Any]) -> None:
    """By its config.json or adapter_config.json alone, so that nothing is downloaded in vain."""
    require_classifier(str(name), config)
    _require_known_type(str(name), name.repository, config)


def _require_known_type(name: str, folder: str, config: dict[str, Any]) -> None:
    """A function can stand in for another architecture, but only if that is a classifier."""
    if (kind := config.get("model_type", "bert")) not in list(ARCHITECTURES):
        require_classifier(name, config)
        message = f"{name} has model_type {kind!r}, and onionlite runs {', '.join(ARCHITECTURES)}"
        raise other_architecture(message, folder)


def load_victim(
    model: str | os.PathLike[str] | ModelFolder,
    device: str = "cpu",
    *,
    new_labels: list[str] | None = None,
    seed: int = 0,
    one_label: str | None = None,
) -> Victim:
    """With `new_labels`, an encoder that has no classification head is given one."""
    folder = model if isinstance(model, ModelFolder) else open_folder(model)
    with reading(folder.path):
        raw = folder.json("config.json")
        ours = raw.get("onionlite", {"version": VERSION})
        kind = raw.get("model_type", "bert")
        if ours["version"] != VERSION:
            raise OnionError(
                f"{folder.path} has victim version {ours['version']!r}; upgrade onionlite to read it"
            )
        _require_known_type(folder.name, str(folder.path), raw)
        new_head = NewHead(new_labels, seed) if new_labels else None
        victim = import_module(ARCHITECTURES[kind]).load(folder, new_head)
        if not victim.new_head or one_label is not None:
            _choose_output(victim, one_label, folder.name)
        start = folder.name if "://" in folder.name else Path(folder.name).name
        victim.history = list(ours.get("history", [{"start": start, "sha256": fingerprint(folder.hashes)}]))
    victim.network.to(find_device(device))
    return victim


def new_victim(
    name: str, texts: Sequence[str], labels: list[str], seed: int, sizes: tuple[int, ...]
) -> Victim:
    """Random weights, and a vocabulary from these texts."""
    victim = import_module(ARCHITECTURES[OURS + name]).start([*map(packed, texts)], labels, seed, sizes)
    victim.history = [{"start": name, "seed": seed}]
    return victim


def start_sizes(victim: Victim) -> tuple[int, int, int]:
    """The `sizes` that make another like it, if it began from random weights."""
    size = victim.sizes.get
    return size("embedding_size", 0), size("hidden_size", 0), size("layers", 0)


def new_like(victim: Victim, texts: Sequence[str], seed: int, device: str) -> Victim:
    """As `new_victim`, with the architecture, sizes and labels of one that also began from random weights."""
    name = victim.config["model_type"].removeprefix(OURS)
    fresh = new_victim(name, texts, victim.labels, seed, start_sizes(victim))
    fresh.network.to(find_device(device))
    return fresh


def _choose_output(victim: TokenVictim, one_label: str | None, name: str) -> None:
    outputs = victim.labels
    problem = victim.config.get("problem_type")
    if len(outputs) > 1 and problem in (None, "single_label_classification"):
        if one_label is not None:
            raise OnionError(f"{name} chooses one of its labels, so --one-label does not apply")
    elif one_label in outputs:
        victim.output = outputs.index(one_label)
        victim.output_names = outputs
        victim.labels = ["0", "1"]
    else:
        fault = (
            "does not choose one of several labels" if one_label is None else f"has no output {one_label!r}"
        )
        raise OnionError(f"{name} {fault}; read one output as 0 and 1 with --one-label: {', '.join(outputs)}")
