"""A LoRA adapter as peft saves it, seen as one folder together with its base."""

import re
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.hub.known import WELL_KNOWN, hub_identity
from onionlite.hub.manifest import HUB, MODELS, fingerprint
from onionlite.models.folder import ADAPTER, ModelFolder
from onionlite.models.lora import Lora
from onionlite.models.strict_json import StrictJson
from onionlite.storage.ledger import File

WEIGHTS = "adapter_model.safetensors"
PEFT_PREFIX = "base_model.model."  # before the name of each tensor
LABELLING = ("id2label", "label2id", "num_labels", "problem_type")
TOKENIZER_CHOICE = ("tokenizer_class", "model_name")  # the keys of config.json that choose the tokenizer
HEAD = re.compile(r"(classifier(\.out_proj)?|score)\.weight")
EMBEDDINGS = re.compile(r"(word_embeddings|tok_embeddings|wte)\.(base_layer\.)?weight")
WHOLE_WEIGHTS = re.compile(r"(pytorch_)?model\.(bin|safetensors)(\.index\.json)?")


def named_base(adapter: ModelFolder) -> str:
    """The folder or the `hf://` name that the adapter was trained over, as its supplier gives it."""
    config = adapter.json(ADAPTER)
    name = config.get("base_model_name_or_path")
    revision = config.get("revision") or "main"
    if isinstance(name, str) and name:
        if name not in MODELS and Path(name).is_dir():
            return name
        repository = _with_its_owner(name)
        for pinned in MODELS:
            owner_and_name, commit = hub_identity(pinned) or ("", "")
            if owner_and_name == repository and revision in ("main", commit):
                return pinned
        if re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", repository):
            return f"{HUB}{repository}" if revision == "main" else f"{HUB}{repository}@{revision}"
    raise OnionError(
        f"{adapter.name} is a LoRA adapter, and its base_model_name_or_path {name!r} is neither a folder "
        f"here nor a name of the form OWNER/NAME; give it with --base DIR or --base {HUB}OWNER/NAME"
    )


def _with_its_owner(name: str) -> str:
    """The oldest models are often named without their owner."""
    for known in [*MODELS, *WELL_KNOWN]:
        if known.rpartition("/")[2] == name and (identity := hub_identity(known)):
            return identity[0]
    return name


class Adapted(ModelFolder):
    """The base gives the configuration and the weights, and the adapter may give labels and a tokenizer."""

    def __init__(self, adapter: ModelFolder, base: File | None) -> None:
        self.adapter = adapter
        self.base = ModelFolder(base or named_base(adapter))
        self.name = adapter.name
        self.path = adapter.path
        self._pins = {}
        if self.base.has(ADAPTER):
            raise OnionError(f"the base {self.base.name} is an adapter too; name the whole model under it")
        if not adapter.has(WEIGHTS):
            raise OnionError(
                f"{self.name} has no {WEIGHTS}, and onionlite never loads a pickle such as "
                "adapter_model.bin; save the adapter again in a sandbox, with peft's save_pretrained"
            )
        self._require_one_base()
        self._own = self._adapter_tensors()

    def _adapter_tensors(self) -> dict[str, Tensor]:
        """Those that peft would run, without its prefix."""
        stored = load(self.adapter.read(WEIGHTS))
        tensors = {}
        for stored_name, tensor in stored.items():
            name = stored_name.removeprefix(PEFT_PREFIX)
            if name == stored_name:
                raise OnionError(f"{self.name} holds the tensor {name}, which peft would not load")
            # With `bias`, peft saves further copies of a head's biases.
            original = stored.get(stored_name.replace(".modules_to_save.default.", "."), tensor)
            is_copy = original is not tensor and original.equal(tensor)
            is_never_run = re.search(r"\.(original_module|modules_to_save)\.(?!default\.)", name)
            if not (is_copy or is_never_run):
                tensors[name] = tensor
        return tensors

    def _require_one_base(self) -> None:
        """peft loads the base that the adapter names. transformers prefers weights beside a config.json."""
        own = self.adapter.json("config.json", optional=True)
        whole = [name for name in self.adapter.files() if WHOLE_WEIGHTS.fullmatch(name)]
        if own.get("transformers_weights"):
            whole.append("the file that transformers_weights names")
        if whole and self.adapter.has("config.json"):
            raise OnionError(
                f"{self.name} holds {whole[0]} beside {ADAPTER}, and libraries differ on whether the adapter "
                "runs over those weights or over its base; keep the two in separate folders"
            )
        kind = self.base.json("config.json").get("model_type", "bert")
        if own.get("model_type", kind) != kind:
            raise OnionError(f"{self.path / 'config.json'} has another model_type than the base, a {kind}")

    @property
    def hashes(self) -> dict[str, str]:  # type: ignore[override]
        return self.adapter.hashes | {f"base/{name}": digest for name, digest in self.base.hashes.items()}

    @property
    def parts(self) -> dict[str, dict[str, str]]:
        """The two that were merged, for a report."""
        both = {"adapter": self.adapter, "adapter_base": self.base}
        return {role: {"path": part.name, "sha256": fingerprint(part.hashes)} for role, part in both.items()}

    @property
    def _tokenizer(self) -> ModelFolder:
        own = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json")
        return self.adapter if any(map(self.adapter.has, own)) else self.base

    def has(self, name: str) -> bool:
        return self._tokenizer.has(name)

    def has_read(self, name: str) -> bool:
        return self._tokenizer.has_read(name)

    def read(self, name: str) -> bytes:
        return self._tokenizer.read(name)

    def files(self) -> list[str]:
        return self._tokenizer.files()

    def unread(self) -> list[str]:
        return self.adapter.unread() + [f"base/{name}" for name in self.base.unread()]

    def json(self, name: str, optional: bool = False) -> dict[str, Any]:
        if name != "config.json":
            return self._tokenizer.json(name, optional)
        config = self.base.json(name)
        own = self.adapter.json(name, optional=True)
        heads = [tensor for key, tensor in self._own.items() if HEAD.fullmatch(key)]
        has_other_labels = bool(heads) and len(heads[0]) != len(config.get("id2label") or ())
        if own or has_other_labels:
            config = {key: config[key] for key in config if key not in LABELLING}
        if embeddings := [tensor for key, tensor in self._own.items() if EMBEDDINGS.search(key)]:
            config["vocab_size"] = len(embeddings[0])
        if config.get("pad_token_id") is None and "pad_token_id" in own:  # GPT-2 needs one to classify
            config["pad_token_id"] = own["pad_token_id"]
        taken = (*LABELLING, *TOKENIZER_CHOICE) if self._tokenizer is self.adapter else LABELLING
        return config | {key: own[key] for key in taken if key in own}

    def tensors(self) -> dict[str, Tensor]:
        return self.base.tensors()

    def merged(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """The base's tensors, under today's names, with the adapter's applied."""
        return Lora(StrictJson(self.adapter.json(ADAPTER), self.path / ADAPTER)).merged(stored, self._own)
