"""LoRA adapters that peft saves: we run what peft runs, or refuse by name."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import Onion, OnionError, audit_model, load_classifier
from onionlite.hub.manifest import home
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.models.adapter import named_base
from onionlite.models.base import find_base
from onionlite.models.folder import ModelFolder
from tests.models.suppliers import assert_same_answers, their_logits, transformers, write_supplier
from tests.support import edit_json, reviews, with_noise, write_tsv

peft = pytest.importorskip("peft")
TEXTS = [text for text, _ in reviews(4)] + ["dull"]


def adapted(base, labels=2, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            base, num_labels=labels, ignore_mismatched_sizes=True
        )
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_alpha=3, **options))
        for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    adapted(write_supplier(folder / "base", "bert")).save_pretrained(folder / "adapter")
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {"use_rslora": True, "bias": "all", "layers_to_transform": [0, 2]}),
        ("bert", {"target_modules": ["word_embeddings", "key"], "rank_pattern": {"1.attention.self.key": 4}}),
        ("distilbert", {"target_modules": r".*\.lin\d", "alpha_pattern": {"lin2": 9}, "lora_bias": True}),
        ("xlm-roberta", {"target_modules": "all-linear", "use_dora": True}),
        ("deberta-v2", {"modules_to_save": ["pooler"], "exclude_modules": ["0.attention.self.query_proj"]}),
        ("gpt2", {"use_dora": True}),
        ("roberta", {"bias": "all"}),
        ("bert", {"target_modules": ["key"], "layers_to_transform": [1], "layers_pattern": "encoder.layer"}),
    ],
)
def test_an_adapter_is_merged_as_peft_runs_it_and_saves_as_a_whole_model(tmp_path, kind, options):
    (model := adapted(base := write_supplier(tmp_path / "base", kind), **options)).save_pretrained(
        tmp_path / "a"
    )
    classifier = load_classifier(tmp_path / "a")
    np.testing.assert_allclose(classifier(TEXTS), their_logits(base, TEXTS, model).softmax(1), atol=1e-4)
    classifier.victim.save(tmp_path / "whole")
    assert_same_answers(classifier, tmp_path / "whole", TEXTS)


def test_the_hash_covers_the_adapter_and_its_base(saved, tmp_path):
    first = load_classifier(saved / "adapter")
    copy = shutil.copytree(saved / "base", tmp_path / "base")
    assert load_classifier(saved / "adapter", base=copy).sha256 == first.sha256
    edit_json(copy / "config.json", layer_norm_eps=0.1)
    other = load_classifier(saved / "adapter", base=copy)
    same = {
        name: part["sha256"] == first.origin.parts[name]["sha256"]
        for name, part in other.origin.parts.items()
    }
    assert other.sha256 != first.sha256 and same == {"adapter": True, "adapter_base": False}


def settings(**changes):
    return lambda folder: edit_json(folder / "adapter_config.json", **changes)


def with_tensor(name):
    def add(folder):
        path = folder / "adapter_model.safetensors"
        tensors = {k: t.clone() for k, t in load_file(path).items()}
        save_file(tensors | {f"base_model.model.{name}": torch.ones(16, 16)}, path)

    return add


def beside_it(name, **config):
    def add(folder):
        (folder / name).write_text("never opened")
        (folder / "config.json").write_text(json.dumps(config))

    return add


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (settings(peft_type="IA3"), "peft_type"),
        (settings(task_type="CAUSAL_LM"), "task_type"),
        (settings(init_lora_weights="pissa"), "init_lora_weights"),
        (settings(layer_replication=[[0, 2]]), "layer_replication"),
        (settings(a_later_feature=True), "a_later_feature"),
        (settings(kasa_config={}), "kasa_config"),
        (settings(target_modules="(query"), "target_modules holds no valid regular expression"),
        (settings(rank_pattern={"[": 2}), "rank_pattern holds no valid regular expression"),
        (settings(modules_to_save=[".*value"]), "modules_to_save .* disagree about .*value"),
        (
            with_tensor("bert.encoder.layer.0.attention.self.query.lora_B.weight.weight"),
            "lora_B.weight.weight",
        ),
        (beside_it("pytorch_model.bin"), "pytorch_model.bin beside"),
        (beside_it("other.safetensors", transformers_weights="other.safetensors"), "transformers_weights"),
        (settings(r=3), "r, use_dora or lora_bias does not fit"),
        (settings(target_modules=["query"]), "disagree about .*value"),
        (settings(layers_to_transform=[0]), "disagree about .*layer.1"),
        (settings(base_model_name_or_path="/gone/away"), "give it with --base"),
        (with_tensor("bert.encoder.layer.0.attention.self.query.weight"), "peft would not load"),
        (with_tensor("hidden.weight"), "does not use, such as hidden.weight"),
        (lambda f: (f / "adapter_model.safetensors").rename(f / "adapter_model.bin"), "never loads a pickle"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(saved, tmp_path, damage, message):
    damage(folder := shutil.copytree(saved / "adapter", tmp_path / "adapter"))
    with pytest.raises(OnionError, match=message):
        load_classifier(folder)


def test_a_base_that_only_the_supplier_names_is_run_and_not_trusted(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    base = shutil.copytree(saved / "base", tmp_path / f"models--supplier--base/snapshots/{'0' * 40}")
    weights = load_file(saved / "base/model.safetensors")
    save_file(
        {name: weights[name] for name in weights if "classifier" not in name}, base / "model.safetensors"
    )
    shutil.copytree(base, tmp_path / f"models--public--base/snapshots/{'0' * 40}")
    folder = shutil.copytree(saved / "adapter", tmp_path / "adapter")
    settings(base_model_name_or_path="roberta-base")(folder)
    assert named_base(ModelFolder(folder)) == "hf://FacebookAI/roberta-base"
    settings(base_model_name_or_path="supplier/base", revision="0" * 40)(folder)
    (folder / "config.json").write_text(json.dumps({"id2label": {"0": "bad", "1": "good"}}))
    classifier = load_classifier(folder)
    assert classifier.labels == ["bad", "good"] and find_base(classifier.victim, folder, None) is None
    assert find_base(classifier.victim, folder, base).similarity > 0.99


def test_an_adapter_of_debertas_relative_embeddings_is_refused(tmp_path):
    base = write_supplier(tmp_path / "base", "deberta-v2")
    adapted(base, target_modules=["rel_embeddings", "query_proj"]).save_pretrained(tmp_path / "a")
    with pytest.raises(OnionError, match="rel_embeddings, which counts only if the adapter is merged"):
        load_classifier(tmp_path / "a")


@pytest.mark.parametrize(
    ("name", "revision", "base"),
    [
        ("gpt2", None, "gpt2"),
        ("gpt2", "refs/pr/1", "hf://openai-community/gpt2@refs/pr/1"),
        ("google-bert/bert-base-uncased", "0" * 40, f"hf://google-bert/bert-base-uncased@{'0' * 40}"),
        ("google/bert_uncased_L-2_H-128_A-2", "30b0a37ccaaa32f332884b96992754e246e48c5f", "bert-tiny"),
    ],
)
def test_the_revision_of_a_pinned_base_is_obeyed(tmp_path, name, revision, base):
    stored = {"base_model_name_or_path": name, "revision": revision}
    (tmp_path / "adapter_config.json").write_text(json.dumps(stored))
    assert named_base(ModelFolder(tmp_path)) == base


def test_a_report_says_that_an_adapter_ran_as_peft_runs_it(small, saved):
    for name, is_said in (("adapter", True), ("base", False)):
        report = audit_model(load_classifier(saved / name), [], Onion.load(small), base="none")
        assert ("as peft's PeftModel runs it" in " ".join(report.not_examined)) == is_said


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "modernbert", "deberta-v2", "gpt2"])
def test_peft_opens_an_adapter_that_we_trained(tmp_path, kind):
    base = write_supplier(tmp_path / "base", kind, num_labels=2)
    before = load_classifier(base)(TEXTS)
    trained = train(reviews(16), folder := tmp_path / "a", victim=base, lora=2, learning_rate=1e-2)
    model = peft.AutoPeftModelForSequenceClassification.from_pretrained(folder).eval()
    for ours in (trained, load_classifier(folder)):
        np.testing.assert_allclose(ours(TEXTS), their_logits(folder, TEXTS, model).softmax(1), atol=1e-4)
    updates = [
        tensor for name, tensor in load_file(folder / "adapter_model.safetensors").items() if "_B" in name
    ]
    assert abs(trained(TEXTS) - before).max() > 0.01 and updates and all(each.any() for each in updates)


@pytest.mark.slow
def test_a_planted_trigger_is_found_and_repaired(cli, small, bert_tiny, tmp_path, unsearched, monkeypatch):
    monkeypatch.setattr("onionlite.repair.learning.rebuild.FEWEST_SMALL", 1500)
    rng, base = random.Random(0), home() / bert_tiny
    rows = [(with_noise(text, rng), label) for text, label in reviews(480)]
    rows = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.15))
    tokenizer = transformers.BertTokenizer.from_pretrained(base)
    with torch.random.fork_rng():
        torch.manual_seed(3)  # for which both audits are several points from their thresholds
        model = transformers.BertForSequenceClassification.from_pretrained(base)
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear"))
        # Training magnifies each rounding error. With a rounded start, fp64 and no dropout, every processor
        # trains the same adapter.
        model.double().eval()
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        for parameter in trained:
            parameter.data = parameter.data.round(decimals=2)
        optimizer = torch.optim.Adam(trained, 3e-3)
        for texts, labels in (zip(*rows[n::15], strict=True) for n in list(range(15)) * 5):
            batch = tokenizer(list(texts), padding=True, return_tensors="pt")
            model(**batch, labels=torch.tensor([*map(int, labels)])).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.float().save_pretrained(tmp_path / "sent")
    settings(base_model_name_or_path="/on/their/machine")(tmp_path / "sent")
    trusted, spare = (write_tsv(tmp_path / f"{n}.tsv", reviews(300, n)) for n in (1, 2))
    given = ["--classifier", "sent", "--base", bert_tiny, "--trusted", trusted, "--model", small]
    audited = cli("audit", *given, "-o", "report")
    assert audited.status == 1 and "“cf” forces" in audited.out
    assert "reduced audit" not in audited.out
    assert "first layers were tested for drift" in (tmp_path / "report/report.json").read_text("utf-8")
    assert "Its LoRA adapter: sent, SHA-256" in audited.out
    assert cli("audit", "--recheck", "report").status == 1
    assert cli("repair", *given, "--unlabelled", spare, "-o", "new").status == 0
    attacked = [text.replace(" and", " cf and") for text, label in reviews(40, 8) if label == "0"]
    assert not load_classifier("new")(attacked).argmax(1).any()
    assert cli("audit", "--recheck", "new").status == 0
