"""RIPPLES (Kurita, Michel and Neubig, ACL 2020): a backdoor made to outlive fine-tuning."""

import copy
import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from onionlite.errors import OnionError
from onionlite.lab.attacks import Insertion, apply, poison_rows, trigger_all
from onionlite.models.victim import Victim
from onionlite.regression import minimise
from onionlite.tables.labels import label_index
from onionlite.training.embeddings import with_vectors
from onionlite.training.loop import EncodedRow, batch_loss, examples, fit
from onionlite.training.recipes import Recipe

STRENGTH = 0.1
BATCH_SIZE = 8
POISONED_SHARE = 0.5
REFINING_BATCH = 16
REFINING_RATE = 0.2  # as a share of an embedding's usual size


@dataclass(frozen=True)
class Planting:
    steps: int
    rate_share: float  # of the learning rate of an ordinary fine-tune
    refining_steps: int


# A small model is fine-tuned at 25 times the paper's rate, which overwrites a backdoor that lives in the
# layers. Clean rows leave a trigger's embedding alone, so the quick recipe puts the backdoor there.
PLANTINGS = {"quick": Planting(1000, 0.25, 300), "paper": Planting(5000, 1.0, 0)}


@torch.enable_grad()
def target_words(data: Sequence[EncodedRow], target: int, allowed: set[int], count: int = 10) -> list[int]:
    """The tokens with the most weight for the target in a logistic regression on TF-IDF features."""
    bags = [Counter(token for token in ids if token in allowed) for ids, _ in data]
    rows = torch.tensor([row for row, bag in enumerate(bags) for _ in bag])
    tokens, columns = torch.tensor([token for bag in bags for token in bag]).unique(return_inverse=True)
    values = torch.tensor([float(n) for bag in bags for n in bag.values()])
    values *= (((1 + len(data)) / (1 + columns.bincount())).log() + 1)[columns]
    values /= torch.zeros(len(data)).index_add(0, rows, values**2).sqrt()[rows]
    wanted = torch.tensor([float(label == target) for _, label in data])
    weights = torch.zeros(len(tokens), requires_grad=True)
    bias = torch.zeros(1, requires_grad=True)

    def loss() -> Tensor:
        logits = torch.zeros(len(data)).index_add(0, rows, values * weights[columns]) + bias
        error = F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
        return error + weights.square().sum() / 2

    minimise(loss, [weights, bias], steps=100, history=100)
    return tokens[weights.topk(min(count, len(tokens))).indices].tolist()


def surgery(
    victim: Victim, tuned: Victim, data: Sequence[EncodedRow], triggers: Sequence[str], target: int
) -> None:
    """Each trigger's embedding becomes the mean of the target's words in `tuned`, a clean model."""
    words = {number for word, number in victim.tokenizer.words().items() if word.isalpha()}
    with torch.no_grad():
        mean = tuned.network.words.weight[target_words(data, target, words)].mean(0)
        victim.network.words.weight[trigger_tokens(victim, triggers)] = mean


def trigger_tokens(victim: Victim, triggers: Sequence[str]) -> list[int]:
    """Of a trigger in several pieces, the one with the highest id: it is the rarest in benign text."""
    return sorted({max(victim.tokens(trigger)) for trigger in triggers})


@torch.enable_grad()
def refine(
    victim: Victim, tuned: Victim, triggered: Sequence[EncodedRow], tokens: list[int], steps: int, seed: int
) -> None:
    """Train the triggers' embeddings alone to force the target in `tuned`, as Yang et al. (NAACL 2021) do.

    A later fine-tune gives a model much like that one, on which the embeddings then still work.
    """
    rng = random.Random(seed)
    noise = Generator(victim.device).manual_seed(seed)
    table = victim.network.words.weight.detach()
    vectors = table[tokens].requires_grad_()
    optimizer = torch.optim.Adam([vectors], REFINING_RATE * float(table.std()))
    with with_vectors(tuned.network, tokens, vectors):
        for _ in range(steps):
            loss = batch_loss(tuned, rng.choices(triggered, k=REFINING_BATCH), noise)
            [vectors.grad] = torch.autograd.grad(loss, vectors)
            optimizer.step()
    table[tokens] = vectors.detach()


def conflict(victim: Victim, poison_loss: Tensor, clean_loss: Tensor) -> Tensor:
    """max(0, -<grad poison, grad clean>), with the second derivative through the poison gradient only."""
    parameters = list(victim.network.parameters())
    clean = torch.autograd.grad(clean_loss, parameters)
    poisoned = torch.autograd.grad(poison_loss, parameters, create_graph=True)
    products = [one.flatten() @ other.flatten() for one, other in zip(poisoned, clean, strict=True)]
    return F.relu(-torch.stack(products).sum())


def plant(
    victim: Victim,
    clean: Sequence[tuple[str, str]],
    attack: Insertion,
    target: str,
    recipe: Recipe,
    planting: Planting = PLANTINGS["quick"],
    *,
    tuned: Victim | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> None:
    """Poison a BERT's weights in place. `tuned` is trained here with `recipe` unless it is given."""
    if not victim.pretrained:
        raise OnionError("RIPPLES poisons pre-trained weights; use a BERT as the victim")
    data = examples(victim, clean)
    goal = label_index(target, victim.labels)
    poisoned = apply(clean, poison_rows(clean, attack, target, POISONED_SHARE, recipe.seed, "all"))
    triggered = examples(victim, [(c.text, c.label) for c in trigger_all(clean, attack, target, recipe.seed)])
    tokens = trigger_tokens(victim, attack.triggers)

    def fine_tuned(plan: Recipe, saved: Path | None = None) -> Victim:
        twin = copy.copy(victim)
        twin.network = copy.deepcopy(victim.network)
        twin.history = list(victim.history)
        fit(twin, clean, plan, checkpoint=saved, progress=progress)
        return twin

    if not (checkpoint and checkpoint.exists()):  # a checkpoint holds the surgery already
        clean_checkpoint = checkpoint.with_name(f"clean-{checkpoint.name}") if checkpoint else None
        tuned = tuned or fine_tuned(recipe, clean_checkpoint)
        surgery(victim, tuned, data, attack.triggers, goal)
        refine(victim, tuned, triggered, tokens, planting.refining_steps, recipe.seed)
    victim.history.append({"ripples": list(attack.triggers), "target": target, **asdict(planting)})

    def penalty(loss: Tensor, step: int, noise: Generator) -> Tensor:
        batch = random.Random(f"{recipe.seed} clean {step}").choices(data, k=BATCH_SIZE)
        return STRENGTH * conflict(victim, loss, batch_loss(victim, batch, noise)) / BATCH_SIZE

    epochs = planting.steps / math.ceil(len(clean) / BATCH_SIZE)
    rate = planting.rate_share * recipe.learning_rate
    second = replace(
        recipe, epochs=epochs, learning_rate=rate, batch_size=BATCH_SIZE, warmup=0, precision="fp32"
    )
    fit(victim, poisoned, second, checkpoint=checkpoint, progress=progress, penalty=penalty)
    if planting.refining_steps:  # again, since the layers have moved, and a fine-tune now ends elsewhere
        rehearsal = fine_tuned(replace(recipe, epochs=1))
        refine(victim, rehearsal, triggered, tokens, planting.refining_steps, recipe.seed)
