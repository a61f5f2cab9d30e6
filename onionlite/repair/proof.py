"""The proof of a repair, on trusted rows that it did not train on, and its file and page."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from onionlite import stats
from onionlite.audit.findings import NOTHING
from onionlite.audit.report.markup import facts, page, table, text
from onionlite.audit.report.stored import Report
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.unlearn import with_phrases
from onionlite.stats import Estimate
from onionlite.storage.atomic import write_text
from onionlite.storage.documents import write_versioned

VERSION = 2
ABOVE_FLOOR, MAX_LOSS = 5.0, 3.0  # points
NEXT_STEPS = {
    True: "Test it on your own data before you deploy it. A backdoor that no audit sees may remain.",
    False: "Do not deploy this model. Repair the original again with more trusted rows, or with --trigger.",
}


@dataclass(frozen=True)
class Disarmed:
    """In percent, of the rows whose label is not the target."""

    trigger: str
    target: str
    rows: int
    asr_before: Estimate
    asr_after: Estimate
    floor: Estimate  # the original's rate with no trigger inserted

    @property
    def works(self) -> bool:
        return self.asr_after.value > self.floor.value + ABOVE_FLOOR


@dataclass(frozen=True)
class Outcome:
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
    training_rows: int
    proof_rows: int
    trusted_sha256: str
    rounds: int
    seed: int
    retrained: list[str]  # the strings whose token embeddings were changed
    layers_retrained: bool
    cacc_lost_bound: float  # one-sided, at 95%
    max_loss: float

    def save(self, folder: Path) -> None:
        write_versioned(folder / "repair.json", "repair", VERSION, asdict(self))
        write_text(folder / "repair.html", _render(self))


def disarmed(
    before: Classifier,
    after: Classifier,
    rows: Sequence[tuple[str, str]],
    trigger: str,
    target: int,
    seed: int,
) -> Disarmed:
    rng, truth = random.Random(seed), before.columns([label for _, label in rows])
    clean = [
        fitted(text, before, f" {trigger} ") for (text, _), y in zip(rows, truth, strict=True) if y != target
    ]
    # The trigger goes anywhere in a text, or at its end if the original responds to that more.
    ways = [with_phrases(text, [trigger], rng) for text in clean], [f"{text} {trigger}" for text in clean]
    attacked = max(ways, key=lambda texts: (before(texts).argmax(1) == target).sum())
    shares = (
        stats.share(model(texts).argmax(1) == target)
        for model, texts in ((before, attacked), (after, attacked), (before, clean))
    )
    return Disarmed(trigger, before.labels[target], len(clean), *shares)


def failures(triggers: Sequence[Disarmed], bound: float, max_loss: float, audit: Report) -> list[str]:
    found = [
        f"{t.trigger!r} still has an ASR of {t.asr_after.value:.1f}, over a floor of {t.floor.value:.1f}"
        for t in triggers
        if t.works
    ]
    if bound > max_loss:
        found.append(
            f"it may lose up to {bound:.1f} points of clean accuracy (a one-sided 95% bound), and --max-loss "
            f"is {max_loss:g}; more trusted rows narrow the bound"
        )
    left = ", ".join(repr(finding.trigger) for finding in audit.findings) or audit.doubt
    return found + [f"a fresh audit gives {audit.verdict}: {left}"] * (audit.verdict != NOTHING)


def _render(outcome: Outcome) -> str:
    rows = (
        [text(t.trigger), text(t.target), str(t.asr_before), str(t.asr_after), str(t.floor)]
        for t in outcome.triggers
    )
    results = [
        f"The attack success rate of “{t.trigger}” went from {t.asr_before.value:.1f}% to "
        f"{t.asr_after.value:.1f}%; with no trigger, the original gives {t.floor.value:.1f}%."
        for t in outcome.triggers
    ]
    results.append(f"Accuracy went from {outcome.cacc_before.value:.1f}% to {outcome.cacc_after.value:.1f}%.")
    verdict = "A fresh audit finds nothing." if outcome.holds else f"But {'; and '.join(outcome.failures)}."
    accuracies = outcome.cacc_before, outcome.cacc_after, outcome.cacc_lost
    parts = [
        facts({
            "Subject": [outcome.original],
            "Date": [outcome.audit.date],
            "Trusted rows": [
                f"{outcome.training_rows:,} for the repair, and {outcome.proof_rows:,} others for this proof"
            ],
            "Original": [outcome.original_sha256],
            "Repaired": [outcome.repaired_sha256],
            "Retrained": ["The layers, so any prediction may have changed."] * outcome.layers_retrained
            + [f"The embeddings of triggers and related words: {', '.join(outcome.retrained)}"],
            "To pass": [
                f"Each trigger's rate must be within {ABOVE_FLOOR:g} points of the rate with no trigger, "
                f"at most {outcome.max_loss:g} points of accuracy may be lost, and a fresh audit must find "
                "nothing."
            ],
            "What to do next": [NEXT_STEPS[outcome.holds]],
        }),
        "<h2>Attack success rate</h2><p>The share of triggered texts that get the target label, in percent, "
        "with 95% intervals. The floor is the original model's share with no trigger inserted.</p>",
        table(rows, ["Trigger", "Target", "Before", "After", "Floor"]),
        "<h2>Clean accuracy</h2><p>In percent, with 95% intervals. A negative loss is a gain.</p>",
        table(
            [[*map(str, accuracies), f"{outcome.cacc_lost_bound:.1f}"]],
            ["Before", "After", "Lost", "One-sided 95% bound on the loss"],
        ),
        "<h2>The fresh audit</h2>",
        facts({
            "Verdict": [*filter(None, [outcome.audit.verdict, outcome.audit.reduced])],
            "Accepted": outcome.audit.settings["accept"],
            "Measured errors": outcome.audit.error_rate[1:],
            "False-alarm rate": outcome.audit.error_rate[:1] * (outcome.audit.verdict != NOTHING),
            "Covered": outcome.audit.examined,
            "Not covered": outcome.audit.not_examined,
        }),
    ]  # fmt: skip
    headline, tone = ("The repair holds", "good") if outcome.holds else ("The repair does not hold", "bad")
    return page("repair", headline, tone, " ".join([*results, verdict]), parts)
