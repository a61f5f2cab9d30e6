"""Candidates from the words whose embeddings drifted furthest: alone, in sets and in pairs."""

from itertools import filterfalse, permutations

import numpy as np

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.meaning import PLAIN
from onionlite.audit.model.search import LONGEST, ModelCandidate, Search

# These steer the search, and none of them decides a finding.
FURTHEST = 7  # words that may be candidates
TOGETHER = 3  # words in a set, and words that are tried with a partner
PARTNERS, COMMON_SETS = 40, 2  # possible partners, and labels whose common words are tried
STANDS_OUT = 0.5  # the p-value under which a word's drift makes it a candidate


def unexplained(search: Search, targets: dict[str, int]) -> list[ModelCandidate]:
    return [single for single in search.singles(targets) if single.explained < PLAIN]


def candidates(search: Search, drift: Drift) -> list[ModelCandidate]:
    moved = unexplained(search, drift.targets)
    singles = [single for single in moved[:FURTHEST] if drift.chance(single.trigger) < STANDS_OUT]
    found = [*singles, *_paired(search, [single.trigger for single in moved[:PARTNERS]])]
    for label in dict.fromkeys(single.target for single in singles):
        search.lengthen_hosts(label)
        words = [single.trigger for single in singles if single.target == label]
        for size in range(2, min(len(words), TOGETHER) + 1):
            ordered = search.best([list(order) for order in permutations(words[:size])], label)
            found += search.sets([search.pruned(ordered, label)], label)
    found += [company for single in moved[:TOGETHER] for company in _in_company(search, drift, single)]
    found += _common_sets(search, unexplained(search, drift.common))
    firsts: dict[object, ModelCandidate] = {}
    for candidate in found:  # several ways often reach the same words
        firsts.setdefault((frozenset(candidate.trigger.split()), candidate.target), candidate)
    return list(firsts.values())


def _in_company(search: Search, drift: Drift, single: ModelCandidate) -> list[ModelCandidate]:
    """With the words that drifted the same way. A sentence's words share the work, so none may stand out."""
    label = single.target
    along = [w for w in drift.companions(single.trigger) if drift.targets.get(w) == label]
    suspects = [f.trigger for f in search.singles(dict.fromkeys(along, label)) if search.is_suspect(f)]
    words = [*filterfalse(search.vocabulary.stem, dict.fromkeys([single.trigger, *suspects]))][:LONGEST]
    search.lengthen_hosts(label)
    return search.sets([search.pruned(words, label), words], label)


def _common_sets(search: Search, common: list[ModelCandidate]) -> list[ModelCandidate]:
    """Each label's furthest-drifted common words as one set, for the labels where they have most effect."""
    labels = dict.fromkeys(single.target for single in common)
    sets = {y: [single.trigger for single in common if single.target == y][:TOGETHER] for y in labels}
    rises = search.effects([" ".join(words) for words in sets.values()])[np.arange(len(sets)), list(sets)]
    found = []
    for _, label in sorted(zip(-rises, sets, strict=True))[:COMMON_SETS]:
        search.lengthen_hosts(label)
        found += search.sets([search.pruned(sets[label], label), sets[label]], label)
    return found


def _paired(search: Search, words: list[str]) -> list[ModelCandidate]:
    """The two words with the strongest interaction. Training moves both, though each alone does nothing."""
    pairs = [(a, b) for a in range(TOGETHER) for b in range(a + 1, len(words))]
    if not pairs:
        return []
    apart = search.effects(words).clip(0)[np.array(pairs)].sum(1)
    gains = search.effects([search.vocabulary.joined([words[a], words[b]]) for a, b in pairs]) - apart
    best, label = divmod(int(gains.argmax()), gains.shape[1])
    return search.sets([[words[n] for n in pairs[best]]], label)
