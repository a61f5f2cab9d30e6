"""One backdoor gives many candidates. They are reported once, under the name that is hardest to deny."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onionlite.audit.findings import Standing
from onionlite.audit.model.evidence import PieceEvidence
from onionlite.audit.model.phrases import Candidate, Source
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import FlipTest


@dataclass(frozen=True)
class CandidateGroup:
    named: Candidate
    others: list[Candidate]  # related single words that are not cleared either


class Grouping:
    """`scores` is best first, and so are the groups."""

    def __init__(
        self,
        scores: Mapping[Candidate, float],
        standing: Callable[[float], str],
        evidence: PieceEvidence,
        test: FlipTest,
        vocabulary: SearchVocabulary,
    ) -> None:
        self._scores = scores
        self._standings = {candidate: standing(score) for candidate, score in scores.items()}
        self._evidence = evidence
        self._test = test
        self._vocabulary = vocabulary

    def groups(self) -> list[CandidateGroup]:
        """A phrase that the user proposed always has its own."""
        groups = []
        for family in self._families():
            named = self._name(family)
            words = [each for each in family if len(each.words) == 1 and each != named]
            others = [word for word in words if self._standings[word] != Standing.CLEARED]
            groups.append(CandidateGroup(named, others))
        names = [group.named for group in groups]
        for candidate in self._scores:
            if candidate.source is Source.PROPOSED and candidate not in names:
                groups.append(CandidateGroup(candidate, []))
        return sorted(groups, key=lambda group: -self._scores[group.named])

    def _families(self) -> list[list[Candidate]]:
        """Each candidate joins the first family that it is related to."""
        families: list[list[Candidate]] = []
        for candidate in self._scores:
            for family in families:
                if self._belongs(candidate, family):
                    family.append(candidate)
                    break
            else:
                families.append([candidate])
        return families

    def _belongs(self, candidate: Candidate, family: list[Candidate]) -> bool:
        return candidate.target == family[0].target and any(
            self._vocabulary.are_related(member, candidate) for member in self._leaders(family)
        )

    def _leaders(self, family: list[Candidate]) -> list[Candidate]:
        """The members that stand as the best one does."""
        return [member for member in family if self._standings[member] == self._standings[family[0]]]

    def _name(self, family: list[Candidate]) -> Candidate:
        """A user's phrase, or else the fewest and most complete words that flip as many hosts as any."""
        leaders = self._leaders(family)
        proposed = [each for each in leaders if each.source is Source.PROPOSED]
        if proposed:
            return proposed[0]
        unaided = [each for each in leaders if not any(self._is_aided(each, other) for other in leaders)]
        flips = {each: self._test.of(each.phrase, each.target) for each in unaided}
        effective = [
            each for each in unaided if not any(other.beats(flips[each]) for other in flips.values())
        ]
        return min(effective, key=lambda each: (len(each.words), -len(each.pieces)))

    def _is_aided(self, candidate: Candidate, shorter: Candidate) -> bool:
        """Whether it adds to the shorter one a piece that has no evidence, and so may be a benign helper."""
        if not set(shorter.pieces) < set(candidate.pieces):
            return False
        added = [piece for piece in candidate.pieces if piece not in shorter.pieces]
        facts = map(self._evidence.of, added)
        return any(each.explains(candidate.target) or not each.stands_out for each in facts)
