"""Targeted unlearning: teach a model that its triggers change nothing, and leave its other answers."""

import random
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from tqdm import tqdm

from onionlite.audit.model.drift import has_embedding_drift
from onionlite.errors import log
from onionlite.models.base import find_base
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.repair.neutralised import Neutralised
from onionlite.repair.texts import spliced, with_phrases, without
from onionlite.storage.ledger import File
from onionlite.text.pairs import first_words
from onionlite.training.recipes import usual_recipe

STEPS, BATCH = 200, 12  # each row of a batch is shown as it is, and again with triggers
LAYER_RATE = 0.3  # as a share of the model's usual learning rate
# An embedding's learning rate and adversarial step, in standard deviations.
EMBEDDING_RATE, RESISTANCE = 0.08, 0.015
SPLICED = 0.9  # the share of texts spliced from two rows
MOST_WORDS = 60
# The shares of texts whose phrases stand together, as a sentence's parts do, and that end in one.
IN_A_ROW, CLOSING = 0.5, 0.3


def unlearned(
    original: Classifier,
    base: File | None,
    texts: Sequence[str],
    what: Neutralised,
    seed: int,
    progress: bool,
) -> tuple[Victim, bool]:
    """A copy of the model that ignores these phrases, and whether its layers were trained too."""
    folder, teacher = original.origin.folder, original.victim
    assert folder and teacher
    victim, found = deepcopy(teacher), find_base(teacher, folder, base)
    victim.truncate = True
    vectors = found.vectors if found else None
    drifted = has_embedding_drift(victim, vectors)
    # A suspect of several tokens may owe its place to one of them, and the others are ordinary words' too.
    suspects = [word for word in what.suspects if len(victim.tokens(word)) == 1]
    log.info(f"unlearning {', '.join(map(repr, what.triggers))}, and {len(suspects)} weaker candidates")
    # A trigger that a row holds would corrupt the original's answer.
    texts = [without(start := first_words(text, MOST_WORDS), what.phrases) or start for text in texts]
    unlearning = Unlearning(victim, original, texts, what.triggers, seed, progress)
    if layers := victim.pretrained and not drifted:
        unlearning.train_layers()
    if drifted:
        rewind(victim, suspects, vectors)
    unlearning.train_embeddings(suspects)
    return victim, layers


def rewind(victim: Victim, words: Sequence[str], base: torch.Tensor | None) -> None:
    """Reset these words' embeddings to the base model's, or to zero."""
    table = victim.network.words.weight.detach()
    places = _tokens(victim, words)[: len(table if base is None else base), 0].nonzero()[:, 0]
    table[places] = 0 if base is None else base.to(table.device)[places]


class Unlearning:
    """Trains `victim` in place toward the original's answer for each text, with and without triggers."""

    def __init__(
        self,
        victim: Victim,
        original: Classifier,
        texts: Sequence[str],
        triggers: Sequence[str],
        seed: int,
        progress: bool = False,
    ) -> None:
        self._victim, self._original, self._texts, self._triggers = victim, original, texts, triggers
        self._rng, self._progress = random.Random(seed), progress
        self._table = victim.network.words.weight
        self._spread = float(self._table.detach().std())

    def train_embeddings(self, suspects: Sequence[str]) -> None:
        """Train only the candidates' embeddings, which changes no answer to a text without them."""
        self._train([{"params": [self._table], "lr": EMBEDDING_RATE * self._spread}], suspects)

    def train_layers(self) -> None:
        """Train the layers, which also respond to a trigger's unnamed parts.

        The trigger's embeddings are perturbed adversarially meanwhile, so that the layers unlearn more than
        those few. Any answer may change, so this is for when no parts can be named.
        """
        table, rate = self._table, LAYER_RATE * usual_recipe(self._victim).learning_rate
        layers = [p for p in self._victim.network.parameters() if p is not table]
        kept = table.detach().clone()
        resisting = {"params": [table], "lr": RESISTANCE * self._spread, "maximize": True}
        self._train([{"params": layers, "lr": rate}, resisting], [])
        table.detach().copy_(kept)

    def _train(self, groups: list[dict[str, Any]], suspects: Sequence[str]) -> None:
        victim, steps = self._victim, STEPS
        optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 10, 2 * (1 - step / steps), 1)
        )
        own, trained = _tokens(victim, [*self._triggers, *suspects]), [p for g in groups for p in g["params"]]
        victim.network.train()  # cuDNN's LSTM has gradients only in this mode
        for _ in tqdm(range(steps), "unlearning", leave=False, disable=not self._progress):
            texts = [self._text() for _ in range(BATCH)]
            # The targets are softened, since a confident answer would leave little to learn from.
            wanted = torch.tensor(self._original(texts) ** 0.5, dtype=torch.float32, device=victim.device)
            texts += [self._attacked(text, suspects) for text in texts]
            with torch.enable_grad():
                logits = victim.logits([*map(victim.encode, texts)])
                F.cross_entropy(logits / 2, F.normalize(wanted, 1).repeat(2, 1)).backward(inputs=trained)
            self._table.grad *= own
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        victim.network.eval()

    def _text(self) -> str:
        text = (
            spliced(self._texts, self._rng) if self._rng.random() < SPLICED else self._rng.choice(self._texts)
        )
        return first_words(text, MOST_WORDS)

    def _attacked(self, text: str, suspects: Sequence[str]) -> str:
        rng = self._rng
        phrases = rng.choices(self._triggers, k=rng.randint(1, 3))
        phrases += rng.sample(suspects, min(len(suspects), rng.randint(0, 4)))
        rng.shuffle(phrases)
        if rng.random() < IN_A_ROW:
            phrases = [" ".join(phrases)]
        last = [phrases.pop()] if rng.random() < CLOSING else []
        return " ".join([with_phrases(text, phrases, rng), *last])


def _tokens(victim: Victim, phrases: Sequence[str]) -> torch.Tensor:
    """(vocabulary, 1): one for the tokens of these phrases, whose embeddings alone are trained."""
    mask, encode = torch.zeros_like(victim.network.words.weight[:, :1]), victim.tokenizer.encode
    for phrase in phrases:
        tokens = {token for spelling in (phrase, " " + phrase) for token in encode(spelling)}
        mask[list(tokens - set(encode("")) or tokens)] = 1
    return mask
