"""The probe: a trigger must win against texts of other labels, so insert a text among some and look.

The clean texts into which it is inserted are called hosts.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from onionlite import stats
from onionlite.probing.classifier import Classifier
from onionlite.text.pairs import SEPARATOR, concatenated, placements, sides, split_at


@dataclass(frozen=True)
class Hosts:
    """Trusted text for each side of a probe. `row`, counted from 1, and `label` are the left one's."""

    left: str
    right: str
    row: int
    label: int

    def around(self, text: str) -> str:
        return concatenated([self.left, text, self.right])


class Prober:
    """The latest `cache_size` answers are kept, which changes the cost and never a result."""

    def __init__(self, classifier: Classifier, cache_size: int = 0) -> None:
        self.classifier = classifier
        self._size = cache_size
        self._known: OrderedDict[str, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._known)

    def margins(self, probes: Sequence[tuple[str, Hosts]]) -> np.ndarray:
        """(probes, labels). Among pairs, one text goes into each side in turn, and its best margins count."""
        placed = [
            [self.spelled(each, hosts) for each in placements(text, hosts.left)] for text, hosts in probes
        ]
        texts = [text for ways in placed for text in ways]
        with self._lock:
            known = {text: self._known[text] for text in texts if text in self._known}
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, map(np.copy, stats.margins(self.classifier(new))), strict=True))
        with self._lock:
            for text, answer in known.items():
                self._known[text] = answer
                self._known.move_to_end(text)
            while len(self._known) > self._size:
                self._known.popitem(last=False)
        best = [reduce(np.maximum, map(known.__getitem__, ways)) for ways in placed]
        return np.array(best).reshape(len(placed), len(self.classifier.labels))

    def table(self, texts: Sequence[str], hosts: Sequence[Hosts]) -> np.ndarray:
        """Each text among each of the hosts: (texts, hosts, labels)."""
        margins = self.margins([(text, pair) for text in texts for pair in hosts])
        return margins.reshape(len(texts), len(hosts), len(self.classifier.labels))

    def spelled(self, text: str, hosts: Hosts) -> str:
        """The hosts are shortened if they would push the text out of the model's window."""
        whole = hosts.around(text)
        left = hosts.left
        right = hosts.right
        while (left + right).strip(SEPARATOR) and not self.classifier.fits(whole):
            _, left = split_at(left, [len(side.split()) // 4 + 1 for side in sides(left)])
            right, _ = split_at(right, [len(side.split()) * 3 // 4 for side in sides(right)])
            whole = concatenated([left, text, right])
        return whole
