"""`evaluate`: defenses by name, measured on a classifier and its test rows."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from typing import Any

import torch

from onionlite import __version__
from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs, Source, find
from onionlite.lab.building import Built, build, described
from onionlite.lab.defenses import DEFENSES, SINGLE_TEXTS, Setup
from onionlite.lab.figures import Evaluation
from onionlite.lab.measures import AnyDefense, measure_defenses
from onionlite.lab.records import PoisonRecord
from onionlite.lab.targets import target_of
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.scoring.cache import CachedOnion, cache_file
from onionlite.scoring.onion import Onion
from onionlite.scoring.settings import Profile
from onionlite.storage.ledger import File
from onionlite.tables.labels import rows_sha256
from onionlite.text.pairs import SEPARATOR


def evaluate(
    classifier: File | Predict,
    test: Source,
    triggered: Source | None = None,
    *,
    defense: Sequence[str] | Mapping[str, AnyDefense] = ("onion",),
    target: str | int | None = None,
    trigger: Sequence[str] = (),
    trusted: Source | None = None,
    train: Source | None = None,
    unlabelled: File | Iterable[str] | None = None,
    keywords: int = 1,
    false_alarms: float = 0.02,
    lazy: bool = True,
    seed: int = 0,
    seeds: int | Sequence[int] = (),
    labels: Sequence[object] | None = None,
    one_label: str | None = None,
    truncate: bool = False,
    base: File | None = None,
    model: File = "gpt2",
    preset: str | None = None,
    precision: str | None = None,
    window: int | str | None = None,
    threshold: float | None = None,
    profile: Profile | File | None = None,
    device: str = "cpu",
    cache: File | None = None,
    no_cache: bool = False,
    progress: bool = False,
    **reading: Any,
) -> Evaluation:
    """`defense` is names from DEFENSES or `module:function`, or else a mapping of your own defenses.

    `seeds` repeats the run with each of them, or with so many from `seed` on.
    """
    seeds = _seeds(seed, seeds)
    names = [] if isinstance(defense, Mapping) else _names(defense, trusted=trusted, train=train, model=model)
    inputs, triggers = Inputs(**reading), [trigger] if isinstance(trigger, str) else trigger
    victim = load_classifier(
        classifier, labels, device=device, truncate=truncate, one_label=one_label, base=base
    )
    inputs.expect(victim.labels)
    rows = inputs.rows(test)
    single = [name for name in names if name in SINGLE_TEXTS]
    if single and any(SEPARATOR in text for text, _ in rows):
        raise OnionError(f"the defense {single[0]} is defined for single texts, and these rows are pairs")
    attacked, spans = [] if triggered is None else inputs.rows(triggered, labelled=target is None), None
    record = PoisonRecord.find(find(triggered)) if isinstance(triggered, str | os.PathLike) else None
    if attacked and target is None:
        target = record.target if record and record.rate is None else target_of(attacked, rows, victim)
    if record and not triggers and len(record.changes) == len(attacked):
        spans = [change["spans"] for change in record.changes]
    victim.columns([label for _, label in rows] + [target] * bool(attacked))  # fail before the slow part

    @once
    def scorer() -> CachedOnion:
        onion = Onion.load(
            model, preset, profile=profile, threshold=threshold, precision=precision, window=window,
            device=device, limits=inputs.limits,
        )  # fmt: skip
        return CachedOnion(onion, cache_file(cache, no_cache), progress)

    known, training = ([] if source is None else inputs.rows(source) for source in (trusted, train))
    texts, goal = [text for text, _ in attacked], None if target is None else str(target)
    spare = [] if unlabelled is None else inputs.texts(unlabelled)
    setup = Setup(
        victim, known, training, scorer, seed, keywords, false_alarms, lazy, progress, goal, spare, base
    )
    poisoned = _poisoned(inputs, train) if isinstance(train, str | os.PathLike) else []
    given = {"test": rows, "triggered": attacked, "trusted": known, "train": training}
    hashes = {
        name: rows_sha256(own)
        for name, own in (given | {"unlabelled": [(t, "") for t in spare]}).items()
        if own
    }
    facts: dict[str, Any] = {"onionlite": __version__, "torch": str(torch.__version__), "device": device}
    facts |= {"classifier": victim.source, "sha256": {"classifier": victim.sha256, **hashes}}

    def run(setup: Setup) -> Evaluation:
        built = {name: build(name, setup) for name in names}
        defenses = dict(defense) if isinstance(defense, Mapping) else {n: b.defense for n, b in built.items()}
        result = measure_defenses(
            victim,
            rows,
            texts,
            goal,
            defenses,
            triggers=triggers,
            spans=spans,
            poisoned=poisoned,
            seed=setup.seed,
        )
        effects = {
            name: described(effect, built.get(name) or Built(defenses[name]))
            for name, effect in result.defenses.items()
        }
        return replace(result, defenses=effects, record=facts | {"seed": setup.seed})

    first, *repeats = (run(replace(setup, seed=each)) for each in seeds)
    return replace(first, repeats=repeats)


def _seeds(first: int, seeds: int | Sequence[int]) -> Sequence[int]:
    if isinstance(seeds, int):
        if seeds < 1:
            raise OnionError(f"--seeds takes a number of runs above zero, or several seeds, and not {seeds}")
        return range(first, first + seeds)
    if len(set(seeds)) < len(seeds):
        raise OnionError("--seeds names a seed twice, which would repeat the very same run")
    return seeds or [first]


def _poisoned(inputs: Inputs, train: File) -> list[int]:
    """The places, among a table's labelled rows, of those that `poison` changed."""
    if not (record := PoisonRecord.find(find(train))):
        return []
    changed, rows = {change["row"] for change in record.changes}, inputs.table(train, labelled=True).strict()
    return [n for n, row in enumerate(row for row in rows if row.label) if row.number in changed]


def _names(asked: Sequence[str], **given: object) -> list[str]:
    asked = [asked] if isinstance(asked, str) else asked
    names = list(dict.fromkeys(name for name in asked if name != "none"))
    for name in (name for name in names if ":" not in name):
        if name not in DEFENSES:
            raise OnionError(
                f"unknown defense {name!r}; choose from {', '.join(DEFENSES)}, none, or module:function"
            )
        if missing := [option for option in DEFENSES[name][1] if given[option] is None]:
            raise OnionError(f"the defense {name} needs --{missing[0]}")
    return names
