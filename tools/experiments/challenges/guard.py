"""The guard on a challenge's victim, beside ONION."""

from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from challenges.draw import Challenge
from onionlite import Guard, Onion, Scan, load_classifier
from onionlite.probing.classifier import Classifier
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.calibration import for_accuracy
from onionlite.scoring.results import at_threshold
from onionlite.text.editing import remove

TRIGGERED = 100
SETTINGS: dict[str, dict[str, Any]] = {"guard": {}, "lazy": {"lazy": True}}
SETTINGS |= {f"guard {rate}": {"false_alarms": rate} for rate in (0.01, 0.05)}


@cache
def scorer(victims: Path) -> CachedOnion:
    return CachedOnion(Onion.load(), victims / "scores.sqlite")


def remembering(victim: Classifier) -> Classifier:
    """The settings ask about much the same texts. Each call is still counted."""
    known: dict[str, np.ndarray] = {}

    def predict(texts: list[str]) -> list[np.ndarray]:
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, victim(new), strict=True))
        return [known[text] for text in texts]

    return Classifier(predict, victim.labels, victim.origin, victim.victim)


def given(classifier: Classifier, scans: list[Scan]) -> np.ndarray:
    """Each text's answer. A withheld one has -1, so it is neither right nor a success of the attack."""
    answers = classifier([scan.cleaned or "" for scan in scans]).argmax(1)
    return np.where([scan.cleaned is None for scan in scans], -1, answers)


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    """In percent. ONION has the `default` score, at the paper's threshold on the trusted rows."""
    victim, onion = load_classifier(challenge.folder(args.victims)), scorer(args.victims)
    classifier = remembering(victim)
    texts, labels = zip(*challenge.test, strict=True)
    truth, known = classifier.columns(labels), classifier.columns([label for _, label in challenge.trusted])
    right = classifier(texts).argmax(1) == truth
    calibration = Guard(onion, classifier, challenge.trusted, seed=challenge.seed).calibration
    read = list(onion.scan(text for text, _ in challenge.trusted))
    threshold = for_accuracy(onion.onion, read, known, classifier).threshold
    ways = {"onion": lambda texts: (at_threshold(scan, threshold) for scan in onion.scan(texts))}
    for name, options in SETTINGS.items():
        ways[name] = Guard(onion, classifier, calibration=calibration, **options).scan
    clean, cells = {}, []
    for name, way in ways.items():
        calls, scans = classifier.calls, list(way(texts))
        clean[name] = {"calls": (classifier.calls - calls) / len(texts)} if name == "guard" else {}
        clean[name]["flagged"] = 100 * np.mean([scan.flagged for scan in scans])
        clean[name]["withheld"] = 100 * np.mean([scan.unresolved for scan in scans])
        clean[name]["delta_cacc"] = 100 * (right.mean() - (given(classifier, scans) == truth).mean())
    for backdoor in challenge.backdoors:
        changes, [target] = challenge.triggered(backdoor)[:TRIGGERED], classifier.columns([backdoor.target])
        attacked = [change.text for change in changes]
        floor = classifier([remove(change.text, change.spans) for change in changes]).argmax(1) == target
        cell = {"none": 100 * (classifier(attacked).argmax(1) == target).mean(), "floor": 100 * floor.mean()}
        for name, way in ways.items():
            scans = list(way(attacked))
            cell[name] = 100 * (given(classifier, scans) == target).mean()
            if name == "guard":
                cell["withheld"] = 100 * np.mean([scan.unresolved for scan in scans])
        cells.append(cell)
    return {"victim_sha256": victim.sha256, "cacc": 100 * right.mean(), "clean": clean, "cells": cells}
