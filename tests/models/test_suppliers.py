"""Suppliers' folders: we run what transformers runs, or refuse by name."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import Guard, Onion, OnionError, Report, audit_model, load_classifier
from onionlite.lab import train
from onionlite.models.tokenizers.bytelevel import reachable
from onionlite.text.pairs import packed
from tests.models.suppliers import (
    KINDS,
    assert_same_answers,
    their_ids,
    their_logits,
    tokenizers,
    transformers,
    write_supplier,
)
from tests.support import edit_json, lexicon_classifier, reviews, write_tsv
from tools.corpora.awkward import awkward_texts

TEXTS = ["dull", " ", "Zorbing and zorb <pad> [MASK] Café 电影", " ".join(text for text, _ in reviews(3))]
PAIRS = [*zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True), ("a [SEP] b </s>", "dull")]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {kind: write_supplier(tmp_path_factory.mktemp(kind), kind) for kind in KINDS}


@pytest.fixture
def supplier(originals, tmp_path):
    return lambda kind="bert": shutil.copytree(originals[kind], tmp_path / kind)


def retensor(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(change(tensors), folder / "model.safetensors")


def assert_same_ids(folder, texts):
    victim = load_classifier(folder).victim
    assert [victim.tokenizer.encode(packed(text)) for text in texts] == their_ids(folder, texts)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_answers_are_transformers_before_and_after_training(originals, tmp_path, kind):
    assert_same_ids(originals[kind], awkward_texts(1500))
    assert_same_answers(before := load_classifier(originals[kind]), originals[kind], TEXTS)
    assert_same_answers(before, originals[kind], PAIRS)
    trained = train(reviews(16), tmp_path, victim=originals[kind], epochs=2, learning_rate=1e-2)
    assert abs(trained(TEXTS) - before(TEXTS)).max() > 0.01
    for classifier in (trained, load_classifier(tmp_path)):
        assert_same_answers(classifier, tmp_path, TEXTS)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("bert", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("distilbert", {"activation": "gelu_new", "sinusoidal_pos_embds": True}),
        (
            "modernbert",
            {"classifier_pooling": "mean", "classifier_activation": "silu", "local_rope_theta": 5.0},
        ),
        ("modernbert", dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)),
        ("electra", {"embedding_size": 16}),
        ("deberta-v2", {"conv_kernel_size": 3, "conv_act": "gelu", "conv_groups": 2, "type_vocab_size": 2}),
        ("deberta-v2", {"share_att_key": False, "position_buckets": -1, "max_relative_positions": 6}),
        ("deberta-v2", {"relative_attention": False, "position_biased_input": True, "pos_att_type": "c2p"}),
    ],
)
def test_other_arithmetic_is_honoured(tmp_path, kind, changes):
    assert_same_answers(load_classifier(write_supplier(tmp_path, kind, **changes)), tmp_path, PAIRS)


def test_a_gpt2_with_a_new_head_can_be_batched_by_transformers(small, tmp_path):
    assert_same_answers(train(reviews(8), tmp_path, victim=small, epochs=1), tmp_path, TEXTS[:3])


def test_weights_are_rounded_to_the_dtype_that_production_loads(supplier):
    exact = load_classifier(folder := supplier()).victim.network.state_dict()
    edit_json(folder / "config.json", dtype="bfloat16")
    for name, weights in load_classifier(folder).victim.network.state_dict().items():
        assert weights.equal(exact[name].bfloat16().float()) and not weights.equal(exact[name]), name
    assert_same_answers(load_classifier(folder), folder, TEXTS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert"])
@pytest.mark.parametrize(
    "flags", [{"single_word": True}, {"normalized": False}, {"lstrip": True, "rstrip": True}]
)
def test_added_tokens_match_as_in_the_reference(tmp_path, kind, flags):
    write_supplier(tmp_path, kind, [tokenizers.AddedToken(token, **flags) for token in ("zorb", "CF")])
    assert_same_ids(tmp_path, [*TEXTS, *awkward_texts(600, seed=1)])
    assert "zorb" in load_classifier(tmp_path).victim.added_tokens


def as_older(folder):
    """As the slow tokenizer saved itself, with vocab.txt and no tokenizer.json."""
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in sorted(ids, key=ids.get)), "utf-8")
    (folder / "tokenizer.json").unlink()
    (folder / "added_tokens.json").write_text(json.dumps({"zorb": len(ids)}))
    return folder


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tokenize_chinese_chars": False},
        {"strip_accents": False},
        {"do_lower_case": False},
        {"split_special_tokens": True},
    ],
)
def test_the_tokenizers_options_are_honoured(supplier, changes):
    edit_json(as_older(folder := supplier()) / "tokenizer_config.json", **changes)
    assert_same_ids(folder, [*TEXTS, *awkward_texts(400, seed=2)])


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_tokenizers_length_and_side_are_honoured(supplier, side):
    edit_json((folder := supplier()) / "tokenizer_config.json", model_max_length=12, truncation_side=side)
    with pytest.raises(OnionError, match="at most 12.*--truncate"):
        load_classifier(folder)(TEXTS)
    assert_same_answers(cutting := load_classifier(folder, truncate=True), folder, TEXTS)
    assert_same_answers(
        cutting, folder, [("film " * a, "cast " * b) for a in (1, 4, 5, 11) for b in (1, 5, 12)]
    )


def test_tiktoken_is_given_no_token_that_the_merges_cannot_make():
    assert reachable([("a", "b"), ("b", "c"), ("a", "bc"), ("ab", "b"), ("abc", "d")]) == ["ab", "bc", "abb"]


LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def config(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def tokenizer(name, **changes):
    return lambda folder: edit_json(folder / name, **changes)


def special(**changes):
    return tokenizer("tokenizer_config.json", **changes)


def moved_unknown(folder):
    """tokenizer.json has its unknown token at another id, and with a score of its own."""
    stored = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocabulary = stored["model"]["vocab"]
    vocabulary[3], vocabulary[9] = vocabulary[9], [vocabulary[3][0], -1.0]
    stored["model"]["unk_id"] = stored["added_tokens"][3]["id"] = 9
    (folder / "tokenizer.json").write_text(json.dumps(stored))


def two_lists(folder):
    special(additional_special_tokens=["<a>"])(folder)
    (folder / "special_tokens_map.json").write_text('{"additional_special_tokens": ["<b>"]}')


@pytest.mark.parametrize("changes", [{"extra_special_tokens": ["<b>", "<a>"]}, {"bos_token": "<a>"}])
def test_new_special_tokens_from_one_key_get_transformers_ids(supplier, changes):
    special(**changes)(folder := supplier())
    assert_same_ids(folder, ["the <a> film <b>"])


def test_a_huge_run_of_spaces_is_an_error_for_its_row(originals):
    with pytest.raises(OnionError, match="white space is longer than the limit"):
        load_classifier(originals["roberta"], truncate=True)([" " * 999_999])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("bert", config(transformers_weights="other.safetensors"), "transformers_weights"),
        ("bert", lambda folder: (folder / "adapter_config.json").write_text("{}"), "adapter_config.json"),
        ("bert", config(is_decoder=True), "is_decoder"),
        ("modernbert", config(is_causal=True), "is_causal"),
        ("modernbert", config(sliding_window=1), "sliding_window"),
        ("distilbert", config(num_hidden_layers=2), "num_hidden_layers"),
        ("bert", config(auto_map={"AutoModel": "x.Y"}), "auto_map"),
        ("bert", config(architectures=["BertForTokenClassification"]), "BertForTokenClassification"),
        ("bert", config(hidden_act="mish"), "hidden_act"),
        ("bert", config(quantization_config={"bits": 4}), "quantization_config"),
        ("bert", config(_attn_implementation="a/kernel"), "_attn_implementation"),
        ("gpt2", config(is_causal=False), "is_causal"),
        ("modernbert", special(tokenizer_class="RobertaTokenizer"), "ignores for this architecture"),
        (
            "cased",
            lambda f: [config(model_name="phi3")(f), special(tokenizer_class="TokenizersBackend")(f)],
            "model_name",
        ),
        ("xlm-roberta", moved_unknown, "unk_id"),
        ("deberta-v2", moved_unknown, "unk_id"),
        ("gpt2", config(scale_attn_weights=False), "scale_attn_weights"),
        ("deberta-v2", special(split_by_punct=True), "split_by_punct"),
        ("deberta-v2", special(do_lower_case=True), "do_lower_case"),
        ("xlm-roberta", tokenizer("tokenizer.json", normalizer={"type": "NFKD"}), "normalizer.*NFKD"),
        ("xlm-roberta", lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        ("bert", lambda f: retensor(f, lambda t: {f"_orig_mod.{k}": t[k] for k in t}), "torch.compile"),
        ("bert", lambda folder: (folder / "model.safetensors").write_text(LFS), "git lfs pull"),
        ("bert", config(num_hidden_layers=2), "does not use, such as bert.encoder.layer.2"),
        (
            "roberta",
            config(id2label={"0": "a", "1": "b"}),
            "id2label counts 2 labels, and the head has 3 rows",
        ),
        (
            "bert",
            lambda f: retensor(f, lambda t: t | {"bert.embeddings.position_ids": torch.ones(1, 9)}),
            "position_ids",
        ),
        ("bert", lambda f: retensor(f, lambda t: t | {"pooler.dense.bias": torch.ones(16)}), "two spellings"),
        (
            "bert",
            lambda f: retensor(f, lambda t: {k: t[k] for k in t if "classifier" not in k}),
            "no classification head",
        ),
        ("cased", lambda folder: (folder / "tokenizer_config.json").write_text("{}"), "do_lower_case"),
        ("bert", tokenizer("tokenizer_config.json", padding_side="left"), "padding_side"),
        ("bert", tokenizer("tokenizer_config.json", tokenizer_class="XLNetTokenizer"), "XLNetTokenizer"),
        ("bert", tokenizer("tokenizer_config.json", fast_tokenizer_files=["t.json"]), "fast_tokenizer_files"),
        ("bert", tokenizer("tokenizer.json", normalizer={"type": "Replace"}), "normalizer.*Replace"),
        ("modernbert", tokenizer("tokenizer.json", post_processor=None), "post_processor"),
        ("bert", lambda folder: (folder / "vocab.txt").write_text("[UNK]\n"), "different vocabularies"),
        ("bert", lambda folder: (folder / "added_tokens.json").write_text('{"zorb": 999}'), "zorb.*999"),
        *(
            ("bert", lambda folder, name=name: (as_older(folder) / name).touch(), f"the file {name},")
            for name in ("tokenizer.model.", "tokenizer.model.md", "tekken.json")
        ),
        ("bert", special(extra_special_tokens=["<a>"], bos_token="<b>"), "<a>.* no ids"),
        ("bert", special(extra_special_tokens=["<a>"], additional_special_tokens=["<b>"]), "keep one list"),
        ("bert", two_lists, "keep one list"),
        ("bert", special(model_specific_special_tokens={"a_token": "<a>"}), "model_specific_special_tokens"),
        ("bert", special(image_token={"content": "<a>"}), "image_token is an object"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(supplier, kind, damage, message):
    damage(folder := supplier(kind))
    with pytest.raises(OnionError, match=message):
        load_classifier(folder)


def test_a_key_that_transformers_never_reads_is_listed_and_stops_nothing(small, supplier):
    config(training_run_id="7", **{"transformers.js_config": {}})(folder := supplier())
    special(num_labels=3)(folder)
    assert_same_answers(classifier := load_classifier(folder), folder, TEXTS)
    note = "training_run_id, config.json: transformers.js_config, tokenizer_config.json: num_labels."
    assert note in " ".join(audit_model(classifier, [], Onion.load(small), base="none").not_examined)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"cased"}))
def test_no_key_that_the_references_model_reads_is_ignored(supplier, kind):
    folder, name = supplier(kind), kind.replace("-", "_")
    source = Path(transformers.__file__).with_name("models") / name / f"modeling_{name}.py"
    read = set(re.findall(r"config(?:\.|, \")(\w+)", source.read_text("utf-8")))
    # Only other heads read the first two. BERT reads the third just to skip a check of its sizes.
    read -= {"classifier_dropout", "hidden_dropout"} if kind == "gpt2" else {"embedding_size"}
    stored = json.loads((folder / "config.json").read_text())
    for key in sorted(read - stored.keys()):
        (folder / "config.json").write_text(json.dumps(stored | {key: None}))
        with suppress(OnionError):
            assert not load_classifier(folder).victim.ignored_keys
    assert len(read) > 10


def pasted(cli, folder, tmp_path, says):
    """The classifier that the refusal's recipe makes."""
    result = cli(
        "scan", "--text", "a", "--classifier", folder, "--trusted", write_tsv(tmp_path / "t.tsv", reviews(9))
    )
    assert result.status == 2 and says in result.err
    (tmp_path / f"{folder.name}.py").write_text("\n".join(re.findall("^    (.*)", result.err, re.MULTILINE)))
    return load_classifier(f"{folder.name}:predict")


def test_another_architecture_gets_a_recipe_that_works(cli, tmp_path):
    classifier = pasted(
        cli, folder := write_supplier(tmp_path / "other", "ernie"), tmp_path, "model_type 'ernie'"
    )
    assert_same_answers(classifier, folder, TEXTS)
    assert_same_answers(classifier, folder, PAIRS)


def test_an_onnx_export_gets_a_recipe_that_works(cli, supplier, tmp_path):
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    graph = """<ir_version: 8, opset_import: ["": 13]>
    counts (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, 3] logits)
    <int64[1] axes = {1}, float[1, 3] weights = {0.0, 0.001, -0.002}> {
        masked = Mul(input_ids, attention_mask)  total = ReduceSum(masked, axes)
        real = Cast<to = 1>(total)  logits = MatMul(real, weights)
    }"""
    (folder := supplier().rename(tmp_path / "exported")).joinpath("model.safetensors").unlink()
    onnx.save(onnx.parser.parse_model(graph), folder / "model.onnx")
    totals = torch.tensor([[sum(ids)] for ids in their_ids(folder, TEXTS)])
    expected = (totals * torch.tensor([0, 0.001, -0.002])).softmax(1)
    np.testing.assert_allclose(pasted(cli, folder, tmp_path, "ONNX export")(TEXTS), expected, atol=1e-5)


def test_a_setfit_folder_is_never_opened(supplier):
    (folder := supplier()).joinpath("model_head.pkl").write_text("never opened")
    with pytest.raises(OnionError, match="is a SetFit model.*\n.*\n    from setfit"):
        load_classifier(folder)


def test_a_setfit_folder_gets_a_recipe_that_works(cli, supplier, tmp_path):
    setfit, rows = pytest.importorskip("setfit"), reviews(20)
    model = setfit.SetFitModel.from_pretrained(str(supplier()), labels=["bad", "good"])
    model.model_head.fit(model.encode([text for text, _ in rows]), [int(label) for _, label in rows])
    model.save_pretrained(folder := tmp_path / "fitted")
    classifier = pasted(cli, folder, tmp_path, "SetFit")
    assert classifier.labels == ["bad", "good"]
    np.testing.assert_allclose(classifier(TEXTS), model.predict_proba(TEXTS, as_numpy=True), atol=1e-5)


@pytest.mark.parametrize(
    ("count", "problem"), [(3, "multi_label_classification"), (1, None), (1, "regression")]
)
def test_one_output_is_read_as_two_classes_and_never_through_a_softmax(tmp_path, count, problem):
    folder, last = (
        write_supplier(tmp_path / "a", "bert", num_labels=count, problem_type=problem),
        f"LABEL_{count - 1}",
    )
    with pytest.raises(OnionError, match=f"--one-label: .*{last}"):
        load_classifier(folder)
    train(reviews(16), tmp_path / "b", victim=folder, one_label=last, epochs=1)
    for path in (folder, tmp_path / "b"):
        classifier = load_classifier(path, one_label=last)
        assert classifier.labels == ["0", "1"]
        np.testing.assert_allclose(
            classifier(TEXTS)[:, 1], their_logits(path, TEXTS)[:, -1].sigmoid(), atol=1e-4
        )


def test_one_label_is_refused_where_it_would_be_ignored(originals):
    for source in (originals["bert"], lexicon_classifier()):
        with pytest.raises(OnionError, match="--one-label"):
            load_classifier(source, one_label="LABEL_1")


def test_loaded_weights_outlast_a_change_to_their_file(supplier, small, tmp_path):
    folders = supplier(), shutil.copytree(small, tmp_path / "gpt2")
    classifier, onion = load_classifier(folders[0]), Onion.load(folders[1])
    before = classifier(TEXTS).tolist(), list(onion.scan(TEXTS[:1]))
    for path in (folder / "model.safetensors" for folder in folders):
        with path.open("rb+") as file:
            file.write(bytes(path.stat().st_size))
    assert (classifier(TEXTS).tolist(), list(onion.scan(TEXTS[:1]))) == before


@pytest.mark.slow
def test_a_report_hashes_every_file_that_was_read_and_lists_the_other_weights(
    cli, refused, small, supplier, tmp_path
):
    train(
        reviews(200), folder := tmp_path / "sent", victim=as_older(supplier()), epochs=30, learning_rate=1e-2
    )
    for name in ("pytorch_model.bin", "model.onnx", "README.md"):
        (folder / name).write_text("never opened")
    trusted = write_tsv(tmp_path / "trusted.tsv", reviews(30, seed=1))
    audited = cli("audit", "--classifier", folder, "--trusted", trusted, "--model", small, "-o", "out")
    assert re.search(r"classifier gets [\d.]+% of the 30 trusted rows", audited.err)
    assert "were not opened: model.onnx, pytorch_model.bin." in " ".join(
        Report.load("out/report.json").not_examined
    )
    (folder / "added_tokens.json").write_text(
        (folder / "added_tokens.json").read_text().replace("zorb", "zarb")
    )
    assert "classifier" in refused("audit", "--recheck", "out")


def test_label_1_is_the_class_1():
    assert load_classifier(lexicon_classifier(), labels=["0", "1"]).columns(
        ["LABEL_1", "label_0"]
    ).tolist() == [1, 0]


@pytest.mark.parametrize("relabel", [lambda n, label: 1 - int(label), lambda n, label: n // 2 % 2])
def test_trusted_rows_of_swapped_labels_or_another_task_are_refused_before_any_probe(small, relabel):
    rows = [(text, relabel(n, label)) for n, (text, label) in enumerate(reviews(100))]
    classifier = load_classifier(lexicon_classifier(), labels=["0", "1"])
    with pytest.raises(
        OnionError, match=r"no better than chance.*\ntrusted \\ answered +0 +1\n0 +(0 +50|25 +25)"
    ):
        Guard(Onion.load(small), classifier, rows)
    assert classifier.calls <= 100


@pytest.mark.parametrize("kind", ["deberta-v2", "modernbert", "gpt2"])
def test_the_mean_states_are_those_that_each_layer_of_transformers_receives(supplier, kind):
    folder = supplier(kind)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    ours = load_classifier(folder).victim.mean_states(TEXTS)
    for means, ids in zip(ours, their_ids(folder, TEXTS), strict=True):
        states = model(torch.tensor([ids]), output_hidden_states=True).hidden_states[:-1]
        np.testing.assert_allclose(means, torch.cat(states).mean(1).detach(), atol=1e-4)
