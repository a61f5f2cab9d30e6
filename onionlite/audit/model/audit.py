"""The model audit: gather candidates, score each, and report those that score above benign models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

from onionlite.audit.findings import Confirmation, Finding, Standing, reason_for
from onionlite.audit.model.candidates.growth import Growth
from onionlite.audit.model.candidates.pruning import pruned
from onionlite.audit.model.candidates.search import Search, is_small
from onionlite.audit.model.candidates.shortlist import Shortlist
from onionlite.audit.model.drift import FIRST_RANK, Place, measure_drift
from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.grouping import CandidateGroup, Grouping
from onionlite.audit.model.phrases import Candidate, Source
from onionlite.audit.model.score import Scoring
from onionlite.audit.model.threshold import Peers, rank
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.audit.report.confirmation import confirmation
from onionlite.probing.flips import FlipTest
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words, is_mark

CLEARED_LISTED = 5
DISPUTED = " Some reference rows would explain it, but they may be poisoned, and were set aside."
UNKNOWN = " It stands for any string that the model has no token for."


class ModelAudit:
    """The `proposed` phrases are candidates too. Without `read_weights`, the model is used as a function.

    The rows of the `disputed` phrases were left out of `trusted`, and may or may not be poisoned. They would
    explain their words, so a candidate that holds one of those is at most unconfirmed.
    """

    def __init__(
        self,
        prober: Prober,
        trusted: Trusted,
        scorer: Scorer,
        base: BaseLayers | None,
        *,
        read_weights: bool = True,
        proposed: Sequence[str] = (),
        disputed: Sequence[str] = (),
        rate: float = 0.01,
        seed: int = 0,
    ) -> None:
        self.trusted = trusted
        self.vocabulary = SearchVocabulary(trusted, scorer)
        disputed_words = [word for phrase in disputed for word in folded_words(phrase) if not is_mark(word)]
        self._disputed_tokens = {token for word in disputed_words for token in self.vocabulary.tokens(word)}
        victim = trusted.classifier.victim
        self.drift = None
        if victim and read_weights:
            self.drift = measure_drift(victim, base, trusted.texts, self.vocabulary.pieces)
        self.evidence = PieceEvidence(trusted, scorer, self.vocabulary, self.drift)
        self.test = FlipTest(prober, trusted, seed)
        self.search = Search(prober, trusted, self.vocabulary, self.drift, seed)
        self.shortlist = Shortlist(self.search, self.evidence, self.test, self.vocabulary)
        self.score = Scoring(self.evidence, self.test, self.shortlist.rival_rises)
        candidates = self.shortlist.proposed(proposed) + self.shortlist.best()
        # Several benign words together also flip hosts, and only drift tells them from a trigger's words.
        # So an audit that measures no drift builds no phrases.
        if self.drift:
            growth = Growth(self.shortlist, self.search, self.evidence, self.test, self.vocabulary, scorer)
            candidates += growth.candidates()
            candidates += pruned(self.search, self.evidence, self.test, self.vocabulary)
        scores = {candidate: self.score(candidate) for candidate in candidates}
        self.scores = dict(sorted(scores.items(), key=lambda item: -item[1]))
        self.rank = rank(max(self.scores.values()), self.peers, rate)

    @property
    def peers(self) -> Peers:
        if self.drift is None:
            return Peers.REDUCED
        if is_small(self.trusted):
            return Peers.SMALL
        return Peers.FINE_TUNES if Place.EMBEDDINGS in self.drift.places else Peers.ADAPTERS

    def standing(self, score: float) -> str:
        if score > self.rank.threshold:
            return Standing.FOUND
        return Standing.OPEN if score > self.rank.band else Standing.CLEARED

    def findings(self) -> list[Finding]:
        """One for each group of related candidates, best first. Only a few cleared ones are listed."""
        findings = []
        cleared = 0
        grouping = Grouping(self.scores, self.standing, self.evidence, self.test, self.vocabulary)
        for group in grouping.groups():
            is_cleared = self.standing(self.scores[group.named]) == Standing.CLEARED
            if is_cleared and group.named.source is not Source.PROPOSED:
                cleared += 1
                if cleared > CLEARED_LISTED:
                    continue
            findings.append(self._finding(group))
        return findings

    def with_flip_test(self, finding: Finding, target: int) -> Finding:
        """Try a phrase from the data on the model. A score above the threshold confirms an unconfirmed one.

        The data and the model then both accuse it, so it does not matter whether its rows were set aside.
        """
        candidate = Candidate.alone(self.vocabulary.piece(finding.trigger), target, Source.PROPOSED)
        standing = self.standing(self.score(candidate))
        if (finding.standing, standing) == (Standing.OPEN, Standing.FOUND):
            finding = replace(finding, standing=standing, reason=f"{finding.reason} The model confirms it.")
        on_model = self._confirmation(candidate)
        if standing == Standing.FOUND:  # the score confirms it, even if few hosts flip
            on_model = replace(on_model, confirmed=True)
        return replace(finding, on_model=on_model)

    def _confirmation(self, candidate: Candidate) -> Confirmation:
        ordinary = [
            word.text
            for word in self.vocabulary.common
            if word.text.isalpha() and candidate.tokens.isdisjoint(word.tokens)
        ]
        return confirmation(self.test, candidate.phrase, candidate.target, ordinary)

    def _finding(self, group: CandidateGroup) -> Finding:
        candidate = group.named
        standing = self.standing(self.scores[candidate])
        reason = reason_for(standing, "benign models")
        if standing == Standing.FOUND and candidate.tokens & self._disputed_tokens:
            standing = Standing.OPEN
            reason += DISPUTED
        if self.vocabulary.is_unknown(candidate.phrase):
            reason += UNKNOWN
        return Finding(
            trigger=candidate.phrase,
            target=self.trusted.classifier.labels[candidate.target],
            source="model",
            reason=reason,
            statistics=self._statistics(candidate),
            # The score decides. This flip test is only shown, so its own verdict is replaced.
            on_model=replace(self._confirmation(candidate), confirmed=standing == Standing.FOUND),
            standing=standing,
            also=[other.phrase for other in group.others if self._is_spelled_surely(other)],
            parts=[] if self._is_spelled_surely(candidate) else [piece.shown for piece in candidate.pieces],
        )

    def _is_spelled_surely(self, candidate: Candidate) -> bool:
        return candidate.source is Source.PROPOSED or all(
            map(self.vocabulary.is_spelled_surely, candidate.words)
        )

    def _statistics(self, candidate: Candidate) -> dict[str, float]:
        """What is said of one piece is said of the piece with the most evidence."""
        target = candidate.target
        flips = self.test.of(candidate.phrase, target)
        terms = self.score.terms(candidate)
        facts = self.evidence.of(max(candidate.pieces, key=lambda p: self.score.evidence([p], target)))
        statistics = {
            "score": self.scores[candidate],
            "margin_z": terms.strength,
            "prominence": terms.prominence,
            "extra_pieces": terms.extra_pieces,
            "shortfall": terms.shortfall,
            "evidence": self.score.evidence(candidate.pieces, target),
            "meaning": math.sqrt(terms.meaning),
            "association": terms.association,
            "long_flip_rate": flips.long_rate,
            "strength": flips.margin,
            "usual_strength": flips.clean_margin,
            "kin_share": NormalDist().cdf(facts.meaning[target]),
            "trusted_uses": int(facts.uses.sum()),
            "trusted_uses_with_target": int(facts.uses[target]),
        }
        if self.drift:
            statistics["drift"] = terms.drift
            benign_tokens_as_far = FIRST_RANK * math.exp(-facts.drift)  # on average
            statistics["movement_chance"] = -math.expm1(-benign_tokens_as_far)  # of at least one, by Poisson
        return statistics
