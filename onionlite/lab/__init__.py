"""Attacks, baseline defenses and evaluation. Each function here does what the command of its name does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onionlite.lab.calibrating import calibrate
    from onionlite.lab.defenses import DEFENSES
    from onionlite.lab.evaluation import evaluate
    from onionlite.lab.figures import Evaluation
    from onionlite.lab.poisoning import poison
    from onionlite.lab.victims import train

__all__ = ["DEFENSES", "Evaluation", "calibrate", "evaluate", "poison", "train"]
_HOMES = dict(
    zip(__all__, ["defenses", "figures", "calibrating", "evaluation", "poisoning", "victims"], strict=True)
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'onionlite.lab' has no attribute {name!r}")
    return getattr(import_module(f"onionlite.lab.{_HOMES[name]}"), name)
