"""Candidates that are grown from a promising token, one piece at a time, into a word or a phrase."""

from collections.abc import Iterator
from dataclasses import replace
from heapq import nlargest

import numpy as np

from onionlite.audit.model.candidates.search import Search
from onionlite.audit.model.candidates.shortlist import Shortlist
from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Piece, Source
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import Flips, FlipTest
from onionlite.scoring.results import Scorer
from onionlite.text.words import is_mark

SEEDS = 2  # singles that are grown
PARTNERS = 30  # pieces that may join a seed
MOST_PIECES = 4


class Growth:
    def __init__(
        self,
        shortlist: Shortlist,
        search: Search,
        evidence: PieceEvidence,
        test: FlipTest,
        vocabulary: SearchVocabulary,
        scorer: Scorer,
    ) -> None:
        self._shortlist = shortlist
        self._search = search
        self._evidence = evidence
        self._test = test
        self._vocabulary = vocabulary
        self._scorer = scorer

    def candidates(self) -> Iterator[Candidate]:
        seeds = [
            single
            for single in self._shortlist.contenders
            if self._is_unexplained_token(single.pieces[0], single.target)
        ]
        for seed in self._vocabulary.unrelated(seeds, SEEDS):
            yield from self._grown(replace(seed, source=Source.GROWN))

    def _is_unexplained_token(self, piece: Piece, target: int) -> bool:
        return len(piece.tokens) == 1 and not self._evidence.of(piece).explains(target)

    def _partners(self, target: int) -> list[Piece]:
        pieces = [single.pieces[0] for single in self._shortlist.singles]
        unexplained = [piece for piece in pieces if self._is_unexplained_token(piece, target)]
        return nlargest(PARTNERS, unexplained, lambda piece: self._shortlist.promise(piece, target))

    def _grown(self, seed: Candidate) -> Iterator[Candidate]:
        """Add the best partner, again and again, until a further one no longer helps."""
        partners = self._partners(seed.target)
        current = seed
        while len(current.pieces) < MOST_PIECES:
            flips = self._flips(current)
            # Once it flips nearly every host, only a drifted piece may still join one of its words.
            options = {
                longer: piece
                for piece in partners
                for longer in self._with(current, piece)
                if flips.can_be_beaten or self._completes(current, longer, piece)
            }
            if not options:
                return
            best, piece = self._best_option(current, options)
            flips_most_hosts = flips.mean_rate > 0.5
            helps = self._flips(best).beats(flips) or self._completes(current, best, piece)
            if flips_most_hosts and not helps:
                return
            current = best
            yield current

    def _best_option(self, current: Candidate, options: dict[Candidate, Piece]) -> tuple[Candidate, Piece]:
        """The probes and the evidence choose the piece to add, and GPT-2 chooses its place."""
        margins = self._search.against_hosts([longer.phrase for longer in options], current.target)
        promises = [
            self._shortlist.promise(piece, current.target, margin)
            for piece, margin in zip(options.values(), margins, strict=True)
        ]
        best = list(options)[int(np.argmax(promises))]
        piece = options[best]
        if len(best.words) > len(current.words):
            orders = list(current.with_word((piece,)))
        else:
            orders = [longer for longer in options if options[longer] == piece]
        return self._most_fluent(orders), piece

    def _completes(self, shorter: Candidate, longer: Candidate, piece: Piece) -> bool:
        """Whether the piece is among those that drifted furthest, and became part of a word."""
        facts = self._evidence.of(piece)
        return len(longer.words) == len(shorter.words) and facts.drift > 0 and facts.stands_out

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

    def _flips(self, candidate: Candidate) -> Flips:
        return self._test.of(candidate.phrase, candidate.target)
