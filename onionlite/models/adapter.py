"""A LoRA adapter as peft saves it, seen as one folder together with its base."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.hub.known import PINNED_AS, WELL_KNOWN
from onionlite.hub.manifest import HUB, MODELS, fingerprint
from onionlite.models.folder import ADAPTER, ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.storage.outputs import File

WEIGHTS = "adapter_model.safetensors"
PEFT_PREFIX = "base_model.model."  # before the name of each tensor
LORA = re.compile(
    r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?"
)
LABELLING = ("id2label", "label2id", "num_labels", "problem_type")
# For training or bookkeeping. peft works `fan_in_fan_out` out from the layer, whatever is stored.
INERT = """
    base_model_name_or_path revision peft_version auto_mapping inference_mode lora_dropout fan_in_fan_out bias
    megatron_core qalora_group_size eva_config runtime_config
"""
# The other ways to initialise an adapter also change the base's weights whenever it is loaded.
STARTS = (True, False, "gaussian", "eva", "orthogonal")


def named_base(adapter: ModelFolder) -> str:
    """The folder or the `hf://` name that the adapter was trained over, as its supplier gives it."""
    config = adapter.json(ADAPTER)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    if isinstance(name, str) and name:
        if name in MODELS or Path(name).is_dir():
            return name
        # The oldest models are often named without their owner.
        full = next(
            (known for known in WELL_KNOWN if known.rpartition("/")[2] == name and known.startswith(HUB)),
            f"{HUB}{name}",
        )
        if re.fullmatch(rf"{HUB}[\w-][\w.-]*/[\w.-]+", full):
            return f"{full}@{revision}" if revision else PINNED_AS.get(full, full)
    raise OnionError(
        f"{adapter.name} is a LoRA adapter, and its base {name!r} is neither a folder here nor a name of the "
        f"form OWNER/NAME; give it with --base DIR or --base {HUB}OWNER/NAME"
    )


class Adapted(ModelFolder):
    """The base gives the configuration and the weights, and the adapter may give labels and a tokenizer."""

    def __init__(self, adapter: ModelFolder, base: File | None) -> None:
        self.adapter, self.base = adapter, ModelFolder(base or named_base(adapter))
        self.name, self.path, self._pins = adapter.name, adapter.path, {}
        if self.base.has(ADAPTER):
            raise OnionError(f"the base {self.base.name} is an adapter too; name the whole model under it")
        if not adapter.has(WEIGHTS):
            raise OnionError(
                f"{self.name} has no {WEIGHTS}, and onionlite never loads a pickle such as "
                "adapter_model.bin; save the adapter again in a sandbox, with peft's save_pretrained"
            )
        self._own: dict[str, Tensor] = {}
        tensors = load(adapter.read(WEIGHTS))
        for stored, tensor in tensors.items():
            if (name := stored.removeprefix("base_model.model.")) == stored:
                raise OnionError(f"{self.name} holds the tensor {name}, which peft would not load")
            # With `bias`, peft saves further copies of a head's biases.
            twin = (
                tensors.get(stored.replace(".modules_to_save.default.", ".")) if ".default." in name else None
            )
            unrun = re.search(r"\.(original_module|modules_to_save)\.(?!default\.)", name)
            if not (unrun or (twin is not None and twin is not tensor and twin.equal(tensor))):
                self._own[name] = tensor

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
        config, own = self.base.json(name), self.adapter.json(name, optional=True)
        heads = [
            t for key, t in self._own.items() if re.fullmatch(r"(classifier(\.out_proj)?|score)\.weight", key)
        ]
        if own or (heads and len(heads[0]) != len(config.get("id2label") or ())):
            config = {key: config[key] for key in config if key not in LABELLING}
        tables = [
            t
            for key, t in self._own.items()
            if re.search(r"(word_embeddings|tok_embeddings|wte)\.(base_layer\.)?weight", key)
        ]
        config |= {"vocab_size": len(tables[0])} if tables else {}
        return config | {key: own[key] for key in (*LABELLING, "pad_token_id") if key in own}

    def tensors(self) -> dict[str, Tensor]:
        return self.base.tensors()

    def merged(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """The base's tensors, under today's names, with the adapter's applied."""
        settings = StrictJson(self.adapter.json(ADAPTER), self.path / ADAPTER)
        lora, parts, stored = Lora(settings), dict[str, dict[str, Tensor]](), dict(stored)
        for name, tensor in self._own.items():
            if match := LORA.fullmatch(name):
                parts.setdefault(match[1], {})[match[2]] = tensor.float()
        for name, tensor in (item for item in self._own.items() if not LORA.fullmatch(item[0])):
            module = (plain := name.replace(".base_layer.", ".")).rpartition(".")[0]
            if (module in parts or (lora.targets(module) and not lora.saves(module))) != (plain != name):
                raise settings.refusal(f"peft would not load the tensor {name} where this file has it")
            stored[plain] = tensor
        layers = [name.removesuffix(".weight") for name, tensor in stored.items() if tensor.dim() == 2]
        wanted = {module for module in layers if lora.targets(module) and not lora.saves(module)}
        if odd := (parts.keys() - wanted) | (wanted - parts.keys() if lora.starts_at_random else set()):
            raise settings.refusal(f"target_modules and the stored tensors disagree about {min(odd)}")
        for module, own in parts.items():
            stored |= lora.applied(module, own, stored)
        return stored


class Lora:
    """adapter_config.json. Any feature that is not named here must be switched off."""

    def __init__(self, settings: StrictJson) -> None:
        take, self._settings = settings.take, settings
        take("peft_type", None, ["LORA"])
        classifies = take("task_type", None, [None, "SEQ_CLS"])
        self._saved = [*(take("modules_to_save", None) or []), *["classifier", "score"] * bool(classifies)]
        self.starts_at_random = not take("init_lora_weights", True, STARTS)
        self._rank, self._ranks = take("r", 8), take("rank_pattern", None) or {}
        self._alpha, self._alphas = take("lora_alpha", 8), take("alpha_pattern", None) or {}
        self._stabilised, self._decomposed = take("use_rslora", False), take("use_dora", False)
        self._biased = take("lora_bias", False)
        self._targets, self._excluded = take("target_modules"), take("exclude_modules", None) or []
        layers, patterns = take("layers_to_transform", None), take("layers_pattern", None) or [r"[^.]*"]
        self._layers = [layers] if isinstance(layers, int) else layers
        self._patterns = [patterns] if isinstance(patterns, str) else patterns
        settings.finish(INERT.split(), dict.fromkeys(settings.others(INERT.split()), (None, False, {}, [])))

    def saves(self, module: str) -> bool:
        """Whether the adapter holds a whole copy of the module, or of one around it."""
        return any(re.search(rf"(^|\.){re.escape(name)}($|\.)", module) for name in self._saved)

    def targets(self, module: str) -> bool:
        if _matches(self._excluded, module) or not _matches(self._targets, module):
            return False
        if not self._layers or isinstance(self._targets, str) or module in self._targets:
            return True
        found = filter(None, (re.match(rf".*\.{pattern}\.(\d+)\.", module) for pattern in self._patterns))
        return next((int(match[1]) in self._layers for match in found), False)

    def applied(self, module: str, own: dict[str, Tensor], stored: dict[str, Tensor]) -> dict[str, Tensor]:
        is_table = "embedding_A" in own
        down, up = (own.pop(f"embedding_{half}" if is_table else f"{half}.weight") for half in "AB")
        rank, alpha = (
            next((value for key, value in special.items() if re.match(rf"(.*\.)?({key})$", module)), usual)
            for special, usual in ((self._ranks, self._rank), (self._alphas, self._alpha))
        )
        extras = {"magnitude_vector": self._decomposed, "B.bias": self._biased}
        if len(down) != rank or own.keys() != {name for name in extras if extras[name]} or (own and is_table):
            raise self._settings.refusal(f"r, use_dora or lora_bias does not fit the tensors of {module}")
        scale = alpha / (math.sqrt(rank) if self._stabilised else rank)
        turned = is_table or re.search(r"\.c_(attn|proj|fc)$", module)  # these are stored as (in, out)
        weight = stored[f"{module}.weight"].float()
        weight = (weight.T if turned else weight) + scale * up @ down
        if self._decomposed:
            weight = own["magnitude_vector"].view(-1, 1) * torch.nn.functional.normalize(weight)
        bias = {f"{module}.bias": stored[f"{module}.bias"] + scale * own["B.bias"]} if self._biased else {}
        return bias | {f"{module}.weight": (weight.T if turned else weight).contiguous()}


def _matches(names: str | list[str], module: str) -> bool:
    if isinstance(names, str):
        return bool(re.fullmatch(names, module))
    return any(f".{module}".endswith(f".{name}") for name in names)
