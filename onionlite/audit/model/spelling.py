"""The whole word of which a finding is a piece.

A model may need only part of a tag, so the search stops there. But training moved the other pieces too.
"""

import math
from collections.abc import Sequence
from itertools import permutations

from onionlite.audit.model.drift import READ, Drift
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.scoring.results import Scorer

# The furthest-drifted tokens that are searched for endings, and the most endings in a word.
AMONG, PIECES = 10, 4


def spelled(
    found: Sequence[str], label: int, drift: Drift, vocabulary: SearchVocabulary, scorer: Scorer, rate: float
) -> str | None:
    """The one word start in `found`, with its endings and any others that drifted significantly.

    An ending never stands alone, so if only endings were found, the start is a word that drifted with them. A
    classifier hardly depends on the order of the endings, so GPT-2 chooses it, and adds other endings that
    drifted the same way. GPT-2 alone would stop early, so each ending earns a bonus: the log odds against its
    drift being chance.
    """
    tokens, furthest = vocabulary.own_tokens, list(drift.targets)[:AMONG]
    far = [
        w for w in furthest if vocabulary.stem(w) and drift.targets[w] == label and drift.chance(w) <= rate
    ]
    along, held = drift.companions(*found, *far), frozenset().union(*map(tokens, found))
    own = [word for word in along if tokens(word) <= held]
    needed = {*filter(vocabulary.stem, own), *far}
    starts = [word for word in along if word in furthest] if all(map(vocabulary.stem, found)) else own
    if not (needed and (start := next(filter(str.isalpha, starts), None))):
        return None
    earned = {word: math.log(READ / place) for place, word in enumerate(along, 1)}
    endings = list(dict.fromkeys([*sorted(needed), *filter(vocabulary.stem, along)]))[:PIECES]
    odds = {
        word: sum(earned[ending] for ending in order if ending not in needed)
        for size in range(PIECES)
        for order in permutations(endings, size + 1)
        if needed <= set(order)
        and " " not in (word := vocabulary.joined([start, *order]))
        and held <= tokens(word)
    }
    # A tag runs words together, so the endings may be a word of their own.
    readings = [(word, f" {start}{gap}{word.removeprefix(start)} .") for word in odds for gap in ("", " ")]
    costs = scorer.surprisals([("", text) for _, text in readings]) if readings else []
    return min(
        ((cost - odds[w], w) for cost, (w, _) in zip(costs, readings, strict=True)), default=(0, None)
    )[1]
