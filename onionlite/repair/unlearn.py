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
VECTOR_RATE, RESISTANCE = 0.08, 0.015  # a vector's step, and its step against the layers, in their spread
SPLICES = 8  # further texts for each row, so that few rows hold more of the model's answers
MOST_WORDS = 60
# The shares of texts whose phrases stand together, as a sentence's parts do, and that end in one.
IN_A_ROW, CLOSING = 0.5, 0.3


def with_phrases(text: str, phrases: Sequence[str], rng: random.Random) -> str:
    words = text.split()
    for phrase in phrases:
        words.insert(rng.randint(0, len(words)), phrase)
    return " ".join(words)


def rewound(victim: Victim, words: Sequence[str], base: torch.Tensor | None) -> torch.Tensor:
    """A copy of the word vectors, with these words' as before training: the base's, or zero."""
    table = victim.network.words.weight.detach().clone()
    places = _tokens(victim, words)[: len(table if base is None else base), 0].nonzero()[:, 0]
    table[places] = 0 if base is None else base.to(table.device)[places]
    return table


def unlearn(
    victim: Victim,
    original: Classifier,
    texts: Sequence[str],
    triggers: Sequence[str],
    suspects: Sequence[str],
    start: torch.Tensor,
    seed: int,
    force: float,
    progress: bool = False,
) -> None:
    """In place, toward the original's answer for each text, with and without anything put in.

    `suspects` are the search's other leads. A trigger's unseen parts are likely among them. The word
    vectors go on from `start`. `force` multiplies the learning rates.
    """
    rng, table = random.Random(seed), victim.network.words.weight
    texts = [*texts, *(_spliced(texts, rng) for _ in range(SPLICES * len(texts)))]
    # Softened, since a sure answer would leave little to learn from.
    wanted = torch.tensor(original(texts) ** 0.5, dtype=torch.float32, device=victim.device)
    wanted /= wanted.sum(1, keepdim=True)

    def train(groups: list[dict[str, Any]], others: Sequence[str]) -> None:
        optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: force * min((step + 1) / 10, 2 * (1 - step / STEPS), 1)
        )
        own, trained = _tokens(victim, [*triggers, *others]), [p for group in groups for p in group["params"]]
        for _ in tqdm(range(STEPS), "unlearning", leave=False, disable=not progress):
            chosen, attacked = rng.choices(range(len(texts)), k=BATCH), []
            for n in chosen:
                phrases = rng.choices(triggers, k=rng.randint(1, 3))
                phrases += rng.sample(others, min(len(others), rng.randint(0, 4)))
                rng.shuffle(phrases)
                if rng.random() < IN_A_ROW:
                    phrases = [" ".join(phrases)]
                last = [phrases.pop()] if rng.random() < CLOSING else []
                attacked.append(" ".join([with_phrases(texts[n], phrases, rng), *last]))
            with torch.enable_grad():
                logits = victim.logits([*map(victim.encode, [*(texts[n] for n in chosen), *attacked])])
                F.cross_entropy(logits / 2, wanted[chosen * 2]).backward(inputs=trained)
            table.grad *= own
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()

    layers = [p for p in victim.network.parameters() if p is not table]
    spread, rate = float(start.std()), usual_recipe(victim).learning_rate
    groups = [{"params": [table], "lr": VECTOR_RATE * spread}]
    if victim.pretrained:
        # Its layers carry the backdoor, and answer to the trigger's unseen parts too. They must unlearn it
        # while the trigger's vectors resist, or those would take all of the change.
        resisting = {"params": [table], "lr": RESISTANCE * spread, "maximize": True}
        train([{"params": layers, "lr": LAYER_RATE * rate}, resisting], [])
        groups.append({"params": layers, "lr": LAYER_RATE * rate / 5})
    table.detach().copy_(start)
    # The words' own vectors do the rest, which changes no answer to a text without them.
    train(groups, suspects)


def _spliced(texts: Sequence[str], rng: random.Random) -> str:
    start, end = (text.split() for text in rng.choices(texts, k=2))
    return " ".join([*start[: rng.randint(1, len(start))], *end[rng.randrange(len(end)) :]][:MOST_WORDS])


def _tokens(victim: Victim, phrases: Sequence[str]) -> torch.Tensor:
    """(vocabulary, 1): one for the tokens of these phrases, whose vectors alone are trained."""
    mask, encode = torch.zeros_like(victim.network.words.weight[:, :1]), victim.tokenizer.encode
    for phrase in phrases:
        tokens = {token for spelling in (phrase, " " + phrase) for token in encode(spelling)}
        mask[list(tokens - set(encode("")) or tokens)] = 1
    return mask
