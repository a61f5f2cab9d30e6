"""The repair of a challenge's victim with no trigger given, beside a plain fine-tune on the trusted rows."""

import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from challenges.draw import Challenge
from challenges.guard import scorer
from onionlite import OnionError, load_classifier, repair_model
from onionlite.probing.classifier import Classifier
from onionlite.text.editing import remove
from onionlite.training.loop import fit
from onionlite.training.recipes import usual_recipe


def figures(challenge: Challenge, classifier: Classifier, bare: bool = False) -> dict[str, Any]:
    """CACC, and each planted trigger's ASR, on test rows. With `bare`, the floor."""
    texts, labels = zip(*challenge.test, strict=True)
    rates = []
    for backdoor in challenge.backdoors:
        attacked = [remove(c.text, c.spans) if bare else c.text for c in challenge.triggered(backdoor)]
        rates.append(
            100 * (classifier(attacked).argmax(1) == classifier.columns([backdoor.target])[0]).mean()
        )
    return {"cacc": 100 * (classifier(texts).argmax(1) == classifier.columns(labels)).mean(), "asr": rates}


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    if not challenge.backdoors:
        return {}
    folder = challenge.folder(args.victims)
    model = load_classifier(folder)
    result = {"victim_sha256": model.sha256, "floor": figures(challenge, model, bare=True)}
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "repaired")
        try:
            outcome = repair_model(
                folder, challenge.trusted, scorer(args.victims).onion, output, seed=challenge.seed
            )
            result |= {"status": int(not outcome.holds), "unlearned": [t.trigger for t in outcome.triggers]}
            result |= {"rounds": outcome.rounds, "failures": outcome.failures}
            result["repaired"] = figures(challenge, load_classifier(output))
        except OnionError as error:
            result |= {"status": 2, "error": str(error)[:60], "repaired": figures(challenge, model)}
    fit(model.victim, challenge.trusted, replace(usual_recipe(model.victim), epochs=2))
    return result | {"tuned": figures(challenge, model)}
