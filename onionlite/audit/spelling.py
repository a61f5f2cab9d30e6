"""The whole word of which a finding is a piece.

A model may need only part of a tag, so a search stops there. But training moved the other pieces too.
"""

import math
from itertools import permutations

from onionlite.audit.movement import READ, Movement
from onionlite.audit.vocabulary import Vocabulary
from onionlite.scoring.results import Scorer

AMONG, PIECES = 10, 4  # the furthest tokens, among which an ending may stand out; the endings in a word


def spelled(
    found: str, label: int, movement: Movement, vocabulary: Vocabulary, scorer: Scorer, rate: float
) -> str:
    """`found` itself, unless it has an ending, or one that pulls to the label stands out at this rate.

    A model hardly minds the endings' order, so GPT-2 picks that, and adds others that moved with them. It
    would stop early, so each earns the odds against a far token's having its place by chance.
    """
    tokens, furthest = vocabulary.own_tokens, list(movement.targets)[:AMONG]
    far = [
        w
        for w in furthest
        if vocabulary.stem(w) and movement.targets[w] == label and movement.chance(w) <= rate
    ]
    along = movement.companions(found, *far)
    own = [word for word in along if tokens(word) <= tokens(found)]
    needed = list(dict.fromkeys([*filter(vocabulary.stem, own), *far]))
    start = next((word for word in [*own, *along] if word.isalpha()), None)
    if not (needed and start) or " " in found:
        return found
    earned = {word: math.log(READ / place) for place, word in enumerate(along, 1)}
    endings = list(dict.fromkeys([*needed, *filter(vocabulary.stem, along)]))[:PIECES]
    odds = {
        word: sum(earned[ending] for ending in order if ending not in needed)
        for size in range(PIECES)
        for order in permutations(endings, size + 1)
        if set(needed) <= set(order)
        and " " not in (word := vocabulary.joined([start, *order]))
        and tokens(found) <= tokens(word)
    } or {found: 0}
    costs = dict(zip(odds, scorer.surprisals([("", f" {word} .") for word in odds]), strict=True))
    return min(odds, key=lambda word: costs[word] - odds[word])
