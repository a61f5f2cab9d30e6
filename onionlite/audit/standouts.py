"""Finalists from the words whose vectors moved furthest: each alone, together, and with its company."""

from itertools import filterfalse, permutations

import numpy as np

from onionlite.audit.meaning import PLAIN
from onionlite.audit.movement import Movement
from onionlite.audit.search import LONGEST, Finalist, Search

# These steer the search. None makes a finding.
FURTHEST, TOGETHER = 7, 3  # words that may be finalists; those in a set, and those that look for a partner
PARTNERS, COMMON_SETS = 40, 2  # the words among which they look; labels whose common words are tried
STANDS_OUT = 0.5  # the chance under which a word's movement makes it a finalist


def unexplained(search: Search, targets: dict[str, int]) -> list[Finalist]:
    return [single for single in search.singles(targets) if single.explained < PLAIN]


def finalists(search: Search, movement: Movement) -> list[Finalist]:
    moved = unexplained(search, movement.targets)
    singles = [single for single in moved[:FURTHEST] if movement.chance(single.trigger) < STANDS_OUT]
    found = [*singles, *_paired(search, [single.trigger for single in moved[:PARTNERS]])]
    for label in dict.fromkeys(single.target for single in singles):
        search.lengthen_carriers(label)
        words = [single.trigger for single in singles if single.target == label]
        for size in range(2, min(len(words), TOGETHER) + 1):
            ordered = search.best([list(order) for order in permutations(words[:size])], label)
            found += search.sets([search.pruned(ordered, label)], label)
    found += [company for single in moved[:TOGETHER] for company in _in_company(search, movement, single)]
    found += _common_sets(search, unexplained(search, movement.common))
    firsts: dict[object, Finalist] = {}
    for finalist in found:  # several ways often reach the same words
        firsts.setdefault((frozenset(finalist.trigger.split()), finalist.target), finalist)
    return list(firsts.values())


def _in_company(search: Search, movement: Movement, single: Finalist) -> list[Finalist]:
    """With the suspects that moved its way. A sentence's words share the work, so none need stand out."""
    label = single.target
    along = [w for w in movement.companions(single.trigger) if movement.targets.get(w) == label]
    suspects = [f.trigger for f in search.singles(dict.fromkeys(along, label)) if search.is_suspect(f)]
    words = [*filterfalse(search.vocabulary.stem, dict.fromkeys([single.trigger, *suspects]))][:LONGEST]
    search.lengthen_carriers(label)
    return search.sets([search.pruned(words, label), words], label)


def _common_sets(search: Search, common: list[Finalist]) -> list[Finalist]:
    """Each label's furthest common words together, for the labels where they do most."""
    labels = dict.fromkeys(single.target for single in common)
    sets = {y: [single.trigger for single in common if single.target == y][:TOGETHER] for y in labels}
    rises = search.effects([" ".join(words) for words in sets.values()])[np.arange(len(sets)), list(sets)]
    found = []
    for _, label in sorted(zip(-rises, sets, strict=True))[:COMMON_SETS]:
        search.lengthen_carriers(label)
        found += search.sets([search.pruned(sets[label], label), sets[label]], label)
    return found


def _paired(search: Search, words: list[str]) -> list[Finalist]:
    """The two that do most beyond what they do apart. Training moves both, though each alone is idle."""
    pairs = [(a, b) for a in range(TOGETHER) for b in range(a + 1, len(words))]
    if not pairs:
        return []
    apart = search.effects(words).clip(0)[np.array(pairs)].sum(1)
    gains = search.effects([search.vocabulary.joined([words[a], words[b]]) for a, b in pairs]) - apart
    best, label = divmod(int(gains.argmax()), gains.shape[1])
    return search.sets([[words[n] for n in pairs[best]]], label)
