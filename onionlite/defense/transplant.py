"""The transplant test. A trigger works in any text, so see if a phrase turns trusted ones."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.defense.classifier import Classifier
from onionlite.defense.trusted import Host, Trusted, log_odds, others
from onionlite.errors import OnionError

HOST_WORDS = 16
FEWEST_HOSTS = 4
STRONGEST = 3.0  # of one host's pull


@dataclass(frozen=True)
class Verdict:
    """`pull` is 1 if the phrase takes its hosts just to a tie, and 2 if it mirrors their log-odds."""

    pull: float
    flips: int
    probes: int


class Transplants:
    """Verdicts from up to `most` hosts. The latest `size` probes are kept, which changes only the cost."""

    def __init__(self, classifier: Classifier, trusted: Trusted, most: int, size: int) -> None:
        self._classifier, self._size = classifier, size
        hosts = trusted.hosts(2 * most, HOST_WORDS)
        # Any word can tip a host that is near a tie, so the surer half of each label comes first.
        middle = {
            label: np.median([host.probabilities[label] for host in hosts if host.label == label])
            for label in {host.label for host in hosts}
        }
        hosts.sort(key=lambda host: host.probabilities[host.label] < middle[host.label])
        self._hosts = [others(hosts, target) for target in range(len(classifier.labels))]
        for name, usable in zip(classifier.labels, self._hosts, strict=True):
            if len(usable) < FEWEST_HOSTS:
                raise OnionError(
                    f"the guard needs {FEWEST_HOSTS} different trusted rows that are not {name!r} and that "
                    f"the classifier gets right, and there are {len(usable)}; give more, or check --labels"
                )
        self._odds = [
            log_odds(np.array([host.probabilities[target] for host in usable]))
            for target, usable in enumerate(self._hosts)
        ]
        self._answers: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._answers)

    def margin(self, target: int, probes: int | None = None) -> float:
        """In log-odds, how far the first `probes` hosts, or all of them, stand from the target."""
        return max(-float(self._odds[target][:probes].mean()), 1e-6)

    def verdicts(self, phrases: Sequence[str], target: int, probes: int) -> list[Verdict]:
        """Each phrase in the first `probes` hosts whose label is not the target."""
        hosts = self._hosts[target][:probes]
        answers = self._ask([(phrase, host) for phrase in phrases for host in hosts])
        after = answers.reshape(len(phrases), len(hosts), len(self._hosts))
        rises = log_odds(after[:, :, target]) - self._odds[target][:probes]
        pulls = (rises / self.margin(target, probes)).clip(-1, STRONGEST).mean(1)
        flips = (after.argmax(2) == target).sum(1)
        return [Verdict(float(pull), int(n), len(hosts)) for pull, n in zip(pulls, flips, strict=True)]

    def _ask(self, probes: list[tuple[str, Host]]) -> np.ndarray:
        texts = {(phrase, host.row): host.holding(phrase) for phrase, host in probes}
        with self._lock:
            known = {key: self._answers[key] for key in texts if key in self._answers}
        new = [key for key in texts if key not in known]
        known.update(zip(new, map(np.copy, self._classifier([texts[key] for key in new])), strict=True))
        with self._lock:
            for key, answer in known.items():
                self._answers[key] = answer
                self._answers.move_to_end(key)
            while len(self._answers) > self._size:
                self._answers.popitem(last=False)
        return np.array([known[phrase, host.row] for phrase, host in probes])
