"""The slow, plain scorer that the kernel must agree with: one pass a sequence."""

from collections.abc import Sequence

import torch
from torch import Tensor

from onionlite.models.gpt2 import GPT2


@torch.inference_mode()
def log_probs(model: GPT2, sequence: Sequence[int]) -> Tensor:
    """The log-probability of each token but the first, given those before it."""
    if len(sequence) < 2:
        return torch.zeros(0)
    ids = torch.tensor(sequence, device=model.wte.weight.device)
    return model(ids[:-1]).log_softmax(-1).gather(1, ids[1:, None])[:, 0].cpu()
