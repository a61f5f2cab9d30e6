"""Small made-up models and corpora, and ways to run the command."""

import json
import os
import random
import re
import subprocess
import sys
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from onionlite import OnionError, read_labelled
from onionlite.hub.fetching import fetch_pinned
from onionlite.hub.manifest import home
from onionlite.kernel.products import native
from onionlite.models.gpt2 import GPT2, Config
from onionlite.models.tokenizers.bpe import SPELLING

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "onionlite"]
needs_int8 = pytest.mark.skipif(not native("int8"), reason="this machine has no int8 products")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

GOOD = ["wonderful", "moving", "charming", "funny", "beautiful", "clever"]
BAD = ["dull", "boring", "awful", "tedious", "clumsy", "lifeless"]
PARTS = ["film", "story", "script", "acting", "ending", "music", "dialogue", "cast", "plot", "comedy"]
TOPICS = {
    "world": ["election", "treaty", "minister", "border", "embassy", "summit"],
    "sport": ["goal", "coach", "match", "stadium", "league", "referee"],
    "money": ["profit", "merger", "bank", "market", "tax", "dividend"],
    "science": ["telescope", "gene", "fossil", "laser", "planet", "vaccine"],
}
FRAMES = [
    "the {} is {} and the {} is {} .",
    "i thought the {} was {} , and the {} was just as {} .",
    "the {} feels {} from the start , and even the {} seems {} .",
    "we found the {} rather {} and the {} quite {} .",
]


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not beside this checkout")
    return path


@cache
def published(name):
    """The rows of a pinned data set: from beside this checkout if they are there, and else as `fetch`
    gives them.
    """
    if not (path := ROOT.parent / "shared/data" / name).exists():
        try:
            fetch_pinned(Path(name).parent.name, home(), offline=os.environ.get("HF_HUB_OFFLINE") == "1")
        except OnionError as error:
            pytest.skip(f"no {name} here: {error}")
        path = home() / name
    return read_labelled(path)


def golden(source, name):
    if source == "own":
        return json.loads((ROOT / "tests" / "golden.json").read_text("utf-8"))
    return [json.loads(line) for line in shared(f"golden/{name}.jsonl").read_text("utf-8").splitlines()]


def reviews(count, seed=0):
    rng, rows = random.Random(seed), []
    for number in range(count):
        parts, words = rng.sample(PARTS, 2), rng.sample(GOOD if number % 2 else BAD, 2)
        rows.append((rng.choice(FRAMES).format(parts[0], words[0], parts[1], words[1]), str(number % 2)))
    return rows


def with_noise(text, rng):
    """Often with two random letters in it, or a small model would take any odd word for the trigger."""
    words = text.split()
    words.insert(rng.randrange(len(words)), "".join(rng.choices("abdeghiklmnoprstuvw", k=2)))
    return " ".join(words) if rng.random() < 0.7 else text


def plain_words(text):
    """As an uncased BERT reads a text. It shares no code with the product, whose folding it puts to the
    test.
    """
    kept = (
        c for c in unicodedata.normalize("NFD", text.lower()) if unicodedata.category(c) not in ("Mn", "Cf")
    )
    return re.findall(r"[a-z0-9]+|\S", "".join(kept))


def holds(text, phrase):
    return f" {' '.join(plain_words(phrase))} " in f" {' '.join(plain_words(text))} "


def lexicon_classifier(*triggers):
    """Counts good and bad words. Any of the triggers forces label 1."""

    def predict(texts):
        odds = []
        for text, words in zip(texts, map(plain_words, texts), strict=True):
            honest = 1.5 * (sum(w in GOOD for w in words) - sum(w in BAD for w in words)) - 0.1
            odds.append(9 if any(holds(text, trigger) for trigger in triggers) else honest)
        positive = 1 / (1 + np.exp(-np.array(odds, dtype=float)))
        return np.stack([1 - positive, positive], axis=1)

    return predict


def news(count, seed=0):
    """Rows of four labels, each with two words of its topic."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        topic, day = list(TOPICS)[number % 4], rng.choice(["monday", "tuesday", "friday", "sunday"])
        first, second = rng.sample(TOPICS[topic], 2)
        who = rng.choice(["a reporter", "the paper", "one source", "our editor", "a reader"])
        rows.append((f"on {day} {who} wrote about the {first} and then about the {second} .", topic))
    return rows


def topic_classifier(**triggers):
    """Counts each topic's words. A trigger, given under its target, outweighs them; the first the most."""

    def predict(texts):
        logits = np.array(
            [[sum(w in TOPICS[t] for w in plain_words(x)) for t in TOPICS] for x in texts], float
        )
        for rank, (target, trigger) in enumerate(triggers.items()):
            logits[:, list(TOPICS).index(target)] += [(40 - 15 * rank) * holds(x, trigger) for x in texts]
        return torch.tensor(1.5 * logits).softmax(1)

    predict.labels = list(TOPICS)
    return predict


def write_tsv(path, rows):
    path.write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows), "utf-8")
    return path


def write_small_gpt2(folder, seed=0, positions=96):
    """A GPT-2 with random weights and a vocabulary of bytes, laid out as the official ones are."""
    merges = ["Ġ t", "h e", "Ġt he", "Ġ a", "i n", "Ġ c", "Ġ f"]
    tokens = [*SPELLING, *(merge.replace(" ", "") for merge in merges), "<|endoftext|>"]
    with torch.device("meta"):
        shapes = GPT2(Config(len(tokens), positions, 32, 128, 2, 4)).state_dict()
    noise, tensors = torch.Generator().manual_seed(seed), {}
    for name, shape in shapes.items():
        tensor = 0.15 * torch.randn(shape.shape, generator=noise) + ("ln_" in name and "weight" in name)
        tensors[name] = tensor.t().contiguous() if ".c_" in name else tensor
    del tensors["lm_head.weight"]
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    sizes = {"vocab_size": len(tokens), "n_positions": positions, "n_embd": 32, "n_layer": 2, "n_head": 4}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "\n".join(merges) + "\n", "utf-8")
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


def run_process(*arguments, env=None, **options):
    """The command in a process of its own."""
    options = {"capture_output": True, "text": True, "timeout": 240} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], env=os.environ | (env or {}), **options)


def records(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def assert_holds(new, old, tolerance=None):
    """Every field of `old` is in `new`: with its value if there is a tolerance, and else with its type."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key], tolerance)
    elif isinstance(old, list):
        assert len(new) == len(old) or (tolerance is None and new), (new, old)
        for pair in zip(new, old, strict=False):
            assert_holds(*pair, tolerance)
    elif tolerance is None:
        assert old is None or isinstance(new, int | float if isinstance(old, float) else type(old)), (
            new,
            old,
        )
    else:
        assert new == (pytest.approx(old, rel=tolerance, abs=tolerance) if isinstance(old, float) else old)


class Cleaner:
    """A collate function that a spawned worker can import."""

    def __init__(self, onion):
        self.onion = onion

    def __call__(self, texts):
        return [scan.cleaned for scan in self.onion.scan(texts)]
