import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import OnionError, load_classifier
from onionlite.models.architectures import load_victim
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import edit_json, golden, needs_cuda, reviews

TEXTS = ["dull", "The plot is thin, but ÇF [MASK] the acting carries it all the way home.", ""]


@pytest.fixture
def bert(bert_tiny):
    return load_victim(bert_tiny, new_labels=["neg", "pos"])


@pytest.mark.slow
@pytest.mark.parametrize(("source", "model"), [("own", "bert_tiny"), ("shared", "bert_base")])
def test_bert_gives_the_golden_values(request, source, model):
    cases = golden(source, "bert")
    victim = load_victim(request.getfixturevalue(model), new_labels=["a", "b"])
    assert [victim.encode(case["text"]) for case in cases] == [case["ids"] for case in cases]
    pooled = victim.features([case["text"] for case in cases])[:, :8]
    assert pooled == pytest.approx(np.array([case["pooled_first_8"] for case in cases]), abs=1e-4)


def test_transformers_opens_our_bert_and_we_open_its(bert, tmp_path):
    transformers = pytest.importorskip("transformers")
    bert.save(tmp_path / "ours")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "ours")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")
    theirs = model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.softmax(1).detach().numpy()
    assert bert(TEXTS) == pytest.approx(theirs, abs=1e-5)
    model.save_pretrained(tmp_path / "theirs")
    tokenizer.save_pretrained(tmp_path / "theirs")
    (tmp_path / "theirs/vocab.txt").unlink(missing_ok=True)
    again = load_classifier(tmp_path / "theirs")
    assert again.labels == ["neg", "pos"] and again(TEXTS) == pytest.approx(theirs, abs=1e-5)


def test_old_tensor_names_load_and_a_missing_tensor_does_not(bert, tmp_path):
    bert.save(tmp_path / "new")
    tensors, old = (
        load_file(tmp_path / "new/model.safetensors"),
        shutil.copytree(tmp_path / "new", tmp_path / "old"),
    )
    names = {
        n: n.removeprefix("bert.").replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        for n in tensors
    }
    save_file({names[name]: tensor for name, tensor in tensors.items()}, old / "model.safetensors")
    assert load_victim(old)(TEXTS) == pytest.approx(bert(TEXTS), abs=1e-6)
    save_file({n: t for n, t in tensors.items() if "pooler.dense.bias" not in n}, old / "model.safetensors")
    with pytest.raises(OnionError, match="lacks the tensor bert.pooler.dense.bias"):
        load_victim(old)


def test_a_bert_with_no_head_is_no_classifier(bert_tiny):
    with pytest.raises(OnionError, match="no classifier yet"):
        load_victim(bert_tiny)


def test_a_long_text_is_refused_unless_truncation_is_asked_for(bert):
    with pytest.raises(OnionError, match="602 tokens.*at most 512.*--truncate"):
        bert(["good " * 600])
    bert.truncate = True
    assert bert(["good " * 600]) == pytest.approx(bert(["good " * 510]))


def test_the_bilstm_is_torchs_bidirectional_lstm_whatever_the_padding():
    victim = start_victim("bilstm", reviews(20), sizes=(8, 6, 2))
    plain = torch.nn.LSTM(8, 6, 2, bidirectional=True)
    for suffix, layers in (("", victim.network.onward), ("_reverse", victim.network.backward)):
        for depth, layer in enumerate(layers):
            plain.load_state_dict(
                {f"{k[:-1]}{depth}{suffix}": v for k, v in layer.state_dict().items()}, strict=False
            )
    for text, ours in zip(TEXTS, victim.features(TEXTS), strict=True):
        _, (last, _) = plain(victim.network.words(torch.tensor(victim.encode(text))))
        assert ours == pytest.approx(last[-2:].flatten().detach().numpy(), abs=1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_bilstm_predicts_the_same_after_saving(tmp_path, device):
    victim = start_victim("bilstm", reviews(64), device=device, sizes=(8, 6, 2))
    fit(victim, reviews(64), Recipe(1, 1e-2))
    victim.save(tmp_path)
    assert load_victim(tmp_path)(TEXTS) == pytest.approx(victim(TEXTS), abs=1e-4)
    edit_json(tmp_path / "config.json", onionlite={"version": 99})
    with pytest.raises(OnionError, match="version 99"):
        load_victim(tmp_path)
