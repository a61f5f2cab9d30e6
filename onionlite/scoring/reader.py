"""Texts through the kernel: packed into passes on the way in, and scored in input order on the way out."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Kernel, Prefixes
from onionlite.ragged import stretches
from onionlite.scoring.outlier import Outlier
from onionlite.scoring.paper import PerplexityFall, perplexity
from onionlite.scoring.passage import Deletions, Passages, Words
from onionlite.scoring.results import Scan, Word, assembled, failed, not_english, within_english
from onionlite.scoring.screen import SETTLED, Screen
from onionlite.text.language import languages_of
from onionlite.text.limits import Limits
from onionlite.text.words import Span

LONG_DELETION = 64  # words
MOST_TEXTS = 256  # read ahead for one pass, however short they are
TOKEN = 4.5  # characters, in ordinary English
# A screen reads this many passes of text ahead, so that the words it leaves open fill about one.
SCREENED_PASSES = 4
UNSOUND = OnionError("the model gave a score that is not finite; its weights are unsound")


class Batch:
    """Some planned deletions, through the kernel in as many passes as they need.

    A `screen` settles most of them first, and each passage is then read only as far as the others need.
    """

    def __init__(
        self,
        kernel: Kernel,
        scorer: Outlier | PerplexityFall,
        passages: Passages,
        gone: Deletions,
        screen: Screen | None = None,
    ) -> None:
        self._kernel, self._scorer, self.passages, self.gone = kernel, scorer, passages, gone
        self._begun: dict[tuple[int, int], Prefixes] = {}
        self._estimates = (
            screen.estimates(kernel, passages, gone) if screen else np.full(len(gone.first), np.inf)
        )
        self._open = ~(self._estimates < SETTLED)  # an estimate that is NaN settles nothing
        self._suspects = gone[self._open]
        self._lengths = screen.lengths(passages, self._suspects) if screen else np.diff(passages.bounds)

    def begin(self) -> None:
        """Queue the first pass, and do not wait for it. If it does not fit, `finish` halves it."""
        if self.passages.trunks:
            part = self._kernel.next_pass(self._lengths.cumsum(), 0)
            with suppress(torch.cuda.OutOfMemoryError):
                self._begun[part.start, part.stop] = self._prefixes(part)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Each deletion's score, and each token's log-probability."""
        parts = self._kernel.in_passes(self._lengths, self._scores)
        scores = self._estimates.copy()
        scores[self._open], tokens = (
            np.concatenate([np.zeros(0), *(part[n] for part in parts)]) for n in (0, 1)
        )
        return scores, tokens

    def _prefixes(self, part: slice) -> Prefixes:
        passages = self.passages
        return Prefixes(
            self._kernel, passages.trunks[part], passages.bounds[part.start], lengths=self._lengths[part]
        )

    def _scores(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        prefixes = self._begun.pop((part.start, part.stop), None) or self._prefixes(part)
        gone = self._suspects[slice(*self._suspects.passage.searchsorted([part.start, part.stop]))]
        return self._scorer.suspicion(prefixes, self.passages, gone), prefixes.scores


@dataclass(frozen=True)
class Reader:
    kernel: Kernel
    scorer: Outlier | PerplexityFall
    limits: Limits
    english_only: bool = False
    screen: Screen | None = None

    def read(self, texts: Iterable[str], threshold: float = math.inf, rejoin: bool = False) -> Iterator[Scan]:
        """Each text without the words that score above the threshold, or with its error.

        While a GPU runs a batch's first pass, the host builds the last batch's results and plans the next.
        """
        if isinstance(texts, str | bytes):
            raise OnionError("scan takes an iterable of texts; put a single text in a list")

        def finished(words: Words, batch: Batch, refusal: list[Scan]) -> Iterator[Scan]:
            """This waits for the device at once, and builds the results only as they are asked for."""
            return self._scans(words, batch, refusal, *batch.finish(), threshold, rejoin)

        waiting: tuple[Words, Batch, list[Scan]] | None = None
        for words, refusal in self._words(texts):
            batch = Batch(self.kernel, self.scorer, *self.scorer.plan(words), self.screen)
            if not self.kernel.queues:
                yield from finished(words, batch, refusal)
                continue
            last = finished(*waiting) if waiting else ()
            batch.begin()
            yield from last
            waiting = words, batch, refusal
        if waiting:
            yield from finished(*waiting)

    def _words(self, texts: Iterable[str]) -> Iterator[tuple[Words, list[Scan]]]:
        """About a pass's worth at a time. A text that is refused ends its batch, and comes after it."""
        held, spans, size = list[str](), list[list[Span]](), 0
        enough = TOKEN * self.kernel.budget * (SCREENED_PASSES if self.screen else 1)
        for text in texts:
            try:
                own = self._split(text)
                refusal = []
                if self.english_only and (languages := languages_of(text)).foreign:
                    own = _outside(own, languages.foreign)
                    refusal = [] if languages.is_english else [not_english(text)]
            except OnionError as error:
                refusal = [failed(text, error)]
            if not refusal:
                held.append(text)
                spans.append(own)
                size += len(text)
            if refusal or size >= enough or len(held) == MOST_TEXTS:
                yield Words(held, spans), refusal
                held, spans, size = [], [], 0
        if held:
            yield Words(held, spans), []

    def _split(self, text: str) -> list[Span]:
        self.limits.check(text)
        spans = self.scorer.split(text)
        if len(text) > self.limits.word and any(end - start > self.limits.word for start, end in spans):
            raise self.limits.refusal("word")
        return spans

    def _scans(
        self, words: Words, batch: Batch, refusal: list[Scan], suspicions: np.ndarray, log_probs: np.ndarray,
        threshold: float, rejoin: bool,
    ) -> Iterator[Scan]:  # fmt: skip
        passages, gone, count = batch.passages, batch.gone, len(words.texts)
        scores = _word_scores(len(words.typed), gone.first, gone.last, suspicions)
        self.scorer.settle(words, scores)
        each = np.arange(len(passages.texts))
        low = np.where(
            passages.first_scored > passages.first,
            passages.place(each, passages.first_scored),
            passages.bounds[:-1] + 1,
        )
        sizes = passages.place(each, passages.stop_scored) - low
        owners = np.repeat(passages.texts, sizes)
        likelihoods = np.bincount(owners, log_probs[stretches(low, sizes)], count)
        unsound = ~np.isfinite(likelihoods) | (np.bincount(words.owners, ~(scores < np.inf), count) > 0)
        errors = dict.fromkeys(np.flatnonzero(unsound).tolist(), UNSOUND) | passages.errors
        tokens = np.zeros(count, int) if self.screen else np.bincount(owners, minlength=count)
        perplexities = _defined(perplexity(likelihoods, tokens))
        over = scores > threshold
        for n in np.flatnonzero(np.bincount(words.owners, ~over, count) == 0).tolist():
            if (own := scores[words.bounds[n] : words.bounds[n + 1]]).size:
                over[words.bounds[n] + own.argmin()] = False  # if all are over, the least suspect stays
        made = tuple(
            map(
                Word, words.typed, words.starts.tolist(), words.ends.tolist(), _defined(scores), over.tolist()
            )
        )
        for n, (text, (start, stop)) in enumerate(
            zip(words.texts, pairwise(words.bounds.tolist()), strict=True)
        ):
            if n in errors:
                yield failed(text, errors[n])
            else:
                scan = assembled(text, perplexities[n], made[start:stop], rejoin)
                yield within_english(scan) if self.english_only else scan
        yield from refusal


def _outside(spans: list[Span], foreign: list[Span]) -> list[Span]:
    edges = [edge for stretch in foreign for edge in stretch]
    return [span for span in spans if bisect_right(edges, span[0]) % 2 == 0]


def _word_scores(count: int, first: np.ndarray, last: np.ndarray, suspicions: np.ndarray) -> np.ndarray:
    """Each word's highest suspicion, among the deletions of the words from `first` to before `last`.

    Many deletions may span most of a long run of one word, and listing all their words would take gigabytes.
    """
    scores = np.full(count, -np.inf)
    is_long = last - first > LONG_DELETION
    sizes = np.where(is_long, 0, last - first)
    with np.errstate(invalid="ignore"):
        np.maximum.at(scores, stretches(first, sizes), np.repeat(suspicions, sizes))
        for deletion in np.flatnonzero(is_long):
            spanned = scores[first[deletion] : last[deletion]]
            np.maximum(spanned, suspicions[deletion], out=spanned)
    return scores


def _defined(values: np.ndarray) -> list[float | None]:
    return [None if value == -math.inf else value for value in values.tolist()]
