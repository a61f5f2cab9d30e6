"""What peft does with adapter_config.json and an adapter's tensors, as a merge into the base's weights."""

import math
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from onionlite.models.strict_json import StrictJson

Tensors = dict[str, Tensor]
# A module, and which of its update's tensors this is.
UPDATE = re.compile(r"(.+)\.lora_(A\.weight|B\.weight|B\.bias|embedding_A|embedding_B|magnitude_vector)")
# For training or bookkeeping. peft works `fan_in_fan_out` out from the layer, whatever is stored.
INERT = """
    base_model_name_or_path revision peft_version auto_mapping inference_mode lora_dropout fan_in_fan_out bias
    megatron_core qalora_group_size eva_config runtime_config
"""
# The other ways to initialise an adapter also change the base's weights whenever it is loaded.
STARTS = (True, False, "gaussian", "eva", "orthogonal")
UNCALLED = ".rel_embeddings"  # DeBERTa reads this module's weight, and never calls it


class Lora:
    """Any feature that is not named here must be switched off."""

    def __init__(self, settings: StrictJson) -> None:
        self._settings = settings
        take = settings.take
        take("peft_type", None, ["LORA"])
        self._saved = list(self._patterns("modules_to_save", take("modules_to_save", None) or []))
        if take("task_type", None, [None, "SEQ_CLS"]):
            self._saved += ["classifier", "score"]
        self._starts_at_random = not take("init_lora_weights", True, STARTS)
        self._rank = take("r", 8)
        self._ranks = self._patterns("rank_pattern", take("rank_pattern", None) or {})
        self._alpha = take("lora_alpha", 8)
        self._alphas = self._patterns("alpha_pattern", take("alpha_pattern", None) or {})
        self._is_stabilised = bool(take("use_rslora", False))
        self._is_decomposed = bool(take("use_dora", False))
        self._has_bias = bool(take("lora_bias", False))
        self._targets = self._modules("target_modules", take("target_modules"))
        self._excluded = self._modules("exclude_modules", take("exclude_modules", None) or [])
        layers = take("layers_to_transform", None)
        self._layers = [layers] if isinstance(layers, int) else layers
        stacks = take("layers_pattern", None) or [r"[^.]*"]
        self._stacks = self._patterns("layers_pattern", [stacks] if isinstance(stacks, str) else stacks)
        take("loftq_config", None, [None, {}])
        # Even an empty object switches a feature on.
        settings.finish(INERT.split(), dict.fromkeys(settings.others(INERT.split()), (None, False)))

    def _patterns(self, key: str, patterns: Any) -> Any:
        """peft reads each of these as a regular expression."""
        try:
            for pattern in patterns:
                re.compile(pattern)
        except (re.error, TypeError) as error:
            raise self._settings.refusal(f"{key} holds no valid regular expression ({error})") from error
        return patterns

    def _modules(self, key: str, names: Any) -> str | list[str]:
        if isinstance(names, str):
            self._patterns(key, [names])
        elif not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise self._settings.refusal(f"{key} is neither a regular expression nor a list of names")
        return names

    def merged(self, base: Tensors, adapter: Tensors) -> Tensors:
        """The base's tensors, with the adapter's applied."""
        updates: dict[str, Tensors] = {}
        whole = {}
        for name, tensor in adapter.items():
            if match := UPDATE.fullmatch(name.replace("magnitude_vector.weight", "magnitude_vector")):
                update = updates.setdefault(match[1], {})
                if match[2] in update:
                    raise self._settings.refusal(f"the tensor {name} is there under two spellings")
                update[match[2]] = tensor.float()
            else:
                whole[name] = tensor
        merged = dict(base)
        for name, tensor in whole.items():
            plain = name.replace(".base_layer.", ".")
            module = plain.rpartition(".")[0]
            is_wrapped = module in updates or self._adapts(module)
            if is_wrapped != (plain != name):
                raise self._settings.refusal(f"peft would not load the tensor {name} where this file has it")
            merged[plain] = tensor
        matrices = [name.removesuffix(".weight") for name, tensor in merged.items() if tensor.dim() == 2]
        self._require_fit(updates.keys(), set(filter(self._adapts, matrices)))
        for module, update in updates.items():
            merged |= self._applied(module, update, merged)
        return merged

    def _require_fit(self, stored: Iterable[str], wanted: set[str]) -> None:
        disputed = set(stored) - wanted
        if self._starts_at_random:
            disputed |= wanted - set(stored)
        if disputed:
            raise self._settings.refusal(
                f"target_modules, modules_to_save and the stored tensors disagree about {min(disputed)}"
            )
        if uncalled := [module for module in stored if module.endswith(UNCALLED)]:
            raise self._settings.refusal(
                f"it adapts {uncalled[0]}, which counts only if the adapter is merged"
            )

    def _adapts(self, module: str) -> bool:
        is_saved_whole = any(re.match(rf"(^|.*\.){name}($|\..*)", module) for name in self._saved)
        if is_saved_whole or _matches(self._excluded, module) or not _matches(self._targets, module):
            return False
        if not self._layers or isinstance(self._targets, str) or module in self._targets:
            return True
        for stack in self._stacks:
            if match := re.match(rf"(?:^|.*?\.){stack}\.(?P<layer>\d+)\.", module):
                return int(match["layer"]) in self._layers
        return False

    def _applied(self, module: str, update: Tensors, tensors: Tensors) -> Tensors:
        is_table = "embedding_A" in update
        halves = ["embedding_A", "embedding_B"] if is_table else ["A.weight", "B.weight"]
        extras = {"magnitude_vector": self._is_decomposed, "B.bias": self._has_bias}
        expected = {*halves, *(name for name, is_on in extras.items() if is_on)}
        rank = _for_module(self._ranks, module, self._rank)
        if update.keys() != expected or len(update[halves[0]]) != rank:
            raise self._settings.refusal(f"r, use_dora or lora_bias does not fit the tensors of {module}")
        if is_table and any(extras.values()):
            raise self._settings.refusal(
                f"onionlite runs use_dora and lora_bias on no embedding, as {module} is"
            )
        down, up = (update[half] for half in halves)
        alpha = _for_module(self._alphas, module, self._alpha)
        scale = alpha / (math.sqrt(rank) if self._is_stabilised else rank)
        is_transposed = is_table or re.search(r"\.c_(attn|proj|fc)$", module)  # these are stored as (in, out)
        weight = tensors[f"{module}.weight"].float()
        weight = (weight.T if is_transposed else weight) + scale * up @ down
        if self._is_decomposed:
            weight = update["magnitude_vector"].view(-1, 1) * torch.nn.functional.normalize(weight)
        changed = {f"{module}.weight": (weight.T if is_transposed else weight).contiguous()}
        if self._has_bias:
            changed[f"{module}.bias"] = tensors[f"{module}.bias"] + scale * update["B.bias"]
        return changed


def _for_module(patterns: dict[str, Any], module: str, usual: Any) -> Any:
    return next((value for key, value in patterns.items() if re.match(rf"(.*\.)?({key})$", module)), usual)


def _matches(names: str | list[str], module: str) -> bool:
    if isinstance(names, str):
        return bool(re.fullmatch(names, module))
    return any(f".{module}".endswith(f".{name}") for name in names)
