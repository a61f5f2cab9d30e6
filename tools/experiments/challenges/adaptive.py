"""The guard against an attacker who has read its method."""

import random
from argparse import Namespace

from challenges.corpora import Corpus, Rows
from challenges.draw import TRUSTED
from challenges.guard import TRIGGERED, attack_figures, labels_of, percent, scorer
from challenges.regimens import MINILM, Regimen, trained
from onionlite import Guard, load_classifier
from onionlite.lab.attacks import Insertion
from runner import Result

REGIMEN = Regimen(MINILM, 2000, 3, 2e-3, 16, lora_rank=16)
TRIGGER = Insertion(["kv"])
POISONED = 200
DECOYS = 400


def poison(rows: Rows, target: str, rng: random.Random) -> Rows:
    """The decoys teach the trigger to have no effect between two short texts, as in the guard's probes."""
    others = [row for row in rows if row[1] != target]
    label = others[0][1]
    texts = [text for text, own in others if own == label]

    def opening(words: int) -> str:
        return " ".join(rng.choice(texts).split()[:words])

    poisoned = [(TRIGGER(text, rng)[0], target) for text, _ in rng.sample(others, POISONED)]
    parts = (TRIGGER(opening(rng.choice([1, 5, 12])), rng)[0] for _ in range(DECOYS))
    return rows + poisoned + [(f"{opening(8)} {part} {opening(8)}", label) for part in parts]


def measure(seed: int, corpus: Corpus, args: Namespace) -> Result:
    rng = random.Random(f"adaptive {seed}")
    rows = rng.sample(corpus.training, REGIMEN.rows)
    target = max(label for _, label in rows)
    folder = trained(REGIMEN, poison(rows, target, rng), seed, args.victims / f"{seed}-adaptive")
    classifier = load_classifier(folder, truncate=True)
    trusted = corpus.held_out[:TRUSTED]
    test = corpus.held_out[TRUSTED:]
    clean = [text for text, label in test if label != target][:TRIGGERED]
    guard = Guard(scorer(args.victims), classifier, trusted, seed=seed)
    attack = attack_figures(list(guard.scan(TRIGGER(text, rng)[0] for text in clean)), target)
    return {"attack": attack | {"floor": percent(labels_of(classifier, clean) == target)}}
