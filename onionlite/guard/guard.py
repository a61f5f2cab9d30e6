"""The guard: remove what reads oddly and also forces the classifier's answer in other texts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from onionlite.errors import OnionError
from onionlite.guard.groups import groups
from onionlite.guard.suspects import (
    FIRST_ROUND,
    LAST_ROUND,
    SECOND_ROUND,
    Suspect,
    apart,
    phrases_of,
    probed,
    together,
    words_of,
)
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.probing.transplant import Transplants
from onionlite.probing.trusted import Trusted
from onionlite.scoring.onion import Onion
from onionlite.scoring.results import Evidence, Phrases, Scan, checked, failed, without
from onionlite.text.editing import remove

LONGEST_PHRASE = 10  # words
LARGEST_SET = 6
ROUNDS = 4
GROUP = 32  # texts read ahead
SURE = 3.0  # the log-odds at which a suspect goes, whatever that does to its text's label
DECISIVE = 0.0  # and at which a set goes, if its deletion changes the label
GROUP_ODDS = 0.5  # and a group
CAUGHT = 1.5  # how much less a set needs in a text that has already given up a trigger


@dataclass
class _Case:
    scan: Scan  # of the text as it came, with the removals so far
    reading: Scan  # of what is left
    phrases: Phrases
    label: int = -1  # of the text as it came


class Guard:
    """Wraps any classifier. `trusted` is (text, label) pairs known to be clean; a few hundred serve best."""

    def __init__(
        self,
        onion: Onion,
        classifier: Predict,
        trusted: Iterable[Sequence[object]],
        *,
        labels: Sequence[object] | None = None,
        seed: int = 0,
        cache_size: int = 100_000,
    ) -> None:
        self.onion, self.classifier = onion, load_classifier(classifier, labels)
        self.reader = onion.phrase_reader(LONGEST_PHRASE)
        self.trusted = Trusted(trusted, self.classifier, seed)
        self.transplants = Transplants(self.classifier, self.trusted, LAST_ROUND, cache_size)

    def scan(self, texts: Iterable[str], on_error: str = "raise") -> Iterator[Scan]:
        """One result a text, in order, with its label before and after and the evidence for each removal."""
        return checked(self._scans(texts), on_error)

    def _scans(self, texts: Iterable[str]) -> Iterator[Scan]:
        readings = self.reader.read(texts)
        while cases := [_Case(scan, scan, phrases) for scan, phrases in islice(readings, GROUP)]:
            # One trigger can hide another, from GPT-2 and from the classifier, so what is left is read again.
            pending = [case for case in cases if not case.scan.error]
            for left in reversed(range(ROUNDS)):
                pending = [case for case in pending if self._advance(case) and left]
                again = self.reader.read(case.scan.cleaned or "" for case in pending)
                for case, (reading, phrases) in zip(pending, again, strict=True):
                    case.reading, case.phrases = reading, phrases
            yield from (case.scan for case in cases)

    def _advance(self, case: _Case) -> bool:
        """Remove the next triggers, and say whether there were any."""
        try:
            if case.label < 0:
                case.label = self._label(case.scan.text)
                name = self.classifier.labels[case.label]
                case.scan = replace(case.scan, label_before=name, label_after=name)
            triggers = self._triggers(case)
            if triggers:
                self._remove(case, triggers)
        except OnionError as error:
            case.scan = failed(case.scan.text, error)
            return False
        return bool(triggers)

    def _triggers(self, case: _Case) -> list[Suspect]:
        label, reading = case.label, case.reading
        odd = self._unvouched(words_of(reading, self.trusted, label), label)
        words = self.likely(odd, label)
        # The shortest first, so that `good-cf` keeps its `good`.
        if sure := apart(sorted(self._sure(words, label), key=lambda suspect: len(suspect.text))):
            return sure
        phrases = self._unvouched(phrases_of(reading, case.phrases, self.trusted, label), label)
        phrases = self.likely(phrases, label)
        unmoved = case.scan.label_after == case.scan.label_before
        if unmoved and (found := self._set(case, words, phrases)):
            return found
        if sure := apart(sorted(self._sure(phrases, label), key=lambda suspect: -suspect.suspicion)):
            return sure
        return self._group(reading.text, label, odd) if unmoved else []

    def _set(self, case: _Case, words: list[Suspect], phrases: list[Suspect]) -> list[Suspect]:
        text, label = case.reading.text, case.label
        sets = probed(self.decisive(text, label, words, phrases), self.transplants, label, LAST_ROUND)
        if not (sets := [s for s in sets if s.odds > DECISIVE - CAUGHT * case.scan.flagged]):
            return []
        # The least text that does nearly as much as any, so that a trigger's neighbours stay.
        enough = min(max(s.effect for s in sets) - 0.2, sets[0].effect)
        least = min((s for s in sets if s.effect >= enough), key=lambda s: len(s.text))
        return [self._trimmed(least, text, label, words)]

    def _group(self, text: str, label: int, words: list[Suspect]) -> list[Suspect]:
        found = probed(self.decisive_groups(text, label, words), self.transplants, label, SECOND_ROUND)
        return [
            group for group in probed(found, self.transplants, label, LAST_ROUND) if group.odds > GROUP_ODDS
        ][:1]

    def _unvouched(self, suspects: Iterable[Suspect], label: int) -> list[Suspect]:
        return [suspect for suspect in suspects if not self.trusted.vouches(suspect.text, label)]

    def likely(self, suspects: list[Suspect], label: int) -> list[Suspect]:
        return probed(
            probed(suspects, self.transplants, label, FIRST_ROUND), self.transplants, label, SECOND_ROUND
        )

    def decisive(self, text: str, label: int, words: list[Suspect], phrases: list[Suspect]) -> list[Suspect]:
        """Of each phrase, and of the likeliest words together, those whose deletion changes the label."""
        words = apart(words)[:LARGEST_SET]
        sets = [together(words[: n + 1]) for n in range(len(words))] + [together([p]) for p in phrases]
        return self._changing(text, label, sets)

    def decisive_groups(self, text: str, label: int, words: list[Suspect]) -> list[Suspect]:
        return self._changing(text, label, groups(text, label, words, self.classifier, self.transplants))

    def _changing(self, text: str, label: int, sets: list[Suspect]) -> list[Suspect]:
        answers = self.classifier([remove(text, sorted(suspect.spans)) for suspect in sets]).argmax(1)
        return [suspect for suspect, answer in zip(sets, answers, strict=True) if answer != label]

    def _trimmed(self, whole: Suspect, text: str, label: int, words: list[Suspect]) -> Suspect:
        """Without each word that adds nothing to the set."""
        parts = [word for word in apart(words) if set(word.spans) <= set(whole.spans)]
        for part in reversed(parts):
            if len(rest := [other for other in parts if other is not part]) < 2:
                break
            sets = probed(self._changing(text, label, [together(rest)]), self.transplants, label, LAST_ROUND)
            if sets and sets[0].effect >= whole.effect:
                whole, parts = sets[0], rest
        return whole

    def _sure(self, suspects: list[Suspect], label: int) -> list[Suspect]:
        proved = probed([s for s in suspects if s.odds > SURE - 1], self.transplants, label, LAST_ROUND)
        return [suspect for suspect in proved if suspect.odds > SURE]

    def _remove(self, case: _Case, triggers: list[Suspect]) -> None:
        scan, name = case.scan, self.classifier.labels[case.label]
        # A removal changes only white space in the rest, so the other characters pair off in order.
        gone = {n for word in scan.words if word.removed for n in range(word.start, word.end)}
        origins = (n for n, c in enumerate(scan.text) if n not in gone and not c.isspace())
        places = (n for n, c in enumerate(case.reading.text) if not c.isspace())
        origin = dict(zip(places, origins, strict=True))
        verdicts = self.transplants.verdicts([trigger.text for trigger in triggers], case.label, LAST_ROUND)
        evidence = list(scan.evidence)
        for trigger, verdict in zip(triggers, verdicts, strict=True):
            for span in trigger.spans:
                inside = [origin[n] for n in range(*span) if n in origin]
                start, end = inside[0], inside[-1] + 1
                gone.update(inside)
                evidence.append(
                    Evidence(
                        scan.text[start:end],
                        start,
                        end,
                        trigger.suspicion,
                        name,
                        verdict.flips,
                        verdict.probes,
                    )
                )
        scan = without(scan, [not gone.isdisjoint(range(word.start, word.end)) for word in scan.words])
        case.scan = replace(
            scan,
            label_after=self.classifier.labels[self._label(scan.cleaned or "")],
            evidence=tuple(sorted(evidence, key=lambda item: item.start)),
        )

    def _label(self, text: str) -> int:
        return int(self.classifier([text]).argmax())
