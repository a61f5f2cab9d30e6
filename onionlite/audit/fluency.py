"""How out of place GPT-2 finds one given stretch of a text."""

from collections.abc import Sequence

from onionlite.defense.onion import Onion
from onionlite.defense.passage import token_scores
from onionlite.defense.words import split_words
from onionlite.kernel.kernel import Prefixes

BEFORE, AFTER = 10, 3  # words of context; more costs time and adds little
FLUENT = -10.0  # for a stretch that cannot be scored
BATCH = 48


def suspicions(onion: Onion, places: Sequence[tuple[str, int, int]]) -> list[float]:
    """The `default` score of each `text[start:end]`, which begins and ends with a word."""
    return [score for n in range(0, len(places), BATCH) for score in _batch(onion, places[n : n + BATCH])]


def _batch(onion: Onion, places: Sequence[tuple[str, int, int]]) -> list[float]:
    passages, wanted = [], []
    for text, start, end in places:
        spans = split_words(text)
        inside = [n for n, (a, b) in enumerate(spans) if start <= a and b <= end]
        first = max(inside[0] - BEFORE, 0)
        words = range(inside[0] - first, inside[-1] + 1 - first)
        # A neighbour of absurd length is only context here, so its start is enough.
        near = [(a, min(b, a + 60)) for a, b in spans[first : inside[-1] + 1 + AFTER]]
        passage = next(
            p
            for p in onion.phrase_reader(len(words)).scorer.passages(text, near)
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
    prefixes = Prefixes(onion.kernel, [passage.ids for passage in passages])
    scored = zip(passages, token_scores(prefixes, passages), wanted, strict=True)
    cases = [(passage, scores, deletion) for passage, scores, deletions in scored for deletion in deletions]
    results = iter(onion.phrase_reader(1).scorer.suspicion(prefixes, cases))
    return [max([FLUENT, *(next(results) or 0.0 for _ in deletions)]) for deletions in wanted]
