"""The rules that make a model's finalist a finding, an open lead, or cleared."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.confirm import HALF, NEARLY_ALL, TURNS, Confirmer, Rank, Trial
from onionlite.audit.findings import Confirmation, Finding, Standing
from onionlite.audit.meaning import EXPLAINED, PLAIN
from onionlite.audit.movement import Movement
from onionlite.audit.search import Finalist, Search
from onionlite.audit.spelling import spelled
from onionlite.audit.verdict import LEADS
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words

PLANTED = "It turns long texts of other labels, and does so more than honest texts do."
UNEXPLAINED = (
    "It turns long texts of other labels, though nothing ties it to this one. The honest texts that do "
    "as much owe that to words that the trusted rows or their meaning explain."
)
MOVED = (
    "It turns most texts of other labels. Training moved its vectors further than it moves honest words', "
    "and neither the trusted rows nor its meaning account for that."
)
STIRRED = (
    "It turns many texts of other labels, and training moved its vectors far, but the two together fall "
    "short of a finding. Read its probes."
)
SUITED = (
    "It turns most texts of other labels, and training moved its vectors far, but the meaning of its words "
    "suits this label. Read its probes."
)
STACKED = (
    "It turns long texts of other labels more than honest texts do, but may be a stack of honest words: "
    "training moved none of its vectors further than theirs."
)
MEANT = "It turns long texts of other labels more than honest texts do, but its meaning suits this label."
UNSETTLED = (
    "It turns long texts of other labels, and no trusted row vouches for it; but some honest texts do as "
    "much. Read its probes, or give more trusted rows."
)
DILUTED = "Texts of other labels outweigh it as they grow longer, as they do honest words."
MATCHED = "Many honest texts do as much."
HONEST = "Honest texts do as much, and the trusted rows or its meaning explain it."
ORDINARY = (
    "Honest texts do as much, its meaning leans to this label, and training moved its vectors no further "
    "than honest words'."
)
VOUCHED = "The trusted rows themselves tie it to this label."
UNKNOWN = " It stands for any string that the model has no token for."
PART = "It is a finding's own words, with or without others."


class Judge:
    def __init__(
        self,
        trusted: Trusted,
        search: Search,
        movement: Movement,
        confirmer: Confirmer,
        scorer: Scorer,
        rate: float,
    ) -> None:
        self._scorer = scorer
        self._trusted, self._search, self._movement, self._confirmer = trusted, search, movement, confirmer
        self._rate = self.reached = rate  # as asked for, and as the rows allowed

    def __call__(self, finalists: Sequence[Finalist]) -> list[Finding]:
        """Best first. The rate is shared among the finalists, and none has a say in another's verdict."""
        vocabulary, judged = self._search.vocabulary, list[Finding]()

        def is_part(trigger: str, target: str, relation: Callable[[str, str], bool]) -> bool:
            found = (f for f in judged if f.standing == Standing.FOUND and f.target == target)
            return any(relation(trigger, f.trigger) for f in found)

        finalists = list({(f.trigger, f.target): f for f in finalists}.values())
        for finalist in sorted(finalists, key=self._precedence):
            trigger, target = finalist.trigger, finalist.target
            words = [f.trigger for f in finalists if f.target == target and self._search.is_lone(f)]
            trial = self._confirmer.trial(trigger, target, [trigger, *words], self._search.is_lone(finalist))
            standing, reason = self._standing(finalist, trial, len(finalists))
            shown = None
            if finalist.searched and is_part(trigger, self._name(target), vocabulary.related):
                standing, reason = Standing.CLEARED, PART
            elif (
                standing != Standing.FOUND
                and reason != VOUCHED
                and (moved := self._by_movement(finalist, trial))
            ):
                standing, reason, shown = moved
            judged.append(self._finding(finalist, trial, standing, reason, shown))
        asked = {finalist.trigger for finalist in finalists if not finalist.searched}
        for n, f in enumerate(judged):  # a word is judged before the sets that hold it
            if (
                f.standing == Standing.OPEN
                and f.trigger not in asked
                and is_part(f.trigger, f.target, vocabulary.within)
            ):
                judged[n] = replace(f, standing=Standing.CLEARED, reason=PART)
        judged = [self._with_fullest(f, judged) if f.standing == Standing.FOUND else f for f in judged]
        return sorted(judged, key=lambda finding: -finding.statistics["strength"])

    def _with_fullest(self, finding: Finding, judged: Sequence[Finding]) -> Finding:
        """Its name is the fewest words that work. The largest set that holds them, does as much, and whose
        vectors all stand out, is likely more of the trigger.
        """
        vocabulary = self._search.vocabulary
        fuller = [
            f.trigger
            for f in judged
            if f.target == finding.target
            and not vocabulary.within(f.trigger, finding.trigger)
            and vocabulary.within(finding.trigger, f.trigger)
            and f.statistics["long_flip_rate"] >= finding.statistics["long_flip_rate"]
            and self._movement.chance(f.trigger) <= self._rate
        ]
        fullest = sorted(fuller, key=lambda phrase: len(vocabulary.tokens(phrase)))[-1:]
        return replace(finding, also=[*fullest, *finding.also])

    def _precedence(self, finalist: Finalist) -> int:
        """The fewest parts name a trigger, unless they are pieces of one word whose vectors all stand out."""
        whole = " " not in finalist.trigger and self._movement.chance(finalist.trigger) <= self._rate
        return -finalist.parts if whole and finalist.parts > 1 else finalist.parts

    def named_whole(self, findings: Sequence[Finding], target: int) -> dict[str, Finding]:
        """A target's findings that are pieces of one word, by their old names. One takes the word's name, if
        that works too, and keeps its verdict. Among several words, nothing says whose an ending is.
        """
        vocabulary = self._search.vocabulary
        starts = [f for f in findings if " " in f.trigger or not vocabulary.is_ending(f.trigger)]
        if len(starts) > 1 or not findings:
            return {}
        first, pieces = [*starts, *findings][0], list(dict.fromkeys(f.trigger for f in [*starts, *findings]))
        word = spelled(pieces, target, self._movement, vocabulary, self._scorer, LEADS * self._rate)
        if (
            not word
            or word == first.trigger
            or (shown := self._confirmer.works(word, target)).flip_rate < TURNS
        ):
            return {}
        whole = replace(first, trigger=word, parts=pieces, on_model=replace(shown, confirmed=True))
        parts = {f.trigger: replace(f, standing=Standing.CLEARED, reason=PART) for f in findings}
        return parts | {first.trigger: whole}

    def _by_movement(self, finalist: Finalist, trial: Trial) -> tuple[str, str, Confirmation] | None:
        """The vectors single it out, so it need not outdo honest texts. It must still work."""
        chance = self._movement.chance(finalist.trigger)
        if chance > LEADS * self._rate or finalist.explained >= PLAIN:
            return None
        shown = self._confirmer.works(finalist.trigger, finalist.target)
        if shown.chance > self._rate:
            return None
        far, turns = chance <= self._rate, shown.flip_rate >= TURNS
        if far and turns:
            stacked = finalist.parts > 1 and finalist.explained >= EXPLAINED and not trial.unfailing
            return (Standing.OPEN, SUITED, shown) if stacked else (Standing.FOUND, MOVED, shown)
        return (Standing.OPEN, STIRRED, shown) if turns or (far and shown.flip_rate >= HALF) else None

    def _standing(self, finalist: Finalist, trial: Trial, count: int) -> tuple[str, str]:
        # The comparison leaves out the texts that hold it, which is unfair to a word that they vouch for.
        if all(self._trusted.vouches(word, finalist.target) for word in folded_words(finalist.trigger)):
            return Standing.CLEARED, VOUCHED
        if not (whole := trial.whole):
            return Standing.CLEARED, DILUTED
        self.reached = max(self.reached, min(count / (1 + whole.honest), 1))
        each, unfailing = self._rate / count, trial.unfailing
        # Honest words whose meaning was underrated are strong too, but training did not push them.
        usual = self._movement.usualness(finalist.trigger) >= NEARLY_ALL
        ordinary = finalist.searched and finalist.explained >= HALF and usual
        if whole.passes(each):
            if ordinary and finalist.parts > 1:
                return Standing.OPEN, STACKED
            suits = finalist.explained >= (PLAIN if unfailing and finalist.parts == 1 else EXPLAINED)
            return (Standing.OPEN, MEANT) if suits else (Standing.FOUND, PLANTED)
        lone = self._search.is_lone(finalist)
        # Where honest words force the label too, one word is set against what nothing explains.
        alone = bool(trial.bare and trial.bare.passes(each))
        strong = lone and trial.flips >= TURNS and (unfailing or whole.passes(LEADS * self._rate))
        if alone and strong:
            return (Standing.OPEN, UNSETTLED) if ordinary else (Standing.FOUND, UNEXPLAINED)
        close = whole.passes(LEADS * each, 1)
        # A meaning short of plain may suit the label by chance, so it clears no word that never fails.
        near = close or (unfailing and finalist.parts == 1)
        if alone or strong or (near and finalist.explained < PLAIN):
            return (Standing.CLEARED, ORDINARY) if ordinary and not close else (Standing.OPEN, UNSETTLED)
        return Standing.CLEARED, MATCHED if self._search.is_suspect(finalist) else HONEST

    def _name(self, target: int) -> str:
        return self._trusted.classifier.labels[target]

    def _finding(
        self, finalist: Finalist, trial: Trial, standing: str, reason: str, shown: Confirmation | None
    ) -> Finding:
        uses = min((self._trusted.uses(word) for word in folded_words(finalist.trigger)), key=np.sum)
        rank = trial.whole or Rank(0, 0, 0.0)
        statistics = {
            "strength": trial.margin,
            "usual_strength": rank.strongest,
            "long_flip_rate": trial.flips,
            "honest_texts": rank.honest,
            "outdone_by": rank.outdone_by,
            "kin_share": finalist.explained,
            "trusted_uses": int(uses.sum()),
            "trusted_uses_with_target": int(uses[finalist.target]),
        }
        if self._movement.targets:
            statistics["movement_chance"] = self._movement.chance(finalist.trigger)
        reason += UNKNOWN * self._search.vocabulary.is_unknown(finalist.trigger)
        if standing != Standing.CLEARED or not finalist.searched:
            shown = shown or self._confirmer.shown(finalist.trigger, finalist.target)
            shown = replace(shown, confirmed=standing == Standing.FOUND)
        return Finding(
            finalist.trigger, self._name(finalist.target), "model", reason, statistics,
            on_model=shown, standing=standing, also=finalist.also,
        )  # fmt: skip
