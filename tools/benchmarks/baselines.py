"""GPT-2 in transformers, run as a careful user would run it."""

from argparse import Namespace

import torch
import torch.nn.functional as F
import transformers

from onionlite.models.folder import ModelFolder

IGNORED = -100  # a target that the loss leaves out
BATCH_TOKENS = {"cpu": 512, "cuda": 8192}  # in a batch of a plain pass


def variants(text: str) -> list[str]:
    """The text, and the text without each word in turn."""
    words = text.split()
    shortened = [words[:place] + words[place + 1 :] for place in range(len(words))]
    return [" ".join(variant) for variant in [words, *shortened]]


class TransformersGPT2:
    def __init__(self, args: Namespace) -> None:
        folder = ModelFolder(args.model).path
        self.tokenizer = transformers.GPT2Tokenizer.from_pretrained(folder, pad_token="<|endoftext|>")
        model = transformers.GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32)
        self.model = model.to(args.device).eval()

    @torch.inference_mode()
    def perplexities(self, texts: list[str]) -> torch.Tensor:
        """In one padded, masked batch."""
        batch = self.tokenizer(texts, padding=True, return_tensors="pt").to(self.model.device)
        targets = batch.input_ids.masked_fill(batch.attention_mask == 0, IGNORED).roll(-1, 1)
        targets[:, -1] = IGNORED
        losses = self._losses(batch, targets)
        return (losses.sum(1) / (targets != IGNORED).sum(1)).exp().cpu()

    @torch.inference_mode()
    def plain_pass(self, texts: list[str]) -> None:
        """Each token's log-probability, once. Rows of like length share a batch."""
        rows = sorted(self.tokenizer(texts).input_ids, key=len)
        batch = []
        for number, row in enumerate(rows, 1):
            batch.append(row)
            if len(batch) * len(row) >= BATCH_TOKENS[self.model.device.type] or number == len(rows):
                padded = self.tokenizer.pad({"input_ids": batch}, return_tensors="pt").to(self.model.device)
                self._losses(padded, padded.input_ids.roll(-1, 1)).cpu()
                batch = []

    def _losses(self, batch: transformers.BatchEncoding, targets: torch.Tensor) -> torch.Tensor:
        logits = self.model(**batch, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view(targets.shape)
