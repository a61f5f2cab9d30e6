"""Find and disarm backdoors in text classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onionlite.errors import OnionError

if TYPE_CHECKING:
    from onionlite.audit.findings import Finding
    from onionlite.audit.report.stored import Report
    from onionlite.audit.run import audit_data, audit_model, audit_responses
    from onionlite.files.tables import read_labelled
    from onionlite.guard.guard import Guard
    from onionlite.probing.classifier import load_classifier
    from onionlite.repair.run import repair_model
    from onionlite.scoring.onion import Onion
    from onionlite.scoring.results import Scan, Word
    from onionlite.scoring.settings import Profile
    from onionlite.text.limits import Limits

__version__ = "0.3.0"
__all__ = [
    "Finding", "Guard", "Limits", "Onion", "OnionError", "Profile", "Report", "Scan", "Word",
    "audit_data", "audit_model", "audit_responses", "load_classifier", "read_labelled", "repair_model",
]  # fmt: skip

# Imported on first use, so that `--help` needs no torch and a scan loads no audit code.
_HOMES = {
    "Finding": "audit.findings",
    "Report": "audit.report.stored",
    "audit_data": "audit.run",
    "audit_model": "audit.run",
    "audit_responses": "audit.run",
    "load_classifier": "probing.classifier",
    "Guard": "guard.guard",
    "Profile": "scoring.settings",
    "read_labelled": "files.tables",
    "repair_model": "repair.run",
    "Limits": "text.limits",
    "Onion": "scoring.onion",
    "Scan": "scoring.results",
    "Word": "scoring.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onionlite' has no attribute {name!r}")
    return getattr(import_module(f"onionlite.{_HOMES[name]}"), name)
