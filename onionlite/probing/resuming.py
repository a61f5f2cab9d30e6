"""A prober for a long search, which shows progress and keeps its answers in a resumable journal."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from onionlite.errors import log
from onionlite.probing.classifier import Classifier
from onionlite.probing.probe import Hosts, Prober
from onionlite.storage.journal import Journal

STEP = 256  # probes


class JournalledProber(Prober):
    """The search is deterministic given its answers, so a rerun replays the journal at once."""

    def __init__(self, classifier: Classifier, path: Path | None, key: object, progress: bool) -> None:
        super().__init__(classifier, cache_size=5000)
        self._journal = Journal(path, key) if path else None
        self._done: dict[str, list[list[float]]] = {}
        if self._journal and self._journal.resume():
            self._done = {record["probes"]: record["margins"] for record in self._journal}
            log.info(f"resuming after {sum(map(len, self._done.values())):,} probes in {path}")
        self.bar = tqdm(desc="probing", unit=" probes", leave=False, disable=not progress)

    def finish(self) -> None:
        """Delete the journal. Later probes are not recorded."""
        if self._journal:
            self._journal.path.unlink()
        self._journal = None

    def margins(self, probes: Sequence[tuple[str, Hosts]]) -> np.ndarray:
        rows: list[list[float]] = []
        for start in range(0, len(probes), STEP):
            step = probes[start : start + STEP]
            texts = [hosts.around(text) for text, hosts in step]
            key = hashlib.sha256(json.dumps(texts).encode()).hexdigest()
            margins = self._done.get(key)
            if margins is None:
                margins = super().margins(step).round(3).tolist()
                if self._journal:
                    self._journal.append({"probes": key, "margins": margins})
            rows += margins
            self.bar.update(len(step))
        return np.array(rows).reshape(len(probes), len(self.classifier.labels))
