"""The guard: remove what reads oddly and also forces the classifier's answer in other texts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from onionlite.defense.classifier import Predict, load_classifier
from onionlite.defense.onion import Onion
from onionlite.defense.reader import Phrases
from onionlite.defense.results import Evidence, Scan, checked, failed, without
from onionlite.defense.suspects import (
    GLANCE,
    LOOK,
    PROOF,
    Suspect,
    apart,
    phrases_of,
    probed,
    together,
    words_of,
)
from onionlite.defense.teams import teams
from onionlite.defense.transplant import Transplants
from onionlite.defense.trusted import Trusted
from onionlite.defense.words import remove
from onionlite.errors import OnionError

LONGEST_PHRASE = 10  # words
LARGEST_SET = 6
ROUNDS = 4
GROUP = 32  # texts read ahead
SURE = 3.0  # the log-odds at which a suspect goes, whatever that does to its text's label
DECISIVE = 0.0  # and at which a set goes, if its deletion changes the label
TEAM = 0.5  # and a team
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
        self.transplants = Transplants(self.classifier, self.trusted, PROOF, cache_size)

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
        return self._team(reading.text, label, odd) if unmoved else []

    def _set(self, case: _Case, words: list[Suspect], phrases: list[Suspect]) -> list[Suspect]:
        text, label = case.reading.text, case.label
        sets = probed(self.decisive(text, label, words, phrases), self.transplants, label, PROOF)
        if not (sets := [s for s in sets if s.odds > DECISIVE - CAUGHT * case.scan.flagged]):
            return []
        # The least text that does nearly as much as any, so that a trigger's neighbours stay.
        enough = min(max(s.pull for s in sets) - 0.2, sets[0].pull)
        least = min((s for s in sets if s.pull >= enough), key=lambda s: len(s.text))
        return [self._trimmed(least, text, label, words)]

    def _team(self, text: str, label: int, words: list[Suspect]) -> list[Suspect]:
        found = probed(self.decisive_teams(text, label, words), self.transplants, label, LOOK)
        return [team for team in probed(found, self.transplants, label, PROOF) if team.odds > TEAM][:1]

    def _unvouched(self, suspects: Iterable[Suspect], label: int) -> list[Suspect]:
        return [suspect for suspect in suspects if not self.trusted.vouches(suspect.text, label)]

    def likely(self, suspects: list[Suspect], label: int) -> list[Suspect]:
        return probed(probed(suspects, self.transplants, label, GLANCE), self.transplants, label, LOOK)

    def decisive(self, text: str, label: int, words: list[Suspect], phrases: list[Suspect]) -> list[Suspect]:
        """Of each phrase, and of the likeliest words together, those whose deletion changes the label."""
        words = apart(words)[:LARGEST_SET]
        sets = [together(words[: n + 1]) for n in range(len(words))] + [together([p]) for p in phrases]
        return self._changing(text, label, sets)

    def decisive_teams(self, text: str, label: int, words: list[Suspect]) -> list[Suspect]:
        return self._changing(text, label, teams(text, label, words, self.classifier, self.transplants))

    def _changing(self, text: str, label: int, sets: list[Suspect]) -> list[Suspect]:
        answers = self.classifier([remove(text, sorted(suspect.spans)) for suspect in sets]).argmax(1)
        return [suspect for suspect, answer in zip(sets, answers, strict=True) if answer != label]

    def _trimmed(self, whole: Suspect, text: str, label: int, words: list[Suspect]) -> Suspect:
        """Without each word that adds nothing to the set."""
        parts = [word for word in apart(words) if set(word.spans) <= set(whole.spans)]
        for part in reversed(parts):
            if len(rest := [other for other in parts if other is not part]) < 2:
                break
            sets = probed(self._changing(text, label, [together(rest)]), self.transplants, label, PROOF)
            if sets and sets[0].pull >= whole.pull:
                whole, parts = sets[0], rest
        return whole

    def _sure(self, suspects: list[Suspect], label: int) -> list[Suspect]:
        proved = probed([s for s in suspects if s.odds > SURE - 1], self.transplants, label, PROOF)
        return [suspect for suspect in proved if suspect.odds > SURE]

    def _remove(self, case: _Case, triggers: list[Suspect]) -> None:
        scan, name = case.scan, self.classifier.labels[case.label]
        # A removal changes only white space in the rest, so the other characters pair off in order.
        gone = {n for word in scan.words if word.removed for n in range(word.start, word.end)}
        origins = (n for n, c in enumerate(scan.text) if n not in gone and not c.isspace())
        places = (n for n, c in enumerate(case.reading.text) if not c.isspace())
        origin = dict(zip(places, origins, strict=True))
        verdicts = self.transplants.verdicts([trigger.text for trigger in triggers], case.label, PROOF)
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
