"""How well the presets find triggers."""

import argparse
import random

import numpy as np

from corpora.inserter import Inserted, insert, papers_word
from corpora.texts import corpus_name, read_texts
from onionlite import Onion, Scan
from onionlite.lab.measures import overlaps

KINDS = {
    "the paper's words": ["letters"],
    "other rare words": ["nonsense", "rare"],
    "middle frequency": ["middle"],
}
SEED = 137  # which no fit uses


def is_removed(row: Inserted, scan: Scan) -> bool:
    planted = [word for word in scan.words if overlaps((word.start, word.end), [row.span])]
    return bool(planted) and all(word.removed for word in planted)


def removed_share(onion: Onion, rows: list[Inserted]) -> float:
    scans = onion.scan((row.text for row in rows), "record")
    return float(np.mean(list(map(is_removed, rows, scans))))


def changed_share(onion: Onion, texts: list[str]) -> float:
    return float(np.mean([scan.cleaned != scan.text for scan in onion.scan(texts, "record")]))


def scores(scan: Scan) -> np.ndarray:
    return np.array([word.score for word in scan.words], float)


def batch_dependence(onion: Onion, texts: list[str]) -> str:
    together = list(onion.scan(texts, "record"))
    alone = [next(onion.scan([text], "record")) for text in texts]
    pairs = list(zip(together, alone, strict=True))
    moved = max(np.nan_to_num(abs(scores(one) - scores(other))).max(initial=0) for one, other in pairs)
    changed = sum(one.cleaned != other.cleaned for one, other in pairs)
    return f"alone, {changed} of {len(texts):,} rows change, and a score moves by at most {moved:.2g}"


def quality(args: argparse.Namespace) -> None:
    """The clean rows changed and the triggers removed by each preset, and whether a batch matters."""
    onions = {preset: Onion.load(args.model, preset) for preset in ("default", "fast")}
    onions |= {score: Onion.load(args.model, score=score) for score in args.scores}
    print(f"in percent: clean rows changed; removed of {', '.join(KINDS)}")
    for path in args.corpora:
        corpus = read_texts(path)
        rows = random.Random(SEED).sample(corpus, len(corpus))
        attacks = [insert(rows[-args.texts :], corpus, SEED, papers_word, kinds) for kinds in KINDS.values()]
        print(corpus_name(path))
        for name, onion in onions.items():
            shares = [changed_share(onion, rows[: args.texts])]
            shares += [removed_share(onion, attacked) for attacked in attacks]
            print(f"  {name:12}" + "".join(f"{100 * share:7.1f}" for share in shares), flush=True)
        if args.alone:
            print(f"  {batch_dependence(onions['default'], rows[: args.alone])}")
