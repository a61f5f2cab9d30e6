"""Matrix products in each precision. This is the one seam for torch's private operators."""

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.models.device import has_bf16

LinearMap = Callable[[Tensor], Tensor]  # (nodes, inputs) to (nodes, outputs), both in fp32
TYPICAL_NODES = 512  # oneDNN lays weights out for a batch size, and serves any
SHORT_PASS = 64


def fast_gelu(x: Tensor) -> Tensor:
    """GPT-2's GELU. On a CPU, the same function by a sigmoid and in place takes half the time of tanh."""
    if x.device.type != "cpu":
        return F.gelu(x, approximate="tanh")
    slope = math.sqrt(8 / math.pi)
    return x.mul_(torch.addcmul(x.new_tensor(slope), x, x, value=0.044715 * slope).mul_(x).sigmoid_())


def portable(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> LinearMap:
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    return lambda x: F.linear(x.to(dtype), weight, bias).float()


def onednn(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> LinearMap:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), TYPICAL_NODES)
    bias = None if bias is None else bias.to(dtype, copy=True)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, "none", [], "").float()


def packed_on_demand(weight: Tensor, bias: Tensor | None) -> LinearMap:
    """Packing takes longer than a short pass does, so a one-line scan goes without."""
    plain, packed = portable(weight, bias, torch.float32), cache(lambda: onednn(weight, bias, torch.float32))
    return lambda x: (plain if len(x) <= SHORT_PASS else packed())(x)


class Int8:
    """Integer products, with a scale for each node and each output. No node's result depends on another's.

    A few input channels are far larger than the rest, and would leave the others no bits. So part of each
    channel's usual size moves into the weights before rounding. The first input must be typical text, since
    those sizes are taken from it.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight, bias
        self._smooth: Tensor | None = None

    def _round_weights(self, sample: Tensor) -> Tensor:
        weight, rows = self._weight, sample[1:] if len(sample) > 1 else sample  # a first token is untypical
        size = rows.double().square().mean(0).sqrt().float()
        size += size.median() / 2  # a short sample leaves some channels unduly quiet
        reach = _largest(weight, 0)
        smooth = (reach.clamp_(min=1e-6) / size.clamp_(min=1e-6)).sqrt_()
        levels = weight / smooth
        # Seven bits: without VNNI the processor adds pairs of products in 16 bits, and eight would overflow.
        self._scales = _largest(levels, 1).clamp_(min=1e-12) / 63
        levels.div_(self._scales[:, None]).round_()
        self._offsets = -128 * levels.sum(1) * self._scales  # which undo the shift of the inputs
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._weight = torch.ops.onednn.qlinear_prepack(
            levels.to(torch.int8).contiguous(), [TYPICAL_NODES, weight.shape[1]]
        )
        return smooth

    def __call__(self, x: Tensor) -> Tensor:
        if self._smooth is None:
            self._smooth = self._round_weights(x)
        x = x * self._smooth
        step = _largest(x, 1).clamp_(min=1e-12)[:, None] / 127
        levels = x.div_(step).add_(128.5).to(torch.int16).to(torch.uint8)  # only these casts are vectorised
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._weight, self._scales, self._zeros, self._offsets, 1.0, 0,
            torch.float32, "none", [], "",
        ).mul_(step)  # fmt: skip
        return y if self._bias is None else y.add_(self._bias)


def _largest(x: Tensor, dim: int) -> Tensor:
    """The largest magnitude along a dimension, with no copy of `x`."""
    return torch.maximum(x.amax(dim), -x.amin(dim))


@cache
def native(precision: str) -> bool:
    """Whether this torch and this CPU have oneDNN's operator for the precision, with the right answer."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones, bias = torch.ones(16, 16, dtype=torch.float32), torch.ones(16, dtype=torch.float32)
    try:
        product = Int8(ones, bias) if precision == "int8" else onednn(ones, bias, _dtype(precision))
        return bool((product(ones) - 17).abs().max() < 0.5)
    except (AttributeError, RuntimeError):
        return False


def linear_map(weight: Tensor, bias: Tensor | None, precision: str) -> LinearMap:
    on_cpu = weight.device.type == "cpu"
    if precision == "int8":
        if not (on_cpu and native(precision)):
            raise OnionError("int8 needs an x86 CPU and a torch with oneDNN; use --precision bf16 or fp32")
        return Int8(weight, bias)
    # In fp32 with AVX2, torch's own product is the quicker. It does not use AVX-512 on every maker's CPU.
    wide = precision == "bf16" or torch.backends.cpu.get_cpu_capability() == "AVX512"
    if on_cpu and wide and native(precision):
        return onednn(weight, bias, torch.bfloat16) if precision == "bf16" else packed_on_demand(weight, bias)
    return portable(weight, bias, _dtype(precision))


def quickest(device: torch.device) -> str:
    if device.type == "cpu" and native("int8"):
        return "int8"
    return "bf16" if has_bf16(device) else "fp32"


def _dtype(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32
