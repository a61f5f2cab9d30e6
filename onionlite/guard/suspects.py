"""The words and phrases of a text that may be triggers, with the log-odds that each is one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onionlite.probing.transplant import Transplants
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Phrases, Scan
from onionlite.text.words import Span, fold, folded_words, is_mark, occurrences

GATE = -3.5  # the suspicion under which a word is not probed
PHRASE_GATE = -0.5
MOST_PHRASES = 5  # for each 40 words
FIRST_ROUND, SECOND_ROUND, LAST_ROUND = 2, 4, 12  # carriers
FAINT = -4.0  # the log-odds under which a suspect is let go

# Logistic regressions over `Suspect.features`; `tools/tune-guard` prints these.
WEIGHTS = {
    "word": (0.95, 5.08, -0.5, 0.0, -5.35),
    "phrase": (0.71, 6.35, -2.17, -0.97, -10.06),
    "set": (1.41, 5.13, -0.74, -1.21, -7.68),
    "group": (1.53, 4.4, -0.82, -0.34, -1.36, 2.15, -5.08),
}


@dataclass(frozen=True)
class Suspect:
    kind: str  # a key of WEIGHTS. A set or a group is suspects whose deletion, together, changes the label
    text: str
    spans: tuple[Span, ...]  # every place where it stands
    suspicion: float
    association: float  # how far the trusted rows show that it honestly goes with the label
    effect: float = 0.0
    more: tuple[float, ...] = ()  # of a group: its words' own effects, summed, and the least loss without one

    @property
    def features(self) -> tuple[float, ...]:
        size = np.log(len(self.text.split()))
        return min(self.suspicion, 4), self.effect, self.association, size, *self.more, 1

    @property
    def odds(self) -> float:
        return float(np.dot(WEIGHTS[self.kind], self.features))


def words_of(scan: Scan, trusted: Trusted, label: int) -> list[Suspect]:
    """Odd words. `spider-man` is tried whole as well, since some classifiers split only at white space."""
    uses: dict[str, dict[Span, float]] = defaultdict(dict)
    clusters: list[list[tuple[int, int, float]]] = []
    for word in (word for word in scan.words if not word.text.isspace()):
        if not clusters or clusters[-1][-1][1] < word.start:
            clusters.append([])
        clusters[-1].append((word.start, word.end, word.score or 0.0))
    for parts in clusters:
        if len(parts) > 1:
            parts.append((parts[0][0], parts[-1][1], max(score for *_, score in parts)))
        for a, b, score in parts:
            uses[fold(scan.text[a:b])][a, b] = score
    # A classifier that heeds case or accents may know a trigger by just one spelling, so each is tried.
    return [
        Suspect("word", spelling, tuple(places), max(places.values()), _association(word, trusted, label))
        for word, places in uses.items()
        if max(places.values()) > GATE
        for spelling in dict.fromkeys(scan.text[a:b] for a, b in places)
    ]


def phrases_of(scan: Scan, phrases: Phrases, trusted: Trusted, label: int) -> Iterator[Suspect]:
    best = sorted(phrases, key=lambda words: -phrases[words])[: MOST_PHRASES * (1 + len(scan.words) // 40)]
    for words in (words for words in best if phrases[words] > PHRASE_GATE):
        span = scan.words[words[0]].start, scan.words[words[-1]].end
        text = scan.text[slice(*span)]
        places = tuple(occurrences(scan.text, [text]) or [span])
        yield Suspect("phrase", text, places, phrases[words], _association(text, trusted, label))


def together(suspects: Sequence[Suspect]) -> Suspect:
    return Suspect(
        "set",
        " ".join(suspect.text for suspect in sorted(suspects, key=lambda suspect: suspect.spans)),
        tuple(span for suspect in suspects for span in suspect.spans),
        float(np.mean([min(suspect.suspicion, 4) for suspect in suspects])),
        max(suspect.association for suspect in suspects),
    )


def probed(suspects: Sequence[Suspect], transplants: Transplants, label: int, carriers: int) -> list[Suspect]:
    """Those still worth a thought after a transplant into this many carriers, the likeliest first."""
    verdicts = transplants.verdicts([suspect.text for suspect in suspects], label, carriers)
    tried = [
        replace(suspect, effect=verdict.effect) for suspect, verdict in zip(suspects, verdicts, strict=True)
    ]
    return sorted((suspect for suspect in tried if suspect.odds > FAINT), key=lambda suspect: -suspect.odds)


def apart(suspects: Sequence[Suspect]) -> list[Suspect]:
    """Without each that overlaps an earlier one."""
    kept: list[Suspect] = []
    taken: set[int] = set()
    for suspect in suspects:
        characters = {n for span in suspect.spans for n in range(*span)}
        if not characters & taken:
            kept.append(suspect)
            taken |= characters
    return kept


def _association(text: str, trusted: Trusted, label: int) -> float:
    return max(
        (trusted.association(word, label) for word in folded_words(text) if not is_mark(word)), default=0
    )
