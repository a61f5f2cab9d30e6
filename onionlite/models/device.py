"""The device that a model runs on, and the number formats that are quick there."""

import platform

import torch

from onionlite import __version__
from onionlite.errors import OnionError


def find_device(name: str) -> torch.device:
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise OnionError(f"unknown device {name!r}; choose cpu, cuda or cuda:N")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise OnionError(f"there is no CUDA device {name!r} on this machine; use --device cpu")
    device = torch.device(kind, int(number)) if number else torch.device(kind)
    if kind == "cuda":
        try:  # the count comes from the driver's list, which says nothing of whether a kernel will run
            torch.ones(1, device=device).add_(1).item()
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            cause = str(error).partition("\n")[0]
            raise OnionError(f"the CUDA device {name!r} cannot start ({cause}); use --device cpu") from error
    return device


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bf16. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if platform.machine().lower() in ("aarch64", "arm64"):  # there, oneDNN answers for the hardware alone
        return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


def software_versions() -> dict[str, str]:
    """What a stored result records of the software that made it."""
    return {"onionlite": __version__, "torch": str(torch.__version__), "python": platform.python_version()}
