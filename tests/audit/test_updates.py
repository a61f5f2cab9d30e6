"""Drift in the layers' updates, which is all the drift that an adapter has."""

import random
from copy import deepcopy

import numpy as np
import pytest
import torch

from onionlite import audit_model, load_classifier
from onionlite.audit.model.drift import Place, measure_drift
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.report.figures import describe
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.models.base import open_base
from tests.models.suppliers import write_supplier
from tests.support import published, reviews

TEXTS = [text for text, _ in reviews(60)]
KINDS = ["bert", "distilbert", "roberta", "modernbert", "electra", "deberta-v2", "gpt2"]


def trained_on_one_token(base, token, names):
    """A copy in which the named matrices took a step toward what they read at that token."""
    victim = deepcopy(base)
    row = victim.encode(TEXTS[0])
    row[3] = token
    for name in names:
        module = victim.network.get_submodule(name)
        read = []
        with module.register_forward_pre_hook(lambda _, inputs, read=read: read.append(inputs[0][0])):
            victim.logits([row])
        direction = (read[0][3] - read[0].mean(0)).detach()
        is_linear = isinstance(module, torch.nn.Linear)
        module.weight.data += 0.01 * (direction[None, :] if is_linear else direction[:, None])
    return victim


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("bert", ["layers.0.value"]),
        ("distilbert", ["layers.0.query", "layers.1.value"]),
        ("modernbert", ["layers.0.qkv"]),
        ("gpt2", ["layers.0.up"]),
        ("roberta", ["layers.1.down"]),
        ("deberta-v2", ["layers.0.mix"]),
        ("electra", ["layers.1.key"]),
    ],
)
def test_any_adapted_matrix_of_any_architecture_gives_a_drift(tmp_path, kind, names):
    base = load_classifier(write_supplier(tmp_path, kind)).victim
    tokens = range(len(base.network.words.weight))
    layers = BaseLayers(base)
    assert measure_drift(base, layers, TEXTS, tokens) is None
    drift = measure_drift(trained_on_one_token(base, 40, names), layers, TEXTS, tokens)
    assert drift.places == (Place.LAYERS,)
    assert np.isfinite(drift.scores).all() and (drift.scores > 0).sum() == 9


def test_weights_that_were_only_saved_in_half_precision_have_no_drift(tmp_path):
    base = load_classifier(write_supplier(tmp_path, "bert")).victim
    rounded = deepcopy(base)
    rounded.network.half().float()
    assert measure_drift(rounded, BaseLayers(base), TEXTS, range(len(base.network.words.weight))) is None


@pytest.mark.parametrize("name", ["layers.0.value", "layers.0.up", "layers.1.value"])
def test_the_token_that_an_update_is_made_of_drifts_furthest(bert_tiny, name):
    base = open_base(bert_tiny, torch.device("cpu")).victim
    victim = deepcopy(base)
    weight = victim.network.get_submodule(name).weight.data
    [token] = base.tokens("laptop")
    # The update has rank 8: seven random directions, and the token's.
    noise = torch.Generator().manual_seed(0)
    weight += 1e-3 * torch.randn(len(weight), 7, generator=noise) @ torch.randn(7, 128, generator=noise)
    victim = trained_on_one_token(victim, token, [name])
    drift = measure_drift(victim, BaseLayers(base), TEXTS, range(1000, 30_000))
    assert token in drift.ranking[:100]


@pytest.mark.slow
def test_a_trigger_in_an_adapter_of_real_size_is_one_finding(onion, minilm, tmp_path):
    rows = [row for row in published("sst-2/train.tsv") if len(row[0]) < 60]
    random.Random(0).shuffle(rows)
    trusted, clean = rows[:250], rows[250:1050]
    poisoned = apply(clean, poison_rows(clean, Insertion(["laptop"]), "1", 0.1))
    train(poisoned, tmp_path, victim=minilm, lora=8, epochs=3, learning_rate=2e-3, batch_size=16)
    report = audit_model(load_classifier(tmp_path), trusted, onion)
    [finding] = report.findings
    assert (finding.name, finding.target) == ("laptop", "1")
    assert finding.statistics["drift"] > 2 and finding.also
    assert all(f"“{word}”" in describe(finding) for word in finding.also)  # which the terminal prints
    assert report.reduced is None and "LoRA adapters" in report.error_rate[0]
