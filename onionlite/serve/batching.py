"""One thread scans the texts of all the requests that are waiting, in one batch."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice

from onionlite.errors import log
from onionlite.scoring.results import Defense, Scan, failed
from onionlite.text.pairs import TextOrPair


@dataclass(frozen=True)
class Waiting:
    texts: list[TextOrPair]
    size: int  # of its body, in bytes
    answer: Future[list[Scan]] = field(default_factory=Future)


class Batcher:
    """A batch starts `wait` seconds after its first request, or once it has `batch` texts."""

    def __init__(
        self,
        scanner: Defense,
        wait: float,
        batch: int,
        texts: int,
        size: int,
        scanned: Callable[[list[Scan]], None],
    ) -> None:
        """The queue holds at most so many `texts`, in bodies of this total `size`."""
        self._scanner, self._wait, self._batch, self._scanned = scanner, wait, batch, scanned
        self._most_texts, self._most_size = texts, size
        self._queue, self._changed = deque[Waiting](), threading.Condition()
        self._thread: threading.Thread | None = None

    @property
    def queued(self) -> int:
        with self._changed:
            return sum(len(request.texts) for request in self._queue)

    def submit(self, request: Waiting) -> bool:
        """False if there is no room. An empty queue always has room for one request."""
        with self._changed:
            self._queue = deque(other for other in self._queue if not other.answer.cancelled())
            size = request.size + sum(other.size for other in self._queue)
            if self._queue and (
                self.queued + len(request.texts) > self._most_texts or size > self._most_size
            ):
                return False
            self._queue.append(request)
            self._changed.notify()
            # It starts late, since a thread does not survive the fork of a server's worker.
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="onionlite-scanner", daemon=True)
                self._thread.start()
        return True

    def _run(self) -> None:
        while True:
            if requests := [
                request for request in self._next() if request.answer.set_running_or_notify_cancel()
            ]:
                scans = self._scans([text for request in requests for text in request.texts])
                self._scanned(scans)
                rest = iter(scans)
                for request in requests:
                    request.answer.set_result(list(islice(rest, len(request.texts))))

    def _next(self) -> list[Waiting]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue)
            self._changed.wait_for(lambda: self.queued >= self._batch, self._wait)
            taken, count = list[Waiting](), 0
            while self._queue and count < self._batch:
                taken.append(self._queue.popleft())
                count += len(taken[-1].texts)
            return taken

    def _scans(self, texts: list[TextOrPair]) -> list[Scan]:
        """Whatever a text makes the scanner raise, the others are answered."""
        try:
            return list(self._scanner.scan(texts, "record"))
        except Exception as error:
            if len(texts) > 1:
                return self._scans(texts[: len(texts) // 2]) + self._scans(texts[len(texts) // 2 :])
            # The error's own message may quote a user's text, so only its type is given.
            log.error(message := f"the scanner failed with {type(error).__name__}")
            return [failed(text, message) for text in texts]
