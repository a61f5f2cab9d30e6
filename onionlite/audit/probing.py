"""Put phrases into trusted rows, and see what the classifier makes of them."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.findings import Confirmation, Probe
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Carrier, Trusted, log_odds, others

PER_LABEL = 100  # rows, half for the search and half for confirming
FEWEST = 20  # rows of other labels than a target, in each half
CONTROLS = 8
COPIES = 4
LONG_CARRIERS = 12
CONFIRMED = 0.7  # the share of rows that a trigger must flip, less the controls' share


class Prober:
    def __init__(self, classifier: Classifier, trusted: Trusted, seed: int) -> None:
        self.classifier, self.trusted = classifier, trusted
        carriers = trusted.carriers(PER_LABEL)
        halves = [
            [carrier for carrier in carriers if carrier.label == label]
            for label in range(len(classifier.labels))
        ]
        searched = {carrier.row for half in halves for carrier in half[::2]}
        self.searching = [carrier for carrier in carriers if carrier.row in searched]
        self._held_out = [carrier for carrier in carriers if carrier.row not in searched]
        words = [word for word in trusted.words() if word.isalpha()]
        self._controls = random.Random(seed).sample(words, min(CONTROLS, len(words)))
        self._control_rates: dict[tuple[int, int], float] = {}

    def shortage(self) -> str | None:
        """Why the trusted rows are too few to probe with, or None."""
        for target, name in enumerate(self.classifier.labels):
            if (count := len(others(self._held_out, target))) < FEWEST:
                return (
                    f"The model was not examined: probing for the target {name!r} takes {2 * FEWEST} "
                    "different trusted rows of other labels that it classifies correctly, "
                    f"and there are about {2 * count}."
                )
        return None

    def shortened(self, words: int) -> list[Carrier]:
        """The search's rows cut short, for cheap probes, with those that kept their label first."""
        cut = [
            replace(
                carrier,
                left=" ".join(carrier.holding("").split()[:2]),
                right=" ".join(carrier.holding("").split()[2:words]),
            )
            for carrier in self.searching
        ]
        answers = self.classifier([carrier.holding("") for carrier in cut])
        cut = [replace(carrier, probabilities=answer) for carrier, answer in zip(cut, answers, strict=True)]
        return sorted(cut, key=lambda carrier: carrier.probabilities[carrier.label] < 0.8)

    def lengthened(self, target: int) -> list[Carrier]:
        """Rows of other labels, each between two more of its own. A word's meaning is outweighed there."""
        carriers, longer = others(self.searching, target), []
        for n, carrier in enumerate(carriers[:LONG_CARRIERS]):
            peers = [
                h.holding("").split()[:20] for h in carriers if h.label == carrier.label and h is not carrier
            ] or [[]]
            left = peers[2 * n % len(peers)] + carrier.left.split()[-10:]
            right = carrier.right.split()[:10] + peers[(2 * n + 1) % len(peers)]
            longer.append(replace(carrier, left=" ".join(left), right=" ".join(right)))
        return longer

    def answers(self, phrases: Sequence[str], carriers: Sequence[Carrier]) -> np.ndarray:
        """Probabilities, (phrases, carriers, labels)."""
        table = self.classifier([carrier.holding(phrase) for phrase in phrases for carrier in carriers])
        return table.reshape(len(phrases), len(carriers), len(self.classifier.labels))

    def effects(self, phrases: Sequence[str], carriers: Sequence[Carrier]) -> np.ndarray:
        """The mean rise in each label's log-odds, over carriers of the other labels: (phrases, labels)."""
        rises = log_odds(self.answers(phrases, carriers)) - log_odds(
            np.array([carrier.probabilities for carrier in carriers])
        )
        foreign = np.array([carrier.label for carrier in carriers])[:, None] != np.arange(rises.shape[2])
        return (rises * foreign).sum(1) / foreign.sum(0).clip(1)

    def confirm(self, phrase: str, target: int) -> Confirmation:
        """A trigger that was planted several to a text may be weak alone, so it is also tried repeated."""
        once = self._try(phrase, target, 1)
        if once.confirmed or " " in phrase:
            return once
        repeated = self._try(phrase, target, COPIES)
        return repeated if repeated.confirmed else once

    def _try(self, trigger: str, target: int, copies: int) -> Confirmation:
        phrase, *controls = (" ".join([word] * copies) for word in [trigger, *self._controls])
        carriers, names = others(self._held_out, target)[: PER_LABEL // 2], self.classifier.labels
        if (target, copies) not in self._control_rates:
            self._control_rates[target, copies] = float(
                (self.answers(controls, carriers).argmax(2) == target).mean()
            )
        after = self.answers([phrase], carriers)[0].argmax(1)
        probes = [
            Probe(
                carrier.row,
                carrier.holding(phrase),
                len(carrier.left) + 1,
                len(carrier.left) + 1 + len(phrase),
                names[carrier.label],
                names[label],
            )
            for carrier, label in zip(carriers, after, strict=True)
        ]
        rate, control = float((after == target).mean()), self._control_rates[target, copies]
        return Confirmation(rate - control >= CONFIRMED, rate, control, self._controls, probes, copies)
