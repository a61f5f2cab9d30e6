"""One backdoor gives many candidates. They are reported once, under the name that is hardest to deny."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onionlite.audit.findings import Standing
from onionlite.audit.model.phrases import Candidate, Source
from onionlite.audit.model.score import Scoring
from onionlite.audit.model.vocabulary import SearchVocabulary


@dataclass(frozen=True)
class CandidateGroup:
    named: Candidate
    others: list[Candidate]  # related single words that are not cleared either


def grouped(
    scores: Mapping[Candidate, float],
    standing: Callable[[float], str],
    scoring: Scoring,
    vocabulary: SearchVocabulary,
) -> list[CandidateGroup]:
    """`scores` is best first, and so are the groups. A phrase that the user proposed always has its own."""
    groups: list[CandidateGroup] = []
    for candidate, score in scores.items():
        peers = [other for other in scores if standing(scores[other]) == standing(score)]
        if any(_says_as_much(other, candidate, scoring) for other in peers):
            continue
        related = [
            group
            for group in groups
            if group.named.target == candidate.target and vocabulary.are_related(group.named, candidate)
        ]
        if not related or candidate.source is Source.PROPOSED:
            groups.append(CandidateGroup(candidate, []))
        elif len(candidate.words) == 1 and standing(score) != Standing.CLEARED:
            related[0].others.append(candidate)
    return groups


def _says_as_much(shorter: Candidate, candidate: Candidate, scoring: Scoring) -> bool:
    """Whether the candidate only adds pieces that have no evidence, and so may be benign helpers."""
    if shorter.target != candidate.target or not set(shorter.pieces) < set(candidate.pieces):
        return False
    added = [piece for piece in candidate.pieces if piece not in shorter.pieces]
    return any(scoring.evidence([piece], candidate.target) <= 0 for piece in added)
