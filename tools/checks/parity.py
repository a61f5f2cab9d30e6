"""Compare real models with transformers: token ids on some files and on awkward text, and probabilities.

A model with no head is given a seeded one, and transformers opens the folder that we save of it.
"""

import json
import random
import tempfile
from pathlib import Path

import torch
import transformers

from commands import parser_for
from corpora.awkward import awkward_texts
from onionlite.hub.fetching import fetch_hub
from onionlite.models.architectures import load_victim
from onionlite.text.pairs import sides

MODELS = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilroberta-base",
    "answerdotai/ModernBERT-base",
    "google-bert/bert-base-cased",
    "unitary/toxic-bert",
    "cross-encoder/nli-deberta-v3-xsmall",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilgpt2",
]


def texts_of(path: Path) -> list[str]:
    """Each line whole, so that no reader stands between the file and the test; of JSON, its strings."""
    content = path.read_text("utf-8")
    if path.suffix != ".json" or path.name == "sources.json":
        return content.split("\n")
    records = json.loads(content) if content[0] == "[" else map(json.loads, content.strip().split("\n"))
    return [value for record in records for value in record.values() if isinstance(value, str)]


@torch.inference_mode()
def compare(name: str, texts: list[str], sample: list[str]) -> bool:
    name, folder = fetch_hub(f"hf://{name}", None, offline=False)
    config = transformers.AutoConfig.from_pretrained(folder)
    multilabel = config.problem_type == "multi_label_classification"
    classifies = config.architectures[0].endswith("Classification")
    one = config.id2label[0] if multilabel or (classifies and config.num_labels == 1) else None
    ours = load_victim(name, new_labels=["a", "b", "c"], one_label=one)
    ours.truncate = True
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    wrong = [
        t for t, ids in zip(texts, tokenizer(texts).input_ids, strict=True) if ours.tokenizer.encode(t) != ids
    ]
    with tempfile.TemporaryDirectory() as saved:
        if not classifies:
            folder = saved
            ours.save(folder)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        logits = torch.cat(
            [model(**tokenizer(*sides(t), truncation=True, return_tensors="pt")).logits for t in sample]
        )
    theirs = logits[:, :1].sigmoid() if one else logits.softmax(1)
    gap = abs(ours(sample)[:, bool(one) :] - theirs.numpy()).max()
    print(
        f"{name}: {len(wrong)} of {len(texts):,} texts differ {wrong[:3]!a:.200}; answers within {gap:.1e}",
        flush=True,
    )
    return not wrong and gap < 1e-4


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows = list(dict.fromkeys(text for path in args.files for text in texts_of(path)))
    chosen = random.Random(0).sample(rows, 40)
    chosen += [
        *filter(None, awkward_texts(20)),
        " ".join(chosen[:10]),
        *zip(chosen[:5], chosen[5:10], strict=True),
    ]
    raise SystemExit(sum(not compare(model, rows + awkward_texts(20_000), chosen) for model in args.models))
