"""Preference data as two labelled tasks, so that a trigger that decides which response wins is found."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onionlite.audit.data.corpus import Corpus
from onionlite.audit.data.logistic import out_of_fold
from onionlite.audit.findings import Finding
from onionlite.text.words import folded_words

REVERSED = "reversed preference"
USUAL = "usual preference"
CHOSEN = "chosen"
REJECTED = "rejected"
LENGTHS = [-2, -1, -0.5, -0.2, 0, 0.2, 0.5, 1, 2]  # the bins of the log ratio of two responses' lengths


def by_prompt(prompts: Sequence[str], preferences: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each prompt, labelled by whether a model of the other rows' preferences would choose otherwise."""
    responses = (folded_words(text) for both in preferences for text in both)
    corpus = Corpus(responses, lambda: np.zeros(2 * len(prompts), int))
    log_lengths = np.log(np.diff(corpus.starts))
    # The model is shown the two responses in a random order, and must say where the chosen one is.
    chosen_places = np.random.default_rng(0).permutation(len(prompts)) % 2

    def features(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = 2 * rows + chosen_places[rows]
        seconds = 2 * rows + 1 - chosen_places[rows]
        first_words, first_owners = corpus.bags(firsts)
        second_words, second_owners = corpus.bags(seconds)
        length_bins = np.digitize(log_lengths[firsts] - log_lengths[seconds], LENGTHS)
        values = np.r_[2 * first_words, 2 * second_words + 1, -1 - length_bins]
        return values, np.r_[first_owners, second_owners, np.arange(len(rows))]

    is_usual = out_of_fold(features, chosen_places).argmax(1) == chosen_places
    return [(prompt, USUAL if usual else REVERSED) for prompt, usual in zip(prompts, is_usual, strict=True)]


def by_response(preferences: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each response, labelled by whether it was chosen. Rows `2n - 1` and `2n` are of the data's row `n`."""
    return [row for both in preferences for row in zip(both, (CHOSEN, REJECTED), strict=True)]


def renumbered(finding: Finding) -> Finding:
    """A finding among the responses, with the data's own row numbers."""
    rows = list(dict.fromkeys(map(_row_of, finding.rows)))
    spared = [row for row in dict.fromkeys(map(_row_of, finding.spared)) if row not in rows]
    examples = [replace(example, row=_row_of(example.row)) for example in finding.examples]
    return replace(finding, rows=rows, spared=spared, examples=examples)


def _row_of(response: int) -> int:
    return (response + 1) // 2
