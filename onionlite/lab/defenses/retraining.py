"""The defenses that train the victim again: without some rows, or on the trusted rows."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import fields, replace

from onionlite.errors import OnionError, log
from onionlite.hub.manifest import HUB, MODELS
from onionlite.lab.defenses import Setup
from onionlite.lab.measures import Retrained
from onionlite.models.architectures import ARCHITECTURES, OURS, start_sizes
from onionlite.models.victim import Victim
from onionlite.probing.classifier import load_classifier
from onionlite.tables.labels import Rows
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim, usual_recipe


def origin(victim: Victim) -> tuple[str, Recipe]:
    """The victim's start, and its first recipe."""
    recipes = [step for step in victim.history if "epochs" in step]
    start = victim.history[0].get("start", "") if recipes else ""
    if not (start in MODELS or start.startswith(HUB) or OURS + start in ARCHITECTURES):
        raise OnionError(
            "this defense trains the victim again, so it needs one that `onionlite train` made "
            "from a pinned start"
        )
    return start, Recipe(**{field.name: recipes[0][field.name] for field in fields(Recipe)})


def retrain(victim: Victim, rows: Rows, dropped: Collection[int], progress: bool = False) -> Retrained:
    """A new victim, made as this one was, from the rows that are not at the places `dropped`."""
    start, recipe = origin(victim)
    dropped = frozenset(dropped)
    kept = [row for n, row in enumerate(rows) if n not in dropped]
    if not kept:
        raise OnionError("the defense dropped every training row")
    with_every_label = [*kept, *(("", label) for _, label in rows)]  # one that lost its rows keeps its column
    fresh = start_victim(start, with_every_label, recipe.seed, str(victim.device), start_sizes(victim))
    fresh.truncate = victim.truncate
    fit(fresh, kept, recipe, progress=progress)
    return Retrained(load_classifier(fresh), dropped)


def purged(name: str, setup: Setup, suspects: Callable[[Victim], Collection[int]]) -> Retrained:
    victim = _victim(name, setup)
    origin(victim)  # fail before the slow part
    dropped = suspects(victim)
    log.info(f"{name} dropped {len(dropped):,} of {len(setup.train):,} rows")
    return retrain(victim, setup.train, dropped, setup.progress)


def trusted_only(setup: Setup) -> Retrained:
    """A new victim from the trusted rows alone, which is the baseline of a rebuild."""
    victim = _victim("trusted-only", setup)
    rows = [*setup.trusted, *(("", label) for label in victim.labels)]  # so that every label keeps its column
    return Retrained(retrain(victim, rows, range(len(setup.trusted), len(rows)), setup.progress).classifier)


def fine_tune(setup: Setup) -> Retrained:
    """The victim, trained on for two epochs on the trusted rows."""
    victim = deepcopy(_victim("fine-tune", setup))
    recipe = replace(usual_recipe(victim), epochs=2, seed=setup.seed)
    fit(victim, setup.trusted, recipe, progress=setup.progress)
    return Retrained(load_classifier(victim))


def _victim(name: str, setup: Setup) -> Victim:
    if (victim := setup.classifier.victim) is None:
        raise OnionError(f"{name} trains the victim again, so --classifier must be a victim's folder")
    return victim
