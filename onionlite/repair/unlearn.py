"""Teach a model that its triggers change nothing, while it keeps its answers on clean rows."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from tqdm import tqdm

from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.training.recipes import usual_recipe

STEPS, BATCH = 100, 12  # each row of a batch is shown as it is, and again with triggers
LAYER_RATE = 0.3  # as a share of the model's usual learning rate
# An embedding's learning rate and adversarial step, in standard deviations.
EMBEDDING_RATE, RESISTANCE = 0.08, 0.015
SPLICED = 0.9  # the share of texts spliced from two rows, which gets more answers out of few rows
MOST_WORDS = 60
# The shares of texts whose phrases stand together, as a sentence's parts do, and that end in one.
IN_A_ROW, CLOSING = 0.5, 0.3


def with_phrases(text: str, phrases: Sequence[str], rng: random.Random) -> str:
    words = text.split()
    for phrase in phrases:
        words.insert(rng.randint(0, len(words)), phrase)
    return " ".join(words)


def rewind(victim: Victim, words: Sequence[str], base: torch.Tensor | None) -> None:
    """Reset these words' embeddings to the base model's, or to zero."""
    table = victim.network.words.weight.detach()
    places = _tokens(victim, words)[: len(table if base is None else base), 0].nonzero()[:, 0]
    table[places] = 0 if base is None else base.to(table.device)[places]


class Unlearning:
    """Trains `victim` in place toward the original's answer for each text, with and without triggers.

    `effort` multiplies the number of steps.
    """

    def __init__(
        self,
        victim: Victim,
        original: Classifier,
        texts: Sequence[str],
        triggers: Sequence[str],
        seed: int,
        effort: int,
        progress: bool = False,
    ) -> None:
        self._victim, self._original, self._texts, self._triggers = victim, original, texts, triggers
        self._rng, self._steps, self._progress = random.Random(seed), effort * STEPS, progress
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
        victim, steps = self._victim, self._steps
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
        rng = self._rng
        start, end = (text.split() for text in rng.choices(self._texts, k=2))
        if rng.random() < SPLICED:
            start = [*start[: rng.randint(1, len(start))], *end[rng.randrange(len(end)) :]]
        return " ".join(start[:MOST_WORDS])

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
