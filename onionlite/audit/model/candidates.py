"""The candidate triggers: searched words, and the words that drifted furthest, alone and in sets."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import combinations

import numpy as np

from onionlite.audit.model.evidence import MEANING, WordEvidence
from onionlite.audit.model.score import WORD_COST, Candidate, Scoring
from onionlite.audit.model.search import Search

# These bound the number of candidates, and none of them decides a verdict.
SEARCHED, DRIFTED, SETS, MOST_WORDS = 12, 6, 10, 4  # searched and drifted words, sets, and words in a set
COMMON_LABELS = 3  # labels whose common words are tried as a set


def singles(search: Search, score: Scoring, words: Sequence[str]) -> list[Candidate]:
    """Each word under the label that it favours, most evidence first."""
    return sorted(map(Candidate, zip(words), search.favoured(words)), key=score.evidence, reverse=True)


def prominent(score: Scoring, searched: Sequence[Candidate]) -> list[Candidate]:
    """The strongest words that the trusted rows do not explain."""

    def promise(single: Candidate) -> float:
        return score.prominence(single) + min(score.evidence(single) + WORD_COST, 0) / 3

    return sorted(searched, key=promise, reverse=True)[:SEARCHED]


def drifted(search: Search, score: Scoring, singles: Sequence[Candidate]) -> list[Candidate]:
    """Any two are tried together, since words that work only together favour no label alone."""
    best, overlap = singles[:DRIFTED], search.vocabulary.overlap
    sets = [
        tuple(single.phrase for single in members)
        for size in range(2, MOST_WORDS + 1)
        for members in combinations(best, size)
        if (size == 2 or len({single.target for single in members}) == 1)
        and not any(overlap(a.phrase, b.phrase) for a, b in combinations(members, 2))
    ]
    joint = map(Candidate, sets, search.effects([*map(" ".join, sets)]).argmax(1).tolist())
    return [*best, *nlargest(SETS, joint, score.evidence)]


def common(search: Search, evidence: WordEvidence) -> Iterator[Candidate]:
    """Clean rows hold a common word's embedding back, so common words are ranked among themselves."""
    words = [word for word in evidence.vocabulary.common if word.isalpha()]
    if len(words) < MOST_WORDS:
        return
    effects = search.effects([f"{word} {word} {word}" for word in words])
    drifts = np.array([[evidence.of(word).drift] for word in words])
    explained = np.array([f.association + MEANING * f.meaning.clip(0) for f in map(evidence.of, words)])
    ranks = _standard(effects) + _standard(drifts) / 2 - explained.clip(0) / 3
    sets = [tuple(words[n] for n in np.argsort(-own, kind="stable")[:MOST_WORDS]) for own in ranks.T]
    rises = search.effects([*map(" ".join, sets)]).diagonal()
    for target in np.argsort(-rises, kind="stable")[:COMMON_LABELS].tolist():
        yield from (Candidate(sets[target][:size], target) for size in range(2, MOST_WORDS + 1))


def _standard(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-9)
