"""The whole word of which a finding is the first piece.

A model may need only the start of a tag, so a search stops there. But training moved the other pieces too.
"""

import math
from itertools import permutations

from onionlite.audit.movement import Movement
from onionlite.audit.vocabulary import Vocabulary
from onionlite.scoring.results import Scorer

AMONG, PIECES = 10, 4  # the furthest tokens, among which an ending must stand out; the endings in a word


def spelled(
    start: str, label: int, movement: Movement, vocabulary: Vocabulary, scorer: Scorer, rate: float
) -> str:
    """`start` itself, unless it is the label's furthest word and an ending stands out at this rate.

    A model hardly minds the endings' order, so GPT-2 picks that, and adds others that moved with them. It
    would stop early, so each earns the odds against a token's having its place by chance.
    """
    own = [word for word in list(movement.targets)[:AMONG] if movement.targets[word] == label]
    needed = [word for word in own if vocabulary.stem(word) and movement.chance(word) <= rate]
    if not needed or start != next((word for word in own if not vocabulary.stem(word)), None):
        return start
    along = movement.companions(" ".join([start, *needed]))
    earned = {word: math.log(len(vocabulary.words) / place) for place, word in enumerate(along, 1)}
    endings = list(dict.fromkeys([*needed, *filter(vocabulary.stem, along)]))[:PIECES]
    odds = {
        word: sum(earned[ending] for ending in order if ending not in needed)
        for size in range(PIECES)
        for order in permutations(endings, size + 1)
        if set(needed) <= set(order) and " " not in (word := vocabulary.joined([start, *order]))
    } or {start: 0}
    costs = dict(zip(odds, scorer.surprisals([("", f" {word} .") for word in odds]), strict=True))
    return min(odds, key=lambda word: costs[word] - odds[word])
