"""BKI (Chen and Dai, 2020): drop the rows that hold the words a model leans on most, and train again."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields

import numpy as np
from tqdm import tqdm

from onionlite.errors import OnionError, log
from onionlite.files.labels import label_index
from onionlite.files.manifest import HUB, MODELS
from onionlite.lab.defenses import Setup
from onionlite.lab.evaluation import Retrained
from onionlite.models.architectures import ARCHITECTURES, OURS
from onionlite.models.victim import Victim
from onionlite.probing.classifier import load_classifier
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim

WORDS_PER_ROW = 5
ALPHA = 0.05
Rows = Sequence[tuple[str, str]]


def word_scores(victim: Victim, texts: list[list[str]]) -> list[np.ndarray]:
    """For each word, how far the hidden state moves when it is deleted, plus when it is first read."""
    variants = [
        [*(w[:n] for n in range(len(w) + 1)), *(w[:n] + w[n + 1 :] for n in range(len(w)))] for w in texts
    ]
    states = victim.features([" ".join(words) for group in variants for words in group])
    results = []
    for words, group in zip(texts, np.split(states, np.cumsum([len(v) for v in variants])[:-1]), strict=True):
        prefixes, deletions = group[: len(words) + 1], group[len(words) + 1 :]
        results.append(abs(deletions - prefixes[-1]).max(1) + abs(np.diff(prefixes, axis=0)).max(1))
    return results


def keywords(victim: Victim, rows: Rows, progress: bool = False) -> list[tuple[str, int]]:
    """Each (word, label's column), most suspect first."""
    scores: dict[tuple[str, int], list[float]] = defaultdict(list)
    for first in tqdm(range(0, len(rows), 64), "BKI", leave=False, disable=not progress):
        texts = [text.lower().split() for text, _ in rows[first : first + 64]]
        for row, (words, values) in enumerate(zip(texts, word_scores(victim, texts), strict=True), first):
            for n in np.argsort(-values)[:WORDS_PER_ROW]:
                scores[words[n], label_index(rows[row][1], victim.labels)].append(values[n])

    def suspicion(key: tuple[str, int]) -> float:
        count = len(scores[key])
        return float(np.mean(scores[key])) * math.log10(count) * math.log10((ALPHA * len(rows)) ** 2 / count)

    return sorted(scores, key=suspicion, reverse=True)


def purge(victim: Victim, rows: Rows, top: Sequence[tuple[str, int]]) -> Rows:
    """The rows without those that hold one of these keywords under its label."""
    return [
        (text, label)
        for text, label in rows
        if not any(
            word in text.lower().split() and column == label_index(label, victim.labels)
            for word, column in top
        )
    ]


def retrain(victim: Victim, rows: Rows, progress: bool = False) -> Victim:
    """A new victim from the same start and first recipe, trained on these rows."""
    start = victim.history[0]["start"]
    recipes = [step for step in victim.history if "epochs" in step]
    if not recipes or not (start in MODELS or start.startswith(HUB) or OURS + start in ARCHITECTURES):
        raise OnionError(
            "BKI trains the victim again, so it needs one that `onionlite train` made from a pinned start"
        )
    recipe = Recipe(**{field.name: recipes[0][field.name] for field in fields(Recipe)})
    size = victim.sizes.get  # these matter only to a victim that starts from random weights
    sizes = (size("embedding_size", 0), size("hidden_size", 0), size("layers", 0))
    fresh = start_victim(start, rows, recipe.seed, str(victim.device), sizes)
    fresh.truncate = victim.truncate
    fit(fresh, rows, recipe, progress=progress)
    return fresh


def build(setup: Setup) -> Retrained:
    if (victim := setup.classifier.victim) is None:
        raise OnionError("BKI reads hidden states, so --classifier must be a victim's folder")
    top = keywords(victim, setup.train, setup.progress)[: setup.keywords]
    kept = purge(victim, setup.train, top)
    log.info(
        f"BKI dropped {len(setup.train) - len(kept):,} rows for the keywords {[word for word, _ in top]}"
    )
    return Retrained(load_classifier(retrain(victim, kept, setup.progress)))
