"""The defenses that `evaluate` knows by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onionlite.probing.classifier import Classifier
    from onionlite.scoring.cache import CachedOnion
    from onionlite.scoring.results import Defense
    from onionlite.storage.ledger import File

# Each name to the function that builds it from a `Setup`, and the options that it needs.
DEFENSES = {
    "onion": ("onionlite.lab.defenses:onion", ["model"]),
    "guard": ("onionlite.lab.defenses:guard", ["model", "trusted"]),
    "dan": ("onionlite.lab.defenses.dan:build", ["trusted"]),
    "strip": ("onionlite.lab.defenses.strip:build", ["trusted"]),
    "pso": ("onionlite.lab.defenses.search:build_swarm", ["model"]),
    "ga": ("onionlite.lab.defenses.search:build_genetic", ["model"]),
    "bki": ("onionlite.lab.defenses.bki:build", ["train"]),
    "rap": ("onionlite.lab.defenses.rap:build", ["trusted"]),
    "cube": ("onionlite.lab.defenses.cube:build", ["train"]),
    "z-defence": ("onionlite.lab.defenses.zdefence:build", ["train"]),
    "audit": ("onionlite.lab.defenses.ours:audit", ["model", "train"]),
    "repair": ("onionlite.lab.defenses.ours:repair", ["model", "trusted"]),
    "fine-tune": ("onionlite.lab.defenses.retraining:fine_tune", ["trusted"]),
    "trusted-only": ("onionlite.lab.defenses.retraining:trusted_only", ["trusted"]),
}
# The fields of a `Setup` that tune a defense, which an evaluation records.
OPTIONS = dict.fromkeys(["dan", "strip", "rap", "z-defence"], ["false_alarms"]) | {
    "guard": ["lazy"],
    "bki": ["keywords"],
}
SINGLE_TEXTS = ("strip", "pso", "ga", "bki", "rap", "z-defence")  # these take no pairs


@dataclass(frozen=True)
class Setup:
    """What a defense may be built from."""

    classifier: Classifier
    trusted: list[tuple[str, str]]
    train: list[tuple[str, str]]
    scorer: Callable[[], CachedOnion]  # loads GPT-2 on its first call
    seed: int
    keywords: int
    false_alarms: float
    lazy: bool
    progress: bool
    target: str | None = None  # the attacker's label, where it is known
    unlabelled: Sequence[str] = ()
    base: File | None = None


def onion(setup: Setup) -> Defense:
    return setup.scorer()


def guard(setup: Setup) -> Defense:
    from onionlite.guard.guard import Guard

    return Guard(
        setup.scorer(),
        setup.classifier,
        setup.trusted,
        seed=setup.seed,
        false_alarms=setup.false_alarms,
        lazy=setup.lazy,
    )
