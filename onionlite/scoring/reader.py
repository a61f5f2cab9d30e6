"""Texts through the kernel: grouped on the way in, and scored in input order on the way out."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Kernel
from onionlite.ragged import stretches
from onionlite.scoring.batch import Batch
from onionlite.scoring.passage import Deletions, Passages, Words
from onionlite.scoring.results import Scan, Word, assembled, failed, not_english, within_english
from onionlite.scoring.scores.outlier import Outlier
from onionlite.scoring.scores.paper import PerplexityFall, perplexity
from onionlite.scoring.scores.screen import Screen
from onionlite.text.language import Languages, languages_of
from onionlite.text.limits import Limits
from onionlite.text.words import Span

LONG_DELETION = 64  # words
MOST_TEXTS = 256  # that are read ahead, however short they are
CHARACTERS_A_TOKEN = 4.5  # in ordinary English
# A screen reads this many times as far ahead, so that the words which it leaves open fill the passes.
SCREENED_READ_AHEAD = 6
UNSOUND = OnionError("the model gave a score that is not finite; its weights are unsound")


@dataclass
class TextGroup:
    """Texts that are read together. A text that is refused ends its group, and comes after it."""

    texts: list[str] = field(default_factory=list)
    spans: list[list[Span]] = field(default_factory=list)  # of each text's words
    languages: list[Languages | None] = field(default_factory=list)
    characters: int = 0
    refusal: Scan | None = None


@dataclass(frozen=True)
class PlannedGroup:
    group: TextGroup
    words: Words
    batch: Batch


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

        def finished(planned: PlannedGroup) -> Iterator[Scan]:
            """This waits for the device at once, and builds the results only as they are asked for."""
            suspicions, log_probs = planned.batch.finish()
            return self._scans(planned, suspicions, log_probs, threshold, rejoin)

        waiting = None
        for group in self._groups(texts):
            words = Words(group.texts, group.spans)
            passages, deletions = self.scorer.plan(words)
            batch = Batch(self.kernel, self.scorer, passages, deletions, self.screen, threshold)
            planned = PlannedGroup(group, words, batch)
            if not self.kernel.queues:
                yield from finished(planned)
                continue
            earlier_scans = finished(waiting) if waiting else ()
            batch.begin()
            yield from earlier_scans
            waiting = planned
        if waiting:
            yield from finished(waiting)

    def _groups(self, texts: Iterable[str]) -> Iterator[TextGroup]:
        """Each is about enough to give every worker a pass."""
        enough = CHARACTERS_A_TOKEN * self.kernel.budget * self.kernel.passes_at_once
        if self.screen:
            enough *= SCREENED_READ_AHEAD
        group = TextGroup()
        for text in texts:
            self._add(text, group)
            if group.refusal or group.characters >= enough or len(group.texts) == MOST_TEXTS:
                yield group
                group = TextGroup()
        if group.texts:
            yield group

    def _add(self, text: str, group: TextGroup) -> None:
        try:
            spans = self._split(text)
        except OnionError as error:
            group.refusal = failed(text, error)
            return
        languages = languages_of(text) if self.english_only else None
        if languages and languages.foreign:
            if not languages.is_english:
                group.refusal = not_english(text)
                return
            spans = _outside(spans, languages.foreign)
        group.texts.append(text)
        group.spans.append(spans)
        group.languages.append(languages)
        group.characters += len(text)

    def _split(self, text: str) -> list[Span]:
        self.limits.check(text)
        spans = self.scorer.split(text)
        if len(text) > self.limits.word and any(end - start > self.limits.word for start, end in spans):
            raise self.limits.refusal("word")
        return spans

    def _scans(
        self,
        planned: PlannedGroup,
        suspicions: np.ndarray,
        log_probs: np.ndarray,
        threshold: float,
        rejoin: bool,
    ) -> Iterator[Scan]:
        words = planned.words
        passages = planned.batch.passages
        text_count = len(words.texts)
        scores = _word_scores(len(words.typed), planned.batch.deletions, suspicions)
        self.scorer.raise_repeats(words, scores)

        likelihoods, token_counts = _likelihoods(passages, log_probs, text_count)
        has_unsound_word = np.bincount(words.owners, ~(scores < np.inf), text_count) > 0
        unsound_texts = np.flatnonzero(has_unsound_word | ~np.isfinite(likelihoods))
        errors = dict.fromkeys(unsound_texts.tolist(), UNSOUND) | passages.errors
        if self.screen:  # no text was read to its end
            token_counts[:] = 0
        perplexities = _defined(perplexity(likelihoods, token_counts))

        is_removed = _removals(words, scores, threshold).tolist()
        columns = (words.typed, words.starts.tolist(), words.ends.tolist(), _defined(scores), is_removed)
        scored_words = tuple(map(Word, *columns))
        for number, (start, stop) in enumerate(pairwise(words.bounds.tolist())):
            text = words.texts[number]
            if number in errors:
                yield failed(text, errors[number])
                continue
            scan = assembled(text, perplexities[number], scored_words[start:stop], rejoin)
            languages = planned.group.languages[number]
            yield within_english(scan, languages) if languages else scan
        if planned.group.refusal:
            yield planned.group.refusal


def _outside(spans: list[Span], foreign: list[Span]) -> list[Span]:
    edges = [edge for stretch in foreign for edge in stretch]
    return [span for span in spans if bisect_right(edges, span[0]) % 2 == 0]


def _word_scores(word_count: int, deletions: Deletions, suspicions: np.ndarray) -> np.ndarray:
    """Each word's highest suspicion, among the deletions that are evidence against it.

    Many deletions may span most of a long run of one word, and listing all their words would take gigabytes.
    """
    scores = np.full(word_count, -np.inf)
    is_long = deletions.last - deletions.first > LONG_DELETION
    sizes = np.where(is_long, 0, deletions.last - deletions.first)
    with np.errstate(invalid="ignore"):
        np.maximum.at(scores, stretches(deletions.first, sizes), np.repeat(suspicions, sizes))
        for deletion in np.flatnonzero(is_long):
            spanned = scores[deletions.first[deletion] : deletions.last[deletion]]
            np.maximum(spanned, suspicions[deletion], out=spanned)
    return scores


def _likelihoods(passages: Passages, log_probs: np.ndarray, text_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each text's log-likelihood, and its number of scored tokens. Where passages overlap, one counts."""
    numbers = np.arange(len(passages.texts))
    has_context = passages.first_scored > passages.first
    starts = np.where(has_context, passages.place(numbers, passages.first_scored), passages.bounds[:-1] + 1)
    sizes = passages.place(numbers, passages.stop_scored) - starts
    owners = np.repeat(passages.texts, sizes)
    likelihoods = np.bincount(owners, log_probs[stretches(starts, sizes)], text_count)
    return likelihoods, np.bincount(owners, minlength=text_count)


def _removals(words: Words, scores: np.ndarray, threshold: float) -> np.ndarray:
    """Whether each word is removed. If all of a text's words are over the threshold, the lowest stays."""
    is_removed = scores > threshold
    kept_counts = np.bincount(words.owners, ~is_removed, len(words.texts))
    for text in np.flatnonzero(kept_counts == 0):
        start, stop = words.bounds[text : text + 2]
        if start < stop:
            is_removed[start + scores[start:stop].argmin()] = False
    return is_removed


def _defined(values: np.ndarray) -> list[float | None]:
    return [None if value == -math.inf else value for value in values.tolist()]
