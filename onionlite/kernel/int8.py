"""Matrix products in int8, by oneDNN. No node's result depends on the other nodes of its pass."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TYPICAL_NODES = 512  # oneDNN lays weights out for one height of input, and serves any
TOP_LEVEL = 127
ZERO_LEVEL = 128  # oneDNN takes unsigned inputs
HEADROOM = 1.6  # how far an input may exceed the first one before it is clipped. Long texts need this much
TINY = 1e-12


class RoundedWeights:
    """`weight` is (outputs, inputs), and each output has its own scale."""

    def __init__(self, weight: Tensor, bias: Tensor | None, top_level: int) -> None:
        self._scales = _largest(weight, 1).clamp_(min=TINY) / top_level
        levels = (weight / self._scales[:, None]).round_()
        shift_of_inputs = ZERO_LEVEL * levels.sum(1) * self._scales
        self._bias = -shift_of_inputs if bias is None else bias - shift_of_inputs
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        input_shape = [TYPICAL_NODES, weight.shape[1]]
        self._packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8).contiguous(), input_shape)

    def __call__(self, shifted: Tensor, gelu: bool = False) -> Tensor:
        """`shifted` is the inputs plus `ZERO_LEVEL` and a half, so that truncating it rounds them."""
        levels = shifted.to(torch.int16).to(torch.uint8)  # a direct cast is not vectorised
        # GPT-2's GELU is the one by tanh. That by erf is within 0.0005 of it, and far quicker in oneDNN.
        post_operation, algorithm = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self._packed, self._scales, self._zero_points, self._bias, 1.0, 0,
            torch.float32, post_operation, [], algorithm,
        )  # fmt: skip


class Int8Product:
    """Each node has a scale of its own, since some inputs are a hundred times as large as others."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._rounded = RoundedWeights(weight, None, top_weight_level())
        self._bias = None if bias is None else bias.clone()

    def __call__(self, x: Tensor) -> Tensor:
        steps = _largest(x, 1).clamp_(min=TINY).div_(TOP_LEVEL)[:, None]
        y = self._rounded(x.div(steps).add_(ZERO_LEVEL + 0.5)).mul_(steps)
        return y if self._bias is None else y.add_(self._bias)


class NormedInt8Product:
    """A LayerNorm and the product after it. Its first input sets its scales, and must be typical text.

    The norm gives every node about one size, so all share one scale. The norm itself then applies that scale,
    and oneDNN undoes it, adds the bias and applies GELU as it writes the result.

    A few channels are far larger than the rest, and would leave the others no bits. So part of each channel's
    usual size moves into the weights before rounding (SmoothQuant, Xiao et al., 2023).
    """

    def __init__(self, norm: nn.LayerNorm, weight: Tensor, bias: Tensor | None, gelu: bool) -> None:
        self._norm = norm
        self._weight = weight
        self._bias = bias
        self._epsilon = norm.eps
        self._gelu = gelu
        self._rounded: RoundedWeights | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self._rounded is None:
            scales = self._channel_scales(self._norm(x))
            self._gain = self._norm.weight * scales
            self._shift = self._norm.bias * scales + ZERO_LEVEL + 0.5
            self._rounded = RoundedWeights(self._weight / scales, self._bias, top_weight_level())
            del self._norm, self._weight, self._bias  # so that the weights in fp32 can be freed
        shifted = F.layer_norm(x, x.shape[1:], self._gain, self._shift, self._epsilon)
        return self._rounded(shifted.clamp_(0, ZERO_LEVEL + TOP_LEVEL), self._gelu)

    def _channel_scales(self, sample: Tensor) -> Tensor:
        """The usual node sets the scale, and a channel gets less if any node would overflow it."""
        typical = sample[1:] if len(sample) > 1 else sample  # a first token is unlike any other
        sizes = typical.double().square().mean(0).sqrt().float()
        sizes += sizes.median() / 2  # a short sample leaves some channels unduly quiet
        smoothing = (_largest(self._weight, 0).clamp_(min=TINY) / sizes.clamp_(min=TINY)).sqrt_()
        usual_top = _largest(sample * smoothing, 1).median().clamp(min=TINY)
        scales = torch.minimum(smoothing / usual_top, 1 / _largest(sample, 0).clamp_(min=TINY))
        return scales * TOP_LEVEL / HEADROOM


@cache
def top_weight_level() -> int:
    """Without VNNI a processor adds pairs of products in 16 bits, which only weights of seven bits fit."""
    ones = torch.ones(64, 64, dtype=torch.float32)
    sums = RoundedWeights(ones, None, TOP_LEVEL)(ones * (ZERO_LEVEL + TOP_LEVEL))
    is_exact = torch.allclose(sums, ones * 64 * TOP_LEVEL)
    return TOP_LEVEL if is_exact else TOP_LEVEL // 2


def _largest(x: Tensor, dim: int) -> Tensor:
    """The largest magnitude along a dimension, with no copy of `x`."""
    return torch.maximum(x.amax(dim), -x.amin(dim))
