"""The matrix product for each precision and device.

Only this file and int8.py call torch's private operators.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onionlite.errors import OnionError
from onionlite.kernel.int8 import TYPICAL_NODES, Int8Product, NormedInt8Product
from onionlite.models.device import has_bf16

LinearMap = Callable[[Tensor], Tensor]  # (nodes, inputs) to (nodes, outputs), both in fp32
SHORT_PASS = 64  # nodes


def linear_map(weight: Tensor, bias: Tensor | None, precision: str) -> LinearMap:
    if precision == "int8":
        _require_int8(weight.device)
        return Int8Product(weight, bias)
    return _float_map(weight, bias, precision, gelu=False)


def normed_map(
    norm: nn.LayerNorm, weight: Tensor, bias: Tensor | None, precision: str, gelu: bool = False
) -> LinearMap:
    """The norm, then the product, and then GELU if it is asked for."""
    if precision == "int8":
        _require_int8(weight.device)
        return NormedInt8Product(norm, weight, bias, gelu)
    product = _float_map(weight, bias, precision, gelu)
    return lambda x: product(norm(x))


def quickest(device: torch.device) -> str:
    if device.type == "cpu" and native("int8"):
        return "int8"
    return "bf16" if has_bf16(device) else "fp32"


@cache
def native(precision: str) -> bool:
    """Whether this torch and this CPU have oneDNN's operator for the precision, with the right answer."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones = torch.ones(16, 16, dtype=torch.float32)
    bias = torch.ones(16, dtype=torch.float32)
    try:
        product = Int8Product(ones, bias) if precision == "int8" else _onednn(ones, bias, _dtype(precision))
        return bool((product(ones) - 17).abs().max() < 0.5)
    except (AttributeError, RuntimeError):
        return False


def _require_int8(device: torch.device) -> None:
    if not (device.type == "cpu" and native("int8")):
        raise OnionError("int8 needs an x86 CPU and a torch with oneDNN; use --precision bf16 or fp32")


def _float_map(weight: Tensor, bias: Tensor | None, precision: str, gelu: bool) -> LinearMap:
    # In fp32 with AVX2, torch's own product is the quicker. It does not use AVX-512 on every maker's CPU.
    onednn_is_quicker = precision == "bf16" or torch.backends.cpu.get_cpu_capability() == "AVX512"
    if not (weight.device.type == "cpu" and onednn_is_quicker and native(precision)):
        return _portable(weight, bias, _dtype(precision), gelu)
    if precision == "bf16":
        return _onednn(weight, bias, torch.bfloat16, gelu)
    # Packing the weights takes longer than a short pass does, so a one-line scan goes without.
    unpacked = _portable(weight, bias, torch.float32, gelu)
    packed = cache(lambda: _onednn(weight, bias, torch.float32, gelu))
    return lambda x: unpacked(x) if len(x) <= SHORT_PASS else packed()(x)


def _portable(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: bool) -> LinearMap:
    weight = weight.to(dtype)
    bias = None if bias is None else bias.to(dtype)

    def product(x: Tensor) -> Tensor:
        y = F.linear(x.to(dtype), weight, bias).float()
        return _gelu(y) if gelu else y

    return product


def _onednn(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: bool = False) -> LinearMap:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), TYPICAL_NODES)
    bias = None if bias is None else bias.to(dtype, copy=True)
    post_operation, algorithm = ("gelu", "tanh") if gelu else ("none", "")

    def product(x: Tensor) -> Tensor:
        y = torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, post_operation, [], algorithm)
        return y.float()

    return product


def _gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU. On a CPU, the same function by a sigmoid and in place takes half the time of tanh."""
    if x.device.type != "cpu":
        return F.gelu(x, approximate="tanh")
    slope = math.sqrt(8 / math.pi)
    gates = torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_()
    return x.mul_(gates)


def _dtype(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32
