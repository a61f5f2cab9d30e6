"""Find and disarm backdoors in text classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onionlite.errors import OnionError

if TYPE_CHECKING:
    from onionlite.audit.report import Finding, Report
    from onionlite.audit.run import audit_data, audit_model
    from onionlite.defense.classifier import load_classifier
    from onionlite.defense.guard import Guard
    from onionlite.defense.onion import Onion
    from onionlite.defense.results import Scan, Word
    from onionlite.defense.settings import Profile
    from onionlite.files.limits import Limits

__version__ = "0.1.0"
__all__ = [
    "Finding", "Guard", "Limits", "Onion", "OnionError", "Profile", "Report", "Scan", "Word",
    "audit_data", "audit_model", "load_classifier",
]  # fmt: skip

# Imported on first use, so that `--help` needs no torch and a scan loads no audit code.
_HOMES = {
    "Finding": "audit.report",
    "Report": "audit.report",
    "audit_data": "audit.run",
    "audit_model": "audit.run",
    "load_classifier": "defense.classifier",
    "Guard": "defense.guard",
    "Profile": "defense.settings",
    "Limits": "files.limits",
    "Onion": "defense.onion",
    "Scan": "defense.results",
    "Word": "defense.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onionlite' has no attribute {name!r}")
    return getattr(import_module(f"onionlite.{_HOMES[name]}"), name)
