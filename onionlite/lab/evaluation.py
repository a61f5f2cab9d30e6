"""`evaluate`: defenses by name, measured on a classifier and its test rows."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from typing import Any

from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs, Source, find
from onionlite.lab.building import Built, build, described
from onionlite.lab.defenses import DEFENSES, SINGLE_TEXTS, Setup
from onionlite.lab.figures import Evaluation
from onionlite.lab.measures import AnyDefense, measure_defenses
from onionlite.lab.records import PoisonRecord
from onionlite.lab.targets import target_of
from onionlite.models.device import software_versions
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.scoring.cache import CachedOnion, cache_file
from onionlite.scoring.onion import Onion
from onionlite.scoring.settings import Profile
from onionlite.storage.ledger import File
from onionlite.tables.labels import Rows, rows_sha256
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import as_list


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
    inputs = Inputs(**reading)
    victim = load_classifier(
        classifier, labels, device=device, truncate=truncate, one_label=one_label, base=base
    )
    inputs.expect(victim.labels)
    test_rows = inputs.rows(test)
    for_single_texts = [name for name in names if name in SINGLE_TEXTS]
    if for_single_texts and any(SEPARATOR in text for text, _ in test_rows):
        raise OnionError(
            f"the defense {for_single_texts[0]} is defined for single texts, and these rows are pairs"
        )

    triggers = as_list(trigger)
    triggered_rows = [] if triggered is None else inputs.rows(triggered, labelled=target is None)
    record = PoisonRecord.find(find(triggered)) if isinstance(triggered, str | os.PathLike) else None
    if triggered_rows and target is None:
        target = (
            record.target if record and record.is_test_set else target_of(triggered_rows, test_rows, victim)
        )
    spans = None
    if record and not triggers and len(record.changes) == len(triggered_rows):
        spans = [change["spans"] for change in record.changes]
    # An unknown label fails here, before the slow part.
    victim.columns([label for _, label in test_rows])
    if triggered_rows:
        victim.columns([target])

    @once
    def scorer() -> CachedOnion:
        onion = Onion.load(
            model,
            preset,
            profile=profile,
            threshold=threshold,
            precision=precision,
            window=window,
            device=device,
            limits=inputs.limits,
        )
        return CachedOnion(onion, cache_file(cache, no_cache), progress)

    setup = Setup(
        classifier=victim,
        trusted=[] if trusted is None else inputs.rows(trusted),
        train=[] if train is None else inputs.rows(train),
        scorer=scorer,
        seed=seed,
        keywords=keywords,
        false_alarms=false_alarms,
        lazy=lazy,
        progress=progress,
        target=None if target is None else str(target),
        unlabelled=[] if unlabelled is None else inputs.texts(unlabelled),
        base=base,
    )
    poisoned = _poisoned(inputs, train) if isinstance(train, str | os.PathLike) else []
    facts = software_versions() | {"device": device, "classifier": victim.source}
    hashes = _hashes(setup, test_rows, triggered_rows)

    def run(seed: int) -> Evaluation:
        if isinstance(defense, Mapping):
            built = {name: Built(each) for name, each in defense.items()}
        else:
            built = {name: build(name, replace(setup, seed=seed)) for name in names}
        result = measure_defenses(
            victim,
            test_rows,
            [text for text, _ in triggered_rows],
            setup.target,
            {name: each.defense for name, each in built.items()},
            triggers=triggers,
            spans=spans,
            poisoned=poisoned,
            seed=seed,
        )
        effects = {name: described(effect, built[name]) for name, effect in result.defenses.items()}
        return replace(result, defenses=effects, record={**facts, "sha256": hashes, "seed": seed})

    first, *repeats = map(run, seeds)
    return replace(first, repeats=repeats)


def _hashes(setup: Setup, test: Rows, triggered: Rows) -> dict[str, str | None]:
    inputs = {
        "test": test,
        "triggered": triggered,
        "trusted": setup.trusted,
        "train": setup.train,
        "unlabelled": [(text, "") for text in setup.unlabelled],
    }
    of_rows = {name: rows_sha256(rows) for name, rows in inputs.items() if rows}
    return {"classifier": setup.classifier.sha256, **of_rows}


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
    record = PoisonRecord.find(find(train))
    if record is None:
        return []
    changed = {change["row"] for change in record.changes}
    labelled = [row for row in inputs.table(train, labelled=True).strict() if row.label]
    return [place for place, row in enumerate(labelled) if row.number in changed]


def _names(asked: Sequence[str], **given: object) -> list[str]:
    names = [name for name in dict.fromkeys(as_list(asked)) if name != "none"]
    for name in names:
        if ":" in name:  # a user's own function
            continue
        if name not in DEFENSES:
            raise OnionError(
                f"unknown defense {name!r}; choose from {', '.join(DEFENSES)}, none, or module:function"
            )
        if missing := [option for option in DEFENSES[name][1] if given[option] is None]:
            raise OnionError(f"the defense {name} needs --{missing[0]}")
    return names
