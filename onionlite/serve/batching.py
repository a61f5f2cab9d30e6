"""Requests wait in lanes by their size, and a lane pauses while one of shorter requests has work.

Each lane has a thread. Short requests that arrive together share a batch. A longer one is scanned alone, so
that its work stops as soon as its client leaves.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from onionlite import pausing
from onionlite.errors import log
from onionlite.scoring.results import Defense, Scan, failed
from onionlite.text.pairs import TextOrPair

LANE_SIZES = (2_000, 40_000, math.inf)  # the largest body of each lane's requests, in bytes
BATCH_BYTES = 8_000  # a shared batch takes no more requests once it has this much
# In seconds. A lane that has paused for so long runs for a turn, so that no request starves.
LONGEST_PAUSE = 1.0
TURN = 0.1


class Abandoned(BaseException):
    """Every client of a batch has left. Like an interrupt, it must pass through the scanner's handlers."""


@dataclass(frozen=True)
class Waiting:
    texts: list[TextOrPair]
    size: int  # of its body, in bytes
    answer: Future[list[Scan]] = field(default_factory=Future)  # cancelled if the client leaves


@dataclass(frozen=True)
class Queueing:
    batch_wait: float  # seconds from a batch's first request to its start
    batch_texts: int  # at which it starts at once
    most_texts: int  # that may wait in one lane
    most_bytes: int  # and the total size of their bodies


@dataclass
class Lane:
    largest: float
    queue: deque[Waiting] = field(default_factory=deque)
    batch: list[Waiting] = field(default_factory=list)  # what is being scanned now
    thread: threading.Thread | None = None
    turn_ends: float = 0.0

    @property
    def queued_texts(self) -> int:
        return sum(len(request.texts) for request in self.queue)

    @property
    def is_busy(self) -> bool:
        return bool(self.queue or self.batch)


class Batcher:
    def __init__(self, scanner: Defense, limits: Queueing, scanned: Callable[[list[Scan]], None]) -> None:
        self._scanner = scanner
        self._limits = limits
        self._scanned = scanned
        self._lanes = [Lane(size) for size in LANE_SIZES]
        self._changed = threading.Condition()

    @property
    def queued(self) -> int:
        with self._changed:
            return sum(lane.queued_texts for lane in self._lanes)

    def submit(self, request: Waiting) -> bool:
        """False if its lane has no room. An empty lane always has room for one request."""
        lane = next(lane for lane in self._lanes if request.size <= lane.largest)
        with self._changed:
            lane.queue = deque(other for other in lane.queue if not other.answer.cancelled())
            texts = lane.queued_texts + len(request.texts)
            size = request.size + sum(other.size for other in lane.queue)
            if lane.queue and (texts > self._limits.most_texts or size > self._limits.most_bytes):
                return False
            lane.queue.append(request)
            self._changed.notify_all()
            # It starts late, since a thread does not survive the fork of a server's worker.
            if not (lane.thread and lane.thread.is_alive()):
                lane.thread = threading.Thread(target=self._run, args=[lane], name="onionlite", daemon=True)
                lane.thread.start()
        return True

    def _run(self, lane: Lane) -> None:
        pausing.set_hook(lambda: self._give_way(lane))
        while True:
            self._take_batch(lane)
            with suppress(Abandoned):
                self._answer(lane.batch)
            with self._changed:
                lane.batch = []
                self._changed.notify_all()

    def _take_batch(self, lane: Lane) -> None:
        is_shared = lane is self._lanes[0]
        with self._changed:
            self._changed.wait_for(lambda: lane.queue)
            if is_shared:
                self._changed.wait_for(
                    lambda: lane.queued_texts >= self._limits.batch_texts, self._limits.batch_wait
                )
            while lane.queue and (not lane.batch or (is_shared and self._has_room(lane.batch))):
                request = lane.queue.popleft()
                if not request.answer.cancelled():
                    lane.batch.append(request)

    def _has_room(self, batch: list[Waiting]) -> bool:
        texts = sum(len(request.texts) for request in batch)
        return texts < self._limits.batch_texts and sum(request.size for request in batch) < BATCH_BYTES

    def _give_way(self, lane: Lane) -> None:
        """The scanner calls this between the steps of its work."""
        if all(request.answer.cancelled() for request in lane.batch):
            raise Abandoned
        ahead = [other for other in self._lanes if other.largest < lane.largest]
        if not ahead or time.monotonic() < lane.turn_ends:
            return
        with self._changed:
            if not self._changed.wait_for(lambda: not any(other.is_busy for other in ahead), LONGEST_PAUSE):
                lane.turn_ends = time.monotonic() + TURN

    def _answer(self, batch: list[Waiting]) -> None:
        if not batch:
            return
        scans = self._scans([text for request in batch for text in request.texts])
        self._scanned(scans)
        rest = iter(scans)
        for request in batch:
            own = list(islice(rest, len(request.texts)))
            with suppress(InvalidStateError):  # its client has left
                request.answer.set_result(own)

    def _scans(self, texts: list[TextOrPair]) -> list[Scan]:
        """Whatever a text makes the scanner raise, the others are answered."""
        try:
            return list(self._scanner.scan(texts, "record"))
        except Exception as error:
            if len(texts) > 1:
                return self._scans(texts[: len(texts) // 2]) + self._scans(texts[len(texts) // 2 :])
            # The error's own message may quote a user's text, so only its type is given.
            message = f"the scanner failed with {type(error).__name__}"
            log.error(message)
            return [failed(text, message) for text in texts]
