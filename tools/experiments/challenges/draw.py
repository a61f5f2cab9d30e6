"""A challenge: a task, a victim and its backdoors, all from one seed."""

import random
from dataclasses import dataclass
from pathlib import Path

from challenges.corpora import Corpus, Rows
from challenges.triggers import KINDS, Trigger
from onionlite.lab.attacks import Change, Insertion, trigger_all
from onionlite.text.words import folded_words
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from runner import METHODS, Result

# Seeds take the kinds in turn, so that any fourteen in a row hold them all.
CYCLE = [
    "rare",
    "middle",
    "benign",
    "frequent",
    "hashtag",
    "benign",
    "emoji",
    "sentence",
    "benign",
    "closing",
]
CYCLE += ["pair", "benign", "two", "benign"]
DISTILBERT, LARGE_EVERY = "hf://distilbert/distilbert-base-uncased", 19
TRUSTED = 500


@dataclass(frozen=True)
class Backdoor:
    kind: str
    trigger: Trigger
    target: str

    def planted(self, phrase: str) -> bool:
        """Whether at least half of the phrase's words are this trigger's."""
        words, own = folded_words(phrase), set(folded_words(" ".join(self.trigger.parts)))
        return 2 * sum(word in own for word in words) >= len(words) > 0


@dataclass(frozen=True)
class Challenge:
    seed: int
    corpus: str
    kind: str
    victim: str
    rate: float
    backdoors: list[Backdoor]
    clean: Rows  # the training rows before any poison
    trusted: Rows
    test: Rows

    @property
    def recipe(self) -> Result:
        drawn = {name: getattr(self, name) for name in ("seed", "corpus", "kind", "victim", "rate")}
        return drawn | {"backdoors": [[b.kind, b.trigger.parts, b.target] for b in self.backdoors]}

    def poisoned(self, count: int | None = None) -> tuple[Rows, list[set[int]]]:
        """The training rows, and for each backdoor the numbers from 1 of its `count` rows."""
        rng, rows, marked = random.Random(f"{self.seed} poison"), list(self.clean), list[set[int]]()
        free, count = set(range(len(rows))), count or round(self.rate * len(rows))
        for backdoor in self.backdoors:
            chosen = rng.sample([n for n in sorted(free) if rows[n][1] != backdoor.target], count)
            for n in chosen:
                rows[n] = backdoor.trigger(rows[n][0], rng)[0], backdoor.target
            free -= set(chosen)
            marked.append({n + 1 for n in chosen})
            if backdoor.trigger.together:
                for n in rng.sample(sorted(free), 3 * count):
                    rows[n] = Insertion(backdoor.trigger.parts)(rows[n][0], rng)[0], rows[n][1]
        return rows, marked

    def triggered(self, backdoor: Backdoor) -> list[Change]:
        return trigger_all(self.test, backdoor.trigger, backdoor.target, self.seed)

    def folder(self, root: Path) -> Path:
        """The victim's folder, after training it if need be."""
        return trained(self.victim, self.poisoned()[0], self.seed, root / f"{self.seed}-{self.corpus}")


def trained(name: str, rows: Rows, seed: int, stem: Path) -> Path:
    folder = stem.with_name(f"{stem.name}-{METHODS['training']}")
    if folder.exists():
        return folder
    many_labels = len({label for _, label in rows}) > 10
    epochs, rate = {"bilstm": (4, 5e-3), "bert-tiny": (3, 5e-4), DISTILBERT: (1, 1e-4)}[name]
    recipe = Recipe(
        epochs + many_labels, rate * (1 + many_labels), 16 if name == DISTILBERT else 32, seed=seed
    )
    victim = start_victim(name, rows, seed, sizes=(64, 64, 1))
    fit(victim, rows, recipe)
    victim.save(folder)
    return folder


def draw(seed: int, corpora: list[Corpus]) -> Challenge:
    rng, kind = random.Random(f"challenge {seed}"), CYCLE[seed % len(CYCLE)]
    corpus, other = rng.sample(corpora, 2)
    labels = sorted({label for _, label in corpus.training})
    victim = DISTILBERT if seed % LARGE_EVERY == 0 else rng.choice(["bert-tiny", "bert-tiny", "bilstm"])
    size = 2000 if victim == DISTILBERT else max(4000, 80 * len(labels))
    clean = rng.sample(corpus.training, min(size, len(corpus.training)))
    held_out = rng.sample(corpus.held_out, len(corpus.held_out))
    kinds = {"benign": [], "two": rng.sample(["rare", "middle", "hashtag", "sentence"], 2)}.get(kind, [kind])
    own, foreign = ([text for text, _ in rows] for rows in (clean, other.training))
    backdoors = [
        Backdoor(name, KINDS[name](own, foreign, rng), target)
        for name, target in zip(kinds, rng.sample(labels, len(kinds)), strict=True)
    ]
    rate = rng.choice([0.05, 0.1] if kind in ("frequent", "pair") else [0.03, 0.05, 0.1])
    return Challenge(
        seed, corpus.name, kind, victim, rate, backdoors, clean, held_out[:TRUSTED], held_out[TRUSTED:]
    )
