"""RAP (Yang et al., EMNLP 2021): a trained word lowers the confidence on clean texts alone."""

import copy
import random
from collections.abc import Sequence

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.lab.defenses import Setup
from onionlite.models.victim import Victim

FALL = (0.1, 0.3)  # of the protected label's probability, which the word is trained to bring
STEPS, BATCH_SIZE = 800, 32
STEP_SIZE = 0.2  # as a share of an embedding's usual size


class Rap:
    """Rejects a text of the protected label whose probability falls less than that of trusted texts."""

    def __init__(
        self, victim: Victim, texts: Sequence[str], label: int, false_alarms: float = 0.01, seed: int = 0
    ) -> None:
        """`texts` are trusted, and have the protected label. As in the paper, they set the threshold too."""
        self._victim, self._label, rng = victim, label, random.Random(seed)
        held = [text for text, answer in zip(texts, victim(texts).argmax(1), strict=True) if answer == label]
        seen = {word for text in texts for word in text.lower().split()}
        unseen = {
            n: word for word, n in victim.tokenizer.words().items() if word.isalpha() and word not in seen
        }
        if not held or not unseen:
            raise OnionError("RAP needs trusted rows that get the target label, and a word that they lack")
        self.word, self._perturbed = unseen[max(unseen)], copy.copy(victim)
        self._perturbed.network, self._perturbed.truncate = copy.deepcopy(victim.network), True
        self._train_word(held, max(unseen), rng)
        self.threshold = float(np.quantile(self._falls(held, victim(held)), false_alarms))

    def _marked(self, texts: Sequence[str]) -> list[str]:
        return [f" {self.word} {text}" for text in texts]

    @torch.enable_grad()
    def _train_word(self, texts: list[str], token: int, rng: random.Random) -> None:
        victim, table = self._perturbed, self._perturbed.network.words.weight
        before = torch.tensor(victim(texts)[:, self._label], dtype=table.dtype, device=table.device)
        rows, vector = [victim.encode(text) for text in self._marked(texts)], table[token].detach().clone()
        victim.network.requires_grad_(False).train()  # cuDNN's LSTM has gradients only so
        hook = victim.network.words.register_forward_hook(
            lambda _, inputs, output: torch.where((inputs[0] == token)[..., None], vector, output)
        )
        optimizer = torch.optim.Adam([vector.requires_grad_()], STEP_SIZE * float(table.std()))
        for _ in range(STEPS):
            batch = rng.choices(range(len(rows)), k=BATCH_SIZE)
            fall = before[batch] - victim.logits([rows[n] for n in batch]).softmax(1)[:, self._label]
            (fall - fall.clamp(*FALL)).abs().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        hook.remove()
        table[token] = vector.detach()
        victim.network.eval()

    def _falls(self, texts: Sequence[str], answers: np.ndarray) -> np.ndarray:
        return (answers - self._perturbed(self._marked(texts)))[:, self._label]

    def suspicions(self, texts: Sequence[str]) -> np.ndarray:
        answers = self._victim(texts)
        return np.where(answers.argmax(1) == self._label, -self._falls(texts, answers), -np.inf)

    def __call__(self, texts: list[str]) -> list[str | None]:
        rejected = self.suspicions(texts) > -self.threshold
        return [None if reject else text for text, reject in zip(texts, rejected, strict=True)]


def build(setup: Setup) -> Rap:
    model = setup.classifier
    if model.victim is None:
        raise OnionError("RAP trains an embedding, so --classifier must be a model's folder")
    if setup.target is None:
        raise OnionError("RAP protects one label; give --target")
    label, truth = int(model.columns([setup.target])[0]), model.columns([y for _, y in setup.trusted])
    texts = [text for (text, _), column in zip(setup.trusted, truth, strict=True) if column == label]
    return Rap(model.victim, texts, label, setup.false_alarms, setup.seed)
