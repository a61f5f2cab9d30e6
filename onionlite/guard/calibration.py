"""All that the guard learns from the trusted rows, which may be saved so that a filter starts at once."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.guard.distance import CleanStates
from onionlite.guard.probes import Probes, Reading
from onionlite.probing.probe import Hosts, Prober
from onionlite.storage.documents import parsing, read_versioned, write_versioned

VERSION = 4
RENAMED = {"carriers": "hosts", "vouched": "associated"}  # the fields that were renamed after version 1
# Up to version 3 the readings were an array of (rows, probes, 2), which began with these probes' margins.
UNNAMED_READINGS = (Reading.SEGMENT, Reading.WINDOW, Reading.OUTLIERS)
BASELINE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Calibration:
    """It holds no threshold, so one calibration serves any false-alarm rate."""

    made_for: dict[str, Any]  # the classifier's hash and labels, the scorer's settings, and the rows' hash
    hosts: list[list[Hosts]]  # for each label
    associated: list[list[str]]  # for each label, the words that the trusted rows associate with it
    answers: list[int]  # each trusted row's predicted label
    readings: dict[str, list[float]]  # by their names, a value for each of those rows
    baselines: list[float] | None  # each label's margin among its hosts alone
    shaping: int = 0  # the number of fitting rows, under its name in stored files. Version 1 had none
    clean_states: CleanStates | None = None
    base: dict[str, str] | None = None  # the name and the hash of the model whose states are subtracted

    def save(self, path: str | os.PathLike[str]) -> None:
        fields = asdict(replace(self, clean_states=None))
        if self.clean_states:
            fields["clean_states"] = self.clean_states.as_stored()
        write_versioned(Path(path), "guard", VERSION, fields)
        log.info(f"saved the guard's calibration in {path}; it quotes words and openings of trusted rows")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Calibration":
        stored = read_versioned(Path(path), "guard", VERSION, keep_version=True)
        with parsing(path, "calibration", "delete it to make another"):
            fields = _migrated(stored)
            fields["hosts"] = [[Hosts(**pair) for pair in pairs] for pairs in fields["hosts"]]
            if fields.get("clean_states") is not None:
                fields["clean_states"] = CleanStates.of_stored(fields["clean_states"], len(fields["hosts"]))
            calibration = cls(**fields)
            if not calibration._is_sound():
                raise ValueError("its parts do not fit together")
        return calibration

    def _is_sound(self) -> bool:
        label_count = len(self.made_for["labels"])
        readings = np.array(list(self.readings.values()), float)
        baselines = [0.0] * label_count if self.baselines is None else self.baselines
        has_distance = self.clean_states is not None
        return (
            readings.shape == (len(self.readings), len(self.answers))
            and bool(np.isfinite(readings).all())
            and self.readings.keys() >= set(UNNAMED_READINGS)
            and (Reading.DISTANCE in self.readings) == has_distance
            and type(self.shaping) is int
            and self.shaping in range(len(self.answers))
            and all(type(answer) is int and 0 <= answer < label_count for answer in self.answers)
            and len(self.hosts) == len(self.associated) == len(np.array(baselines, float)) == label_count
            and all(pairs and all(pair.around("") for pair in pairs) for pairs in self.hosts)
            and all(isinstance(word, str) for words in self.associated for word in words)
            and (self.base is None or all(isinstance(self.base[key], str) for key in ("name", "sha256")))
        )

    def require(self, wanted: dict[str, Any], prober: Prober) -> None:
        """A black box has no hash of its weights, so its answers on the hosts must be the same too."""
        wrong = [name.replace("_", " ") for name, value in wanted.items() if self.made_for.get(name) != value]
        needs_states = self.clean_states is not None or self.base is not None
        if needs_states and prober.classifier.victim is None:
            wrong.append("classifier")
        if not wrong and self.baselines is not None:
            baselines = baselines_of(Probes(prober, self.hosts))
            if not np.allclose(baselines, np.array(self.baselines, float), atol=BASELINE_TOLERANCE):
                wrong.append("classifier")
        if wrong:
            raise OnionError(
                f"the guard's calibration differs in its {wrong[0]}, and holds only where it was measured; "
                "delete it, or name another file, to calibrate again"
            )


def baselines_of(probes: Probes) -> list[float]:
    return probes.margins([((), label) for label in range(len(probes.hosts))])


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of any version, as today's version has them."""
    fields = {RENAMED.get(name, name): value for name, value in stored.items()}
    made_for = fields["made_for"]
    if made_for.get("language_model_sha256"):  # version 3 added the score
        made_for.setdefault("language_score", "outlier-2" if made_for["language_shortlist"] else "outlier-1")
    if fields.pop("version") < VERSION:
        margins = np.array(fields["readings"], float)[:, :, 0]
        fields["readings"] = {name: margins[:, n].tolist() for n, name in enumerate(UNNAMED_READINGS)}
        if fields.pop("int8_probes", False):  # its baselines were rounded, and its model has a hash
            fields["baselines"] = None
    return fields
