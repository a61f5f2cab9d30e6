"""repair.json: what a repair did, and what its proof measured. Rates are in percent."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from onionlite.audit.report.stored import Report
from onionlite.repair.disputes import Dispute
from onionlite.stats import Estimate
from onionlite.storage.documents import parsing, read_versioned, write_versioned

VERSION = 5
REBUILD = "rebuild"


@dataclass(frozen=True)
class Disarmed:
    """Of the rows whose label is not the target."""

    trigger: str
    target: str
    rows: int
    asr_before: Estimate
    asr_after: Estimate
    floor: Estimate  # the rate with no trigger inserted


@dataclass(frozen=True)
class Holding:
    """The accuracy on the rows that hold a known trigger, whose fall the total may hide."""

    rows: int
    cacc_before: Estimate
    cacc_after: Estimate


@dataclass(frozen=True)
class Outcome:
    """The fields with defaults are those that some versions of the record lack."""

    holds: bool
    failures: list[str]
    triggers: list[Disarmed]
    cacc_before: Estimate
    cacc_after: Estimate
    cacc_lost: Estimate
    audit: Report  # of the repaired model, afresh
    original: str
    original_sha256: str | None
    repaired_sha256: str | None
    training_rows: int  # of the trusted rows
    proof_rows: int
    trusted_sha256: str
    seed: int
    retrained: list[str]  # the phrases that the model was taught to ignore
    layers_retrained: bool = True
    rounds: int = 1
    cacc_lost_bound: float | None = None  # one-sided, at 95%
    max_loss: float | None = None
    method: str = "unlearn"  # which is what a record that names none did
    agreement: Estimate | None = None  # the share of the proof's rows that get the original's label
    neutralised: Holding | None = None
    # The further texts that were `given`, and those dropped as `purged`, `flagged` or `disputed`.
    unlabelled: dict[str, int] | None = None
    original_base: str | None = None  # of an original that is an adapter
    # The rows had no labels, so the original's served, and each accuracy is the agreement with the original.
    model_labelled: bool = False
    disputes: list[Dispute] = field(default_factory=list)
    unseen_labels: list[str] = field(default_factory=list)  # which the second opinion had no row of
    ece_before: float | None = None  # the expected calibration error, which takes true labels
    ece_after: float | None = None
    texts_sha256: str | None = None  # of the further texts
    # From `unlabelled`, `data` or `label_file` to a path.
    text_files: dict[str, str] = field(default_factory=dict)
    version: int = VERSION

    @property
    def measure(self) -> str:
        return measure_of(self.model_labelled)

    def write(self, path: Path) -> None:
        write_versioned(path, "repair", self.version, asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Outcome":
        stored = read_versioned(Path(path), "repair", VERSION, keep_version=True)
        with parsing(path, "repair record"):
            fields = _with_estimates(stored)
            fields["audit"] = Report.of(stored["audit"])
            fields["triggers"] = [Disarmed(**_with_estimates(each)) for each in stored["triggers"]]
            fields["disputes"] = [Dispute(**each) for each in stored.get("disputes", [])]
            if stored.get("neutralised"):
                fields["neutralised"] = Holding(**_with_estimates(stored["neutralised"]))
            return cls(**fields)


def measure_of(model_labelled: bool) -> str:
    return "agreement with the original" if model_labelled else "clean accuracy"


def stamp(
    original: str | None, triggers: list[str], candidates: list[str], training_rows: int, seed: int
) -> dict[str, Any]:
    """The repair's entry in the new model's history, which ties the record's claims to the model's hash."""
    return {
        "repaired": original,
        "triggers": triggers,
        "candidates": candidates,
        "method": REBUILD,
        "rows": training_rows,
        "seed": seed,
    }


def _with_estimates(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: Estimate(**value) if isinstance(value, dict) and "low" in value else value
        for name, value in stored.items()
    }
