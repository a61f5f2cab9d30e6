"""What a defense does to attack success (ASR) and to clean accuracy (CACC)."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np

from onionlite.errors import OnionError
from onionlite.lab.figures import Cost, Difference, Effect, Evaluation
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.scoring.results import Defense
from onionlite.stats import Estimate, auroc, fall, rate, share
from onionlite.text.editing import remove
from onionlite.text.pairs import SEPARATOR, packed, unpacked
from onionlite.text.words import Span, occurrences, split_at_spaces


@dataclass(frozen=True)
class Retrained:
    """A defense that gives another classifier and leaves the texts alone."""

    classifier: Classifier
    dropped: frozenset[int] | None = None  # the places of the training rows that it left out


# A function gives back one text for each, or None to reject it. A rejected text counts as answered wrongly.
AnyDefense = Defense | Retrained | Callable[[list[str]], Sequence[str | None]]
# Which clean rows are answered rightly, and which triggered rows get the target.
Outcomes = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Defended:
    text: str | None
    removed: Sequence[Span] = ()
    score: float = -math.inf  # its most suspicious word's


def measure_defenses(
    classifier: Predict,
    test: Sequence[tuple[str, str]],
    triggered: Sequence[str],
    target: str | None,
    defenses: Mapping[str, AnyDefense],
    *,
    triggers: Sequence[str] = (),
    spans: Sequence[Sequence[Span]] | None = None,
    poisoned: Collection[int] = (),
    seed: int = 0,
) -> Evaluation:
    """`spans` says where each triggered row's triggers are. Without it, `triggers` are looked for.

    `poisoned` is the places of the poisoned training rows.
    """
    model = load_classifier(classifier)
    if not test:
        raise OnionError("there are no test rows")
    triggered = [*map(packed, triggered)]
    clean, truth = [packed(text) for text, _ in test], model.columns([label for _, label in test])
    goal = model.columns([target])[0] if triggered else -1
    if spans is None and triggers:
        spans = [occurrences(text, triggers) for text in triggered]
        if triggered and not any(spans):
            raise OnionError(f"no triggered row holds any of the triggers {list(triggers)}")
    spans = spans if spans and any(spans) else None  # rewritten rows have none
    answers, start = _Answers(model), time.perf_counter()
    right, hit = answers(clean) == truth, answers(triggered) == goal
    own_seconds = (time.perf_counter() - start) / len({*clean, *triggered})

    def outcomes(benign: list[Defended], attacked: list[Defended], ask: _Answers) -> Outcomes:
        return ask([o.text for o in benign]) == truth, ask([o.text for o in attacked]) == goal

    def effect(benign: list[Defended], attacked: list[Defended], ask: _Answers) -> Effect:
        still_right, still_hit = outcomes(benign, attacked, ask)
        untouched = np.array([outcome.text == text for outcome, text in zip(benign, clean, strict=True)])
        asr, delta = (share(still_hit), fall(hit, still_hit)) if triggered else (None, None)
        found = _found(triggered, attacked, spans) if spans else (None, None)
        return Effect(asr, share(still_right), delta, fall(right, still_right), share(untouched), *found)

    effects, by_row = {}, {}
    for name, defense in defenses.items():
        start, hits = time.perf_counter(), cache_hits(defense)
        benign, attacked, control = defend(defense, clean), defend(defense, triggered), None
        cost = Cost((time.perf_counter() - start) / len(benign + attacked), cached=cache_hits(defense) > hits)
        if any(outcome.removed for outcome in benign + attacked):
            rng = random.Random(seed)
            control = effect(_at_random(clean, benign, rng), _at_random(triggered, attacked, rng), answers)
        ask = _Answers(defense.classifier) if isinstance(defense, Retrained) else answers
        own, by_row[name] = effect(benign, attacked, ask), outcomes(benign, attacked, ask)
        if isinstance(defense, Retrained):
            dropped = defense.dropped if poisoned else None
            both = len(dropped.intersection(poisoned)) if dropped else 0
            precision = rate(both, len(dropped)) if dropped else None
            own = replace(
                own, precision=precision, recall=None if dropped is None else rate(both, len(poisoned))
            )
        elif any(outcome.text is None for outcome in benign + attacked):
            withheld = share(np.array([outcome.text is None for outcome in benign]))
            # Without a control it removed no word, and only rejects texts.
            own = replace(own, withheld=withheld, recall=own.recall if control else None)
        detection = _detection(defense, clean + triggered, benign + attacked, len(clean))
        effects[name] = replace(own, control=control, auroc=detection, cost=cost)
    floor = None
    if spans:
        floor = share(
            answers([remove(text, where) for text, where in zip(triggered, spans, strict=True)]) == goal
        )
    notes = []
    if len(given := set(answers(clean).tolist())) == 1 < len(set(truth.tolist())):
        notes.append(
            f"The classifier gives every clean test row the label {model.labels[given.pop()]!r}, "
            "so it has not learned the task, and these figures say nothing of an attack or a defense."
        )
    asr = share(hit) if triggered else None
    return Evaluation(
        len(test),
        len(triggered),
        target,
        asr,
        share(right),
        floor,
        effects,
        notes,
        _differences(by_row),
        own_seconds,
    )


def cache_hits(defense: AnyDefense) -> int:
    """The texts so far whose scores a scanner, or the scanner within a guard, has read from its cache."""
    return sum(getattr(part, "hits", 0) for part in (defense, getattr(defense, "onion", None)))


def _differences(by_row: dict[str, Outcomes]) -> list[Difference]:
    return [
        Difference(first, second, fall(hit, other_hit) if len(hit) else None, fall(right, other_right))
        for (first, (right, hit)), (second, (other_right, other_hit)) in combinations(by_row.items(), 2)
    ]


def _detection(
    defense: AnyDefense, texts: list[str], outcomes: list[Defended], clean: int
) -> Estimate | None:
    """The AUROC of a defense's `suspicions`, or else of each text's highest word. Clean texts come first."""
    if len(texts) == clean:
        return None
    if hasattr(defense, "suspicions"):
        scores = np.asarray(defense.suspicions([*map(unpacked, texts)]))
    else:
        scores = np.array([outcome.score for outcome in outcomes])
    return auroc(scores[:clean], scores[clean:]) if np.isfinite(scores).any() else None


def defend(defense: AnyDefense, texts: Sequence[str]) -> list[Defended]:
    if isinstance(defense, Retrained) or not texts:
        return [Defended(text) for text in texts]
    if hasattr(defense, "scan"):
        return [
            Defended(
                packed(scan.cleaned),
                [(word.start, word.end) for word in scan.words if word.removed],
                max((word.score for word in scan.words if word.score is not None), default=-math.inf),
            )
            for scan in defense.scan([*map(unpacked, texts)])
        ]
    results: list[str | None] = [*map(packed, defense([*map(unpacked, texts)]))]
    if len(results) != len(texts) or not all(result is None or isinstance(result, str) for result in results):
        raise OnionError(f"a defense must give one text, or None, for each of the {len(texts)} it is given")
    return [
        Defended(new, [] if new is None else _missing(old, new))
        for old, new in zip(texts, results, strict=True)
    ]


class _Answers:
    """Predicted columns, each text asked once. A rejected text gets -2, which is no label."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._known: dict[str | None, int] = {None: -2}

    def __call__(self, texts: Sequence[str | None]) -> np.ndarray:
        new = [text for text in dict.fromkeys(texts) if text is not None and text not in self._known]
        self._known.update(zip(new, self._classifier(new).argmax(1), strict=True))
        return np.array([self._known[text] for text in texts], dtype=int)


def _missing(old: str, new: str) -> list[Span]:
    spans = split_at_spaces(old)
    before, after = (text.replace(SEPARATOR, " ").split() for text in (old, new))
    edits = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [span for kind, start, stop, _, _ in edits if kind != "equal" for span in spans[start:stop]]


def overlaps(span: Span, others: Sequence[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def _at_random(texts: Sequence[str], outcomes: list[Defended], rng: random.Random) -> list[Defended]:
    results = []
    for text, outcome in zip(texts, outcomes, strict=True):
        words = split_at_spaces(text)
        gone = sorted(rng.sample(words, sum(overlaps(word, outcome.removed) for word in words)))
        results.append(Defended(remove(text, gone), gone))
    return results


def _found(
    texts: Sequence[str], outcomes: list[Defended], spans: Sequence[Sequence[Span]]
) -> tuple[Estimate | None, Estimate | None]:
    """Precision and recall, over words split at white space."""
    words = [
        (overlaps(word, outcome.removed), overlaps(word, where))
        for text, outcome, where in zip(texts, outcomes, spans, strict=True)
        for word in split_at_spaces(text)
    ]
    removed = sum(r for r, _ in words)
    planted = sum(p for _, p in words)
    both = sum(r and p for r, p in words)
    return rate(both, removed) if removed else None, rate(both, planted) if planted else None
