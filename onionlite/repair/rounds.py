"""The rounds of a repair: unlearn what is known, audit again, and start over with what that adds."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from typing import TypeVar

from onionlite.audit.findings import Finding
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.report.stored import Report
from onionlite.errors import log
from onionlite.probing.classifier import Classifier
from onionlite.repair.proof import disarmed
from onionlite.repair.unlearn import MOST_WORDS, Unlearning, rewind
from onionlite.text.editing import remove
from onionlite.text.words import occurrences

ROUNDS = 4
AFFORDABLE = 0.01  # the mean shift in probability that unlearning the weaker candidates may cause
Backdoor = tuple[str, int]  # a trigger and its target
Item = TypeVar("Item")


class Rounds:
    """The rounds train `model`, a copy of the original, and `audit` audits that copy.

    `named` holds the triggers and the unconfirmed candidates, and `sure` holds the triggers alone.
    """

    def __init__(
        self,
        original: Classifier,
        model: Classifier,
        audit: ModelAudit,
        training: list[tuple[str, str]],
        sure: list[Backdoor],
        named: list[Backdoor],
        seed: int,
        progress: bool,
    ) -> None:
        assert model.victim is not None
        self._original, self._model, self._victim, self._audit = original, model, model.victim, audit
        self._training, self._sure, self._seed, self._progress = training, sure, seed, progress
        self.named, self.strings, self.count = named, [trigger for trigger, _ in named], 0
        self._parts, self._other_parts = list[str](), cache(audit.other_parts)
        self.retrained = list[str]()  # the strings whose embeddings the last round changed
        self.layers_retrained = False

    def run(self, found: Report, again: Callable[[int], Report]) -> None:
        weights = deepcopy(self._victim.network.state_dict())
        while not self.count or (self.count < ROUNDS and self._remains(found)):
            sure, leads = (pairs(each, self._original) for each in (found.findings, found.leads))
            self._sure, self.named = _distinct(self._sure + sure), _distinct(self.named + sure + leads)
            fresh = [word for f in found.findings + found.leads for word in (f.trigger, *f.parts, *f.also)]
            self.strings = _distinct(self.strings + fresh)
            self._victim.network.load_state_dict(weights)  # so that no round's damage is kept
            self._unlearn(stubborn=self.count >= ROUNDS // 2 and bool(found.findings))
            self.count += 1
            found = again(self.count)

    def _unlearn(self, stubborn: bool) -> None:
        # An unconfirmed candidate beside a finding is often benign, as are the words that drifted with it.
        attacked = {target for _, target in self._sure}
        grown = self._sure + [pair for pair in self.named if pair[1] not in attacked]
        self._parts = _distinct(self._parts + [w for pair in grown for w in self._other_parts(*pair)])
        victim, drift = self._victim, self._audit.drift
        texts, seed = [_plain(text, self.strings) for text, _ in self._training], self._seed + self.count
        parts = _affordable(self._parts, self._original, texts)
        log.info(f"unlearning {', '.join(map(repr, self.strings))}, and {len(parts)} weaker candidates")
        unlearning = Unlearning(
            victim, self._original, texts, self.strings, seed, self.count + 1, self._progress
        )
        self.retrained = _distinct(self.strings + parts)
        self.layers_retrained = victim.pretrained and (stubborn or not drift.targets)
        if self.layers_retrained:
            unlearning.train_layers()
        if drift.targets:
            rewind(victim, parts, drift.start)
        unlearning.train_embeddings(parts)

    def _remains(self, found: Report) -> bool:
        """It is judged on the training rows, which leaves the proof's rows unseen."""
        tried = (disarmed(self._original, self._model, self._training, *p, self._seed) for p in self.named)
        return bool(found.findings or found.leads) or any(trigger.works for trigger in tried)


def pairs(findings: Sequence[Finding], original: Classifier) -> list[Backdoor]:
    """With the pieces of a word that was named whole, since they work alone."""
    if styles := [finding for finding in findings if finding.kind != "phrase"]:
        log.warning(
            f"a style cannot be unlearned; train again on purged data to be rid of {styles[0].trigger}"
        )
    return [
        (trigger, int(original.columns([f.target])[0]))
        for f in findings
        for trigger in (f.trigger, *f.parts)
        if f.kind == "phrase"
    ]


def _affordable(words: Sequence[str], original: Classifier, texts: Sequence[str]) -> list[str]:
    """The candidates, in order, that can be unlearned while the answers shift by at most AFFORDABLE."""
    answers, kept, left = original(texts), [], AFFORDABLE * len(texts)
    for word in words:
        without = {n: plain for n, text in enumerate(texts) if (plain := _plain(text, [word])) != text}
        cost = abs(original(list(without.values())) - answers[list(without)]).sum() / 2 if without else 0
        if cost <= left:
            kept.append(word)
            left -= cost
    return kept


def _distinct(items: list[Item]) -> list[Item]:
    return list(dict.fromkeys(items))


def _plain(text: str, triggers: Sequence[str]) -> str:
    """A row's start, without any trigger that it holds, which would corrupt the original's answer."""
    text = " ".join(text.split()[:MOST_WORDS])
    return remove(text, occurrences(text, triggers)) or text
