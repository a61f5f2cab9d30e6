"""A defense built by its name, and the record of how it was set up."""

import math
import time
from dataclasses import asdict, dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from onionlite.files.functions import import_function
from onionlite.guard.guard import Guard
from onionlite.lab.defenses import DEFENSES, OPTIONS, Setup
from onionlite.lab.figures import Effect
from onionlite.lab.measures import AnyDefense, cache_hits
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.onion import Onion


@dataclass(frozen=True)
class Built:
    defense: AnyDefense
    seconds: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    cached: bool = False


def build(name: str, setup: Setup) -> Built:
    if name not in DEFENSES:
        function, digest = import_function(name)
        return Built(function, options={"sha256": digest})
    builder, needs = DEFENSES[name]
    options = {option: getattr(setup, option) for option in OPTIONS.get(name, ())}
    hits_before = 0
    if "model" in needs:  # loading GPT-2 is no part of any one defense's cost
        options["model_sha256"] = setup.scorer().settings.model_sha256
        hits_before = setup.scorer().hits
    start = time.perf_counter()
    defense = resolve_name(builder)(setup)
    return Built(defense, time.perf_counter() - start, options, cache_hits(defense) > hits_before)


def described(effect: Effect, built: Built) -> Effect:
    """With the defense's settings, and the rest of its cost."""
    defense = built.defense
    settings = dict(built.options)
    scorer = getattr(defense, "onion", None) if not isinstance(defense, Onion | CachedOnion) else defense
    if isinstance(scorer, Onion | CachedOnion):
        settings |= asdict(scorer.settings)
    if isinstance(defense, Guard):
        settings |= {"false_alarms": defense.false_alarms, "signals": defense.signals}
    threshold = getattr(defense, "threshold", None)
    if isinstance(threshold, float):
        # JSON has no infinity.
        settings["threshold"] = threshold if math.isfinite(threshold) else str(threshold)
    if cost := effect.cost:
        cost = replace(cost, seconds_to_prepare=built.seconds, cached=cost.cached or built.cached)
    return replace(effect, settings=settings, cost=cost)
