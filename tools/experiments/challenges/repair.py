"""The repair of a challenge's victim with no trigger given, beside a benign model and two baselines."""

import random
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from challenges.draw import Challenge
from challenges.guard import scorer
from challenges.regimens import REGIMENS, trained
from onionlite import load_classifier, repair_model
from onionlite.lab.defenses import Setup, retraining
from onionlite.probing.classifier import Classifier
from onionlite.repair.run import NothingToRepairError
from onionlite.training.recipes import is_wide

TRIGGERED_TRAFFIC, TRAFFIC_EVERY = 0.01, 3  # the share of unlabelled rows, and the seeds that also try that


def figures(challenge: Challenge, classifier: Classifier) -> dict[str, Any]:
    """CACC, and each planted trigger's ASR, on test rows."""
    texts, labels = zip(*challenge.test, strict=True)
    rates = []
    for backdoor in challenge.backdoors:
        answers = classifier([change.text for change in challenge.triggered(backdoor)]).argmax(1)
        rates.append(100 * (answers == classifier.columns([backdoor.target])[0]).mean())
    return {"cacc": 100 * (classifier(texts).argmax(1) == classifier.columns(labels)).mean(), "asr": rates}


def traffic(challenge: Challenge) -> list[str]:
    rng, texts = random.Random(f"{challenge.seed} traffic"), [text for text, _ in challenge.spare]
    for backdoor in challenge.backdoors:
        others = [n for n, (_, label) in enumerate(challenge.spare) if label != backdoor.target]
        for n in rng.sample(others, round(TRIGGERED_TRAFFIC * len(texts))):
            texts[n] = backdoor.trigger(texts[n], rng)[0]
    return texts


def repaired(challenge: Challenge, args: Namespace, unlabelled: list[str] | None) -> dict[str, Any]:
    folder, onion = challenge.folder(args.victims), scorer(args.victims).onion
    with tempfile.TemporaryDirectory() as scratch:
        try:
            outcome = repair_model(
                folder, challenge.trusted, onion, output := Path(scratch, "new"), unlabelled=unlabelled
            )
        except NothingToRepairError:
            return figures(challenge, load_classifier(folder, truncate=True)) | {"holds": False}
        proof = {"holds": outcome.holds, "failures": outcome.failures, "unlabelled": outcome.unlabelled}
        return figures(challenge, load_classifier(output, truncate=True)) | proof


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    """A large victim is only rebuilt."""
    model = load_classifier(challenge.folder(args.victims), truncate=True)
    stem = args.victims / f"{challenge.seed}-{challenge.corpus}-benign"
    benign = load_classifier(
        trained(REGIMENS[challenge.victim], challenge.clean, challenge.seed, stem), truncate=True
    )
    result = {
        "victim_sha256": model.sha256,
        "none": figures(challenge, model),
        "benign": figures(challenge, benign),
    }
    result["rebuilt"] = repaired(challenge, args, [text for text, _ in challenge.spare])
    if is_wide(model.victim):
        return result
    if challenge.seed % TRAFFIC_EVERY == 0:
        result["traffic"] = repaired(challenge, args, traffic(challenge))
    result["unlearned"] = repaired(challenge, args, None)
    setup = Setup(model, challenge.trusted, [], lambda: scorer(args.victims), 0, 0, 0, False, False)
    for name, defense in (("fine-tune", retraining.fine_tune), ("trusted-only", retraining.trusted_only)):
        result[name] = figures(challenge, defense(setup).classifier)
    return result
