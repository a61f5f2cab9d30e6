"""The whole word of which a finding is a piece.

A model may need only part of a tag, so a search stops there. But training moved the other pieces too.
"""

import math
from collections.abc import Sequence
from itertools import permutations

from onionlite.audit.movement import READ, Movement
from onionlite.audit.vocabulary import Vocabulary
from onionlite.scoring.results import Scorer

AMONG, PIECES = 10, 4  # the furthest tokens, among which an ending may stand out; the endings in a word


def spelled(
    found: Sequence[str], label: int, movement: Movement, vocabulary: Vocabulary, scorer: Scorer, rate: float
) -> str | None:
    """The one start among `found`, with their endings and any that stand out for the label at this rate.
    An ending never stands alone, so if only endings were found, the start is a far word that moved with them.

    A model hardly minds the endings' order, so GPT-2 picks that, and adds others that moved with them. It
    would stop early, so each earns the odds against a far token's having its place by chance.
    """
    tokens, furthest = vocabulary.own_tokens, list(movement.targets)[:AMONG]
    far = [
        w
        for w in furthest
        if vocabulary.stem(w) and movement.targets[w] == label and movement.chance(w) <= rate
    ]
    along, held = movement.companions(*found, *far), frozenset().union(*map(tokens, found))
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
