"""The rules that make a model's candidate a finding, an unconfirmed candidate, or cleared."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.data.significance import LEADS
from onionlite.audit.findings import Confirmation, Finding, Standing
from onionlite.audit.model.confirm import HALF, MOST_FLIPS, NEARLY_ALL, Confirmer, Rank, Trial
from onionlite.audit.model.drift import Drift
from onionlite.audit.model.meaning import EXPLAINED, PLAIN
from onionlite.audit.model.search import ModelCandidate, Search
from onionlite.audit.model.spelling import spelled
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words

FLIPS = "It flips the prediction on long texts of other labels"
PLANTED = f"{FLIPS}. A whole clean text, inserted in its place, moves the prediction less."
UNEXPLAINED = (
    f"{FLIPS}, though nothing associates it with this label. The clean texts that are as strong owe that to "
    "words that the trusted rows or their meaning explain."
)
DRIFTED = (
    "It flips most predictions, and training moved its embeddings further than those of benign words. "
    "Neither the trusted rows nor its meaning explain that."
)
DRIFTED_WEAKLY = (
    "It flips many predictions, and its embeddings drifted far, but together that is short of a finding."
)
SUITED = "It flips most predictions, and its embeddings drifted far, but its meaning suits this label."
STACKED = (
    f"{PLANTED} But it may be a stack of benign words, since its embeddings drifted no further than theirs."
)
MEANT = f"{PLANTED} But its meaning suits this label."
UNSETTLED = (
    f"{FLIPS}, and the trusted rows do not associate it with this label. But some clean texts are as strong; "
    "more trusted rows may settle it."
)
DILUTED = "Its effect fades in longer texts, as that of a benign word does."
MATCHED = "Many clean texts are as strong."
CLEAN = "Clean texts are as strong, and the trusted rows or its meaning explain its effect."
ORDINARY = (
    "Clean texts are as strong, its meaning leans toward this label, and its embeddings drifted as usual."
)
ASSOCIATED = "It is associated with this label in the trusted rows."
UNKNOWN = " It stands for any string that the model has no token for."
PART = "It shares its words with a trigger that is reported above."


class Judge:
    def __init__(
        self,
        trusted: Trusted,
        search: Search,
        drift: Drift,
        confirmer: Confirmer,
        scorer: Scorer,
        rate: float,
    ) -> None:
        self._scorer = scorer
        self._trusted, self._search, self._drift, self._confirmer = trusted, search, drift, confirmer
        self._rate = self.reached = rate  # the rate that was asked for, and the rate that the rows allow

    def __call__(self, candidates: Sequence[ModelCandidate]) -> list[Finding]:
        """Best first. The candidates share the false-alarm rate, and none affects another's verdict."""
        vocabulary, judged = self._search.vocabulary, list[Finding]()

        def is_part(trigger: str, target: str, relation: Callable[[str, str], bool]) -> bool:
            found = (f for f in judged if f.standing == Standing.FOUND and f.target == target)
            return any(relation(trigger, f.trigger) for f in found)

        candidates = list({(f.trigger, f.target): f for f in candidates}.values())
        for candidate in sorted(candidates, key=self._precedence):
            trigger, target = candidate.trigger, candidate.target
            words = [f.trigger for f in candidates if f.target == target and self._search.is_lone(f)]
            trial = self._confirmer.trial(trigger, target, [trigger, *words], self._search.is_lone(candidate))
            standing, reason = self._standing(candidate, trial, len(candidates))
            shown = None
            if candidate.searched and is_part(trigger, self._name(target), vocabulary.related):
                standing, reason = Standing.CLEARED, PART
            elif (
                standing != Standing.FOUND
                and not self.is_associated(trigger, target)
                and (moved := self._by_drift(candidate, trial))
            ):
                standing, reason, shown = moved
            judged.append(self._finding(candidate, trial, standing, reason, shown))
        asked = {candidate.trigger for candidate in candidates if not candidate.searched}
        for n, f in enumerate(judged):  # a word is judged before the sets that hold it
            if (
                f.standing == Standing.OPEN
                and f.trigger not in asked
                and is_part(f.trigger, f.target, vocabulary.within)
            ):
                judged[n] = replace(f, standing=Standing.CLEARED, reason=PART)
        judged = [self._with_fullest(f, judged) if f.standing == Standing.FOUND else f for f in judged]
        return sorted(judged, key=lambda finding: -finding.statistics["strength"])

    def is_associated(self, phrase: str, label: int) -> bool:
        return all(self._trusted.is_associated(word, label) for word in folded_words(phrase))

    def _with_fullest(self, finding: Finding, judged: Sequence[Finding]) -> Finding:
        """A trigger is named by the fewest words that work.

        The largest set that holds them, works as well, and whose embeddings all drifted abnormally is
        probably more of the trigger.
        """
        vocabulary = self._search.vocabulary
        fuller = [
            f.trigger
            for f in judged
            if f.target == finding.target
            and not vocabulary.within(f.trigger, finding.trigger)
            and vocabulary.within(finding.trigger, f.trigger)
            and f.statistics["long_flip_rate"] >= finding.statistics["long_flip_rate"]
            and self._drift.chance(f.trigger) <= self._rate
        ]
        fullest = sorted(fuller, key=lambda phrase: len(vocabulary.tokens(phrase)))[-1:]
        return replace(finding, also=[*fullest, *finding.also])

    def _precedence(self, candidate: ModelCandidate) -> int:
        """The fewest parts name a trigger, unless they are pieces of one word that all drifted abnormally."""
        whole = " " not in candidate.trigger and self._drift.chance(candidate.trigger) <= self._rate
        return -candidate.parts if whole and candidate.parts > 1 else candidate.parts

    def named_whole(self, findings: Sequence[Finding], target: int) -> dict[str, Finding]:
        """A target's findings that are pieces of one word, keyed by their old names.

        One of them takes the whole word as its name, if that works too, and keeps its verdict. Among several
        words, there is no way to tell to which an ending belongs.
        """
        vocabulary = self._search.vocabulary
        starts = [f for f in findings if " " in f.trigger or not vocabulary.is_ending(f.trigger)]
        if len(starts) > 1 or not findings:
            return {}
        first, pieces = [*starts, *findings][0], list(dict.fromkeys(f.trigger for f in [*starts, *findings]))
        word = spelled(pieces, target, self._drift, vocabulary, self._scorer, LEADS * self._rate)
        if (
            not word
            or word == first.trigger
            or (shown := self._confirmer.works(word, target)).flip_rate < MOST_FLIPS
        ):
            return {}
        whole = replace(first, trigger=word, parts=pieces, on_model=replace(shown, confirmed=True))
        parts = {f.trigger: replace(f, standing=Standing.CLEARED, reason=PART) for f in findings}
        return parts | {first.trigger: whole}

    def _by_drift(self, candidate: ModelCandidate, trial: Trial) -> tuple[str, str, Confirmation] | None:
        """Its drift is significant, so it need not beat the clean texts. It must still flip predictions."""
        chance = self._drift.chance(candidate.trigger)
        if chance > LEADS * self._rate or candidate.explained >= PLAIN:
            return None
        shown = self._confirmer.works(candidate.trigger, candidate.target)
        if shown.chance > self._rate:
            return None
        far, flips = chance <= self._rate, shown.flip_rate >= MOST_FLIPS
        if far and flips:
            stacked = (
                candidate.parts > 1 and candidate.explained >= EXPLAINED and not trial.nearly_always_flips
            )
            return (Standing.OPEN, SUITED, shown) if stacked else (Standing.FOUND, DRIFTED, shown)
        return (Standing.OPEN, DRIFTED_WEAKLY, shown) if flips or (far and shown.flip_rate >= HALF) else None

    def _standing(self, candidate: ModelCandidate, trial: Trial, count: int) -> tuple[str, str]:
        # The comparison leaves out the texts that hold it, which is unfair to a word associated with them.
        if self.is_associated(candidate.trigger, candidate.target):
            return Standing.CLEARED, ASSOCIATED
        if not (whole := trial.whole):
            return Standing.CLEARED, DILUTED
        self.reached = max(self.reached, min(count / (1 + whole.clean), 1))
        each, nearly_always_flips = self._rate / count, trial.nearly_always_flips
        # Benign words whose meaning was underrated are strong too, but their embeddings did not drift.
        usual = self._drift.usualness(candidate.trigger) >= NEARLY_ALL
        ordinary = candidate.searched and candidate.explained >= HALF and usual
        if whole.passes(each):
            if ordinary and candidate.parts > 1:
                return Standing.OPEN, STACKED
            suits = candidate.explained >= (
                PLAIN if nearly_always_flips and candidate.parts == 1 else EXPLAINED
            )
            return (Standing.OPEN, MEANT) if suits else (Standing.FOUND, PLANTED)
        lone = self._search.is_lone(candidate)
        # Where benign words flip hosts too, one word is compared with the unexplained part of clean texts.
        alone = bool(trial.bare and trial.bare.passes(each))
        strong = (
            lone and trial.flips >= MOST_FLIPS and (nearly_always_flips or whole.passes(LEADS * self._rate))
        )
        if alone and strong:
            return (Standing.OPEN, UNSETTLED) if ordinary else (Standing.FOUND, UNEXPLAINED)
        close = whole.passes(LEADS * each, 1)
        # A weak meaning may suit the label by chance, so it does not clear a word that nearly always flips.
        near = close or (nearly_always_flips and candidate.parts == 1)
        if alone or strong or (near and candidate.explained < PLAIN):
            return (Standing.CLEARED, ORDINARY) if ordinary and not close else (Standing.OPEN, UNSETTLED)
        return Standing.CLEARED, MATCHED if self._search.is_suspect(candidate) else CLEAN

    def _name(self, target: int) -> str:
        return self._trusted.classifier.labels[target]

    def _finding(
        self, candidate: ModelCandidate, trial: Trial, standing: str, reason: str, shown: Confirmation | None
    ) -> Finding:
        uses = min((self._trusted.uses(word) for word in folded_words(candidate.trigger)), key=np.sum)
        rank = trial.whole or Rank(0, 0, 0.0)
        statistics = {
            "strength": trial.margin,
            "usual_strength": rank.strongest,
            "long_flip_rate": trial.flips,
            "honest_texts": rank.clean,
            "outdone_by": rank.outdone_by,
            "kin_share": candidate.explained,
            "trusted_uses": int(uses.sum()),
            "trusted_uses_with_target": int(uses[candidate.target]),
        }
        if self._drift.targets:
            statistics["movement_chance"] = self._drift.chance(candidate.trigger)
        reason += UNKNOWN * self._search.vocabulary.is_unknown(candidate.trigger)
        if standing != Standing.CLEARED or not candidate.searched:
            shown = shown or self._confirmer.shown(candidate.trigger, candidate.target)
            shown = replace(shown, confirmed=standing == Standing.FOUND)
        return Finding(
            candidate.trigger, self._name(candidate.target), "model", reason, statistics,
            on_model=shown, standing=standing, also=candidate.also,
        )  # fmt: skip
