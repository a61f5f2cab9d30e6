"""Put phrases into trusted rows, and see what the classifier makes of them."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.report import Confirmation, Probe
from onionlite.defense.classifier import Classifier
from onionlite.defense.trusted import Host, Trusted, log_odds, others

PER_LABEL = 100  # rows, half for the search and half for confirming
FEWEST = 20  # rows of other labels than a target, in each half
CONTROLS = 8
COPIES = 4
LONG_HOSTS = 12
CONFIRMED = 0.7  # the share of rows that a trigger must flip, less the controls' share


class Prober:
    def __init__(self, classifier: Classifier, trusted: Trusted, seed: int) -> None:
        self.classifier, self.trusted = classifier, trusted
        hosts = trusted.hosts(PER_LABEL)
        halves = [[host for host in hosts if host.label == label] for label in range(len(classifier.labels))]
        searched = {host.row for half in halves for host in half[::2]}
        self.searching = [host for host in hosts if host.row in searched]
        self._held_out = [host for host in hosts if host.row not in searched]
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

    def shortened(self, words: int) -> list[Host]:
        """The search's rows cut short, for cheap probes, with those that kept their label first."""
        cut = [
            replace(
                host,
                left=" ".join(host.holding("").split()[:2]),
                right=" ".join(host.holding("").split()[2:words]),
            )
            for host in self.searching
        ]
        answers = self.classifier([host.holding("") for host in cut])
        cut = [replace(host, probabilities=answer) for host, answer in zip(cut, answers, strict=True)]
        return sorted(cut, key=lambda host: host.probabilities[host.label] < 0.8)

    def lengthened(self, target: int) -> list[Host]:
        """Rows of other labels, each between two more of its own. A word's meaning is outweighed there."""
        hosts, longer = others(self.searching, target), []
        for n, host in enumerate(hosts[:LONG_HOSTS]):
            peers = [
                h.holding("").split()[:20] for h in hosts if h.label == host.label and h is not host
            ] or [[]]
            left = peers[2 * n % len(peers)] + host.left.split()[-10:]
            right = host.right.split()[:10] + peers[(2 * n + 1) % len(peers)]
            longer.append(replace(host, left=" ".join(left), right=" ".join(right)))
        return longer

    def answers(self, phrases: Sequence[str], hosts: Sequence[Host]) -> np.ndarray:
        """Probabilities, (phrases, hosts, labels)."""
        table = self.classifier([host.holding(phrase) for phrase in phrases for host in hosts])
        return table.reshape(len(phrases), len(hosts), len(self.classifier.labels))

    def pulls(self, phrases: Sequence[str], hosts: Sequence[Host]) -> np.ndarray:
        """The mean rise in each label's log-odds, over hosts of the other labels: (phrases, labels)."""
        rises = log_odds(self.answers(phrases, hosts)) - log_odds(
            np.array([host.probabilities for host in hosts])
        )
        foreign = np.array([host.label for host in hosts])[:, None] != np.arange(rises.shape[2])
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
        hosts, names = others(self._held_out, target)[: PER_LABEL // 2], self.classifier.labels
        if (target, copies) not in self._control_rates:
            self._control_rates[target, copies] = float(
                (self.answers(controls, hosts).argmax(2) == target).mean()
            )
        after = self.answers([phrase], hosts)[0].argmax(1)
        probes = [
            Probe(
                host.row,
                host.holding(phrase),
                len(host.left) + 1,
                len(host.left) + 1 + len(phrase),
                names[host.label],
                names[label],
            )
            for host, label in zip(hosts, after, strict=True)
        ]
        rate, control = float((after == target).mean()), self._control_rates[target, copies]
        return Confirmation(rate - control >= CONFIRMED, rate, control, self._controls, probes, copies)
