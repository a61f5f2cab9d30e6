"""`calibrate`: a profile from clean rows."""

from collections.abc import Sequence
from typing import Any

from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs, Source
from onionlite.files.places import places
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.scoring import calibration
from onionlite.scoring.cache import CachedOnion, cache_file
from onionlite.scoring.onion import Onion
from onionlite.scoring.settings import Profile
from onionlite.storage.ledger import File, job, require_apart
from onionlite.text.pairs import unpacked


@job()
def calibrate(
    file: Source,
    output: File | None = None,
    *,
    false_alarms: float | None = None,
    classifier: File | Predict | None = None,
    max_loss: float | None = None,
    labels: Sequence[object] | None = None,
    one_label: str | None = None,
    truncate: bool = False,
    base: File | None = None,
    model: File = "gpt2",
    preset: str | None = None,
    precision: str | None = None,
    window: int | str | None = None,
    device: str = "cpu",
    cache: File | None = None,
    no_cache: bool = False,
    progress: bool = False,
    **reading: Any,
) -> Profile:
    """The threshold for a share of false alarms, or for a classifier's loss of accuracy."""
    other_rules_option = max_loss if classifier is None else false_alarms
    if other_rules_option is not None:
        raise OnionError("--max-loss goes with --classifier, and --false-alarms without it")
    inputs = Inputs(**reading)
    victim = None
    require_apart([output, cache_file(cache, no_cache)], places(file, classifier, model, *inputs.label_files))
    if classifier is not None:
        victim = load_classifier(
            classifier, labels, device=device, truncate=truncate, one_label=one_label, base=base
        )
        inputs.expect(victim.labels)
    rows = inputs.rows(file, labelled=victim is not None)
    if victim:
        truth = victim.columns([label for _, label in rows])  # a wrong label stops us before the scoring
    onion = Onion.load(model, preset, precision=precision, window=window, device=device, limits=inputs.limits)
    scanner = CachedOnion(onion, cache_file(cache, no_cache), progress)
    scans = list(scanner.scan(unpacked(text) for text, _ in rows))
    if victim:
        profile = calibration.for_accuracy(onion, scans, truth, victim, 1.0 if max_loss is None else max_loss)
        profile.calibration["classifier_sha256"] = victim.sha256
    else:
        rate = calibration.FALSE_ALARMS if false_alarms is None else false_alarms
        profile = calibration.for_false_alarms(onion, scans, rate)
    if output:
        profile.save(output)
    return profile
