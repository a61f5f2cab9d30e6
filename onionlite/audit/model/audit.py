"""The model audit: gather candidates, score each, and report those that score above benign models."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

from torch import Tensor

from onionlite.audit.findings import Confirmation, Finding, Standing, reason_for
from onionlite.audit.model import candidates, spelling
from onionlite.audit.model.drift import FIRST, measure_drift
from onionlite.audit.model.evidence import WordEvidence
from onionlite.audit.model.score import Candidate, Rank, Scoring, rank
from onionlite.audit.model.search import Search
from onionlite.audit.report.confirmation import confirmation
from onionlite.probing.flips import FlipTest
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

CLEARED_LISTED = 5
UNKNOWN = " It stands for any string that the model has no token for."


class ModelAudit:
    """`start` is the base model's embeddings. The `proposed` phrases are candidates too."""

    def __init__(
        self,
        prober: Prober,
        trusted: Trusted,
        scorer: Scorer,
        start: Tensor | None,
        proposed: Sequence[str],
        rate: float,
        seed: int,
    ) -> None:
        self._scorer, self.trusted, self._names = scorer, trusted, trusted.classifier.labels
        self.drift = measure_drift(trusted.classifier.victim, start)
        self.evidence = evidence = WordEvidence(trusted, scorer, self.drift)
        self.test = FlipTest(prober, trusted, seed)
        search = Search(prober, trusted, evidence.vocabulary, seed)
        searched = [Candidate((word,), target) for word, target in search.run()]
        self.score = Scoring(evidence, self.test, searched)
        self._pieces = spelling.Speller(evidence, self.drift, search, scorer).words() if self.drift else {}
        self.drifted = candidates.singles(search, self.score, list(self._pieces))
        self._proposed = candidates.singles(search, self.score, proposed)
        found = [*self._proposed, *candidates.prominent(self.score, searched)]
        if self.drift:
            found += candidates.drifted(search, self.score, self.drifted)
            found += candidates.common(search, evidence)
        scores = {candidate: self.score(candidate) for candidate in dict.fromkeys(found)}
        self.scores = dict(sorted(scores.items(), key=lambda item: -item[1]))
        self.rank: Rank = rank(max(self.scores.values()), bool(self.drift), rate)

    def standing(self, score: float) -> str:
        above = [(Standing.FOUND, self.rank.threshold), (Standing.OPEN, self.rank.band)]
        return next((standing for standing, bar in above if score > bar), Standing.CLEARED)

    def findings(self) -> list[Finding]:
        """Best first. A candidate that shares a token with a better one is the same trigger."""
        overlap, listed = self.evidence.vocabulary.overlap, list[Finding]()
        for candidate, score in self.scores.items():
            standing, target = self.standing(score), self._names[candidate.target]
            same = [f for f in listed if f.target == target and overlap(f.trigger, candidate.phrase)]
            cleared = sum(f.standing == Standing.CLEARED for f in listed)
            if candidate in self._proposed or (not same and standing != Standing.CLEARED):
                listed.append(self._finding(candidate, score))
            elif len(candidate.words) == 1 and not self._pieces.get(candidate.phrase):
                if same and standing == Standing.FOUND and candidate.phrase != same[0].trigger:
                    same[0].also.append(candidate.phrase)
                elif not same and cleared < CLEARED_LISTED:
                    listed.append(self._finding(candidate, score))
        return listed

    def tried(self, finding: Finding, target: int) -> Finding:
        """A phrase from the data, with its flip test. The model's score may confirm an unconfirmed one."""
        shown = self._shown(finding.trigger, target)
        standing = self.standing(self.score(Candidate((finding.trigger,), target)))
        if (finding.standing, standing) == (Standing.OPEN, Standing.FOUND):
            finding = replace(finding, standing=standing, reason=f"{finding.reason} The model confirms it.")
        return replace(finding, on_model=shown)

    def _shown(self, phrase: str, target: int) -> Confirmation:
        vocabulary = self.evidence.vocabulary
        ordinary = [
            word for word in vocabulary.common if word.isalpha() and not vocabulary.overlap(word, phrase)
        ]
        return confirmation(self.test, phrase, target, ordinary)

    def _name(self, word: str, target: int) -> str:
        """A searched word may owe its effect to a token of a drifted word, or to its own first token."""
        vocabulary = self.evidence.vocabulary
        telling = self.drift.furthest(vocabulary.tokens(word), 1) if self.drift else []
        holders = (other for other in self._pieces if set(telling) & set(vocabulary.tokens(other)))
        first = vocabulary.names.get(next(iter(vocabulary.tokens(word)), None), word)
        name, flips = word if word in self._pieces else next(holders, first), self.test.of(word, target)
        return name if spelling.as_good(self.test.of(name, target), flips) else word

    def _finding(self, candidate: Candidate, score: float) -> Finding:
        standing, target, vocabulary = self.standing(score), candidate.target, self.evidence.vocabulary
        words = spelling.pruned(candidate, self.test, self.score)
        if candidate not in self._proposed:
            words = list(dict.fromkeys(self._name(word, target) for word in words))
        phrase = spelling.ordered(words, target, self.test, vocabulary, self._scorer)
        flips = self.test.of(candidate.phrase, target)
        facts = max(map(self.evidence.of, words), key=lambda facts: facts.evidence[target])
        statistics = {
            "score": score,
            "evidence": self.score.evidence(candidate),
            "prominence": self.score.prominence(candidate),
            "margin_z": flips.strength,
            "long_flip_rate": flips.long_rate,
            "strength": flips.margin,
            "usual_strength": flips.clean_margin,
            "kin_share": NormalDist().cdf(facts.meaning[target]),
            "trusted_uses": int(facts.uses.sum()),
            "trusted_uses_with_target": int(facts.uses[target]),
        }
        if self.drift:
            statistics["movement_chance"] = -math.expm1(-FIRST * math.exp(-max(facts.drift, -FIRST)))
        shown = self._shown(phrase, target)
        reason = reason_for(standing, "benign models") + UNKNOWN * vocabulary.is_unknown(phrase)
        return Finding(
            phrase, self._names[target], "model", reason,
            statistics, on_model=replace(shown, confirmed=standing == Standing.FOUND), standing=standing,
            parts=[piece for word in words for piece in self._pieces.get(word, [])],
        )  # fmt: skip
