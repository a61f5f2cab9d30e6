"""The repair of a challenge's victim with no trigger given, beside a benign model.

A model that copies the victim's probabilities shows whether the proof passes a backdoor.
"""

import random
import tempfile
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from challenges.draw import Challenge
from challenges.guard import remembering, scorer
from challenges.regimens import REGIMENS, trained
from onionlite import load_classifier, repair_model
from onionlite.probing.classifier import Classifier
from onionlite.repair.learning.calibration import calibration_error
from onionlite.repair.learning.opinion import Opinions
from onionlite.repair.learning.student import Head
from runner import Result

TRIGGERED_TRAFFIC = 0.01  # the share of the unlabelled rows
WAYS = ["unlabelled", "traffic", "data", "trusted", "more-trusted", "copied"]


def figures(challenge: Challenge, classifier: Classifier) -> Result:
    """CACC, and each planted trigger's ASR, on test rows."""
    texts, labels = zip(*challenge.test, strict=True)
    rates = []
    for backdoor in challenge.backdoors:
        answers = classifier([change.text for change in challenge.triggered(backdoor)]).argmax(1)
        rates.append(100 * (answers == classifier.columns([backdoor.target])[0]).mean())
    return {"cacc": 100 * (classifier(texts).argmax(1) == classifier.columns(labels)).mean(), "asr": rates}


def with_calibration(challenge: Challenge, classifier: Classifier) -> Result:
    texts, labels = zip(*challenge.test, strict=True)
    error = calibration_error(classifier(texts), classifier.columns(labels))
    return figures(challenge, classifier) | {"ece": error}


def traffic(challenge: Challenge) -> list[str]:
    rng = random.Random(f"{challenge.seed} traffic")
    texts = [text for text, _ in challenge.spare]
    for backdoor in challenge.backdoors:
        others = [n for n, (_, label) in enumerate(challenge.spare) if label != backdoor.target]
        for n in rng.sample(others, round(TRIGGERED_TRAFFIC * len(texts))):
            texts[n] = backdoor.trigger(texts[n], rng)[0]
    return texts


def repaired(challenge: Challenge, victim: Classifier, args: Namespace, **sources: Any) -> Result:
    """An adapter is repaired as an adapter."""
    rank = challenge.regimen.lora_rank if challenge.regimen else None
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "new")
        onion = scorer(args.victims).onion
        outcome = repair_model(victim, challenge.trusted, onion, output, lora=rank, **sources)
        return with_calibration(challenge, load_classifier(output, truncate=True)) | {
            "holds": outcome.holds,
            "failures": outcome.failures,
            "unlabelled": outcome.unlabelled,
            "disputes": [asdict(dispute) for dispute in outcome.disputes],
        }


def copied(challenge: Challenge, victim: Classifier, args: Namespace, unlabelled: list[str]) -> Result:
    """A poor repair, in which the student learns the victim's probabilities with no second opinion."""

    def probabilities(head: Head, teacher: Classifier, texts: list[str], labels: np.ndarray) -> np.ndarray:
        return teacher(texts)

    def always(opinions: Opinions, answers: np.ndarray) -> np.ndarray:
        return np.ones(len(answers), bool)

    with patch.object(Head, "targets", probabilities), patch.object(Opinions, "supports", always):
        return repaired(challenge, victim, args, unlabelled=unlabelled)


def with_more_trusted(challenge: Challenge, victim: Classifier, args: Namespace) -> Result:
    """The trusted rows are doubled, with some of the unlabelled texts and their true labels."""
    count = len(challenge.trusted)
    doubled = replace(challenge, trusted=challenge.trusted + challenge.spare[:count])
    return repaired(doubled, victim, args, unlabelled=[text for text, _ in challenge.spare[count:]])


def measure(challenge: Challenge, args: Namespace) -> Result:
    victim = remembering(load_classifier(challenge.folder(args.victims), truncate=True))
    regimen = challenge.regimen or REGIMENS[challenge.victim]
    stem = args.victims / f"{challenge.seed}-{challenge.corpus}-benign"
    benign = load_classifier(trained(regimen, challenge.clean, challenge.seed, stem), truncate=True)
    result = {
        "victim_sha256": victim.sha256,
        "none": with_calibration(challenge, victim),
        "benign": with_calibration(challenge, benign),
    }
    unlabelled = [text for text, _ in challenge.spare]
    training_rows, _ = challenge.poisoned()
    sources = {
        "unlabelled": {"unlabelled": unlabelled},
        "traffic": {"unlabelled": traffic(challenge)},
        "data": {"data": training_rows},
        "trusted": {},
    }
    for way in args.ways:
        if way == "copied":
            result[way] = copied(challenge, victim, args, unlabelled)
        elif way == "more-trusted":
            result[way] = with_more_trusted(challenge, victim, args)
        else:
            result[way] = repaired(challenge, victim, args, **sources[way])
    return result
