"""What is no classifier, or only part of one, is refused for its true reason and with advice that works."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import OnionError, load_classifier
from tests.models.suppliers import transformers, write_supplier
from tests.support import edit_json, reviews, write_tsv

peft = pytest.importorskip("peft")


def write_adapter(base, folder, **options):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, **options))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for parameter in (parameter for parameter in model.parameters() if parameter.requires_grad):
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def drop_head(path):
    save_file({name: tensor for name, tensor in load_file(path).items() if "classifier" not in name}, path)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}, "a generative model"),
        ({"architectures": ["BertForTokenClassification"]}, "a token classifier"),
        ({"architectures": ["BertModel"]}, "an encoder or an embedding model"),
    ],
)
def test_a_folder_of_another_task_is_named_for_what_it_is(tmp_path, config, kind):
    folder = write_supplier(tmp_path / "m", "bert")
    drop_head(folder / "model.safetensors")
    edit_json(folder / "config.json", **config)
    with pytest.raises(OnionError, match=f"is {kind} .*no sequence classifier") as refusal:
        load_classifier(folder)
    assert "pipeline" not in str(refusal.value)


def test_a_checkpoint_with_no_tokenizer_opens_once_the_named_files_are_copied(tmp_path):
    folder = write_supplier(tmp_path / "m", "bert")
    expected = load_classifier(folder)(["a film"])
    files = [path for path in folder.iterdir() if path.name not in ("config.json", "model.safetensors")]
    moved = [path.rename(tmp_path / path.name) for path in files]
    with pytest.raises(OnionError, match="has no tokenizer.*copy") as refusal:
        load_classifier(folder)
    for path in moved:
        if f" {path.name}" in str(refusal.value):
            path.rename(folder / path.name)
    np.testing.assert_array_equal(load_classifier(folder)(["a film"]), expected)


def test_an_adapter_without_its_head_is_told_from_an_encoder(tmp_path):
    base = write_supplier(tmp_path / "base", "bert")
    adapter = write_adapter(base, tmp_path / "adapter")
    drop_head(base / "model.safetensors")
    drop_head(adapter / "adapter_model.safetensors")
    with pytest.raises(OnionError, match="saved without its classification head.*modules_to_save"):
        load_classifier(adapter)


def test_dora_on_embeddings_is_refused_as_that(tmp_path):
    base = write_supplier(tmp_path / "base", "bert")
    adapter = write_adapter(base, tmp_path / "adapter", use_dora=True, target_modules=["word_embeddings"])
    with pytest.raises(OnionError, match="use_dora and lora_bias on no embedding"):
        load_classifier(adapter)


@pytest.mark.slow
def test_an_unfamiliar_base_is_offered_for_confirmation_and_each_hash_is_labelled(cli, small, tmp_path):
    base = write_supplier(tmp_path / "base", "bert")
    given = ["audit", "--classifier", write_adapter(base, tmp_path / "adapter"), "--model", small]
    unconfirmed = cli(*given).out
    assert f"confirm it with --base {base}" in unconfirmed and "not found" not in unconfirmed
    confirmed = cli(*given, "--base", base).out
    hashed = [line for line in confirmed.splitlines() if "SHA-256" in line]
    assert "changed most" in confirmed and len(hashed) == 4
    assert all(line.endswith(")") and " (of " in line for line in hashed)


@pytest.mark.slow
def test_the_command_that_converts_a_pickle_gives_a_folder_that_opens(cli, tmp_path):
    folder = write_supplier(tmp_path / "a model", "bert")
    expected = load_classifier(folder)(["a film"])
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    result = cli("audit", "--classifier", folder, "--trusted", write_tsv(tmp_path / "t.tsv", reviews(9)))
    assert result.status == 2 and "sandbox" in result.err
    subprocess.run([sys.executable, *shlex.split(result.err.splitlines()[-1])[1:]], check=True)
    np.testing.assert_allclose(load_classifier("converted")(["a film"]), expected, atol=1e-6)
