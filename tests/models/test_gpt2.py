import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import Onion, OnionError
from onionlite.models.folder import ModelFolder
from tests.support import edit_json, golden


def scores(folder):
    return [
        word.score for word in next(Onion.load(folder, precision="fp32").scan(["the cat in the hat"])).words
    ]


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small, tmp_path / "copy")


def resave(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    save_file(change(tensors), folder / "model.safetensors")


@pytest.mark.parametrize("source", ["own", "shared"])
def test_paper_gives_the_golden_values(paper, source):
    cases = golden(source, "gpt2")
    for case, scan in zip(cases, paper.scan(case["text"] for case in cases), strict=True):
        assert list(paper.tokenizer.encode(" ".join(case["text"].split()))) == case["paper"]["ids"]
        without = [None if word.score is None else scan.perplexity - word.score for word in scan.words]
        wanted = [case["paper"]["perplexity"], *case["paper"]["without_word"]]
        assert [scan.perplexity, *without] == [value and pytest.approx(value, rel=1e-4) for value in wanted]
        assert [word.removed for word in scan.words] == [(word.score or 0) > 0 for word in scan.words]


def test_prefixed_keys_mask_buffers_and_a_stored_output_layer_load_alike(small, copy):
    extra = {"transformer.h.0.attn.bias": torch.ones(1, 1, 4, 4)}
    resave(
        copy,
        lambda t: (
            {f"transformer.{k}": v for k, v in t.items()}
            | extra
            | {"lm_head.weight": t["wte.weight"].clone()}
        ),
    )
    assert scores(copy) == scores(small)


def test_shards_of_fp16_load(small, copy):
    tensors = {name: tensor.half() for name, tensor in load_file(small / "model.safetensors").items()}
    places = {name: f"part-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for shard in set(places.values()):
        save_file({name: tensors[name] for name in places if places[name] == shard}, copy / shard)
    (copy / "model.safetensors").unlink()
    (copy / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert scores(copy) == pytest.approx(scores(small), abs=0.02)


def test_a_folder_that_transformers_saved_loads(small, tmp_path):
    transformers = pytest.importorskip("transformers")
    transformers.GPT2LMHeadModel.from_pretrained(small).save_pretrained(tmp_path)
    transformers.GPT2Tokenizer.from_pretrained(small).save_pretrained(tmp_path)
    for name in ("vocab.json", "merges.txt"):
        (tmp_path / name).unlink(missing_ok=True)
    assert scores(tmp_path) == scores(small)


def test_the_tokenizer_needs_no_cache(small, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    tokenizer = Onion.load(small).tokenizer
    assert len(tokenizer.encode(" the")) == 1 and tokenizer.start not in tokenizer.encode("<|endoftext|>")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: resave(f, lambda t: {k: v for k, v in t.items() if k != "h.1.ln_2.bias"}),
            "h.1.ln_2.bias' is missing",
        ),
        (lambda f: resave(f, lambda t: t | {"ln_f.bias": t["ln_f.bias"] * torch.nan}), "not finite"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickled.*convert"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda f: edit_json(f / "config.json", model_type="llama"), "'llama'.*standard gpt2"),
        (lambda f: edit_json(f / "config.json", activation_function="relu"), "'relu'"),
        (lambda f: edit_json(f / "config.json", n_embd=64), "shape"),
        (lambda f: (f / "merges.txt").unlink(), "merges.txt"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_reason(copy, damage, message):
    damage(copy)
    with pytest.raises(OnionError, match=message):
        Onion.load(copy)


def test_pinned_weights_are_those_that_safetensors_reads(bert_tiny):
    folder = ModelFolder(bert_tiny)
    ours, theirs = folder.tensors(), load_file(folder.path / "model.safetensors")
    assert ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in theirs)
