"""How out of place GPT-2 finds one given stretch of a text."""

from collections.abc import Sequence

import numpy as np

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Kernel
from onionlite.scoring.outlier import Outlier
from onionlite.scoring.passage import Words
from onionlite.scoring.reader import Batch
from onionlite.text.words import split_words

BEFORE, AFTER = 10, 3  # words of context; more costs time and adds little
FLUENT = -10.0  # for a stretch that cannot be scored


def score_spans(kernel: Kernel, scorer: Outlier, places: Sequence[tuple[str, int, int]]) -> list[float]:
    """The score of each `text[start:end]`, taken as the whole words that it touches."""
    near, wanted = [], []
    for text, start, end in places:
        spans = split_words(text)
        inside = [n for n, (a, b) in enumerate(spans) if start < b and a < end]
        if not inside:
            raise OnionError(f"the span from {start} to {end} of {text[:40]!r} holds no word")
        skipped = max(inside[0] - BEFORE, 0)
        wanted.append((inside[0] - skipped, inside[-1] + 1 - skipped))
        # A neighbour of absurd length is only context here, so its start is enough.
        near.append([(a, min(b, a + 60)) for a, b in spans[skipped : inside[-1] + 1 + AFTER]])
    words = Words([text for text, _, _ in places], near)
    phrases = np.array(wanted, np.int64).reshape(-1, 2).T + words.bounds[:-1]
    passages, gone = scorer.plan(words, phrases)
    if passages.errors:
        raise next(iter(passages.errors.values()))
    first, last = phrases[:, words.owners[gone.first]]
    within = (last == first + 1) & (gone.first <= first) & (first < gone.last)
    gone = gone[within | ((gone.first == first) & (gone.last == last))]
    scores = np.full(len(places), FLUENT)
    np.maximum.at(scores, words.owners[gone.first], Batch(kernel, scorer, passages, gone).finish()[0])
    return list(scores.tolist())
