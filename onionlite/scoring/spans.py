"""How out of place GPT-2 finds one given stretch of a text."""

from collections.abc import Callable, Sequence
from functools import partial

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Kernel, Prefixes
from onionlite.models.bpe import BytePairs
from onionlite.scoring.outlier import Outlier
from onionlite.scoring.passage import token_scores
from onionlite.scoring.settings import PRESETS
from onionlite.text.words import split_words

BEFORE, AFTER = 10, 3  # words of context; more costs time and adds little
FLUENT = -10.0  # for a stretch that cannot be scored
BATCH = 48


def score_spans(kernel: Kernel, tokenizer: BytePairs, places: Sequence[tuple[str, int, int]]) -> list[float]:
    """The `default` score of each `text[start:end]`, taken as the whole words that it touches."""
    scorer = partial(Outlier, tokenizer, kernel.config.positions, PRESETS["default"].window)
    batches = (places[n : n + BATCH] for n in range(0, len(places), BATCH))
    return [score for batch in batches for score in _batch(kernel, scorer, batch)]


def _batch(
    kernel: Kernel, scorer: Callable[[int], Outlier], places: Sequence[tuple[str, int, int]]
) -> list[float]:
    passages, wanted = [], []
    for text, start, end in places:
        spans = split_words(text)
        inside = [n for n, (a, b) in enumerate(spans) if start < b and a < end]
        if not inside:
            raise OnionError(f"the span from {start} to {end} of {text[:40]!r} holds no word")
        first = max(inside[0] - BEFORE, 0)
        words = range(inside[0] - first, inside[-1] + 1 - first)
        # A neighbour of absurd length is only context here, so its start is enough.
        near = [(a, min(b, a + 60)) for a, b in spans[first : inside[-1] + 1 + AFTER]]
        passage = next(
            p
            for p in scorer(len(words)).passages(text, near)
            if any(words[0] == d.words[0] for d in p.deletions)
        )
        passages.append(passage)
        wanted.append(
            [
                d
                for d in passage.deletions
                if d.words == words or (not d.opening and words[0] in d.words and len(words) == 1)
            ]
        )
    prefixes = Prefixes(kernel, [passage.ids for passage in passages])
    scored = zip(passages, token_scores(prefixes, passages), wanted, strict=True)
    cases = [(passage, scores, deletion) for passage, scores, deletions in scored for deletion in deletions]
    results = iter(scorer(1).suspicion(prefixes, cases))
    return [max([FLUENT, *(next(results) or 0.0 for _ in deletions)]) for deletions in wanted]
