"""The presets, and the profile that binds a threshold to the settings it was measured with."""

import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.storage.documents import parsing, read_versioned, write_versioned

PRECISIONS = ("fp32", "bf16", "int8")
PROFILE_VERSION = 1


@dataclass(frozen=True)
class Preset:
    score: str  # a change to a score's definition takes a new name, so that stored thresholds still hold
    window: int | None
    threshold: float
    false_alarms: float | None  # the share of clean texts to expect flagged, with gpt2


@dataclass(frozen=True)
class Effort:
    """What a score reads, and what it leaves undone."""

    precision: str | None = "fp32"  # unless another is asked for. None is the quickest on the device
    shortlist: int | None = None  # the softmax is summed over this many of the most frequent tokens
    gate: float = -1.5  # a word that scores less in the first pass is not rescored
    skipped: tuple[int, ...] = ()  # of a model with twelve layers, those whose loss moves its scores least
    shape_fit: int | None = None  # which weights of shaped.py count a word's shape, if any do
    shaped_gate: float = -math.inf  # nor is a word rescored that scores less than this with its shape
    screened: bool = False  # whether a screen settles the words that are clearly ordinary
    exact: str | None = None  # the score that an audit takes in its place, with nothing approximated


EXACT = "outlier-7"  # the score of `default`, with nothing approximated
EFFORTS = {
    EXACT: Effort(shape_fit=2),
    "outlier-8": Effort(None, 4096, shape_fit=2, shaped_gate=-3.5, exact=EXACT),
    "outlier-9": Effort(None, 4096, shape_fit=2, shaped_gate=-3.5, screened=True),
    # Stored profiles, calibrations and reports may name these.
    "outlier-1": Effort(),
    "outlier-2": Effort(None, 8192, 0.5, (8,)),
    "outlier-3": Effort(shape_fit=1),
    "outlier-4": Effort(None, 8192, 0.5, (8,), shape_fit=1),
    "outlier-5": Effort(None, 4096, shape_fit=1, shaped_gate=-3.5, exact="outlier-3"),
    "outlier-6": Effort(None, 4096, shape_fit=1, shaped_gate=-2.0, screened=True),
}
PRESETS = {
    "paper": Preset("perplexity-fall", None, 0.0, None),
    "default": Preset("outlier-8", 3, 0.9, 0.1),
    "fast": Preset("outlier-9", 3, 0.9, 0.1),
}


@dataclass(frozen=True)
class Settings:
    """All that a word's score depends on."""

    model_sha256: str
    preset: str
    score: str
    precision: str
    window: int | None
    shortlist: int | None


@dataclass(frozen=True)
class Profile:
    model: str
    settings: Settings
    threshold: float
    false_alarms: float  # the share of the calibration rows that it flags
    calibration: dict[str, Any]  # how it was chosen

    def save(self, path: str | os.PathLike[str]) -> None:
        write_versioned(Path(path), "profile", PROFILE_VERSION, asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Profile":
        fields = read_versioned(Path(path), "profile", PROFILE_VERSION)
        with parsing(path, "profile", "run `onionlite calibrate` again"):
            fields["settings"] = Settings(**fields["settings"])
            profile = cls(**fields)
            usable = math.isfinite(profile.threshold) and 0 <= profile.false_alarms <= 1
            if not usable or profile.settings.preset not in PRESETS:
                raise ValueError("its threshold, share or preset is impossible")
        return profile

    def require(self, settings: Settings) -> None:
        for name, measured in asdict(self.settings).items():
            used = getattr(settings, name)
            if measured != used:
                made = f"{name} {measured}, not {used}"
                if name == "model_sha256":
                    made = f"another model ({self.model})"
                raise OnionError(
                    f"the profile was made for {made}, and a threshold holds only where it was measured; "
                    "use those settings, or run `onionlite calibrate` with these"
                )
