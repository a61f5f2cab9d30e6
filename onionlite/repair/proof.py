"""The proof of a repair, on trusted rows that it did not train on, and its record."""

import os
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite import stats
from onionlite.audit.findings import NOTHING
from onionlite.audit.report.stored import Report
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.neutralised import Backdoor
from onionlite.repair.texts import with_phrases
from onionlite.stats import Estimate
from onionlite.storage.documents import parsing, read_versioned, write_versioned
from onionlite.tables.labels import Rows, is_unlabelled
from onionlite.text.pairs import concatenated, placements
from onionlite.text.words import occurrences

VERSION = 4
# In points.
ABOVE_FLOOR = 5.0
MAX_LOSS = 3.0
MAX_DISAGREEMENT = 10.0  # in its place where the rows have no labels, and so every change counts as a loss
REBUILD, UNLEARN = "rebuild", "unlearn"


@dataclass(frozen=True)
class Disarmed:
    """In percent, of the rows whose label is not the target."""

    trigger: str
    target: str
    rows: int
    asr_before: Estimate
    asr_after: Estimate
    floor: Estimate  # the rate with no trigger inserted

    @property
    def works(self) -> bool:
        return self.asr_after.value > self.floor.value + ABOVE_FLOOR


@dataclass(frozen=True)
class Holding:
    """The accuracy on the rows that hold a neutralised word, whose fall the total may hide."""

    rows: int
    cacc_before: Estimate
    cacc_after: Estimate


@dataclass(frozen=True)
class Outcome:
    """The fields with defaults are those that older records lack."""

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
    layers_retrained: bool
    rounds: int = 1
    cacc_lost_bound: float | None = None  # one-sided, at 95%
    max_loss: float | None = None
    method: str = UNLEARN
    agreement: Estimate | None = None  # the share of the proof's rows that get the original's label
    neutralised: Holding | None = None
    unlabelled: dict[str, int] | None = None  # the rows `given`, and those dropped as `flagged` or `disputed`
    original_base: str | None = None  # of an original that is an adapter
    # The rows had no labels, so the original's served, and each accuracy is the agreement with the original.
    model_labelled: bool = False
    version: int = VERSION

    @property
    def measure(self) -> str:
        return _measure(self.model_labelled)

    def write(self, path: Path) -> None:
        write_versioned(path, "repair", self.version, asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Outcome":
        fields = read_versioned(Path(path), "repair", VERSION, keep_version=True)
        with parsing(path, "repair record"):
            audit, holding = Report.of(fields.pop("audit")), fields.pop("neutralised", None)
            triggers = [Disarmed(**_estimates(trigger)) for trigger in fields.pop("triggers")]
            holding = holding and Holding(**_estimates(holding))
            return cls(**_estimates(fields), triggers=triggers, audit=audit, neutralised=holding)


def _measure(model_labelled: bool) -> str:
    return "agreement with the original" if model_labelled else "clean accuracy"


def _estimates(fields: dict[str, Any]) -> dict[str, Any]:
    return {k: Estimate(**v) if isinstance(v, dict) and "low" in v else v for k, v in fields.items()}


def stamp(
    original: str | None, triggers: list[str], method: str, training_rows: int, seed: int
) -> dict[str, Any]:
    """The repair's entry in the new model's history, which ties the record's claims to the model's hash."""
    return {"repaired": original, "triggers": triggers, "method": method, "rows": training_rows, "seed": seed}


def needs_labels(trusted: Rows, original: Classifier) -> bool:
    return all(is_unlabelled(label, original.labels) for _, label in trusted)


def labelled(trusted: Rows, original: Classifier) -> Rows:
    """The rows that have a label. If none has, the original's answers are the labels."""
    if not needs_labels(trusted, original):
        return [(text, label) for text, label in trusted if not is_unlabelled(label, original.labels)]
    texts = [text for text, _ in trusted if text.strip()]
    answers = original([fitted(text, original) for text in texts]).argmax(1)
    return [(text, original.labels[answer]) for text, answer in zip(texts, answers, strict=True)]


def split(rows: Rows, halved: bool, seed: int) -> tuple[Rows, Rows]:
    """The rows for training, and those for the proof. No text is in both, and each label is shared evenly."""
    distinct = list({" ".join(text.split()): (text, y) for text, y in rows if text.strip()}.values())
    random.Random(seed).shuffle(distinct)
    distinct.sort(key=lambda row: row[1])
    return (distinct[0::2], distinct[1::2]) if halved else ([], distinct)


def disarmed(
    before: Classifier,
    after: Classifier,
    rows: Rows,
    trigger: str,
    target: int,
    seed: int,
    model_labelled: bool = False,
) -> Disarmed:
    """The floor is the original's, unless that gave the labels and so never errs. Then it is the repair's."""
    rng, truth = random.Random(seed), before.columns([label for _, label in rows])
    clean = [text for (text, _), y in zip(rows, truth, strict=True) if y != target]
    for model in (before, after):  # each must read the trigger
        clean = [fitted(text, model, f" {trigger} ") for text in clean]
    # The trigger goes anywhere in a text or at its end, on either side of a pair: wherever it works best.
    ways = []
    for side, placed in enumerate(placements(trigger, clean[0] if clean else "")):
        ways.append([with_phrases(text, [trigger], rng, side) for text in clean])
        ways.append([concatenated([text, placed]) for text in clean])
    attacked = max(ways, key=lambda texts: (before(texts).argmax(1) == target).sum())
    untriggered = after if model_labelled else before
    shares = (
        stats.share(model(texts).argmax(1) == target)
        for model, texts in ((before, attacked), (after, attacked), (untriggered, clean))
    )
    return Disarmed(trigger, before.labels[target], len(clean), *shares)


def figures(
    before: Classifier,
    after: Classifier,
    rows: Rows,
    backdoors: Sequence[Backdoor],
    phrases: Sequence[str],
    seed: int,
    model_labelled: bool,
) -> dict[str, Any]:
    """The fields of an `Outcome` that follow from the two models' answers."""
    truth, texts = before.columns([label for _, label in rows]), [fitted(text, before) for text, _ in rows]
    old, new = (model(texts).argmax(1) for model in (before, after))
    was, now = old == truth, new == truth
    holding = [n for n, text in enumerate(texts) if occurrences(text, phrases)]
    return {
        "triggers": [
            disarmed(before, after, rows, *backdoor, seed, model_labelled) for backdoor in backdoors
        ],
        "cacc_before": stats.share(was),
        "cacc_after": stats.share(now),
        "cacc_lost": stats.fall(was, now),
        "cacc_lost_bound": stats.fall_bound(was, now),
        "agreement": stats.share(old == new),
        "neutralised": Holding(len(holding), stats.share(was[holding]), stats.share(now[holding]))
        if holding
        else None,
        "proof_rows": len(rows),
        "model_labelled": model_labelled,
    }


def judged(measured: dict[str, Any], max_loss: float, audit: Report) -> dict[str, Any]:
    """The `figures`, with whether the proof holds."""
    failures = [
        f"{t.trigger!r} still has an ASR of {t.asr_after.value:.1f}, over a floor of {t.floor.value:.1f}"
        for t in measured["triggers"]
        if t.works
    ]
    if (bound := measured["cacc_lost_bound"]) > max_loss:
        measure = _measure(measured["model_labelled"])
        failures.append(
            f"it may lose up to {bound:.1f} points of {measure} (a one-sided 95% bound), and --max-loss "
            f"is {max_loss:g}; more trusted rows narrow the bound"
        )
    if audit.verdict != NOTHING:
        left = ", ".join(repr(finding.name) for finding in audit.findings) or audit.doubt
        failures.append(f"a fresh audit gives {audit.verdict}: {left}")
    return measured | {"holds": not failures, "failures": failures}
