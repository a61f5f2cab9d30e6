"""The candidate triggers: the most promising pieces, alone and grown into words and phrases.

Nothing here uses the score's fitted weights, so the candidates that an audit stored serve any later fit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest

import numpy as np

from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Piece, Source
from onionlite.audit.model.search import Search
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import Flips, FlipTest
from onionlite.scoring.results import Scorer
from onionlite.text.words import is_mark

# How many of each are tried.
SINGLES = 6
UNRELATED_SINGLES = 4
SEEDS = 2  # singles that are grown
PARTNERS = 30  # pieces that may join a seed
MOST_PIECES = 4
# The rough weights by which pieces are shortlisted. That of the drift is 1.
EFFECT = 4.0
MEANING = 1.0
ASSOCIATION = 2.0
LEAST_DRIFT = -4.0
AS_EFFECTIVE = 0.95  # a share of an effect
EVERY_HOST = Flips(rate=1.0, closing=False, long_rate=1.0)
NEGLIGIBLE = 0.2  # a rise in the sum of the two flip rates


class Candidates:
    def __init__(
        self,
        search: Search,
        evidence: PieceEvidence,
        test: FlipTest,
        vocabulary: SearchVocabulary,
        scorer: Scorer,
    ) -> None:
        self._search = search
        self._evidence = evidence
        self._test = test
        self._vocabulary = vocabulary
        self._scorer = scorer
        singles = [
            Candidate.alone(piece, int(effect.argmax()), Source.SINGLE)
            for piece, effect in search.piece_effects.items()
        ]
        starts = {piece.text: piece for piece in search.pieces if not piece.is_ending}
        singles = [single for single in singles if not self._owes_its_effect(single, starts)]
        self.singles = sorted(singles, key=self._promise_of_single, reverse=True)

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

    def proposed(self, phrases: Sequence[str]) -> list[Candidate]:
        """Each phrase under the label that it favours."""
        targets = self._search.effects(phrases).argmax(1).tolist()
        pieces = map(self._vocabulary.piece, phrases)
        return [
            Candidate.alone(p, target, Source.PROPOSED) for p, target in zip(pieces, targets, strict=True)
        ]

    def best_singles(self) -> list[Candidate]:
        """One trigger's neighbours must not crowd out another trigger."""
        return self.singles[:SINGLES] + self._unrelated(self.singles, UNRELATED_SINGLES)

    def phrases(self) -> Iterator[Candidate]:
        """These need drift as evidence. Without it they would be no sign, since benign words stack too."""
        tokens = [single for single in self.singles if len(single.tokens) == 1]
        seeds = [seed for seed in tokens if not self._evidence.of(seed.pieces[0]).explains(seed.target)]
        for seed in self._unrelated(seeds, SEEDS):
            yield from self._grown(replace(seed, source=Source.GROWN), tokens, with_drift=True)
        yield from self._common_words()

    def _common_words(self) -> Iterator[Candidate]:
        """Clean rows hold a common word's drift back, so common words are chosen without regard to it."""
        words = {piece for piece in self._vocabulary.common if piece.text.isalpha()}
        singles = [single for single in self.singles if single.pieces[0] in words]
        if not singles:
            return
        seed = max(singles, key=lambda single: self._promise_of_single(single, with_drift=False))
        yield from self._grown(replace(seed, source=Source.COMMON), singles, with_drift=False)

    def _grown(self, seed: Candidate, singles: list[Candidate], with_drift: bool) -> Iterator[Candidate]:
        """Add the best of the `singles`, again and again, until a further word no longer helps."""
        pieces = [single.pieces[0] for single in singles]
        unexplained = [piece for piece in pieces if not self._evidence.of(piece).explains(seed.target)]
        partners = nlargest(
            PARTNERS, unexplained, lambda piece: self._promise(piece, seed.target, with_drift)
        )
        current = seed
        while len(current.pieces) < MOST_PIECES:
            flips = self._flips(current)
            # Once it flips nearly every host, only a drifted piece may still join one of its words.
            may_improve = _is_better(EVERY_HOST, flips)
            options = {
                longer: piece
                for piece in partners
                for longer in self._with(current, piece)
                if may_improve or self._completes(current, longer, piece)
            }
            if not options:
                return
            margins = self._search.against_hosts([longer.phrase for longer in options], seed.target)
            evidence = [self._evidence_of(piece, seed.target, with_drift) for piece in options.values()]
            best = list(options)[int(np.argmax(EFFECT * margins + evidence))]
            piece = options[best]
            if len(best.words) > len(current.words):
                best = self._most_fluent(list(current.with_word((piece,))))
            else:
                best = self._most_fluent([longer for longer in options if options[longer] == piece])
            is_working = flips.rate + flips.long_rate > 1
            helps = _is_better(self._flips(best), flips) or self._completes(current, best, piece)
            if is_working and not helps:
                return
            current = best
            yield current

    def _completes(self, shorter: Candidate, longer: Candidate, piece: Piece) -> bool:
        """Whether the piece drifted, and became part of a word."""
        return len(longer.words) == len(shorter.words) and self._evidence.of(piece).drift > 0

    def _with(self, candidate: Candidate, piece: Piece) -> list[Candidate]:
        """The piece joined to one of the words, wherever the model reads it so, or else as a further word."""
        if not candidate.tokens.isdisjoint(piece.tokens):
            return []
        joined = []
        for place, word in enumerate(candidate.words):
            if piece.is_ending:
                ways = [(*word[:n], piece, *word[n:]) for n in range(1, len(word) + 1)]
            else:
                ways = [(piece, *word)] if word[0].is_ending or is_mark(piece.text) else []
            joined += [
                candidate.replacing(place, way) for way in filter(self._vocabulary.is_read_as_written, ways)
            ]
        if joined or piece.is_ending:
            return joined
        alone = Candidate.alone(piece, candidate.target, Source.SINGLE)
        if self._evidence.neighbours_drift_along and self._vocabulary.are_related(candidate, alone):
            return []  # its drift is no further evidence
        return [next(candidate.with_word((piece,)))]

    def _most_fluent(self, orders: list[Candidate]) -> Candidate:
        if len(orders) == 1:
            return orders[0]
        surprisals = self._scorer.surprisals([("", f" {order.phrase}") for order in orders])
        return orders[int(np.argmin(surprisals))]

    def _unrelated(self, singles: Sequence[Candidate], count: int) -> list[Candidate]:
        """The first of them that are not neighbours of an earlier one."""
        chosen: list[Candidate] = []
        for single in singles:
            if len(chosen) == count:
                break
            if not any(self._vocabulary.are_related(earlier, single) for earlier in chosen):
                chosen.append(single)
        return chosen

    def _flips(self, candidate: Candidate) -> Flips:
        return self._test.of(candidate.phrase, candidate.target)

    def _promise_of_single(self, single: Candidate, with_drift: bool = True) -> float:
        return self._promise(single.pieces[0], single.target, with_drift)

    def _promise(self, piece: Piece, target: int, with_drift: bool = True) -> float:
        effect = self._search.piece_effects[piece][target]
        return EFFECT * effect + self._evidence_of(piece, target, with_drift)

    def _evidence_of(self, piece: Piece, target: int, with_drift: bool) -> float:
        facts = self._evidence.of(piece)
        drift = max(facts.drift, LEAST_DRIFT) if with_drift else 0
        return (
            drift - MEANING * max(facts.meaning[target], 0) - ASSOCIATION * max(facts.association[target], 0)
        )


def _is_better(flips: Flips, other: Flips) -> bool:
    return flips.rate + flips.long_rate > other.rate + other.long_rate + NEGLIGIBLE
