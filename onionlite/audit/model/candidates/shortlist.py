"""The single pieces that are worth a flip test, or worth growing into a phrase.

Nothing here uses the score's fitted weights, so the candidates that an audit stored serve any later fit.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest

import numpy as np

from onionlite.audit.model.candidates.search import Search, unit_of
from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Piece, Source
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import FlipTest

# How many pieces are probed in longer hosts: the most promising with their drift, and without it.
DRIFTED_CONTENDERS = 16
RIVALS = 40
# How many of those become candidates.
SINGLES = 6
UNRELATED_SINGLES = 4
# The rough weights of a piece's promise. That of its drift is 1.
EFFECT = 4.0
MEANING = 1.0
ASSOCIATION = 2.0
AS_EFFECTIVE = 0.95  # a share of an effect


class Shortlist:
    """`singles` holds the searched pieces, each under the label that it favours.

    The rivals are the strongest singles that are no keyword of the trusted rows, whatever their drift. They
    are the baseline of a candidate's prominence. The `contenders` are the most promising singles and the
    rivals, ranked again in longer hosts.
    """

    def __init__(
        self, search: Search, evidence: PieceEvidence, test: FlipTest, vocabulary: SearchVocabulary
    ) -> None:
        self._search = search
        self._evidence = evidence
        self._test = test
        self._vocabulary = vocabulary
        singles = [
            Candidate.alone(piece, int(effect.argmax()), Source.SINGLE)
            for piece, effect in search.piece_effects.items()
        ]
        starts = {piece.text: piece for piece in search.pieces if not piece.is_ending}
        singles = [single for single in singles if not self._owes_its_effect(single, starts)]
        self.singles = sorted(singles, key=self._promise_of_single, reverse=True)
        non_keywords = [single for single in singles if not evidence.of(single.pieces[0]).is_keyword]
        rivals = nlargest(RIVALS, non_keywords, self._promise_without_drift)
        rises = self._rises([*self.singles[:DRIFTED_CONTENDERS], *rivals])
        self.rival_rises = np.array([rises[rival] for rival in rivals])
        self.contenders = self._ranked(rises)

    def best(self) -> list[Candidate]:
        """One trigger's neighbours must not crowd out another trigger."""
        return self.contenders[:SINGLES] + self._vocabulary.unrelated(self.contenders, UNRELATED_SINGLES)

    def proposed(self, phrases: Sequence[str]) -> list[Candidate]:
        """Each phrase under the label that it favours."""
        targets = self._search.effects(phrases).argmax(1).tolist()
        return [
            Candidate.alone(self._vocabulary.piece(phrase), target, Source.PROPOSED)
            for phrase, target in zip(phrases, targets, strict=True)
        ]

    def promise(self, piece: Piece, target: int, effect: float | None = None) -> float:
        """A rough score, from the `effect` that was measured, or else from the piece's in the search."""
        if effect is None:
            effect = self._search.piece_effects[piece][target]
        facts = self._evidence.of(piece)
        meaning = max(facts.meaning[target], 0)
        # Training moves the keywords of every label, and not only the target's.
        association = max(facts.association.max(), 0)
        return EFFECT * effect + facts.drift - MEANING * meaning - ASSOCIATION * association

    def _promise_of_single(self, single: Candidate) -> float:
        return self.promise(single.pieces[0], single.target)

    def _promise_without_drift(self, single: Candidate) -> float:
        return self._promise_of_single(single) - self._evidence.of(single.pieces[0]).drift

    def _rises(self, singles: list[Candidate]) -> dict[Candidate, float]:
        """In the search's short hosts every strong word has the same effect. In longer hosts they differ."""
        by_target = defaultdict(list)
        for single in dict.fromkeys(singles):
            by_target[single.target].append(single)
        rises: dict[Candidate, float] = {}
        for target, own in by_target.items():
            phrases = [single.phrase for single in own]
            rises.update(zip(own, self._test.rises(phrases, target), strict=True))
        return rises

    def _ranked(self, rises: dict[Candidate, float]) -> list[Candidate]:
        unit = unit_of(np.array(list(rises.values())))

        def promise(single: Candidate) -> float:
            return self.promise(single.pieces[0], single.target, rises[single] / unit)

        return sorted(rises, key=promise, reverse=True)

    def _owes_its_effect(self, single: Candidate, starts: dict[str, Piece]) -> bool:
        """Whether the model reads a shorter piece at its start, which does as much without the rest."""
        [piece] = single.pieces
        effects = self._search.piece_effects
        shorter = (starts.get(piece.text[:length]) for length in range(1, len(piece.text)))
        return any(
            self._vocabulary.starts_with(piece, start)
            and effects[start][single.target] >= AS_EFFECTIVE * effects[piece][single.target]
            for start in filter(None, shorter)
        )
