"""What a defense does to attack success (ASR) and to clean accuracy (CACC)."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np

from onionlite.errors import OnionError
from onionlite.guard.guard import Guard
from onionlite.lab.defenses.rejecting import Rejecter
from onionlite.lab.figures import Cost, Difference, Effect, Evaluation
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.scoring.results import Defense, Scan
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
REJECTED = -2  # the answer to a text that a defense rejects, which is no label's column
NO_TARGET = -1


@dataclass(frozen=True)
class Defended:
    text: str | None
    removed: Sequence[Span] = ()
    score: float = -math.inf  # the text's suspicion, or that of its most suspicious word


@dataclass(frozen=True)
class Outcomes:
    is_right: np.ndarray  # of each clean row
    is_hit: np.ndarray  # whether each triggered row gets the target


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
    if spans is None and triggers:
        spans = [occurrences(text, triggers) for text in triggered]
        if triggered and not any(spans):
            raise OnionError(f"no triggered row holds any of the triggers {list(triggers)}")
    bench = _TestBench(model, test, triggered, target, spans if spans and any(spans) else None)
    effects = {}
    outcomes = {}
    for name, defense in defenses.items():
        effects[name], outcomes[name] = bench.measure(defense, poisoned, seed)
    return Evaluation(
        test_rows=len(test),
        triggered_rows=len(triggered),
        target=target,
        asr=share(bench.undefended.is_hit) if triggered else None,
        cacc=share(bench.undefended.is_right),
        floor=bench.floor(),
        defenses=effects,
        notes=bench.notes(),
        differences=_differences(outcomes),
        seconds_per_text=bench.seconds_per_text,
    )


class _TestBench:
    """A classifier with its clean and triggered rows. Rewritten rows have no `spans`."""

    def __init__(
        self,
        model: Classifier,
        test: Sequence[tuple[str, str]],
        triggered: list[str],
        target: str | None,
        spans: Sequence[Sequence[Span]] | None,
    ) -> None:
        self._labels = model.labels
        self._clean = [packed(text) for text, _ in test]
        self._truth = model.columns([label for _, label in test])
        self._triggered = triggered
        self._target = model.columns([target])[0] if triggered else NO_TARGET
        self._spans = spans
        self._answers = _Answers(model)
        start = time.perf_counter()
        self.undefended = self._outcomes(self._clean, triggered, self._answers)
        self.seconds_per_text = (time.perf_counter() - start) / len({*self._clean, *triggered})

    def measure(self, defense: AnyDefense, poisoned: Collection[int], seed: int) -> tuple[Effect, Outcomes]:
        start = time.perf_counter()
        hits_before = cache_hits(defense)
        clean = defend(defense, self._clean)
        triggered = defend(defense, self._triggered)
        both = clean + triggered
        cost = Cost((time.perf_counter() - start) / len(both), cached=cache_hits(defense) > hits_before)

        control = None
        if any(each.removed for each in both):
            rng = random.Random(seed)
            clean_control = _at_random(self._clean, clean, rng)
            triggered_control = _at_random(self._triggered, triggered, rng)
            control, _ = self._effect(clean_control, triggered_control, self._answers)
        answers = _Answers(defense.classifier) if isinstance(defense, Retrained) else self._answers
        effect, outcomes = self._effect(clean, triggered, answers)
        if isinstance(defense, Retrained):
            precision, recall = _of_dropped_rows(defense.dropped, poisoned)
            effect = replace(effect, precision=precision, recall=recall)
        elif any(each.text is None for each in both):
            withheld = share(np.array([each.text is None for each in clean]))
            # Without a control it removed no word, and only rejects texts.
            effect = replace(effect, withheld=withheld, recall=effect.recall if control else None)
        detection = _detection(defense, self._clean + self._triggered, both, len(clean))
        return replace(effect, control=control, auroc=detection, cost=cost), outcomes

    def floor(self) -> Estimate | None:
        if not self._spans:
            return None
        without_triggers = list(map(remove, self._triggered, self._spans))
        return share(self._answers(without_triggers) == self._target)

    def notes(self) -> list[str]:
        answer, *other_answers = set(self._answers(self._clean).tolist())
        if other_answers or len(set(self._truth.tolist())) == 1:
            return []
        return [
            f"The classifier gives every clean test row the label {self._labels[answer]!r}, "
            "so it has not learned the task, and these figures say nothing of an attack or a defense."
        ]

    def _outcomes(
        self, clean: Sequence[str | None], triggered: Sequence[str | None], answers: "_Answers"
    ) -> Outcomes:
        return Outcomes(answers(clean) == self._truth, answers(triggered) == self._target)

    def _effect(
        self, clean: list[Defended], triggered: list[Defended], answers: "_Answers"
    ) -> tuple[Effect, Outcomes]:
        outcomes = self._outcomes([each.text for each in clean], [each.text for each in triggered], answers)
        is_untouched = np.array([each.text == text for each, text in zip(clean, self._clean, strict=True)])
        precision, recall = _of_removed_words(self._triggered, triggered, self._spans)
        effect = Effect(
            asr=share(outcomes.is_hit) if triggered else None,
            cacc=share(outcomes.is_right),
            delta_asr=fall(self.undefended.is_hit, outcomes.is_hit) if triggered else None,
            delta_cacc=fall(self.undefended.is_right, outcomes.is_right),
            untouched=share(is_untouched),
            precision=precision,
            recall=recall,
        )
        return effect, outcomes


def cache_hits(defense: AnyDefense) -> int:
    """The texts so far whose scores a scanner, or the scanner within a guard, has read from its cache."""
    return sum(getattr(part, "hits", 0) for part in (defense, getattr(defense, "onion", None)))


def _differences(outcomes: dict[str, Outcomes]) -> list[Difference]:
    differences = []
    for (name, one), (other_name, other) in combinations(outcomes.items(), 2):
        asr = fall(one.is_hit, other.is_hit) if len(one.is_hit) else None
        differences.append(Difference(name, other_name, asr, fall(one.is_right, other.is_right)))
    return differences


def _detection(
    defense: AnyDefense, texts: list[str], outcomes: list[Defended], clean: int
) -> Estimate | None:
    """The AUROC of the texts' scores. Clean texts come first.

    A user's defense may give its scores apart from its texts, through a method `suspicions`.
    """
    if len(texts) == clean:
        return None
    if hasattr(defense, "suspicions") and not isinstance(defense, Rejecter | Guard):
        scores = np.asarray(defense.suspicions([*map(unpacked, texts)]))
    else:
        scores = np.array([outcome.score for outcome in outcomes])
    return auroc(scores[:clean], scores[clean:]) if np.isfinite(scores).any() else None


def defend(defense: AnyDefense, texts: Sequence[str]) -> list[Defended]:
    if isinstance(defense, Retrained) or not texts:
        return [Defended(text) for text in texts]
    given = [*map(unpacked, texts)]
    if isinstance(defense, Rejecter):
        return [Defended(packed(text), score=score) for text, score in defense.judge(given)]
    if isinstance(defense, Guard):
        return [replace(_of_scan(scan), score=score) for scan, score in defense.judge(given)]
    if hasattr(defense, "scan"):
        return [_of_scan(scan) for scan in defense.scan(given)]
    results: list[str | None] = [*map(packed, defense(given))]
    if len(results) != len(texts) or not all(result is None or isinstance(result, str) for result in results):
        raise OnionError(f"a defense must give one text, or None, for each of the {len(texts)} it is given")
    return [
        Defended(new, [] if new is None else _missing(old, new))
        for old, new in zip(texts, results, strict=True)
    ]


def _of_scan(scan: Scan) -> Defended:
    removed = [(word.start, word.end) for word in scan.words if word.removed]
    highest = max((word.score for word in scan.words if word.score is not None), default=-math.inf)
    return Defended(packed(scan.cleaned), removed, highest)


class _Answers:
    """Predicted columns, each text asked once."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._known: dict[str | None, int] = {None: REJECTED}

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
    """Each text without as many words as the defense removed from it."""
    results = []
    for text, outcome in zip(texts, outcomes, strict=True):
        words = split_at_spaces(text)
        gone = sorted(rng.sample(words, sum(overlaps(word, outcome.removed) for word in words)))
        results.append(Defended(remove(text, gone), gone))
    return results


def _of_removed_words(
    texts: Sequence[str], outcomes: list[Defended], spans: Sequence[Sequence[Span]] | None
) -> tuple[Estimate | None, Estimate | None]:
    """Precision and recall, over words split at white space."""
    if not spans:
        return None, None
    removed = set()
    planted = set()
    for row, (text, outcome, triggers) in enumerate(zip(texts, outcomes, spans, strict=True)):
        words = split_at_spaces(text)
        removed |= {(row, word) for word in words if overlaps(word, outcome.removed)}
        planted |= {(row, word) for word in words if overlaps(word, triggers)}
    return _precision_and_recall(removed, planted)


def _of_dropped_rows(
    dropped: frozenset[int] | None, poisoned: Collection[int]
) -> tuple[Estimate | None, Estimate | None]:
    if dropped is None or not poisoned:
        return None, None
    return _precision_and_recall(dropped, set(poisoned))


def _precision_and_recall(
    chosen: Set[object], wanted: Set[object]
) -> tuple[Estimate | None, Estimate | None]:
    hits = len(chosen & wanted)
    return rate(hits, len(chosen)) if chosen else None, rate(hits, len(wanted)) if wanted else None
