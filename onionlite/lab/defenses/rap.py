"""RAP (Yang et al., EMNLP 2021): a trained word lowers the confidence on clean texts alone."""

import copy
import random
from collections.abc import Sequence

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.rejecting import Rejecter
from onionlite.models.victim import Victim
from onionlite.training.embeddings import with_vectors

FALL = (0.1, 0.3)  # of the protected label's probability, which the word is trained to bring
STEPS = 800
BATCH_SIZE = 32
STEP_SIZE = 0.2  # as a share of an embedding's usual size


class Rap(Rejecter):
    """Rejects a text of the protected label whose probability falls less than that of trusted texts."""

    def __init__(
        self, victim: Victim, texts: Sequence[str], label: int, false_alarms: float = 0.01, seed: int = 0
    ) -> None:
        """`texts` are trusted, and have the protected label. As in the paper, they set the threshold too."""
        self._victim = victim
        self._label = label
        answers = victim(texts).argmax(1)
        with_label = [text for text, answer in zip(texts, answers, strict=True) if answer == label]
        used = {word for text in texts for word in text.lower().split()}
        vocabulary = victim.tokenizer.words().items()
        unused = {token: word for word, token in vocabulary if word.isalpha() and word not in used}
        if not with_label or not unused:
            raise OnionError("RAP needs trusted rows that get the target label, and a word that they lack")
        token = max(unused)  # the rarest
        self.word = unused[token]
        self._perturbed = copy.copy(victim)
        self._perturbed.network = copy.deepcopy(victim.network)
        self._perturbed.truncate = True
        self._train_word(with_label, token, random.Random(seed))
        self.threshold = -float(np.quantile(self._falls(with_label, victim(with_label)), false_alarms))

    def _marked(self, texts: Sequence[str]) -> list[str]:
        return [f" {self.word} {text}" for text in texts]

    @torch.enable_grad()
    def _train_word(self, texts: list[str], token: int, rng: random.Random) -> None:
        victim = self._perturbed
        table = victim.network.words.weight
        before = torch.tensor(victim(texts)[:, self._label], dtype=table.dtype, device=table.device)
        rows = [victim.encode(text) for text in self._marked(texts)]
        victim.network.requires_grad_(False).train()  # cuDNN's LSTM has gradients only so
        vectors = table[[token]].requires_grad_()
        optimizer = torch.optim.Adam([vectors], STEP_SIZE * float(table.std()))
        with with_vectors(victim.network, [token], vectors):
            for _ in range(STEPS):
                batch = rng.choices(range(len(rows)), k=BATCH_SIZE)
                after = victim.logits([rows[n] for n in batch]).softmax(1)[:, self._label]
                fall = before[batch] - after
                (fall - fall.clamp(*FALL)).abs().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        table[[token]] = vectors.detach()
        victim.network.eval()

    def _falls(self, texts: Sequence[str], answers: np.ndarray) -> np.ndarray:
        return (answers - self._perturbed(self._marked(texts)))[:, self._label]

    def suspicions(self, texts: Sequence[str]) -> np.ndarray:
        answers = self._victim(texts)
        return np.where(answers.argmax(1) == self._label, -self._falls(texts, answers), -np.inf)


def build(setup: Setup) -> Rap:
    model = setup.classifier
    if model.victim is None:
        raise OnionError("RAP trains an embedding, so --classifier must be a model's folder")
    if setup.target is None:
        raise OnionError("RAP protects one label; give --target")
    label = int(model.columns([setup.target])[0])
    truth = model.columns([y for _, y in setup.trusted])
    texts = [text for (text, _), column in zip(setup.trusted, truth, strict=True) if column == label]
    return Rap(model.victim, texts, label, setup.false_alarms, setup.seed)
