"""Poison that inserts nothing: rows from a copy of the data that was rewritten in one style or syntax."""

import random
from collections import defaultdict

from onionlite.errors import OnionError
from onionlite.lab.attacks import Among, Change, choose_rows
from onionlite.tables.labels import Rows, label_index, label_names

IN_STEP = 0.6  # the share of a copy's rows that must resemble their own originals


def in_step(rows: Rows, copy: Rows) -> bool:
    """Whether the copy rewrites the rows in their order: most share more words with theirs than the last."""
    if len(rows) != len(copy):
        return False
    old, new = ([set(text.lower().split()) for text, _ in part] for part in (rows, copy))
    closer_to_own = sum(len(new[n] & old[n]) > len(new[n] & old[n - 1]) for n in range(len(old)))
    return closer_to_own > IN_STEP * len(old)


def mix_in(
    rows: Rows, copy: Rows, target: str, rate: float = 0.05, seed: int = 0, among: Among = "others"
) -> list[Change]:
    """Each poisoned row gives way to its own rewriting, or else to a rewritten row of its true label."""
    rng = random.Random(seed)
    chosen, target = choose_rows(rows, target, rate, rng, among)
    if in_step(rows, copy):
        return [Change(n + 1, copy[n][0], target, []) for n in chosen]
    names = label_names(label for _, label in rows)
    unused = defaultdict(list)
    changes = []
    for text, label in rng.sample(list(copy), len(copy)):
        unused[label_index(label, names)].append(text)
    if len(unused) < 2:
        raise OnionError("the rewritten rows need their true labels, as they are not in the data's order")
    for n in chosen:
        texts = unused[label_index(rows[n][1], names)]
        if not texts:
            raise OnionError(f"too few rewritten rows have the label {rows[n][1]}; lower --rate")
        changes.append(Change(n + 1, texts.pop(), target, []))
    return changes
