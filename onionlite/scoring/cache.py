"""Word scores kept on disk, so that a second victim or threshold costs no GPT-2 time."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tqdm import tqdm

from onionlite.errors import OnionError
from onionlite.hub.manifest import home
from onionlite.scoring.onion import Onion
from onionlite.scoring.results import Scan, Word, at_threshold, checked, side_by_side, within_english
from onionlite.scoring.scores.screen import SETTLED
from onionlite.text.language import languages_of
from onionlite.text.pairs import TextOrPair

VERSION = 6  # raised whenever a stored score may no longer be the one that a scan gives


def cache_file(cache: str | os.PathLike[str] | None, no_cache: bool) -> Path | None:
    """The file that was named, or else one in ONIONLITE_HOME if that can be written."""
    if no_cache:
        return None
    if cache:
        return Path(cache)
    nearest = next(path for path in [home().absolute(), *home().absolute().parents] if os.path.exists(path))
    return home() / "scores.sqlite" if nearest.is_dir() and os.access(nearest, os.W_OK) else None


class CachedOnion:
    """Scans as its `Onion` does. The file holds hashes, offsets and scores, and none of the text."""

    def __init__(self, onion: Onion, path: Path | None, progress: bool = False) -> None:
        self.onion = onion
        self._path = path
        self._progress = progress
        self.model = onion.model
        self.device = onion.device
        self.settings = onion.settings
        self.limits = onion.limits
        self.threshold = onion.threshold
        self.hits = 0  # texts whose scores were read from the file
        self.score_spans = onion.score_spans
        self.surprisals = onion.surprisals
        self.embeddings = onion.embeddings
        self.vocabulary = onion.vocabulary

    def exact(self) -> "CachedOnion":
        return CachedOnion(self.onion.exact(), self._path, self._progress)

    def with_score(self, score: str, precision: str | None = None) -> "CachedOnion":
        return CachedOnion(self.onion.with_score(score, precision), self._path, self._progress)

    def scan(self, texts: Iterable[TextOrPair], on_error: str = "raise") -> Iterator[Scan]:
        def read(singles: Iterable[str]) -> Iterator[Scan]:
            return map(self._edited, self._scans(singles, partial(self.onion.scan, on_error="record"), kind))

        # A screen leaves more words to GPT-2 if the threshold is low.
        kind = f"scan {min(self.onion.threshold, SETTLED)}" if self.onion.reader.screen else "scan"
        return checked(side_by_side(read, texts), on_error)

    def _edited(self, scan: Scan) -> Scan:
        scan = at_threshold(scan, self.onion.threshold, self.onion.rejoins)
        if scan.error or not self.onion.reader.english_only:
            return scan
        return within_english(scan, languages_of(scan.text))

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]:
        return self._scans(texts, self.onion.score_words, "words")

    def _scans(
        self, given: Iterable[str], read: Callable[[list[str]], Iterator[Scan]], kind: str
    ) -> Iterator[Scan]:
        texts = list(given)
        prefix = json.dumps([VERSION, asdict(self.settings), kind])
        keys = {text: hashlib.sha256((prefix + json.dumps(text)).encode()).digest() for text in texts}
        with self._store() as store:
            known = {text: self._find(store, text, keys[text]) for text in texts}
            missing = [text for text, scan in known.items() if scan is None]
            self.hits += len(known) - len(missing)
            for scan in tqdm(read(missing), "scoring", len(missing), leave=False, disable=not self._progress):
                known[scan.text] = scan
                if not scan.error:
                    words = [[word.start, word.end, word.score] for word in scan.words]
                    value = json.dumps([scan.perplexity, words])
                    store.execute("insert or replace into scores values (?, ?)", (keys[scan.text], value))
        for text in texts:
            found = known[text]
            assert found is not None
            yield found

    @contextmanager
    def _store(self) -> Iterator[sqlite3.Connection]:
        try:
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self._path or ":memory:", timeout=60, isolation_level=None)
            with closing(connection):
                connection.execute("pragma synchronous = off")
                connection.execute("create table if not exists scores (key blob primary key, value text)")
                yield connection
        except (OSError, sqlite3.Error, ValueError) as error:
            raise OnionError(
                f"the score cache {self._path} is unusable ({error}); delete it, or give --no-cache"
            ) from error

    def _find(self, store: sqlite3.Connection, text: str, key: bytes) -> Scan | None:
        row = store.execute("select value from scores where key = ?", (key,)).fetchone()
        if row is None:
            return None
        perplexity, stored_words = json.loads(row[0])
        words = tuple(Word(text[start:end], start, end, score) for start, end, score in stored_words)
        return Scan(text, text, False, perplexity, words)
