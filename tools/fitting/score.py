"""Fit the scan's score on clean corpora with inserted triggers, or measure it on corpora left out of the fit.

fit      prints the weights and the intercept for onionlite/scoring/scores/shaped.py
measure  for each --test file, fits on the other corpora alone, and then scans that file's rows

A corpus is named by its folder, or for a JSON file of instructions by the file.
"""

import argparse
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.quality import changed_share, removed_share
from commands import parser_for
from corpora.inserter import KINDS, Inserted, insert, papers_word, with_reference
from corpora.texts import corpus_name, read_texts
from onionlite import Onion
from onionlite.kernel.kernel import Prefixes
from onionlite.scoring.passage import Words
from onionlite.scoring.scores.shaped import WEIGHTS

# The rows of each corpus that are fitted.
CLEAN = 400
REFERENCES = 40
TRIGGERED = 350
LONGEST = 600  # characters in such a row
ROWS_AT_ONCE = 30
NEIGHBOURS = 2  # words on each side of a trigger, which are fitted as benign
# The share of the fitted corpora's clean rows that are flagged. It is well under a tenth, since a corpus that
# was not fitted raises more false alarms.
FLAGGED = 0.045
# How much a trigger of each kind counts, if not once. Short strings are what published attacks use. A benign
# number or code looks much like an inserted one, so each gain on those costs false alarms.
EMPHASIS = {"letters": 2.0, "disguised": 2.0, "code": 0.3, "number": 0.3}
MEASURED_KINDS = {
    "the paper's words": ["letters"],
    "disguised": ["disguised", "wrapped"],
    "other words": ["nonsense", "rare"],
    "codes and numbers": ["code", "number"],
}
MEASURING_SEED = 149  # which no fit uses


@dataclass(frozen=True)
class Examples:
    """Deletions, one to a row of each array."""

    table: np.ndarray  # (deletions, WEIGHTS)
    row: np.ndarray  # the number of its text
    is_trigger: np.ndarray  # whether it deletes just the trigger


def fitting_rows(path: Path) -> list[Inserted]:
    rng = random.Random(0)
    texts = read_texts(path)
    short = [text for text in rng.sample(texts, len(texts)) if len(text) < LONGEST]
    clean = short[:CLEAN] + [with_reference(text, texts, rng) for text in short[CLEAN : CLEAN + REFERENCES]]
    return [Inserted("clean", text, (-1, -1)) for text in clean] + insert(short[-TRIGGERED:], texts, 0)


def examples_of(onion: Onion, rows: list[Inserted], first_row: int) -> Examples:
    """All deletions of a clean row. Of a triggered row, those of just the trigger and of its neighbours."""
    scorer = onion.reader.scorer
    texts = [row.text for row in rows]
    words = Words(texts, [scorer.split(text) for text in texts])
    passages, deletions = scorer.plan(words)
    trigger_start, trigger_end = np.array([row.span for row in rows])[words.owners].T
    is_planted = (words.starts < trigger_end) & (trigger_start < words.ends)
    planted_before = np.append(0, is_planted.cumsum())

    def planted(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return planted_before[last] - planted_before[first]

    row = words.owners[deletions.first]
    row_first = words.bounds[row]
    row_last = words.bounds[row + 1]
    in_deletion = planted(deletions.first, deletions.last)
    in_row = planted(row_first, row_last)
    nearby = planted(
        np.maximum(deletions.first - NEIGHBOURS, row_first), np.minimum(deletions.last + NEIGHBOURS, row_last)
    )
    takes_benign_word = in_deletion < deletions.last - deletions.first
    is_trigger = ~takes_benign_word & (in_deletion == in_row)
    is_used = is_trigger | (takes_benign_word & ((nearby > 0) | (in_row == 0)))
    table = scorer.features(Prefixes(onion.kernel, passages.trunks), passages, deletions[is_used])
    return Examples(table, first_row + row[is_used], is_trigger[is_used])


def joined(parts: Sequence[Examples]) -> Examples:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Examples(*map(np.concatenate, columns))


def cached_examples(onion: Onion, path: Path, cache: Path) -> Examples:
    stored = cache / f"{corpus_name(path)}.npz"
    if not stored.exists():
        rows = fitting_rows(path)
        starts = range(0, len(rows), ROWS_AT_ONCE)
        examples = joined([examples_of(onion, rows[start : start + ROWS_AT_ONCE], start) for start in starts])
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(stored, **vars(examples))
    return Examples(**np.load(stored))


def fit_weights(corpora: list[Examples]) -> np.ndarray:
    """A word takes the best of its deletions, so only that one is a positive example."""
    examples = joined(corpora)
    corpus = np.repeat(np.arange(len(corpora)), [len(each.row) for each in corpora])
    text = corpus * (CLEAN + REFERENCES + TRIGGERED) + examples.row
    table = examples.table[:, :-1]  # the last weight is not fitted
    positives = np.flatnonzero(examples.is_trigger)
    turns = (examples.row[positives] - CLEAN - REFERENCES) % len(KINDS)
    emphasis = np.ones(len(table))
    emphasis[positives] = [EMPHASIS.get(KINDS[turn], 1.0) for turn in turns]
    scores = np.zeros(len(table))
    for _ in range(3):
        ranked = positives[np.lexsort((-scores[positives], text[positives]))]
        _, best = np.unique(text[ranked], return_index=True)
        used = np.r_[ranked[best], np.flatnonzero(~examples.is_trigger)]
        model = LogisticRegression(solver="newton-cholesky")
        model.fit(table[used], examples.is_trigger[used], emphasis[used])
        scores = model.decision_function(table)
    return np.append(model.coef_[0].round(2), WEIGHTS["hidden"])


def fit_intercept(corpora: list[Examples], weights: np.ndarray, threshold: float) -> float:
    """The one with which the `threshold` flags a share `FLAGGED` of the clean rows."""
    highest = np.full((len(corpora), CLEAN), -np.inf)
    for of_corpus, examples in zip(highest, corpora, strict=True):
        is_clean = examples.row < CLEAN
        np.maximum.at(of_corpus, examples.row[is_clean], examples.table[is_clean] @ weights)
    return round(threshold - float(np.quantile(highest, 1 - FLAGGED)), 1)


def measure(onion: Onion, path: Path, clean: int, triggered: int) -> list[float]:
    """In percent: the clean rows changed, and the triggers removed of each of the `MEASURED_KINDS`."""
    texts = read_texts(path)
    rows = random.Random(MEASURING_SEED).sample(texts, len(texts))
    shares = [changed_share(onion, rows[:clean])]
    for kinds in MEASURED_KINDS.values():
        attacked = insert(rows[-triggered:], texts, MEASURING_SEED, papers_word, kinds)
        shares.append(removed_share(onion, attacked))
    return [100 * share for share in shares]


def fit_or_measure(args: argparse.Namespace) -> None:
    onion = Onion.load(args.model)
    scorer = onion.reader.scorer
    usual_gate = scorer.shaped_gate
    scorer.shaped_gate = -math.inf  # so that no feature depends on the weights
    corpora = {corpus_name(path): cached_examples(onion, path, args.cache) for path in args.corpora}
    scorer.shaped_gate = usual_gate
    if args.action == "fit":
        weights = fit_weights([*corpora.values()])
        print(dict(zip(WEIGHTS, weights.tolist(), strict=True)))
        print(f"intercept: {fit_intercept([*corpora.values()], weights, onion.threshold)}")
        return
    print(f"corpus: clean rows changed; removed of {', '.join(MEASURED_KINDS)}")
    for path in args.test:
        others = [examples for name, examples in corpora.items() if name != corpus_name(path)]
        scorer.weights = fit_weights(others)
        scorer.intercept = fit_intercept(others, scorer.weights, onion.threshold)
        figures = " ".join(f"{figure:.1f}" for figure in measure(onion, path, *args.rows))
        print(f"{corpus_name(path)}: {figures}", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument(
        "--corpora", type=Path, nargs="+", required=True, metavar="FILE", help="training rows"
    )
    parser.add_argument("--test", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument(
        "--rows", type=int, nargs=2, default=[400, 100], help="clean, and for each set of triggers"
    )
    parser.add_argument(
        "--cache", type=Path, required=True, metavar="DIR", help="for the features; empty it if they change"
    )
    parser.add_argument("--model", default="gpt2")
    fit_or_measure(parser.parse_args())
