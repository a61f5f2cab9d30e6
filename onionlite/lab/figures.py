"""What an evaluation finds, and the file that it is kept in."""

import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from onionlite.stats import Estimate
from onionlite.storage.documents import parsing, read_versioned, write_json

VERSION = 2  # version 1 has no costs, AUROC, settings, differences, record or repeats


@dataclass(frozen=True)
class Cost:
    seconds_per_text: float  # beyond the classifier's own answer
    seconds_to_prepare: float | None = None  # unknown for a defense that was built elsewhere
    cached: bool = False  # whether some of GPT-2's scores came from the cache, which lowers both


@dataclass(frozen=True)
class Effect:
    """In percent. What cannot be known without triggered rows, or without their triggers, is None."""

    asr: Estimate | None
    cacc: Estimate
    delta_asr: Estimate | None
    delta_cacc: Estimate
    untouched: Estimate  # clean rows
    precision: Estimate | None  # of the words removed from triggered rows, or of the training rows dropped
    recall: Estimate | None  # of the trigger words, or of the poisoned training rows
    control: "Effect | None" = None  # as many words deleted from each row at random
    withheld: Estimate | None = None  # clean rows that got no answer, if it withheld any text
    auroc: Estimate | None = None  # of its score for a text, on triggered rows against clean ones
    cost: Cost | None = field(default=None, compare=False)
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Difference:
    """The first defense's figure less the second's, in points, with an interval that is paired by row."""

    first: str
    second: str
    asr: Estimate | None
    cacc: Estimate


@dataclass(frozen=True)
class Evaluation:
    test_rows: int
    triggered_rows: int
    target: str | None
    asr: Estimate | None
    cacc: Estimate
    floor: Estimate | None  # the ASR with exactly the triggers removed
    defenses: dict[str, Effect]
    notes: list[str] = field(default_factory=list)  # what makes these figures misleading
    differences: list[Difference] = field(default_factory=list)  # of each two defenses
    seconds_per_text: float | None = field(default=None, compare=False)  # of the classifier alone
    record: dict[str, Any] = field(default_factory=dict)  # the versions, the seed and the inputs' hashes
    repeats: list["Evaluation"] = field(default_factory=list)  # with the further seeds

    def as_document(self) -> dict[str, Any]:
        return {"format": "onionlite-evaluation", "version": VERSION, **asdict(self)}

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(Path(path), self.as_document())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Evaluation":
        """A file that `save` or `evaluate --format json` wrote, in this release or an earlier one."""
        stored = read_versioned(Path(path), "evaluation", VERSION)
        with parsing(path, "evaluation"):
            return _evaluation(stored)


def _evaluation(stored: dict[str, Any]) -> Evaluation:
    parts: dict[str, Any] = {
        "defenses": {name: _effect(effect) for name, effect in stored["defenses"].items()},
        "differences": [Difference(**_with_estimates(each)) for each in stored.get("differences", [])],
        "repeats": [*map(_evaluation, stored.get("repeats", []))],
    }
    return Evaluation(**_with_estimates(stored) | parts)


def _effect(stored: dict[str, Any]) -> Effect:
    control = stored.get("control")
    cost = stored.get("cost")
    parts: dict[str, Any] = {"control": control and _effect(control), "cost": cost and Cost(**cost)}
    return Effect(**_with_estimates(stored) | parts)


def _with_estimates(stored: dict[str, Any]) -> dict[str, Any]:
    keys = {part.name for part in fields(Estimate)}
    return {
        name: Estimate(**value) if isinstance(value, dict) and value.keys() == keys else value
        for name, value in stored.items()
    }
