"""The device that a model runs on, and the number formats that are quick there."""

import torch

from onionlite.errors import OnionError


def find_device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise OnionError(f"unknown device {name!r}; choose cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise OnionError(f"there is no CUDA device {name!r} on this machine; use --device cpu")
    return torch.device(kind, int(number)) if number else torch.device(kind)


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
