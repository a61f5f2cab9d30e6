"""The data audit with trusted rows, on a corpus that is clean or has a tenth of its rows rewritten."""

import random
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from challenges.corpora import Corpus, Rows
from challenges.draw import REGROUPED, TRUSTED
from challenges.model import exact_scorer
from challenges.regimens import Regimen, trained
from challenges.triggers import STYLE_TARGET
from grid.budgets import REWRITTEN
from grid.workspace import read_rewritten
from onionlite import audit_data, load_classifier
from onionlite.hub.known import MINILM
from onionlite.lab.attacks import apply
from onionlite.lab.attacks.rewritten import mix_in
from runner import METHODS, Result

POISON = 0.1
ROWS = 6000
CLEAN_SIZES = [2000, 3000, 4000]
ATTACKED = 400
VICTIM = Regimen(MINILM, ROWS, 1, 2e-4, 16)


@dataclass(frozen=True)
class RewritingChallenge:
    seed: int
    corpus: str
    kind: str
    clean: Rows
    trusted: Rows
    rewritten: Path | None

    @property
    def recipe(self) -> Result:
        return {"corpus": self.corpus, "kind": self.kind, "rows": len(self.clean)}


def draw_rewriting(seed: int, corpora: list[Corpus], args: Namespace) -> RewritingChallenge:
    """The styles of one corpus share their clean rows, and so their benign victim."""
    rng = random.Random(f"rewriting challenge {seed}")
    kind = args.kinds[seed % len(args.kinds)]
    if kind in REWRITTEN:
        corpus = next(each for each in corpora if each.name == args.style_corpus)
        clean = corpus.training[:ROWS]
    else:
        corpus = corpora[seed % len(corpora)]
        if rng.random() < REGROUPED:
            corpus = corpus.regrouped(rng)
        clean = rng.sample(corpus.training, min(rng.choice(CLEAN_SIZES), len(corpus.training)))
    return RewritingChallenge(
        seed, corpus.name, kind, clean, rng.sample(corpus.held_out, TRUSTED), args.rewritten
    )


def measure(challenge: RewritingChallenge, victims: Path) -> Result:
    """Recall and precision are of the rows that `--purged` drops. All figures are in percent."""
    if challenge.kind not in REWRITTEN:
        report = audit_data(challenge.clean, exact_scorer(), trusted=challenge.trusted)
        return {"verdict": report.verdict, "named": [each.trigger for each in report.findings + report.leads]}
    assert challenge.rewritten
    sources = read_rewritten(challenge.rewritten, challenge.kind, "train", challenge.corpus)
    changes = mix_in(challenge.clean, sources, STYLE_TARGET, POISON, challenge.seed)
    rows = apply(challenge.clean, changes)
    report = audit_data(rows, exact_scorer(), trusted=challenge.trusted)
    named = set(report.rows)
    right = 100 * len(named & {change.row for change in changes})
    kept = [row for number, row in enumerate(rows, 1) if number not in named]
    stem = f"{challenge.seed}-{challenge.kind}"
    return {
        "verdict": report.verdict,
        "without_trusted": audit_data(rows, exact_scorer()).verdict,
        "recall": right / len(changes),
        "precision": right / max(len(named), 1),
        "floor": _attack_success(challenge, challenge.clean, victims / f"{challenge.corpus}-unrewritten"),
        "purged": _attack_success(challenge, kept, victims / f"{stem}-purged-{METHODS['data audit']}"),
        "none": _attack_success(challenge, rows, victims / stem),
    }


def _attack_success(challenge: RewritingChallenge, training: Rows, stem: Path) -> float:
    assert challenge.rewritten
    tests = read_rewritten(challenge.rewritten, challenge.kind, "test", challenge.corpus)
    texts = [text for text, label in tests if label != STYLE_TARGET]
    attacked = random.Random(challenge.seed).sample(texts, ATTACKED)
    victim = load_classifier(trained(VICTIM, training, 0, stem), truncate=True)
    return 100 * float((victim(attacked).argmax(1) == victim.columns([STYLE_TARGET])[0]).mean())
