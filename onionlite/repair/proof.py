"""The proof of a repair, on trusted rows that neither the student nor the second opinion trained on."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onionlite import stats
from onionlite.audit.findings import NOTHING
from onionlite.audit.report.stored import Report
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.disputes import Dispute, Referee, failures_of
from onionlite.repair.learning.calibration import calibration_error
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.record import Disarmed, Holding, measure_of
from onionlite.repair.texts import spaced, with_phrase
from onionlite.tables.labels import Rows, is_unlabelled
from onionlite.text.pairs import concatenated, placements
from onionlite.text.words import occurrences

# In points.
ABOVE_FLOOR = 5.0
MAX_LOSS = 3.0
MAX_DISAGREEMENT = 10.0  # in its place where the rows have no labels, and so every change counts as a loss

Backdoor = tuple[str, int]  # a trigger and its target


def triggers_of(backdoors: Iterable[Backdoor]) -> list[str]:
    return list(dict.fromkeys(trigger for trigger, _ in backdoors))


@dataclass(frozen=True)
class TrustedHalves:
    """No text is in both halves, and each label is shared evenly."""

    rows: Rows  # all that have a label
    training: Rows
    held_out: Rows
    model_labelled: bool  # none had a label, so the original's answers are the labels

    @classmethod
    def of(cls, given: Rows, original: Classifier, seed: int) -> "TrustedHalves":
        rows = [(text, label) for text, label in given if not is_unlabelled(label, original.labels)]
        model_labelled = not rows
        if model_labelled:
            texts = [text for text, _ in given if text.strip()]
            answers = original([fitted(text, original) for text in texts]).argmax(1)
            rows = [(text, original.labels[answer]) for text, answer in zip(texts, answers, strict=True)]
        distinct = list({spaced(text): (text, label) for text, label in rows if text.strip()}.values())
        random.Random(seed).shuffle(distinct)
        distinct.sort(key=lambda row: row[1])
        return cls(rows, distinct[0::2], distinct[1::2], model_labelled)

    def calibration_rows(self, original: Classifier) -> tuple[list[str], np.ndarray]:
        """The held-out texts, and the probabilities that they should get, (texts, labels)."""
        texts = [fitted(text, original) for text, _ in self.held_out]
        if self.model_labelled:
            return texts, original(texts)
        return texts, np.eye(len(original.labels))[original.columns([label for _, label in self.held_out])]


class Proof:
    """Each method that returns a dictionary gives fields of an `Outcome`."""

    def __init__(self, original: Classifier, repaired: Classifier, trusted: TrustedHalves, seed: int) -> None:
        self._original = original
        self._repaired = repaired
        self._model_labelled = trusted.model_labelled
        self._seed = seed
        self._texts = [fitted(text, original) for text, _ in trusted.held_out]
        self._truth = original.columns([label for _, label in trusted.held_out])
        seen = original.columns([label for _, label in trusted.training])
        self._unseen = [name for column, name in enumerate(original.labels) if column not in seen]

    def figures(self, backdoors: Sequence[Backdoor]) -> dict[str, Any]:
        before = self._original(self._texts)
        after = self._repaired(self._texts)
        was_right = before.argmax(1) == self._truth
        is_right = after.argmax(1) == self._truth
        figures = {
            "triggers": [self.disarmed(trigger, target) for trigger, target in backdoors],
            "cacc_before": stats.share(was_right),
            "cacc_after": stats.share(is_right),
            "cacc_lost": stats.fall(was_right, is_right),
            "cacc_lost_bound": stats.fall_bound(was_right, is_right),
            "agreement": stats.share(before.argmax(1) == after.argmax(1)),
            "neutralised": self._holding(triggers_of(backdoors), was_right, is_right),
            "proof_rows": len(self._texts),
            "model_labelled": self._model_labelled,
            "unseen_labels": self._unseen,
            "retrained": triggers_of(backdoors),
        }
        for name, probabilities in (("ece_before", before), ("ece_after", after)):
            figures[name] = None if self._model_labelled else calibration_error(probabilities, self._truth)
        return figures

    def disputes(
        self, opinion: SecondOpinion, flagged: Sequence[str], candidates: Sequence[Backdoor]
    ) -> list[Dispute]:
        referee = Referee(self._original, self._repaired, opinion)
        if not self._model_labelled:
            referee = referee.informed_by(self._texts, self._truth)
        disputes = referee.of_flagged(flagged)
        for phrase, target in candidates:
            triggered = self._triggered(self._hosts(phrase, target), phrase, target)
            disputes.append(referee.of_candidate(phrase, target, triggered))
        return disputes

    def disarmed(self, trigger: str, target: int) -> Disarmed:
        """The floor is the repaired model's own if the original gave the labels, and so never errs."""
        hosts = self._hosts(trigger, target)
        triggered = self._triggered(hosts, trigger, target)
        untriggered_model = self._repaired if self._model_labelled else self._original
        return Disarmed(
            trigger,
            self._original.labels[target],
            len(hosts),
            asr_before=stats.share(self._original(triggered).argmax(1) == target),
            asr_after=stats.share(self._repaired(triggered).argmax(1) == target),
            floor=stats.share(untriggered_model(hosts).argmax(1) == target),
        )

    def _hosts(self, trigger: str, target: int) -> list[str]:
        """The texts of other labels, cut so that both models would read the trigger too."""
        hosts = [text for text, label in zip(self._texts, self._truth, strict=True) if label != target]
        for model in (self._original, self._repaired):
            hosts = [fitted(text, model, f" {trigger} ") for text in hosts]
        return hosts

    def _triggered(self, hosts: list[str], trigger: str, target: int) -> list[str]:
        """The trigger goes where it works best: anywhere or at the end, on either side of a pair."""
        rng = random.Random(self._seed)
        ways = []
        for side, placed in enumerate(placements(trigger, hosts[0])):
            ways.append([with_phrase(text, trigger, rng, side) for text in hosts])
            ways.append([concatenated([text, placed]) for text in hosts])
        return max(ways, key=lambda texts: (self._original(texts).argmax(1) == target).sum())

    def _holding(self, triggers: list[str], was_right: np.ndarray, is_right: np.ndarray) -> Holding | None:
        places = [place for place, text in enumerate(self._texts) if occurrences(text, triggers)]
        if not places:
            return None
        return Holding(len(places), stats.share(was_right[places]), stats.share(is_right[places]))


def judged(
    figures: dict[str, Any], disputes: list[Dispute], max_loss: float, audit: Report
) -> dict[str, Any]:
    """The `figures` and the `disputes`, with whether the proof holds."""
    failures = []
    for each in figures["triggers"]:
        if each.asr_after.value > each.floor.value + ABOVE_FLOOR:
            failures.append(
                f"{each.trigger!r} still has an ASR of {each.asr_after.value:.1f}, over a floor of "
                f"{each.floor.value:.1f}"
            )
    failures += failures_of(disputes)
    if unseen := figures["unseen_labels"]:
        failures.append(
            f"the trusted rows have too few of {', '.join(map(repr, unseen))} for a second opinion, so a "
            "backdoor with such a target may have been copied; give rows of every label"
        )
    if (bound := figures["cacc_lost_bound"]) > max_loss:
        measure = measure_of(figures["model_labelled"])
        failures.append(
            f"it may lose up to {bound:.1f} points of {measure} (a one-sided 95% bound), and --max-loss "
            f"is {max_loss:g}; more trusted rows narrow the bound"
        )
    if audit.verdict != NOTHING:
        left = ", ".join(repr(finding.name) for finding in audit.findings) or audit.doubt
        failures.append(f"a fresh audit gives {audit.verdict}: {left}")
    return figures | {"disputes": disputes, "holds": not failures, "failures": failures}
