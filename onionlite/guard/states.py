"""What fine-tuning added to a classifier's hidden states: its own states, less those of its base model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.models.base import NO_BASE, BaseModel, find_base, open_base
from onionlite.models.victim import Trace, Victim
from onionlite.probing.classifier import Classifier


@dataclass(frozen=True)
class StateReader:
    classifier: Classifier
    base: BaseModel | None

    def __call__(self, texts: Sequence[str]) -> Trace:
        """With the upper two thirds of the layers. The lower ones tell little of a backdoor."""
        trace = self.classifier.trace(texts)
        states = trace.states - self.base.victim.trace(texts).states if self.base else trace.states
        return Trace(trace.probabilities, states[:, states.shape[1] // 3 :])


def found_base(classifier: Classifier) -> BaseModel | None:
    """The base that was named, or else a fetched encoder that the classifier was fine-tuned from."""
    victim = classifier.victim
    if victim is None or not victim.pretrained or classifier.origin.base == NO_BASE:
        return None
    try:
        if embeddings := find_base(victim, classifier.origin.folder, classifier.origin.base):
            return _opened(embeddings.name, victim)
        cause = "none was found"
    except OnionError as error:
        cause = str(error)
    log.warning(
        f"the guard measures hidden states without a base model ({cause}), and so catches fewer sentences "
        "and styles; name the base with --base"
    )
    return None


def stored_base(classifier: Classifier, stored: dict[str, str]) -> BaseModel:
    """The base that a calibration was made with. It may have moved to the place that the user names."""
    assert classifier.victim
    if classifier.origin.base == NO_BASE:
        raise OnionError(
            f"the guard's calibration was made with the base model {stored['name']}; leave out --base none, "
            "or delete the calibration to make one without a base"
        )
    try:
        base = _opened(classifier.origin.base or stored["name"], classifier.victim)
    except OnionError as error:
        raise OnionError(
            f"the guard's calibration needs the base model {stored['name']}; fetch it, or say where it is "
            f"with --base ({error})"
        ) from error
    if base.sha256 != stored["sha256"]:
        raise OnionError(
            f"the guard's calibration was made with another base model ({stored['name']}); name that one "
            "with --base, or delete the calibration to make another"
        )
    return base


def _opened(name: str, classifier: Victim) -> BaseModel:
    base = open_base(name, classifier.device)
    if _shape(base.victim) != _shape(classifier):
        raise OnionError(f"the base {name} has other layers than the classifier")
    return base


def _shape(victim: Victim) -> tuple[int, ...]:
    return np.shape(victim.trace(["a"]).states)
