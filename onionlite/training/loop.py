"""The training loop. Every step's batch and noise follow from the seed, so a resumed run is the same run."""

import hashlib
import json
import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Generator, Tensor
from tqdm import tqdm

from onionlite.errors import OnionError, log
from onionlite.models.checkpoint import reading
from onionlite.models.device import has_bf16
from onionlite.models.victim import Victim, save_tensors
from onionlite.tables.labels import label_index
from onionlite.training.embeddings import only_tokens
from onionlite.training.recipes import Recipe, is_wide

EncodedRow = tuple[list[int], Any]  # the target is a label's index, or a number for each output
Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets
# Maps the batch's loss, the step and the noise to a term that is added to the loss.
# It may read only the data's tokens.
Penalty = Callable[[Tensor, int, Generator], Tensor]
CHECKPOINT_VERSION = "2"
CHECKPOINT_SECONDS = 30.0  # or 30 times as long as the last one took to write


def examples(victim: Victim, rows: Sequence[tuple[str, str]]) -> list[EncodedRow]:
    results = []
    for number, (text, label) in enumerate(rows, 1):
        try:
            results.append((victim.encode(text), label_index(label, victim.labels)))
        except OnionError as error:
            raise OnionError(f"row {number}: {error}") from None
    return results


def batch_loss(
    victim: Victim, batch: Sequence[EncodedRow], noise: Generator | None, loss: Loss = F.cross_entropy
) -> Tensor:
    logits = victim.logits([ids for ids, _ in batch], noise)
    return loss(logits, torch.tensor([target for _, target in batch], device=victim.device))


def epoch_batches(data: Sequence[EncodedRow], size: int, rng: random.Random) -> list[list[EncodedRow]]:
    """Shuffled batches of rows of about one length, so that little is spent on padding."""
    rows = rng.sample(list(data), len(data))
    pools = (
        sorted(rows[n : n + 64 * size], key=lambda row: len(row[0])) for n in range(0, len(rows), 64 * size)
    )
    batches = [pool[n : n + size] for pool in pools for n in range(0, len(pool), size)]
    return rng.sample(batches, len(batches))


def fit(
    victim: Victim,
    rows: Sequence[tuple[str, str]],
    recipe: Recipe,
    *,
    checkpoint: Path | None = None,
    progress: bool = False,
    penalty: Penalty | None = None,
) -> None:
    """Train in place. A `checkpoint` file is written as it goes, and read if it is of this very run."""
    descend(victim, examples(victim, rows), recipe, checkpoint, progress, penalty)


def descend(
    victim: Victim,
    data: Sequence[EncodedRow],
    recipe: Recipe,
    checkpoint: Path | None,
    progress: bool,
    penalty: Penalty | None = None,
    loss: Loss = F.cross_entropy,
) -> None:
    """As `fit`, on encoded texts with whatever targets the `loss` takes."""
    # Weight decay moves every token's embedding, and a new vocabulary is the data's own.
    whole = recipe.weight_decay or not victim.pretrained
    with nullcontext() if whole else only_tokens(victim.network, (t for ids, _ in data for t in ids)):
        _steps(victim, data, recipe, checkpoint, progress, penalty, loss)


def _steps(
    victim: Victim,
    data: Sequence[EncodedRow],
    recipe: Recipe,
    checkpoint: Path | None,
    progress: bool,
    penalty: Penalty | None,
    criterion: Loss,
) -> None:
    network = victim.network
    per_epoch = math.ceil(len(data) / recipe.batch_size)
    steps = max(1, round(recipe.epochs * per_epoch))
    optimizer = _optimizer(victim, recipe)
    wide = victim.pretrained and is_wide(victim)
    bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and wide and has_bf16(victim.device))
    if bf16 and not victim.pretrained:
        # Under autocast cuDNN runs an LSTM in fp16 with no loss scaling, and a CPU may have no kernel for it.
        log.info("a BiLSTM is trained in fp32: torch's LSTM is not sound in bf16")
        bf16 = False
    record = asdict(recipe) | {
        "precision": "bf16" if bf16 else "fp32",
        "rows": len(data),
        "data_sha256": _hash(data),
    }
    run = _hash([victim.history, victim.sizes, record])
    first = _resume(checkpoint, run, victim, optimizer) if checkpoint and checkpoint.exists() else 0
    noise = torch.Generator(victim.device)
    due = time.monotonic() + CHECKPOINT_SECONDS
    network.train()
    bar = tqdm(range(first, steps), "training", steps, initial=first, disable=not progress)
    for step in bar:
        epoch, place = divmod(step, per_epoch)
        if step == first or place == 0:
            batches = epoch_batches(data, recipe.batch_size, random.Random(f"{recipe.seed} {epoch}"))
        noise.manual_seed(random.Random(f"{recipe.seed} noise {step}").getrandbits(63))
        optimizer.param_groups[0]["lr"] = _learning_rate(recipe, step, steps)
        with torch.enable_grad(), torch.autocast(victim.device.type, torch.bfloat16, enabled=bf16):
            loss = batch_loss(victim, batches[place], noise, criterion)
            total = loss + penalty(loss, step, noise) if penalty else loss
        total.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 20 == 0 or step == steps - 1:
            if not loss.isfinite():
                raise OnionError(f"the loss is not finite at step {step}; lower --learning-rate")
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        now = time.monotonic()
        if checkpoint and now >= due:
            _save(checkpoint, run, step + 1, victim, optimizer)
            due = time.monotonic() + max(CHECKPOINT_SECONDS, 30 * (time.monotonic() - now))
    network.eval()
    victim.history.append(record)


def _optimizer(victim: Victim, recipe: Recipe) -> torch.optim.Optimizer:
    parameters = victim.network.parameters()
    decay = recipe.weight_decay
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(parameters, recipe.learning_rate, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(parameters, recipe.learning_rate, weight_decay=decay, fused=True)


def _learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    warm = recipe.warmup * steps
    falling = (steps - step) / max(steps - warm, 1) if recipe.optimizer == "adamw" else 1
    return recipe.learning_rate * min((step + 1) / max(warm, 1), falling, 1)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _save(path: Path, run: str, step: int, victim: Victim, optimizer: torch.optim.Optimizer) -> None:
    tensors = {f"network {name}": tensor for name, tensor in victim.network.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{number} {name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, {"version": CHECKPOINT_VERSION, "run": run, "step": str(step)})


def _resume(path: Path, run: str, victim: Victim, optimizer: torch.optim.Optimizer) -> int:
    with reading(path):
        with safe_open(path, "pt") as file:
            facts = file.metadata()
        if (facts["version"], facts["run"]) != (CHECKPOINT_VERSION, run):
            raise OnionError(
                f"{path} is of a run with other data or settings; repeat that command, or delete it"
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in load_file(path).items():
            group, name = key.split(" ")
            groups.setdefault(group, {})[name] = tensor.clone()
        victim.network.load_state_dict(groups.pop("network"))
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {int(n): s for n, s in groups.items()}})
        return int(facts["step"])
