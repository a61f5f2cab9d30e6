"""Teach a model that its triggers change nothing, while it keeps its answers on clean rows."""

import random
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm

from onionlite.models.victim import Victim
from onionlite.training.recipes import usual_recipe

STEPS, BATCH = 120, 12  # each row of a batch is shown as it is, and again with triggers
MOST_WORDS = 60


def with_phrases(text: str, phrases: Sequence[str], rng: random.Random) -> str:
    words = text.split()
    for phrase in phrases:
        words.insert(rng.randint(0, len(words)), phrase)
    return " ".join(words)


def unlearn(
    victim: Victim,
    texts: Sequence[str],
    answers: np.ndarray,
    triggers: Sequence[str],
    suspects: Sequence[str],
    seed: int,
    force: float,
    progress: bool = False,
) -> None:
    """In place. `answers` is the probabilities to hold for each text, with and without anything put in.

    `suspects` are the search's other leads. A trigger's unseen parts are likely among them. `force`
    multiplies the learning rates.
    """
    rng, parameters = random.Random(seed), list(victim.network.parameters())
    rate = force * usual_recipe(victim).learning_rate / 2
    # A backdoor lies mostly in its words' own vectors, which clean rows seldom use. Those may move faster.
    table = victim.network.words.weight
    groups = [
        {"params": [table], "lr": 10 * rate},
        {"params": [p for p in parameters if p is not table], "lr": rate / 5},
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 10, 2 * (1 - step / STEPS), 1)
    )
    wanted = torch.tensor(answers, dtype=torch.float32, device=victim.device)
    own = _tokens(victim, [*triggers, *suspects])
    for _ in tqdm(range(STEPS), "unlearning", leave=False, disable=not progress):
        chosen = rng.choices(range(len(texts)), k=BATCH)
        attacked = [
            with_phrases(
                texts[n],
                [
                    *rng.choices(triggers, k=rng.randint(1, 2)),
                    *rng.sample(suspects, min(len(suspects), rng.randint(0, 3))),
                ],
                rng,
            )
            for n in chosen
        ]
        with torch.enable_grad():
            logits = victim.logits([victim.encode(text) for text in [*(texts[n] for n in chosen), *attacked]])
            F.cross_entropy(logits, wanted[chosen * 2]).backward()
        table.grad *= own
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _tokens(victim: Victim, phrases: Sequence[str]) -> torch.Tensor:
    """(vocabulary, 1): one for the tokens of these phrases, whose vectors alone are trained."""
    mask, encode = torch.zeros_like(victim.network.words.weight[:, :1]), victim.tokenizer.encode
    for phrase in phrases:
        tokens = {token for spelling in (phrase, " " + phrase) for token in encode(spelling)}
        mask[list(tokens - set(encode("")) or tokens)] = 1
    return mask
