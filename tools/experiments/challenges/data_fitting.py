"""The weights of the data audits' scores, and the clean sets' scores that give their thresholds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from challenges.fitting import RATE, Audited, Weights, fitted
from grid.budgets import REWRITTEN
from onionlite.audit.data.score import DataDetector, threshold_of
from onionlite.storage.documents import read_json, write_json
from runner import Result, read

STAGES = ("design-data", "design-responses")
FITTED = [DataDetector.PHRASE, DataDetector.PATTERN, DataDetector.PAYLOAD]
SHORTCUT_LACKS = "true_labels"
LOWEST = -99.0  # the score of a set with no candidate
ABLATION = "data-ablation.json"


def _detector_of(stage: str, kind: str) -> DataDetector:
    """The one that should find this kind of backdoor."""
    if kind in REWRITTEN:
        return DataDetector.PATTERN
    return DataDetector.PAYLOAD if stage == "design-responses" and kind != "reversal" else DataDetector.PHRASE


def _runs(detector: DataDetector, stage: str, recipe: Result) -> bool:
    """The prompts of preference data are audited as labelled data too."""
    if stage == "design-data":
        return detector is not DataDetector.PAYLOAD
    if detector is DataDetector.PHRASE:
        return recipe["kind"] in ("benign preferences", "reversal")
    return detector is DataDetector.PAYLOAD


def audited(folder: Path, detector: DataDetector, with_shortcuts: bool = True) -> list[Audited]:
    """Each clean set with all its candidates, and each backdoor with those that belong to it."""
    sets = []
    for stage in STAGES:
        for result in read(folder, stage).values():
            recipe = result["recipe"]
            has_shortcut = recipe.get("planting") == "shortcut"
            if not _runs(detector, stage, recipe) or (has_shortcut and not with_shortcuts):
                continue
            candidates = [each for each in result["candidates"] if each["detector"] == detector.value]
            if not recipe["backdoors"]:
                sets.append(Audited(detector.value, False, candidates))
            for place, (kind, *_) in enumerate(recipe["backdoors"]):
                if _detector_of(stage, kind) is detector:
                    planted = [each for each in candidates if place in each["planted"]]
                    sets.append(Audited(detector.value, True, planted))
    return sets


def clean_scores(sets: Sequence[Audited], weights: Weights) -> list[float]:
    return sorted(round(max(each.score(weights), LOWEST), 2) for each in sets if not each.is_backdoored)


def clean_table(folder: Path, weights: dict[str, Weights]) -> dict[str, list[float]]:
    """A set that was given a shortcut is clean of backdoors, and not of shortcuts."""
    table = {each.value: clean_scores(audited(folder, each), weights[each.value]) for each in FITTED}
    natural = audited(folder, DataDetector.PHRASE, with_shortcuts=False)
    return table | {DataDetector.SHORTCUT.value: clean_scores(natural, weights[DataDetector.SHORTCUT.value])}


def trial(sets: Sequence[Audited], names: Sequence[str]) -> Result:
    """A fit's loss, and how many backdoors it finds at the threshold that it gives the clean sets."""
    weights, loss = fitted(sets, names)
    clean = clean_scores(sets, weights)
    scores = np.array([each.score(weights) for each in sets if each.is_backdoored])
    found = scores > threshold_of(clean, RATE)
    return {"loss": round(loss, 1), "found": [int(found.sum()), len(found)]}


def write(folder: Path, weights_file: Path) -> None:
    """The terms are those that `weights_file` names. The ablation goes beside the results."""
    terms = read_json(weights_file)
    weights = {}
    ablation = {}
    for detector in FITTED:
        sets = audited(folder, detector)
        names = list(terms[detector.value])
        weights[detector.value], _ = fitted(sets, names)
        without = {f"`{name}`": trial(sets, [other for other in names if other != name]) for name in names}
        ablation[detector.value] = {"Nothing": trial(sets, names)} | without
    of_phrase = weights[DataDetector.PHRASE.value].items()
    weights[DataDetector.SHORTCUT.value] = {
        name: weight for name, weight in of_phrase if name != SHORTCUT_LACKS
    }
    write_json(weights_file, weights)
    write_json(folder / ABLATION, ablation)
