"""What the guard's removal alone does to an attack. A withheld text counts as a success of the attack."""

from argparse import Namespace
from typing import Any

import numpy as np

from challenges.draw import Challenge
from challenges.guard import TRIGGERED, given, remembering, scorer
from onionlite import Guard, load_classifier
from onionlite.text.editing import remove


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    model, [backdoor] = remembering(load_classifier(challenge.folder(args.victims))), challenge.backdoors
    changes, [target] = challenge.triggered(backdoor)[:TRIGGERED], model.columns([backdoor.target])
    scans = list(Guard(scorer(args.victims), model, challenge.trusted).scan(c.text for c in changes))
    shares = {
        "none": model([change.text for change in changes]).argmax(1) == target,
        "floor": model([remove(change.text, change.spans) for change in changes]).argmax(1) == target,
        "flagged": [scan.flagged for scan in scans],
        "withheld": [scan.unresolved for scan in scans],
        "guard": np.isin(given(model, scans), [target, -1]),
    }
    return {name: 100 * np.mean(flags) for name, flags in shares.items()}
