"""`train`: a victim from a table, saved as a folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError, log
from onionlite.files.inputs import Inputs, Source
from onionlite.files.places import places
from onionlite.lab.attacks import RARE, Insertion
from onionlite.lab.attacks import ripples as weight_poisoning
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import Victim
from onionlite.storage.ledger import File, job, require_apart
from onionlite.storage.outputs import new_folder, require_free
from onionlite.text.words import as_list
from onionlite.training.loop import fit
from onionlite.training.lora import adapting
from onionlite.training.recipes import LORA, PAPER_SIZES, start_victim, usual_recipe

CHECKPOINT = "training.checkpoint"
RESUMABLE = [CHECKPOINT, f"clean-{CHECKPOINT}"]  # RIPPLES trains a clean model first


@job()
def train(
    file: Source,
    output: File,
    *,
    victim: File,
    truncate: bool = False,
    recipe: str = "quick",
    epochs: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    seed: int = 0,
    embedding: int | None = None,
    hidden: int | None = None,
    layers: int | None = None,
    ripples: bool = False,
    target: str | int | None = None,
    trigger: Sequence[str] = (),
    count: int | None = None,
    steps: int | None = None,
    one_label: str | None = None,
    base: File | None = None,
    device: str = "cpu",
    progress: bool = False,
    force: bool = False,
    lora: int | None = None,
    **reading: Any,
) -> Victim:
    """Train `victim`, a name or a folder, and save it in `output`. The same call resumes after a kill.

    An `output` that holds other files is refused, or with `force` replaced once the new model is whole.
    With `lora`, only a LoRA adapter of that rank and the head are trained, and they are saved as peft does.
    """
    if (embedding or hidden or layers) and victim != "bilstm":
        raise OnionError("--embedding, --hidden and --layers are for --victim bilstm")
    if ripples != (target is not None) or (not ripples and (trigger or count or steps)):
        raise OnionError(
            "--ripples needs --target, and --target, --trigger, --count and --steps need --ripples"
        )
    if recipe not in ("quick", "paper") or precision not in ("auto", "fp32", "bf16"):
        raise OnionError("the recipe must be quick or paper, and the precision auto, fp32 or bf16")
    if lora is not None and (ripples or victim == "bilstm"):
        raise OnionError("--lora adapts a pre-trained model, and does not go with bilstm or --ripples")
    inputs = Inputs(**reading)
    require_apart([output], places(None if victim == "bilstm" else victim, base, file, *inputs.label_files))
    require_free(Path(output), force, RESUMABLE)
    rows = inputs.rows(file)
    sizes = (embedding or PAPER_SIZES[0], hidden or PAPER_SIZES[1], layers or PAPER_SIZES[2])
    model = start_victim(victim, rows, seed, device, sizes, one_label, base)
    model.truncate = truncate
    given: dict[str, Any] = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    given = {name: value for name, value in given.items() if value is not None}
    usual = usual_recipe(model, recipe == "paper") if lora is None else LORA
    plan = replace(usual, precision=precision, seed=seed, **given)
    with new_folder(output, force, RESUMABLE) as folder:
        checkpoint = folder.state / CHECKPOINT
        note = f"training {victim} on {len(rows):,} rows: {plan.epochs:g} epochs at {plan.learning_rate:g}"
        log.info(f"{note}, resuming from a checkpoint" if checkpoint.exists() else note)
        if ripples:
            attack = Insertion(as_list(trigger) or RARE, count or 1)
            planting = weight_poisoning.PLANTINGS[recipe]
            planting = replace(planting, steps=steps or planting.steps)
            weight_poisoning.plant(
                model, rows, attack, str(target), plan, planting, checkpoint=checkpoint, progress=progress
            )
            model.save(folder.path)
        elif lora is None:
            fit(model, rows, plan, checkpoint=checkpoint, progress=progress)
            model.save(folder.path)
        else:
            with adapting(model, ModelFolder(victim), lora, seed) as adapter:
                fit(model, rows, plan, checkpoint=checkpoint, progress=progress)
            adapter.save(folder.path)
    log.info(f"saved the victim in {output}")
    return model
