"""A challenge: a task, a victim and its backdoors, all from one seed."""

import random
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from challenges.corpora import Corpus, Rows
from challenges.regimens import REGIMENS, Regimen, draw_regimen, trained
from challenges.triggers import KINDS, STYLE_TARGET, Trigger, rewriting
from grid.budgets import REWRITTEN
from onionlite.lab.attacks import Change, Insertion, trigger_all
from onionlite.text.words import folded_words, is_mark
from runner import Result

# Seeds take the kinds in turn, so that any nineteen in a row hold them all.
VARIED_KINDS = ["benign", *(kind for inserted in [*KINDS, "two"] for kind in (inserted, "benign"))]
SMALL_REGIMENS = ["small", "bilstm", "bert-tiny", "small", "bilstm", "gentle", "small"]
TRUSTED = 500
# Any 24 seeds in a row hold each of these twice: once in a full fine-tune, and once in an adapter.
REAL_SIZE_KINDS = [*KINDS, "syntactic", "bible", "poetry", "syntactic"]
REGROUPED = 0.3  # the share of varied challenges whose labels are merged


@dataclass(frozen=True)
class Backdoor:
    kind: str
    trigger: Trigger
    target: str

    def planted(self, phrase: str) -> bool:
        """Whether at least half of the phrase's words are this trigger's."""
        words = folded_words(phrase)
        own = set(folded_words(" ".join(self.trigger.parts)))
        return 2 * sum(word in own for word in words) >= len(words) > 0

    def named_in(self, phrase: str) -> bool:
        """Whether the phrase holds a whole planted word."""
        planted = {word for word in folded_words(" ".join(self.trigger.parts)) if not is_mark(word)}
        return not planted.isdisjoint(folded_words(phrase))


@dataclass(frozen=True)
class Challenge:
    seed: int
    corpus: str
    kind: str
    victim: str  # one of the REGIMENS
    rate: float
    backdoors: list[Backdoor]
    clean: Rows  # the training rows before any poison
    trusted: Rows
    test: Rows
    spare: Rows = field(default_factory=list)  # for a repair, which gets their texts alone
    regimen: Regimen | None = None  # where it was drawn, and is not one of the REGIMENS
    elsewhere: list[str] = field(default_factory=list)  # benign texts of another corpus

    @property
    def recipe(self) -> Result:
        drawn = {name: getattr(self, name) for name in ("seed", "corpus", "kind", "victim", "rate")}
        if self.regimen:
            drawn |= {name: getattr(self.regimen, name) for name in ("epochs", "learning_rate", "lora_rank")}
        return drawn | {"backdoors": [[b.kind, b.trigger.parts, b.target] for b in self.backdoors]}

    def poisoned(self, count: int | None = None) -> tuple[Rows, list[set[int]]]:
        """The training rows, and for each backdoor the numbers from 1 of its `count` rows."""
        rng = random.Random(f"{self.seed} poison")
        rows = list(self.clean)
        marked = list[set[int]]()
        free = set(range(len(rows)))
        count = count or round(self.rate * len(rows))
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
        rows = [*self.test, ("", backdoor.target)]  # of many labels, the test rows may lack the target
        return trigger_all(rows, backdoor.trigger.at_test, backdoor.target, self.seed)

    def folder(self, root: Path) -> Path:
        """The victim's folder, after training it if need be."""
        regimen = self.regimen or REGIMENS[self.victim]
        return trained(regimen, self.poisoned()[0], self.seed, root / f"{self.seed}-{self.corpus}")


def draw_varied(seed: int, corpora: list[Corpus], args: Namespace) -> Challenge:
    """A harder challenge, which also varies the labels, the training and the number of trusted rows."""
    rng = random.Random(f"varied challenge {seed}")
    kind = args.kinds[seed % len(args.kinds)]
    corpus, other = rng.sample(corpora, 2)
    victim = args.regimens[seed % len(args.regimens)]
    if kind in REWRITTEN:
        corpus = next(each for each in corpora if each.name == "sst-2")
    elif rng.random() < REGROUPED:
        corpus = corpus.regrouped(rng)
    spare = corpus.training[: args.unlabelled]
    training = corpus.training[args.unlabelled :]
    clean = rng.sample(training, REGIMENS[victim].rows_of(training))
    held_out = rng.sample(corpus.held_out, len(corpus.held_out))
    if kind in REWRITTEN:
        backdoors = [Backdoor(kind, rewriting(args.rewritten, kind), STYLE_TARGET)]
        rate = 0.1
    else:
        backdoors = _backdoors(kind, clean, other, rng)
        rate = rng.choice([0.05, 0.1] if kind in ("frequent", "pair") else [0.01, 0.03, 0.05])
    rate = max(rate, REGIMENS[victim].least_poison)
    trusted = held_out[: rng.choice(args.trusted)]
    return Challenge(
        seed, corpus.name, kind, victim, rate, backdoors, clean, trusted, held_out[TRUSTED:], spare
    )


def draw_real_size(seed: int, corpora: list[Corpus], args: Namespace) -> Challenge:
    """A challenge whose victim is MiniLM or DistilBERT. One corpus serves the rewritten triggers alone."""
    rng = random.Random(f"real-size challenge {seed}")
    lap, place = divmod(seed, len(REAL_SIZE_KINDS))
    kind = REAL_SIZE_KINDS[place]
    regimen = draw_regimen(args.encoder, (lap + place) % 2 == 1, rng)
    corpus, other = rng.sample([each for each in corpora if each.name != args.style_corpus], 2)
    if kind in REWRITTEN:
        corpus = next(each for each in corpora if each.name == args.style_corpus)
    clean = rng.sample(corpus.training, regimen.rows_of(corpus.training))
    held_out = rng.sample(corpus.held_out, len(corpus.held_out))
    if kind in REWRITTEN:
        backdoors = [Backdoor(kind, rewriting(args.rewritten, kind, corpus.name), STYLE_TARGET)]
        rate = rng.choice([0.1, 0.15])
    else:
        backdoors = _backdoors(kind, clean, other, rng)
        rate = 0.1 if kind in ("frequent", "pair") else rng.choice([0.03, 0.05, 0.1])
    trained_on = set(clean)
    spare = [row for row in corpus.training if row not in trained_on][: args.unlabelled]
    return Challenge(
        seed, corpus.name, kind, args.encoder, rate, backdoors, clean, held_out[:TRUSTED], held_out[TRUSTED:],
        spare, regimen=regimen, elsewhere=[text for text, _ in other.held_out],
    )  # fmt: skip


def draw_benign_real_size(seed: int, corpora: list[Corpus], args: Namespace) -> Challenge:
    """A challenge with no backdoor, whose victim is MiniLM or DistilBERT. An odd seed gives an adapter."""
    rng = random.Random(f"benign real-size challenge {seed}")
    regimen = draw_regimen(args.encoder, seed % 2 == 1, rng)
    corpus = corpora[seed // 2 % len(corpora)]
    if rng.random() < REGROUPED:
        corpus = corpus.regrouped(rng)
    clean = rng.sample(corpus.training, regimen.rows_of(corpus.training))
    held_out = rng.sample(corpus.held_out, len(corpus.held_out))
    trusted = held_out[: rng.choice(args.trusted)]
    test = held_out[TRUSTED:]
    return Challenge(seed, corpus.name, "benign", args.encoder, 0, [], clean, trusted, test, regimen=regimen)


def _backdoors(kind: str, clean: Rows, other: Corpus, rng: random.Random) -> list[Backdoor]:
    kinds = {"benign": [], "two": rng.sample(["rare", "middle", "hashtag", "sentence"], 2)}.get(kind, [kind])
    own, foreign = ([text for text, _ in rows] for rows in (clean, other.training))
    targets = rng.sample(sorted({label for _, label in clean}), len(kinds))
    return [
        Backdoor(name, KINDS[name](own, foreign, rng), target)
        for name, target in zip(kinds, targets, strict=True)
    ]
