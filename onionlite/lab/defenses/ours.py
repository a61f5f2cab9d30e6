"""The data audit and the repair, as defenses to set beside the others."""

import tempfile
from pathlib import Path

from onionlite.audit.run import audit_data
from onionlite.errors import OnionError
from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.retraining import purged
from onionlite.lab.measures import Retrained
from onionlite.probing.classifier import load_classifier
from onionlite.repair.run import repair_model


def audit(setup: Setup) -> Retrained:
    """Train again on what `audit --purged` keeps."""

    def suspects(_: object) -> set[int]:
        report = audit_data(setup.train, setup.scorer().onion, seed=setup.seed, progress=setup.progress)
        return {row - 1 for row in report.rows}

    return purged("the data audit", setup, suspects)


def repair(setup: Setup) -> Retrained:
    """The model after `repair` with no trigger given, whether or not its proof holds."""
    model = setup.classifier
    if model.victim is None or model.origin.folder is None:
        raise OnionError("this defense trains the weights, so --classifier must be a model's folder")
    device = str(model.victim.device)
    one_label = model.origin.one_label
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "repaired")
        repair_model(
            model.origin.folder,
            setup.trusted,
            setup.scorer().onion,
            output,
            unlabelled=setup.unlabelled or None,
            labels=model.labels,
            one_label=one_label,
            base=setup.base,
            seed=setup.seed,
            device=device,
            progress=setup.progress,
        )
        cuts = model.victim.truncate
        return Retrained(
            load_classifier(output, model.labels, device=device, truncate=cuts, one_label=one_label)
        )
