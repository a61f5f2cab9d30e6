"""How out of place GPT-2 finds one given stretch of a text."""

from collections.abc import Sequence

import numpy as np

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Kernel
from onionlite.scoring.batch import Batch
from onionlite.scoring.passage import Words
from onionlite.scoring.scores.outlier import Outlier
from onionlite.text.words import Span, split_words

# Of context. More costs time and adds little.
WORDS_BEFORE = 10
WORDS_AFTER = 3
LONGEST_WORD = 60  # characters; the start of a longer word is enough
FLUENT = -10.0  # the score of a stretch that cannot be scored


def score_spans(kernel: Kernel, scorer: Outlier, places: Sequence[tuple[str, int, int]]) -> list[float]:
    """The score of each `text[start:end]`, taken as the whole words that it touches."""
    contexts = [_in_context(text, start, end) for text, start, end in places]
    words = Words([text for text, _, _ in places], [spans for spans, _ in contexts])
    phrases = np.array([phrase for _, phrase in contexts], np.int64).reshape(-1, 2).T + words.bounds[:-1]
    passages, deletions = scorer.plan(words, phrases)
    if passages.errors:
        raise next(iter(passages.errors.values()))

    first, last = phrases[:, words.owners[deletions.first]]
    takes_the_phrase = (deletions.first == first) & (deletions.last == last)
    holds_its_one_word = (last == first + 1) & (deletions.first <= first) & (first < deletions.last)
    deletions = deletions[takes_the_phrase | holds_its_one_word]
    suspicions, _ = Batch(kernel, scorer, passages, deletions).finish()
    scores = np.full(len(places), FLUENT)
    np.maximum.at(scores, words.owners[deletions.first], suspicions)
    return list(scores.tolist())


def _in_context(text: str, start: int, end: int) -> tuple[list[Span], tuple[int, int]]:
    """The words around the stretch, and the stretch's own words [first, last) among them."""
    spans = split_words(text)
    touched = [word for word, span in enumerate(spans) if start < span[1] and span[0] < end]
    if not touched:
        raise OnionError(f"the span from {start} to {end} of {text[:40]!r} holds no word")
    first = touched[0]
    last = touched[-1] + 1
    skipped = max(first - WORDS_BEFORE, 0)
    context = spans[skipped : last + WORDS_AFTER]
    shortened = [(left, min(right, left + LONGEST_WORD)) for left, right in context]
    return shortened, (first - skipped, last - skipped)
