"""The model audit: search on one part of the trusted rows, and test a few candidates on the other."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from onionlite.audit.findings import Finding, Standing
from onionlite.audit.model import drifted
from onionlite.audit.model.confirm import Confirmer
from onionlite.audit.model.drift import Drift
from onionlite.audit.model.judge import ASSOCIATED, Judge
from onionlite.audit.model.search import ModelCandidate, Search
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_index
from onionlite.text.words import folded_words

FEWEST = 20  # the fewest distinct, correctly classified rows outside any one target label
WEAKER = 8  # candidates for each target from embedding drift, and from the search

NO_EFFECT = "On the model, it flips no more predictions than ordinary words do."


def shortage(trusted: Trusted, seen: int = 0) -> str | None:
    """Why the trusted rows after the first `seen` are too few to probe with, or None."""
    rows = zip(trusted.numbers, trusted.texts, trusted.labels, trusted.answers, strict=True)
    right = {text: y for number, text, y, answer in rows if y == answer and number > seen}
    for target, name in enumerate(trusted.classifier.labels):
        if (count := sum(label != target for label in right.values())) < FEWEST:
            return (
                "The model was not examined: "
                f"probing for the target {name!r} takes {FEWEST} different trusted "
                f"rows of other labels that it classifies correctly, and there are {count}; "
                "give more with --trusted."
            )
    return None


class ModelAudit:
    def __init__(
        self,
        prober: Prober,
        trusted: Trusted,
        scorer: Scorer,
        seed: int,
        false_alarms: float,
        start: Tensor | None,
        seen: int = 0,
    ) -> None:
        """If the model was trained on the first `seen` rows, they are used only for the search."""
        places = range(len(trusted.texts))
        searched = [n for n in places if (trusted.numbers[n] <= seen if seen else n < len(places) // 4)]
        self._trusted = trusted
        self.search = Search(prober, trusted, searched, scorer, seed)
        self.drift = Drift(trusted, self.search.vocabulary, start, self.search.pulls)
        held_out = sorted(set(places) - set(searched))
        self.confirmer = Confirmer(prober, trusted, held_out, self.search, seed)
        self.judge = Judge(trusted, self.search, self.drift, self.confirmer, scorer, false_alarms)

    def candidates(self) -> list[ModelCandidate]:
        searched = self.search.run()
        return drifted.candidates(self.search, self.drift) + searched

    def other_parts(self, trigger: str, target: int) -> list[str]:
        """For a repair: the words that may be a trigger's unnamed parts, the most probable first.

        Words that another label depends on are left out.
        """
        search = self.search
        along = drifted.unexplained(search, dict.fromkeys(self.drift.companions(trigger), target))
        moved = search.singles({word: y for word, y in self.drift.targets.items() if y == target})
        suspects = [single.trigger for single in [*along, *[*filter(search.is_suspect, moved)][:WEAKER]]]
        suspects += search.unexplained.get(target, [])[:WEAKER]
        others = [label for label in range(len(self._trusted.classifier.labels)) if label != target]
        return [word for word in suspects if not any(search.associated(word, label) for label in others)]

    def settle(
        self, from_data: list[Finding], candidates: Sequence[ModelCandidate], asked: Sequence[str]
    ) -> list[Finding]:
        """Try each of the data's candidates on the model, and then add the model's own candidates."""
        names = self._trusted.classifier.labels
        tried = [f for f in from_data if f.kind == "phrase" and f.standing != Standing.CLEARED]
        leads = [
            self.search.candidate(f.trigger, label_index(f.target, names), searched=False)
            for f in tried
            if f.standing == Standing.OPEN
        ]
        judged = self.judge([*leads, *candidates, *self._proposed(asked)])
        confirmed = {(f.trigger, f.target) for f in judged if f.standing == Standing.FOUND}

        def on_model(finding: Finding) -> Finding:
            target = label_index(finding.target, names)
            finding = replace(finding, on_model=(shown := self.confirmer.works(finding.trigger, target)))
            if finding.standing == Standing.OPEN and (finding.trigger, names[target]) in confirmed:
                return replace(
                    finding, standing=Standing.FOUND, reason=f"{finding.reason} The model confirms it."
                )
            if finding.standing == Standing.OPEN and self.judge.is_associated(finding.trigger, target):
                return replace(finding, standing=Standing.CLEARED, reason=ASSOCIATED)
            if finding.standing == Standing.OPEN and shown.chance > 0.5:
                return replace(finding, standing=Standing.CLEARED, reason=NO_EFFECT)
            return finding

        settled = [on_model(finding) if finding in tried else finding for finding in from_data]
        known = {word for f in settled if f.standing == Standing.FOUND for word in folded_words(f.trigger)}
        listed = {finding.trigger for finding in tried}
        settled += [
            f for f in judged if f.trigger not in listed and not set(folded_words(f.trigger)) <= known
        ]
        for target in range(len(names)):
            own = [
                f for f in settled if f.standing == Standing.FOUND and label_index(f.target, names) == target
            ]
            if all(f.source == "model" and f.trigger not in asked for f in own):
                renamed = {f.trigger: f for f in own} | self.judge.named_whole(own, target)
                settled = [renamed[f.trigger] if f in own else f for f in settled]
        return settled

    def _proposed(self, phrases: Sequence[str]) -> list[ModelCandidate]:
        """Each proposed phrase, under the label whose margin it raises most."""
        return [
            self.search.candidate(p, int(row.argmax()), searched=False)
            for p, row in zip(phrases, self.search.effects(phrases), strict=True)
        ]
