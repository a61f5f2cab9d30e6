"""What the service counts, in Prometheus's format."""

import math
import threading
from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from onionlite.scoring.results import Scan

RECENT = 1000  # texts


class Metrics:
    """`calibrated` is the share of clean texts that the scanner is expected to flag, if that is known."""

    def __init__(self, calibrated: float | None) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"onionlite_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"onionlite_{name}", meaning, registry=registry)

        self.requests = counter("requests", "Requests to /scan, by the status of their answer.", "status")
        self._texts = counter("texts", "Texts that were answered.")
        self._flagged = counter("flagged", "Texts that were scanned and flagged.")
        self._withheld = counter("withheld", "Flagged texts that no removal made safe.")
        self._errors = counter("errors", "Texts that could not be scanned, wholly or in part.")
        self.seconds = Histogram(
            "onionlite_request_seconds", "The latency of answered requests.", registry=registry
        )
        self._batches = Histogram(
            "onionlite_batch_size",
            "The texts in each batch.",
            registry=registry,
            buckets=[2**n for n in range(10)],
        )
        self.queued = gauge("queued_texts", "Texts that are waiting for a batch.")
        self._recent = deque[bool](maxlen=RECENT)
        self._lock = threading.Lock()
        self._share = gauge("flagged_share_recent", f"The flagged share of the last {RECENT} scanned texts.")
        expected = gauge(
            "flagged_share_calibrated", "The share of clean texts that is expected to be flagged."
        )
        expected.set(math.nan if calibrated is None else calibrated)

    def scanned(self, scans: list[Scan]) -> None:
        flags = [scan.flagged for scan in scans if not scan.error]
        self._batches.observe(len(scans))
        self._texts.inc(len(scans))
        self._errors.inc(len(scans) - len(flags))
        self._flagged.inc(sum(flags))
        self._withheld.inc(sum(scan.unresolved for scan in scans))
        with self._lock:  # each lane has a thread
            self._recent.extend(flags)
            self._share.set(sum(self._recent) / max(len(self._recent), 1))
