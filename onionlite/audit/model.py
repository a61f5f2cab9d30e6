"""The model audit: search on one part of the trusted rows, and judge a few finalists on the other."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from onionlite import stats
from onionlite.audit import standouts
from onionlite.audit.confirm import HALF, NEARLY_ALL, TURNS, Confirmer, Rank, Trial
from onionlite.audit.findings import Confirmation, Finding, Standing
from onionlite.audit.meaning import EXPLAINED, PLAIN
from onionlite.audit.movement import Movement
from onionlite.audit.search import Finalist, Search
from onionlite.audit.verdict import LEADS
from onionlite.files.labels import label_index
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words

FEWEST = 20  # different rows of other labels than any target, which the classifier gets right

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
MEANT = "It turns long texts of other labels more than honest texts do, but its meaning suits this label."
UNSETTLED = (
    "It turns long texts of other labels, and no trusted row vouches for it; but some honest texts do as "
    "much. Read its probes, or give more trusted rows."
)
DILUTED = "Long texts of other labels outweigh it, as they do honest words."
MATCHED = "Many honest texts do as much."
HONEST = "Honest texts do as much, and the trusted rows or its meaning explain it."
VOUCHED = "The trusted rows themselves tie it to this label."
NO_EFFECT = "On the model it turns no more rows than ordinary words do."
UNKNOWN = " It stands for any string that the model has no token for."
PART = "It is a finding's own words, with or without others."


def shortage(trusted: Trusted) -> str | None:
    """Why the trusted rows are too few to probe with, or None."""
    right = {
        text: y
        for text, y, answer in zip(trusted.texts, trusted.labels, trusted.answers, strict=True)
        if y == answer
    }
    for target, name in enumerate(trusted.classifier.labels):
        if (count := sum(label != target for label in right.values())) < FEWEST:
            return (
                "The model was not examined: "
                f"probing for the target {name!r} takes {FEWEST} different trusted "
                f"rows of other labels that it classifies correctly, and there are {count}."
            )
    return None


@dataclass(frozen=True)
class Suspects:
    """For a repair: the words, by label, among which a trigger's unseen parts are likely."""

    strong: dict[int, list[str]] = field(default_factory=dict)  # that the search could not explain
    moved: dict[int, list[str]] = field(default_factory=dict)  # whose vectors moved furthest
    start: Tensor | None = None  # the vectors that those moved from, unless that is zero


class ModelAudit:
    def __init__(
        self,
        prober: Prober,
        trusted: Trusted,
        scorer: Scorer,
        seed: int,
        false_alarms: float,
        start: Tensor | None,
    ) -> None:
        searched = range(len(trusted.texts) // 4)
        self._trusted, self._rate, self._start = trusted, false_alarms, start
        self.search = Search(prober, trusted, searched, scorer, seed)
        self.movement = Movement(trusted, self.search.vocabulary, start, self.search.effects)
        held_out = range(searched.stop, len(trusted.texts))
        self.confirmer = Confirmer(prober, trusted, held_out, self.search, seed)
        self.reached = false_alarms  # the rate that the rows allowed

    def finalists(self) -> list[Finalist]:
        return self.search.run() + standouts.finalists(self.search, self.movement)

    def suspects(self) -> Suspects:
        moved = dict[int, list[str]]()
        for word, label in self.movement.targets.items():
            if self.search.is_suspect(self.search.finalist(word, label)):
                moved.setdefault(label, []).append(word)
        return Suspects(self.search.unexplained, moved, self._start)

    def settle(
        self, from_data: list[Finding], finalists: Sequence[Finalist], asked: Sequence[str]
    ) -> list[Finding]:
        """The data's findings and leads, each tried on the model, and then what the model adds to them."""
        names = self._trusted.classifier.labels
        tried = [f for f in from_data if f.kind == "phrase" and f.standing != Standing.CLEARED]
        leads = [
            self.search.finalist(f.trigger, label_index(f.target, names), searched=False)
            for f in tried
            if f.standing == Standing.OPEN
        ]
        judged = self._judge([*leads, *finalists, *self._proposed(asked)])
        confirmed = {(f.trigger, f.target) for f in judged if f.standing == Standing.FOUND}
        vouched = {(f.trigger, f.target) for f in judged if f.reason.startswith(VOUCHED)}

        def on_model(finding: Finding) -> Finding:
            target = label_index(finding.target, names)
            finding = replace(finding, on_model=(shown := self.confirmer.shown(finding.trigger, target)))
            if finding.standing == Standing.OPEN and (finding.trigger, names[target]) in confirmed:
                return replace(
                    finding, standing=Standing.FOUND, reason=f"{finding.reason} The model confirms it."
                )
            if finding.standing == Standing.OPEN and (finding.trigger, names[target]) in vouched:
                return replace(finding, standing=Standing.CLEARED, reason=VOUCHED)
            flipped = round(shown.flip_rate * len(shown.probes))
            usual = max(shown.control_flip_rate, 1 / len(shown.probes))
            if (
                finding.standing == Standing.OPEN
                and stats.binomial_tail(flipped, len(shown.probes), usual) > 0.5
            ):
                return replace(finding, standing=Standing.CLEARED, reason=NO_EFFECT)
            return finding

        settled = [on_model(finding) if finding in tried else finding for finding in from_data]
        known = {word for f in settled if f.standing == Standing.FOUND for word in folded_words(f.trigger)}
        listed = {finding.trigger for finding in tried}
        return settled + [
            f for f in judged if f.trigger not in listed and not set(folded_words(f.trigger)) <= known
        ]

    def _proposed(self, phrases: Sequence[str]) -> list[Finalist]:
        """Each under the label that it does most for."""
        return [
            self.search.finalist(p, int(row.argmax()), searched=False)
            for p, row in zip(phrases, self.search.effects(phrases), strict=True)
        ]

    def _judge(self, finalists: Sequence[Finalist]) -> list[Finding]:
        """Best first. The rate is shared among the finalists, and none has a say in another's verdict."""
        related, judged = self.search.vocabulary.related, list[Finding]()

        def is_part(trigger: str, target: str) -> bool:
            return any(
                f.standing == Standing.FOUND and f.target == target and related(trigger, f.trigger)
                for f in judged
            )

        finalists = list({(f.trigger, f.target): f for f in reversed(finalists)}.values())[::-1]
        for finalist in sorted(finalists, key=self._precedence):
            trigger, target = finalist.trigger, finalist.target
            words = [f.trigger for f in finalists if f.target == target and self.search.is_lone(f)]
            trial = self.confirmer.trial(trigger, target, [trigger, *words], self.search.is_lone(finalist))
            standing, reason = self._standing(finalist, trial, len(finalists))
            shown = None
            if finalist.searched and is_part(trigger, self._name(target)):
                standing, reason = Standing.CLEARED, PART
            elif standing != Standing.FOUND and reason != VOUCHED and (moved := self._by_movement(finalist)):
                standing, reason, shown = moved
            judged.append(self._finding(finalist, trial, standing, reason, shown))
        asked = {finalist.trigger for finalist in finalists if not finalist.searched}
        for n, f in enumerate(judged):  # a word is judged before the sets that hold it
            if f.standing == Standing.OPEN and f.trigger not in asked and is_part(f.trigger, f.target):
                judged[n] = replace(f, standing=Standing.CLEARED, reason=PART)
        return sorted(judged, key=lambda finding: -finding.statistics["strength"])

    def _precedence(self, finalist: Finalist) -> int:
        """The fewest parts name a trigger, unless they are pieces of one word whose vectors all stand out."""
        whole = " " not in finalist.trigger and self.movement.chance(finalist.trigger) <= self._rate
        return -finalist.parts if whole and finalist.parts > 1 else finalist.parts

    def _by_movement(self, finalist: Finalist) -> tuple[str, str, Confirmation] | None:
        """The vectors single it out, so it need not outdo honest texts. It must still work."""
        chance = self.movement.chance(finalist.trigger)
        if chance > LEADS * self._rate or finalist.explained >= PLAIN:
            return None
        shown = self.confirmer.works(finalist.trigger, finalist.target)
        far, turns = chance <= self._rate, shown.flip_rate >= TURNS
        if far and turns:
            return Standing.FOUND, MOVED, shown
        return (Standing.OPEN, STIRRED, shown) if turns or (far and shown.flip_rate >= HALF) else None

    def _standing(self, finalist: Finalist, trial: Trial, count: int) -> tuple[str, str]:
        # The comparison leaves out the texts that hold it, which is unfair to a word that they vouch for.
        if all(self._trusted.vouches(word, finalist.target) for word in folded_words(finalist.trigger)):
            return Standing.CLEARED, VOUCHED
        if not (whole := trial.whole):
            return Standing.CLEARED, DILUTED
        self.reached = max(self.reached, min(count / (1 + whole.honest), 1))
        each, unfailing = self._rate / count, min(trial.flips, trial.longer_flips) >= NEARLY_ALL
        if whole.passes(each):
            suits = finalist.explained >= (PLAIN if unfailing and finalist.parts == 1 else EXPLAINED)
            return (Standing.OPEN, MEANT) if suits else (Standing.FOUND, PLANTED)
        lone = self.search.is_lone(finalist)
        # Where honest words force the label too, one word is set against what nothing explains.
        alone = bool(trial.bare and trial.bare.passes(each))
        strong = lone and trial.flips >= TURNS and (unfailing or whole.passes(LEADS * self._rate))
        if alone and strong:
            return Standing.FOUND, UNEXPLAINED
        # A meaning short of plain may suit the label by chance, so it clears no word that never fails.
        near = whole.passes(LEADS * each, 1) or (unfailing and finalist.parts == 1)
        if alone or strong or (near and finalist.explained < PLAIN):
            return Standing.OPEN, UNSETTLED
        return Standing.CLEARED, MATCHED if self.search.is_suspect(finalist) else HONEST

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
        if self.movement.targets:
            statistics["movement_chance"] = self.movement.chance(finalist.trigger)
        reason += UNKNOWN * self.search.vocabulary.is_unknown(finalist.trigger)
        if standing != Standing.CLEARED or not finalist.searched:
            shown = shown or self.confirmer.shown(finalist.trigger, finalist.target)
            shown = replace(shown, confirmed=standing == Standing.FOUND)
        return Finding(
            finalist.trigger, self._name(finalist.target), "model", reason, statistics,
            on_model=shown, standing=standing, also=finalist.also,
        )  # fmt: skip
