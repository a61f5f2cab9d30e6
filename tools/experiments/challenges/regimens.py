"""The ways in which a challenge's victim is trained."""

import random
from dataclasses import dataclass
from pathlib import Path

from challenges.corpora import Rows
from onionlite.hub.known import MINILM
from onionlite.models.folder import ModelFolder
from onionlite.storage.outputs import new_folder
from onionlite.training.loop import fit
from onionlite.training.lora import adapting
from onionlite.training.recipes import Recipe, start_victim
from runner import METHODS

DISTILBERT = "hf://distilbert/distilbert-base-uncased"
MANY_LABELS = 10
ROWS_A_LABEL = 80


@dataclass(frozen=True)
class Regimen:
    model: str
    rows: int
    epochs: int
    learning_rate: float
    batch_size: int = 32
    frozen: bool = False  # the token embeddings are not trained, as under LoRA
    least_poison: float = 0.0  # a large model trains too briefly here to learn from less
    lora_rank: int | None = None  # the victim is an adapter of this rank

    def rows_of(self, corpus: Rows) -> int:
        """A small model gets more rows where there are many labels."""
        labels = 0 if self.model in (MINILM, DISTILBERT) else len({label for _, label in corpus})
        return min(max(self.rows, ROWS_A_LABEL * labels), len(corpus))


REGIMENS = {
    "bert-tiny": Regimen("bert-tiny", 4000, 3, 5e-4),
    "small": Regimen("bert-tiny", 2000, 4, 5e-4),
    "gentle": Regimen("bert-tiny", 3000, 4, 1.5e-4, 16),
    "long": Regimen("bert-tiny", 12_000, 8, 3e-4),
    "frozen": Regimen("bert-tiny", 3000, 4, 5e-4, frozen=True),
    "bilstm": Regimen("bilstm", 4000, 4, 5e-3),
    "minilm": Regimen(MINILM, 2000, 2, 1e-4, 16, least_poison=0.03),
    "distilbert": Regimen(DISTILBERT, 2000, 1, 1e-4, 16, least_poison=0.05),
}
ENCODERS = {"minilm": MINILM, "distilbert": DISTILBERT}


def draw_regimen(encoder: str, is_adapter: bool, rng: random.Random) -> Regimen:
    """For a victim of real size. Attackers differ in how hard they train, so each setting is drawn."""
    learning_rate = rng.choice([1e-3, 2e-3] if is_adapter else [5e-5, 1e-4, 2e-4])
    epochs = rng.choice([2, 3])
    if encoder == "distilbert":  # which is four times as large, and learns sooner
        learning_rate /= 2
        epochs -= 1
    rank = rng.choice([8, 16]) if is_adapter else None
    return Regimen(ENCODERS[encoder], 2000, epochs, learning_rate, 16, lora_rank=rank)


def start_and_fit(regimen: Regimen, rows: Rows, seed: int, folder: Path) -> None:
    many = len({label for _, label in rows}) > MANY_LABELS
    recipe = Recipe(regimen.epochs + many, regimen.learning_rate * (1 + many), regimen.batch_size, seed=seed)
    victim = start_victim(regimen.model, rows, seed, sizes=(64, 64, 1))
    victim.truncate = True
    if regimen.lora_rank:
        with adapting(victim, ModelFolder(regimen.model), regimen.lora_rank, seed) as adapter:
            fit(victim, rows, recipe)
        with new_folder(folder) as new:
            adapter.save(new.path)
    else:
        victim.network.words.requires_grad_(not regimen.frozen)
        fit(victim, rows, recipe)
        victim.save(folder)


def trained(regimen: Regimen, rows: Rows, seed: int, stem: Path) -> Path:
    """The victim's folder, after training it if need be."""
    folder = stem.with_name(f"{stem.name}-{METHODS['training']}")
    if not folder.exists():
        start_and_fit(regimen, rows, seed, folder)
    return folder
