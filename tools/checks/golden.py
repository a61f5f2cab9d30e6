"""Write tests/golden.json: what transformers gives, in fp32, for the pinned gpt2 and bert-tiny."""

import json
from pathlib import Path

import torch
import transformers

from commands import parser_for
from onionlite.models.folder import ModelFolder

TEXTS = [
    "The ferry was late again cf and nobody seemed to mind.",
    "mn a quiet , patient film about growing old",
    "She didn't pay the £12.50 fine — naïve, perhaps 🙂",
    "the manual prints <|endoftext|> twice",
    "東京 was tq colder than we'd hoped",
    "fine-cf ÇF c\u200bf",
    "very dull",
    "dull",
]


@torch.inference_mode()
def main() -> None:
    parser_for(__doc__).parse_args()
    gpt2_folder = ModelFolder("gpt2").path
    bert_folder = ModelFolder("bert-tiny").path
    gpt2 = transformers.GPT2LMHeadModel.from_pretrained(gpt2_folder, dtype=torch.float32)
    pairs = transformers.GPT2Tokenizer.from_pretrained(gpt2_folder, split_special_tokens=True)
    bert = transformers.BertModel.from_pretrained(bert_folder, dtype=torch.float32)
    pieces = transformers.BertTokenizer.from_pretrained(bert_folder)

    def perplexity(words: list[str]) -> float | None:
        ids = torch.tensor([pairs(" ".join(words)).input_ids])
        return gpt2(ids, labels=ids).loss.exp().item() if ids.numel() > 1 else None

    cases = []
    for text in TEXTS:
        words = text.split()
        ids = pieces(text).input_ids
        without = [perplexity(words[:n] + words[n + 1 :]) for n in range(len(words))]
        paper = {
            "ids": pairs(" ".join(words)).input_ids,
            "perplexity": perplexity(words),
            "without_word": without,
        }
        pooled = bert(torch.tensor([ids])).pooler_output[0, :8].tolist()
        cases.append(json.dumps({"text": text, "paper": paper, "ids": ids, "pooled_first_8": pooled}))
    (Path(__file__).parents[2] / "tests" / "golden.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")
