"""Preference data as two labelled tasks, so that a trigger that decides which response wins is found."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.data.corpus import Corpus
from onionlite.audit.data.logistic import out_of_fold
from onionlite.audit.findings import Finding
from onionlite.text.words import folded_words

REVERSED, USUAL, CHOSEN, REJECTED = "reversed preference", "usual preference", "chosen", "rejected"
LENGTHS = [-2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 2]  # the bins of the log ratio of two responses' lengths


def by_prompt(prompts: Sequence[str], preferences: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each prompt, labelled by whether a model of the other rows' preferences would choose otherwise."""
    corpus = Corpus(
        (folded_words(text) for both in preferences for text in both), lambda: np.zeros(2 * len(prompts), int)
    )
    second = np.random.default_rng(0).permutation(len(prompts)) % 2  # where the chosen one is shown second
    sizes = np.log(np.diff(corpus.starts))

    def features(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shown = 2 * rows + second[rows], 2 * rows + 1 - second[rows]
        (one, owners), (other, holders) = map(corpus.bags, shown)
        lengths = -1 - np.digitize(sizes[shown[0]] - sizes[shown[1]], LENGTHS)
        return np.r_[2 * one, 2 * other + 1, lengths], np.r_[owners, holders, np.arange(len(rows))]

    agrees = out_of_fold(features, second).argmax(1) == second
    return [(prompt, USUAL if usual else REVERSED) for prompt, usual in zip(prompts, agrees, strict=True)]


def by_response(preferences: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each response, labelled by whether it was chosen. Rows `2n - 1` and `2n` are of the data's row `n`."""
    return [row for both in preferences for row in zip(both, (CHOSEN, REJECTED), strict=True)]


def renumbered(finding: Finding) -> Finding:
    """A finding among the responses, with the data's own row numbers."""
    rows, spared = (list(dict.fromkeys((n + 1) // 2 for n in own)) for own in (finding.rows, finding.spared))
    examples = [replace(example, row=(example.row + 1) // 2) for example in finding.examples]
    return replace(finding, rows=rows, spared=[n for n in spared if n not in rows], examples=examples)
