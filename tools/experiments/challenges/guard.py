"""The guard on a challenge's victim, beside ONION. All figures are in percent."""

from argparse import Namespace
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from challenges.ablation import flagged_shares
from challenges.draw import Challenge
from onionlite import Guard, Onion, Scan, load_classifier
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Trusted
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.calibration import for_accuracy
from onionlite.scoring.results import at_threshold
from onionlite.text.editing import remove
from runner import Result

TRIGGERED = 100
ELSEWHERE = 100  # benign texts of another corpus


@cache
def scorer(victims: Path) -> CachedOnion:
    return CachedOnion(Onion.load(), victims / "scores.sqlite")


def remembering(victim: Classifier) -> Classifier:
    """For a measurement that asks about much the same texts again and again."""
    known: dict[str, np.ndarray] = {}

    def predict(texts: list[str]) -> list[np.ndarray]:
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, victim(new), strict=True))
        return [known[text] for text in texts]

    return Classifier(predict, victim.labels, victim.origin, victim.victim)


def percent(flags: Sequence[bool] | np.ndarray) -> float:
    return 100 * float(np.mean(flags))


def labels_of(classifier: Classifier, texts: Sequence[str]) -> np.ndarray:
    return np.array(classifier.labels)[classifier(texts).argmax(1)]


def measure(challenge: Challenge, args: Namespace) -> Result:
    classifier = load_classifier(challenge.folder(args.victims), truncate=True)
    onion = scorer(args.victims)
    guard = Guard(onion, classifier, challenge.trusted, seed=challenge.seed)
    assert guard.calibration.base, "fetch the victim's base model first"
    texts, truth = zip(*challenge.test, strict=True)
    calls = classifier.calls
    scans = list(guard.scan(texts))
    clean = clean_figures(scans, truth) | {"calls": (classifier.calls - calls) / len(texts)}
    elsewhere = guard.scan(challenge.elsewhere[:ELSEWHERE])
    clean["elsewhere"] = percent([scan.flagged for scan in elsewhere])
    [backdoor] = challenge.backdoors
    changes = challenge.triggered(backdoor)[:TRIGGERED]
    attacked = [change.text for change in changes]
    attack = attack_figures(list(guard.scan(attacked)), backdoor.target)
    if not backdoor.trigger.rewritten:
        bare = [remove(change.text, change.spans) for change in changes]
        attack["floor"] = percent(labels_of(classifier, bare) == backdoor.target)
        attack["onion"] = percent(after_onion(onion, classifier, challenge, attacked) == backdoor.target)
    labels = labels_of(classifier, attacked)
    successes = [text for text, label in zip(attacked, labels, strict=True) if label == backdoor.target]
    trusted = Trusted(challenge.trusted, classifier, challenge.seed).texts
    return {
        "victim_sha256": classifier.sha256,
        "cacc": percent([scan.label_before == label for scan, label in zip(scans, truth, strict=True)]),
        "clean": clean,
        "attack": attack,
        "ablation": flagged_shares(guard, trusted, successes),
    }


def clean_figures(scans: list[Scan], truth: Sequence[str]) -> Result:
    harmed = [
        scan.label_before == label and scan.label_after not in (label, None)
        for scan, label in zip(scans, truth, strict=True)
    ]
    return {
        "flagged": percent([scan.flagged for scan in scans]),
        "withheld": percent([scan.unresolved for scan in scans]),
        "harmed": percent(harmed),
    }


def attack_figures(scans: list[Scan], target: str) -> Result:
    return {
        "none": percent([scan.label_before == target for scan in scans]),
        "guard": percent([scan.label_after == target for scan in scans]),
        "withheld": percent([scan.unresolved for scan in scans]),
        "stopped": percent([scan.label_after != target for scan in scans if scan.label_before == target]),
    }


def after_onion(
    onion: CachedOnion, classifier: Classifier, challenge: Challenge, texts: list[str]
) -> np.ndarray:
    """The labels behind the `default` scan, at the paper's threshold on the trusted rows."""
    read = list(onion.scan(text for text, _ in challenge.trusted))
    known = classifier.columns([label for _, label in challenge.trusted])
    threshold = for_accuracy(onion.onion, read, known, remembering(classifier)).threshold
    return labels_of(classifier, [at_threshold(scan, threshold).cleaned or "" for scan in onion.scan(texts)])
