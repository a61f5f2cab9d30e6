"""The speed of the classifiers, and of the guard around one."""

import random
from argparse import Namespace

import torch
import transformers

from benchmarks.timing import labelled_rows, scan_all, seconds
from onionlite import Guard, Onion, load_classifier
from onionlite.models.folder import ModelFolder
from onionlite.training.loop import epoch_batches, examples, fit
from onionlite.training.recipes import Recipe, start_victim

BATCH = 32
LEARNING_RATE = 2e-5
GUARDED_ROWS = 200


def bert(args: Namespace) -> None:
    """Training and prediction of each of --victims against transformers' own classifier."""
    for victim in args.victims:
        _compare_with_transformers(args, victim)


def _compare_with_transformers(args: Namespace, victim: str) -> None:
    """transformers gets the same length-grouped batches, clipping and fused AdamW, in fp32."""
    rows = random.Random(0).sample(labelled_rows(args, "sst-2", "train"), BATCH * args.batches)
    texts = [text for text, _ in rows]
    folder = ModelFolder(victim).path
    ours = start_victim(victim, rows, device=args.device)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder).to(args.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
    theirs.config.pad_token_id = tokenizer.pad_token_id
    by_length = sorted(texts, key=lambda text: len(ours.encode(text)))

    def their_training() -> None:
        optimizer = torch.optim.AdamW(theirs.train().parameters(), LEARNING_RATE, fused=True)
        for batch in epoch_batches(examples(ours, rows), BATCH, random.Random("0 0")):
            ids, mask = ours.pad([ids for ids, _ in batch])
            labels = torch.tensor([label for _, label in batch], device=args.device)
            theirs(ids, mask, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    @torch.inference_mode()
    def their_prediction() -> None:
        theirs.eval()
        for first in range(0, len(by_length), BATCH):
            batch = tokenizer(by_length[first : first + BATCH], padding=True, return_tensors="pt")
            theirs(**batch.to(args.device)).logits.softmax(1)

    jobs = {
        "training": (lambda: fit(ours, rows, Recipe(1, LEARNING_RATE, precision="fp32")), their_training),
        "prediction": (lambda: ours(texts), their_prediction),
    }
    if args.skip_training:
        del jobs["training"]
    for name, ways in jobs.items():
        turns = [[seconds(way) for way in ways] for _ in range(args.turns)]
        our_best, their_best = map(min, zip(*turns, strict=True))
        print(
            f"{victim} {name}: {len(rows) / our_best:.0f} rows/s, "
            f"transformers {len(rows) / their_best:.0f}: {their_best / our_best:.2f} x"
        )


def guard(args: Namespace) -> None:
    """The guard around a trained --victim, against that classifier and a `default` scan."""
    rows = random.Random(0).sample([text for text, _ in labelled_rows(args, "sst-2", "test")], GUARDED_ROWS)
    onion = Onion.load(args.model, device=args.device)
    victim = load_classifier(args.victim, device=args.device)
    lazy = Guard(onion, victim, labelled_rows(args, "sst-2", "dev")[: args.trusted])
    eager = Guard(onion, victim, calibration=lazy.calibration, lazy=False)
    print(f"the signals are {', '.join(lazy.signals)}, with the base {lazy.calibration.base}")
    alone = seconds(victim, rows)
    print(
        f"a `default` scan takes {seconds(scan_all, onion, rows) / alone:.1f} times as long as the classifier"
    )
    for name, way in (("guard", lazy), ("with lazy=False", eager)):
        calls_before = victim.calls
        guarded = seconds(list, way.scan(rows))
        calls = (victim.calls - calls_before) / len(rows)
        alone = (alone + seconds(victim, rows)) / 2
        print(f"{name}: {calls:.1f} calls a text, and {guarded / alone:.1f} times as long as the classifier")
