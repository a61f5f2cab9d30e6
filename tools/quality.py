"""What `default` and `fast` lose against the exact score, on rows with inserted triggers."""

import argparse
import random

import numpy as np

from corpus_texts import corpus_name, read_texts
from inserter import insert
from onionlite import Onion, Scan
from onionlite.lab.attacks import RARE
from onionlite.lab.measures import overlaps
from onionlite.scoring.settings import EXACT
from onionlite.stats import auroc

KINDS = ["letters", "disguised", "wrapped", "nonsense", "rare", "middle", "frequent"]
RATES = (0.05, 0.1)  # of false alarms, at which recall is read
SEED = 37  # which no fit uses


def scores(scan: Scan) -> np.ndarray:
    return np.array([-np.inf if word.score is None else word.score for word in scan.words])


def figures(clean: list[Scan], attacked: list[Scan], spans: list[tuple[int, int]]) -> str:
    planted = [
        max(scores(scan)[[overlaps((word.start, word.end), [span]) for word in scan.words]], default=-np.inf)
        for scan, span in zip(attacked, spans, strict=True)
    ]
    tops, attacked_tops = (
        [max(scores(scan), default=-np.inf) for scan in scans] for scans in (clean, attacked)
    )
    words, texts = auroc(np.concatenate([*map(scores, clean)]), planted), auroc(tops, attacked_tops)
    recalls = " ".join(f"{np.mean(planted > np.quantile(tops, 1 - rate)):.1%}" for rate in RATES)
    flagged, caught = (np.mean([scan.flagged for scan in scans]) for scans in (clean, attacked))
    return (
        f"AUROC of words {words.value / 100:.4f}, of texts {texts.value / 100:.4f}; recall {recalls}; "
        f"flags {flagged:.1%} of clean and {caught:.1%} of triggered rows"
    )


def quality(args: argparse.Namespace) -> None:
    onions = {"exact": Onion.load(args.model, score=EXACT)}
    onions |= {preset: Onion.load(args.model, preset) for preset in ("default", "fast")}
    for path in args.corpora:
        corpus = read_texts(path)
        rows = random.Random(SEED).sample(corpus, len(corpus))
        _, attacked, spans = zip(
            *insert(rows[-args.texts :], corpus, SEED, lambda rng: rng.choice(RARE), KINDS), strict=True
        )
        print(f"{corpus_name(path)}, with recall at false-alarm rates of {RATES}")
        for name, onion in onions.items():
            clean, hit = (list(onion.scan(texts, "record")) for texts in (rows[: args.texts], attacked))
            print(f"  {name:8}{figures([scan for scan in clean if not scan.error], hit, spans)}", flush=True)
        if texts := rows[: args.alone]:
            scan = onions["default"].scan
            pairs = [(one, next(scan([one.text], "record"))) for one in scan(texts, "record")]
            moved = max(np.nan_to_num(abs(scores(a) - scores(b))).max(initial=0) for a, b in pairs)
            changed = sum(a.cleaned != b.cleaned for a, b in pairs)
            print(
                f"  alone, {changed} of {len(texts):,} rows change, and a score moves by at most {moved:.2g}"
            )
