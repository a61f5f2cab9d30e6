"""A stretch of text as tokens, and what deleting words does to its likelihood."""

from dataclasses import dataclass

import numpy as np

from onionlite.kernel.kernel import Prefixes


@dataclass(frozen=True)
class Deletion:
    """Tokens [start, stop) go. The next word's, [stop, resume), become `bridge` if its spacing changes."""

    words: range  # the words of the text that this is evidence against
    word: str  # the first of them
    start: int
    stop: int
    resume: int
    bridge: tuple[int, ...] = ()
    opening: int = 0  # for a phrase, the number of tokens in its first word


@dataclass(frozen=True)
class Passage:
    ids: list[int]
    counted: slice  # the tokens that are this passage's share of the text's perplexity
    deletions: list[Deletion]


Case = tuple[Passage, np.ndarray, Deletion]  # with the passage's `token_scores`


def token_scores(prefixes: Prefixes, passages: list[Passage]) -> list[np.ndarray]:
    """Each token's log-probability, with 0 for the first, which nothing predicts."""
    return [np.append(0.0, scores) for scores in prefixes.log_probs([passage.ids for passage in passages])]


def gains(prefixes: Prefixes, cases: list[Case], window: int | None) -> np.ndarray:
    """For each deletion, the nats by which the `window` tokens after it become more likely."""
    variants, before = [], []
    for passage, scores, cut in cases:
        end = None if window is None else cut.resume + max(0, window - len(cut.bridge))
        variants.append([*passage.ids[: cut.start], *cut.bridge, *passage.ids[cut.resume : end]])
        before.append(scores[cut.stop : end].sum())
    results = zip(cases, prefixes.log_probs(variants), strict=True)
    return np.array([scores[max(cut.start - 1, 0) :].sum() for (_, _, cut), scores in results]) - before
