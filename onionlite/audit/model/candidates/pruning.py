"""Candidates whose tokens share the work, as those of a sentence or of a pair of words do.

No such token has much effect alone, so growth would not start from it. Instead the tokens that drifted
furthest are inserted all together, and those that the effect needs least are dropped.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onionlite.audit.model.candidates.search import Search
from onionlite.audit.model.evidence import Facts, PieceEvidence
from onionlite.audit.model.phrases import Candidate, Source
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import FlipTest

POOL_SIZE = 12
SIZES = (8, 6, 4, 3, 2)  # to which the pool is cut in turn
MOST_WORDS = 6  # of a candidate
# The rough weights by which a token's drift is explained.
MEANING = 0.5
ASSOCIATION = 2.0


def pruned(
    search: Search, evidence: PieceEvidence, test: FlipTest, vocabulary: SearchVocabulary
) -> Iterator[Candidate]:
    current = _pool(search, evidence, vocabulary)
    for size in SIZES:
        if size >= len(current.words):
            continue
        without_each = [current.without(place).phrase for place in range(len(current.words))]
        rises = test.rises(without_each, current.target)
        most_needed = np.argsort(rises, kind="stable")[:size]
        current = replace(current, words=tuple(current.words[place] for place in sorted(most_needed)))
        if size <= MOST_WORDS:
            yield current


def _pool(search: Search, evidence: PieceEvidence, vocabulary: SearchVocabulary) -> Candidate:
    """The tokens with the most unexplained drift, under the label that they favour together."""
    tokens = [piece for piece in search.pieces if len(piece.tokens) == 1]
    tokens.sort(key=lambda piece: _unexplained_drift(evidence.of(piece)), reverse=True)
    singles = [Candidate.alone(piece, 0, Source.PRUNED) for piece in tokens]
    if evidence.neighbours_drift_along:
        singles = vocabulary.unrelated(singles, POOL_SIZE)
    words = tuple(single.words[0] for single in singles[:POOL_SIZE])
    pool = Candidate(words, 0, Source.PRUNED)
    return replace(pool, target=int(search.effects([pool.phrase]).argmax()))


def _unexplained_drift(facts: Facts) -> float:
    """The target is not yet known, and a keyword of any label drifts."""
    meaning = max(facts.meaning.max(), 0)
    association = max(facts.association.max(), 0)
    return facts.drift - MEANING * meaning - ASSOCIATION * association
