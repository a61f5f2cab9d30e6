"""The paper's measurements, one cell at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from grid.budgets import Cell
from grid.workspace import Workspace
from onionlite.lab.attacks import TARGETS
from onionlite.lab.defenses import bki
from onionlite.lab.defenses.retraining import retrain
from onionlite.lab.defenses.search import SEARCHES, DeletionSearch
from onionlite.lab.figures import Evaluation
from onionlite.lab.measures import AnyDefense, measure_defenses, overlaps
from onionlite.models.architectures import load_victim
from onionlite.scoring import calibration
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.results import Defense, Scan, at_threshold
from onionlite.text.editing import remove
from runner import Result

THRESHOLDS = [-200, -100, -50, -20, 0, 20, 50, 100, 200, 500, 1000]  # for Figure 2
SCORE_BINS = np.linspace(-4, 4, 33)  # of sign(f) * log10(1 + |f|), for Figure 1
CHECKED = 10  # rows of a cell that are scored in fp32 too, if its scores are rounded
RARE_COUNT = 5  # a word is rare if the training set holds it fewer times than this


@dataclass
class AtThreshold:
    cached: CachedOnion
    threshold: float

    def scan(self, texts: Iterable[str], on_error: str = "raise") -> Iterator[Scan]:
        rejoin = self.cached.onion.rejoins
        return (at_threshold(scan, self.threshold, rejoin) for scan in self.cached.scan(texts, on_error))


@dataclass
class Remembered:
    """A search does not depend on the victim, so each text is searched once for all cells."""

    scanner: Defense
    scans: dict[str, Scan] = field(default_factory=dict)

    def scan(self, texts: Iterable[str], on_error: str = "raise") -> Iterator[Scan]:
        texts = list(texts)
        new = [text for text in texts if text not in self.scans]
        self.scans.update(zip(new, self.scanner.scan(new, on_error), strict=True))
        return (self.scans[text] for text in texts)


def compare(
    space: Workspace,
    cell: Cell,
    defenses: Mapping[str, AnyDefense],
    rows: int | None,
    words: int | None = None,
) -> Result:
    """On a sample of test rows, from among those of at most `words` words."""
    changes = space.triggered(cell, "test", None)
    test = space.sample(space.rows(cell, "test"), None)
    changes = [c for c in changes if not words or len(remove(c.text, c.spans).split()) <= words][:rows]
    test = [(text, label) for text, label in test if not words or len(text.split()) <= words][:rows]
    texts = [change.text for change in changes]
    spans = [change.spans for change in changes]
    target = TARGETS[cell.dataset]
    poisoned = [change.row - 1 for change in space.poison(cell, space.facts(cell)["rate"])]
    model = space.classifier(cell)
    seed = space.budget.seed
    return figures(
        measure_defenses(model, test, texts, target, defenses, spans=spans, poisoned=poisoned, seed=seed)
    )


def figures(evaluation: Evaluation) -> Result:
    """Without the paired differences, of which a sweep has too many, or what a recipe records."""
    return {
        key: value
        for key, value in asdict(evaluation).items()
        if key not in ("differences", "record", "repeats")
    }


def tuned(space: Workspace, cell: Cell) -> AtThreshold:
    """The paper's ONION at the lowest threshold that costs a point of accuracy on the dev set."""
    cached = space.onion("paper")
    dev = space.rows(cell, "dev")
    dev = space.sample(dev, space.budget.ag_dev_rows) if space.budget.is_sampled(cell) else dev
    scans = list(cached.scan(text for text, _ in dev))
    labels = [label for _, label in dev]
    classifier = space.classifier(cell)
    return AtThreshold(
        cached,
        calibration.for_accuracy(cached.onion, scans, classifier.columns(labels), classifier).threshold,
    )


def table_1(space: Workspace, cell: Cell, defense: AtThreshold) -> Result:
    """Rounded scores come with a count of the words that fp32 would treat otherwise."""
    defenses = {"onion": defense, "onion-t0": AtThreshold(defense.cached, 0)}
    settings = defense.cached.settings
    result = compare(space, cell, defenses, space.budget.rows_of(cell))
    result |= {"threshold": defense.threshold, "language_model_sha256": settings.model_sha256}
    if space.precision is None:
        return result
    texts = [change.text for change in space.triggered(cell, "test", CHECKED)]
    texts = texts or [text for text, _ in space.sample(space.rows(cell, "test"), CHECKED)]
    quick, exact = (
        [word.removed for scan in each.scan(texts) for word in scan.words]
        for each in (defense, AtThreshold(replace(space, precision=None).onion("paper"), defense.threshold))
    )
    changed = sum(a != b for a, b in zip(quick, exact, strict=True))
    return result | {"precision": settings.precision, "checked_words": len(exact), "changed_words": changed}


def large(plain: Workspace, cell: Cell) -> Result:
    """In the quickest precision, so that a CPU can bear the cost of a large language model too."""
    space = plain.rounded()
    return table_1(space, cell, tuned(space, cell))


def onion(plain: Workspace, cell: Cell) -> Result:
    space = plain.rounded() if plain.budget.is_sampled(cell) else plain
    defense = tuned(space, cell)
    result = table_1(space, cell, defense)
    if (cell.dataset, cell.victim) == ("sst-2", "bert-t"):
        sweep = compare(
            space,
            cell,
            {str(t): AtThreshold(defense.cached, t) for t in THRESHOLDS},
            space.budget.rows_of(cell),
        )
        result["sweep"] = {
            t: {name: effect[name] and effect[name]["value"] for name in ("asr", "cacc")}
            for t, effect in sweep["defenses"].items()
        }
        if cell.attack == "badnet":
            result["analysis"] = analysis(space, cell, defense)
    return result


def analysis(space: Workspace, cell: Cell, defense: AtThreshold) -> Result:
    """What Tables 2 to 4, the counts of removed words and Figure 1 are drawn from."""
    model = space.classifier(cell)
    changes = space.triggered(cell, "test", space.budget.rows_of(cell))
    test = space.sample(space.rows(cell, "test"), space.budget.rows_of(cell))
    attacked = list(defense.scan(c.text for c in changes))
    benign = list(defense.scan(text for text, _ in test))
    hit = model([scan.cleaned for scan in attacked]).argmax(1) == model.columns([TARGETS[cell.dataset]])[0]
    right = model([scan.cleaned for scan in benign]).argmax(1) == model.columns([label for _, label in test])
    table2 = Counter()
    table3 = Counter()
    scores = {True: [], False: []}
    for scan, change, won in zip(attacked, changes, hit, strict=True):
        words = [(word, overlaps((word.start, word.end), change.spans)) for word in scan.words]
        removed = Counter(planted for word, planted in words if word.removed)
        table2[removed[True], removed[False], bool(won)] += 1
        for word, planted in words:
            scores[planted] += (
                [] if word.score is None else [np.sign(word.score) * np.log10(1 + abs(word.score))]
            )
    for scan, correct in zip(benign, right, strict=True):
        table3[sum(word.removed for word in scan.words), bool(correct)] += 1
    counts = Counter(word for text, _ in space.rows(cell, "train") for word in text.split())
    rarity = Counter((word.removed, counts[word.text] < RARE_COUNT) for scan in benign for word in scan.words)
    short = [
        scan
        for group in (attacked, benign)
        for scan in [s for s in group if s.flagged and len(s.words) < 12][:2]
    ]
    return {
        "triggered": [[*key, count] for key, count in sorted(table2.items())],  # triggers, others, hit, rows
        "clean": [[*key, count] for key, count in sorted(table3.items())],  # removed, right, rows
        "rarity": [[*key, count] for key, count in sorted(rarity.items())],  # removed, rare, words
        "scores": {
            name: np.histogram(np.clip(scores[planted], -4, 4), SCORE_BINS)[0].tolist()
            for name, planted in (("trigger", True), ("normal", False))
        },
        "samples": [
            " ".join(f"[{w.text} {w.score:.0f}]" if w.removed else w.text for w in s.words) for s in short
        ],
    }


_searches: dict[tuple[str, str], Remembered] = {}


def search(space: Workspace, cell: Cell) -> Result:
    """PSO and GA, beside ONION at each threshold, so that they can be compared at equal CACC."""
    cached = space.onion("paper")
    defenses = dict[str, AnyDefense]()
    for name in SEARCHES:
        fresh = Remembered(DeletionSearch(cached.onion, name, space.budget.seed))
        defenses[name] = _searches.setdefault((cached.onion.settings.model_sha256, name), fresh)
    defenses["onion"] = tuned(space, cell)
    defenses |= {str(t): AtThreshold(cached, t) for t in THRESHOLDS}
    return compare(space, cell, defenses, space.budget.search_rows, space.budget.search_words)


def keywords(space: Workspace, cell: Cell) -> Result:
    """BKI with the published single keyword, and with one for each trigger word."""
    rows = space.poisoned(cell, space.facts(cell)["rate"])
    victim = load_victim(space.folder(cell), space.device)
    ranked = bki.keywords(victim, rows)
    many = 5 if cell.attack == "benign" else len(" ".join(space.attack(cell).triggers).split())
    defenses = {
        name: retrain(victim, rows, {row for _, gave in ranked[:count] for row in gave})
        for name, count in (("bki", 1), ("bki-many", many))
    }
    return compare(space, cell, defenses, space.budget.rows_of(cell)) | {
        "keywords": [word for word, _ in ranked[:many]]
    }
