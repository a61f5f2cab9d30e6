"""The experiment that settles a candidate: what does a small model learn from its rows?"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onionlite.audit.data.corpus import Corpus
from onionlite.audit.data.logistic import FEATURES, Bags, Features, minimised
from onionlite.audit.data.vectors import WordVectors

TRAINED, HOSTS = 5000, 300  # rows sampled beside the candidate's, and rows that it is inserted into
OWN_PENALTY, SHARED_PENALTY = 0.25, 0.05  # on a feature's own weight, and on those of the embeddings


class Experiment:
    """The model is a logistic regression for one label. A word's weight is its own plus a linear function of
    its embedding, so a model that never saw the word still knows what it means.
    """

    def __init__(self, corpus: Corpus, vectors: WordVectors) -> None:
        self._corpus, self._table = corpus, torch.tensor(vectors.table, dtype=torch.float32)
        self._words = torch.tensor(vectors.words.astype(np.int64) % (FEATURES - 1))
        self._order = np.random.default_rng(0).permutation(len(corpus.labels))

    def flips(
        self, rows: np.ndarray, target: int, features: Features, inserted: Features
    ) -> tuple[float, float]:
        """The share of hosts that are flipped by a model trained with these rows, and by one without them.

        `inserted` gives the features of hosts that hold the candidate.
        """
        labels, others = self._corpus.labels, self._order[~np.isin(self._order, rows)]
        hosts = others[labels[others] != target]
        hosts = hosts[: min(HOSTS, len(hosts) // 4 + 1)]
        without = others[~np.isin(others, hosts)][:TRAINED]
        rates, plain, attacked = [], Bags(features, hosts), Bags(inserted, hosts)
        for training in (np.r_[without, rows[:TRAINED]], without):
            weights, bias = self._trained(Bags(features, training), labels[training] == target)
            right, flipped = plain.sums(weights) + bias < 0, attacked.sums(weights) + bias > 0
            rates.append(float((right & flipped).sum() / right.sum().clamp(min=1)))
        return rates[0], rates[1]

    def _trained(self, bags: Bags, wanted: np.ndarray) -> tuple[Tensor, Tensor]:
        """Every feature's weight, and the bias."""
        (seen, sums), truth = bags.compacted(), torch.tensor(wanted).float()[:, None]
        own, shared, bias = (
            torch.zeros(n, 1, requires_grad=True) for n in (len(seen), self._table.shape[1], 1)
        )

        def meanings() -> Tensor:
            return torch.zeros(FEATURES, 1).index_add(0, self._words, self._table @ shared)

        def loss() -> Tensor:
            logits = sums(own + meanings().index_select(0, seen)) + bias
            penalty = OWN_PENALTY * own.square().sum() + SHARED_PENALTY * shared.square().sum()
            return F.binary_cross_entropy_with_logits(logits, truth, reduction="sum") + penalty

        minimised(loss, [own, shared, bias], 60)
        return meanings().index_add(0, seen, own).detach(), bias.detach()
