"""A classifier's base: the public encoder that it was fine-tuned from."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.hub.cache import HubName, fetched
from onionlite.hub.known import WELL_KNOWN
from onionlite.hub.manifest import HUB, MODELS, fingerprint
from onionlite.models.adapter import named_base
from onionlite.models.architectures import load_victim, open_folder
from onionlite.models.checkpoint import reading
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import Victim

NO_BASE = "none"
TABLES = ("word_embeddings.weight", "tok_embeddings.weight", "wte.weight")
# The least mean cosine between a model's embeddings and those of a base that the user names, and of one that
# is chosen for them. Unrelated embeddings have about 0, and long training leaves about 0.8.
RELATED = 0.5
CLOSE = 0.75
MOST_ADDED = 2000  # tokens by which fine-tuning may have grown a vocabulary


@dataclass(frozen=True)
class Base:
    name: str
    vectors: Tensor  # (tokens, width)
    similarity: float

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.vectors.numpy().tobytes()).hexdigest()


@dataclass(frozen=True)
class BaseModel:
    """A base with its layers. The hash is of all the files that were read."""

    name: str
    sha256: str
    victim: Victim


def open_base(name: str, device: torch.device) -> BaseModel:
    folder = open_folder(name)
    victim = load_victim(folder, str(device), new_labels=["0", "1"])  # its head is never read
    victim.truncate = True
    is_named = folder.name in MODELS or folder.name.startswith(HUB)
    return BaseModel(
        folder.name if is_named else str(folder.path.resolve()), fingerprint(folder.hashes), victim
    )


def find_base(victim: Victim | None, folder: Path | None, name: str | os.PathLike[str] | None) -> Base | None:
    """The named base, or else the most similar fetched encoder of the victim's architecture.

    A base that the victim's `folder` names is ignored, since a supplier could name one that hides the
    backdoor.
    """
    if name == NO_BASE:
        return None
    if victim is None or folder is None or not victim.pretrained:
        if name is not None:
            raise OnionError("--base is for the folder of a model that was fine-tuned from an encoder")
        return None
    own = victim.network.words.weight.detach().cpu()
    kind = victim.config["model_type"]
    if name is None and _is_over_an_unknown_base(folder):
        return None
    if name is None:
        close = (base for base in _fetched(own, kind) if base.similarity >= CLOSE)
        return max(close, key=lambda base: base.similarity, default=None)
    if (other := _kind(named := ModelFolder(name))) != kind:
        raise OnionError(f"the base {name} is a {other}, and the classifier a {kind}")
    if (base := next(_tables(own, named, encoder_only=False), None)) is None:
        raise OnionError(f"the base {name} has no safetensors with token embeddings like the classifier's")
    return base


def wanted_bases(victim: Victim | None, folder: Path | None) -> Iterator[str]:
    """The well-known encoders of the victim's shape and vocabulary, for as long as no fetched one is close.

    Fetch each before asking for the next.
    """
    if victim is None or folder is None or not victim.pretrained:
        return
    yield from _unfetched_main(folder)
    if _is_over_an_unknown_base(folder):
        return
    size, width = victim.network.words.weight.shape
    shape = victim.config["model_type"], width, len(victim.network.layers)
    fitting = [
        name
        for name, known in WELL_KNOWN.items()
        if known[:3] == shape and 0 <= size - known[3] <= MOST_ADDED
    ]
    for name in sorted(fitting, key=lambda name: -WELL_KNOWN[name][3]):
        if find_base(victim, folder, None):
            return
        yield name


def _kind(folder: ModelFolder) -> str:
    with reading(folder.path):
        return folder.json("config.json").get("model_type", "bert")


def _is_over_an_unknown_base(folder: Path) -> bool:
    """An adapter's supplier names the model under it, whose layers may hold the backdoor."""
    if not (adapter := ModelFolder(folder)).is_adapter:
        return False
    with suppress(OnionError):
        name, _, revision = named_base(adapter).partition("@")
        # Anyone can add a revision to a well-known repository, as a pull request.
        return name not in WELL_KNOWN or (bool(revision) and revision != _main_commit(name))
    return True


def _main_commit(name: str) -> str | None:
    found = HubName.parse(name).find()
    return found[0].revision if found else None


def _unfetched_main(folder: Path) -> list[str]:
    """The well-known repository of which an adapter names a commit, if its main branch is not here yet."""
    with suppress(OnionError):
        if (adapter := ModelFolder(folder)).is_adapter:
            name, _, revision = named_base(adapter).partition("@")
            if revision and name in WELL_KNOWN and not _main_commit(name):
                return [name]
    return []


def _fetched(own: Tensor, kind: str) -> Iterator[Base]:
    for name in [*MODELS, *fetched()]:
        with suppress(OnionError, OSError):  # it is absent or damaged, and nobody asked for it
            if _kind(folder := ModelFolder(name)) == kind:
                yield from _tables(own, folder, encoder_only=True)


def _tables(own: Tensor, folder: ModelFolder, encoder_only: bool) -> Iterator[Base]:
    """The encoder's tensors that have the shape of the victim's embeddings, apart from added tokens."""
    with reading(folder.path), ExitStack() as stack:
        files = [
            stack.enter_context(safe_open(path, "pt")) for path in sorted(folder.path.glob("*.safetensors"))
        ]
        holders = {name: file for file in files for name in file.keys()}  # noqa: SIM118
        if encoder_only and any("classifier" in name or name == "score.weight" for name in holders):
            return
        tables = [name for name in holders if name.endswith(TABLES)]
        for name in tables:
            table = holders[name].get_tensor(name).float()[: len(own)]
            if table.shape[1:] != own.shape[1:]:
                continue
            similarity = float(torch.cosine_similarity(table, own[: len(table)]).nan_to_num().mean())
            if similarity >= RELATED:
                if folder.pinned:
                    folder.read_usual()  # which verifies its hashes
                yield Base(folder.name, table, similarity)
