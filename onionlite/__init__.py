"""Find and disarm backdoors in text classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onionlite.errors import OnionError

if TYPE_CHECKING:
    from onionlite.defense.onion import Onion
    from onionlite.defense.results import Scan, Word
    from onionlite.files.limits import Limits

__version__ = "0.1.0"
__all__ = ["Limits", "Onion", "OnionError", "Scan", "Word"]

# Imported on first use, so that `--help` needs no torch and a scan loads no audit code.
_HOMES = {
    "Limits": "files.limits",
    "Onion": "defense.onion",
    "Scan": "defense.results",
    "Word": "defense.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onionlite' has no attribute {name!r}")
    return getattr(import_module(f"onionlite.{_HOMES[name]}"), name)
