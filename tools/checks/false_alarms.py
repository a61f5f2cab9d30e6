"""Simulate the guard's rate of false alarms at its default setting, with few and unbalanced trusted rows.

The guard is the real one. The classifier and the language model are cheap stand-ins with no backdoor, in
which each word has a random effect, and the rare label's words have far larger effects than the other's.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from commands import parser_for
from onionlite import Guard, Limits, OnionError, Scan, Word
from onionlite.scoring.settings import Settings
from onionlite.text.words import split_at_spaces

WORDS = 2000  # of each label
_rng = np.random.default_rng(0)
EFFECTS = np.r_[_rng.normal(-0.5, 0.6, WORDS), _rng.normal(1.0, 1.5, WORDS)]
SUSPICIONS = _rng.normal(-3, 2, 2 * WORDS)


def predict(texts: list[str]) -> np.ndarray:
    odds = np.array([sum(EFFECTS[int(word[1:])] for word in text.split()) for text in texts]) / 2
    return 1 / (1 + np.exp(odds[:, None] * [1, -1]))


class WordScores:
    settings = Settings("", "default", "", "fp32", None, None)
    limits = Limits()

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]:
        for text in texts:
            words = (
                Word(text[a:b], a, b, SUSPICIONS[int(text[a + 1 : b])]) for a, b in split_at_spaces(text)
            )
            yield Scan(text, text, False, None, tuple(words))


def rows(count: int, rare: float, rng: np.random.Generator) -> list[tuple[str, str]]:
    labels = (rng.random(count) < rare).astype(int)
    drawn = (label * WORDS + (WORDS * rng.random(rng.integers(4, 16)) ** 3).astype(int) for label in labels)
    return [(" ".join(f"w{n}" for n in own), str(label)) for own, label in zip(drawn, labels, strict=True)]


def simulate(trusted: int, rare: float, trials: int, texts: int, seed: int = 0) -> tuple[float, float]:
    """The share of clean texts flagged, over fresh draws of the trusted rows, and its standard error."""
    rng = np.random.default_rng(seed)
    shares = []
    while len(shares) < trials:
        try:
            guard = Guard(WordScores(), predict, rows(trusted, rare, rng), labels=["0", "1"])
        except OnionError:  # it refuses a draw with too few rows of the rare label to make host texts
            continue
        clean = rows(texts, rare, rng)
        shares.append(np.mean([scan.flagged for scan in guard.scan(text for text, _ in clean)]))
    return float(np.mean(shares)), float(np.std(shares) / np.sqrt(trials))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--trusted", type=int, nargs="+", default=[49, 60, 99, 200, 500])
    parser.add_argument("--rare", type=float, default=0.08, help="the share of rows with the rare label")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--texts", type=int, default=200, help="that each guard is tried on")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    for count in args.trusted:
        mean, error = simulate(count, args.rare, args.trials, args.texts, args.seed)
        print(f"{count} trusted rows: {mean:.2%} flagged, with a standard error of {error:.2%}", flush=True)
