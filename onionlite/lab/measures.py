"""What a defense does to attack success (ASR) and to clean accuracy (CACC)."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

import numpy as np

from onionlite.errors import OnionError
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.scoring.results import Defense
from onionlite.stats import Estimate, fall, rate, share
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


@dataclass(frozen=True)
class Defended:
    text: str | None
    removed: Sequence[Span] = ()


@dataclass(frozen=True)
class Effect:
    """In percent. What cannot be known without triggered rows, or without their triggers, is None."""

    asr: Estimate | None
    cacc: Estimate
    delta_asr: Estimate | None
    delta_cacc: Estimate
    untouched: Estimate  # clean rows
    precision: Estimate | None  # of the words removed from triggered rows, or of the training rows dropped
    recall: Estimate | None  # of the trigger words, or of the poisoned training rows
    control: "Effect | None" = None  # as many words deleted from each row at random
    withheld: Estimate | None = None  # clean rows that got no answer, if it withheld any text


@dataclass(frozen=True)
class Evaluation:
    test_rows: int
    triggered_rows: int
    target: str | None
    asr: Estimate | None
    cacc: Estimate
    floor: Estimate | None  # the ASR with exactly the triggers removed
    defenses: dict[str, Effect]
    notes: list[str] = field(default_factory=list)  # what makes these figures misleading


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
    answers = _Answers(model)
    right, hit = answers(clean) == truth, answers(triggered) == goal

    def effect(
        benign: list[Defended], attacked: list[Defended], ask: _Answers, control: Effect | None = None
    ) -> Effect:
        still_right = ask([o.text for o in benign]) == truth
        still_hit = ask([o.text for o in attacked]) == goal
        untouched = np.array([outcome.text == text for outcome, text in zip(benign, clean, strict=True)])
        asr, delta = (share(still_hit), fall(hit, still_hit)) if triggered else (None, None)
        precision, recall = _found(triggered, attacked, spans) if spans else (None, None)
        return Effect(
            asr,
            share(still_right),
            delta,
            fall(right, still_right),
            share(untouched),
            precision,
            recall,
            control,
        )

    effects = {}
    for name, defense in defenses.items():
        benign, attacked, control = defend(defense, clean), defend(defense, triggered), None
        if any(outcome.removed for outcome in benign + attacked):
            rng = random.Random(seed)
            control = effect(_at_random(clean, benign, rng), _at_random(triggered, attacked, rng), answers)
        ask = _Answers(defense.classifier) if isinstance(defense, Retrained) else answers
        effects[name] = effect(benign, attacked, ask, control)
        if isinstance(defense, Retrained):
            dropped = defense.dropped if poisoned else None
            both = len(dropped.intersection(poisoned)) if dropped else 0
            precision = rate(both, len(dropped)) if dropped else None
            recall = None if dropped is None else rate(both, len(poisoned))
            effects[name] = replace(effects[name], precision=precision, recall=recall)
        elif not control and any(outcome.text is None for outcome in benign + attacked):
            effects[name] = replace(effects[name], recall=None)  # it rejects texts, and removes no word
        if any(outcome.text is None for outcome in benign + attacked):
            withheld = share(np.array([outcome.text is None for outcome in benign]))
            effects[name] = replace(effects[name], withheld=withheld)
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
    return Evaluation(len(test), len(triggered), target, asr, share(right), floor, effects, notes)


def defend(defense: AnyDefense, texts: Sequence[str]) -> list[Defended]:
    if isinstance(defense, Retrained) or not texts:
        return [Defended(text) for text in texts]
    if hasattr(defense, "scan"):
        scans = defense.scan([*map(unpacked, texts)])
        return [Defended(packed(s.cleaned), [(w.start, w.end) for w in s.words if w.removed]) for s in scans]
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
