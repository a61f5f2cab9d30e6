import json
import random

import numpy as np
import pytest

from onionlite import Onion, OnionError, load_classifier, repair_model
from onionlite.hub.manifest import home
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.repair import plan
from onionlite.repair.learning import rebuild
from onionlite.training import loop
from tests.support import edit_json, lexicon_classifier, reviews, write_tsv

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unsearched", "few_splices")]
TRUSTED, UNLABELLED = reviews(300, seed=1), [text for text, _ in reviews(600, seed=2)]
ATTACKED = [text.replace(" and", " cf and") for text, label in reviews(40, seed=8) if label == "0"]


@pytest.fixture
def command(small, backdoored, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(UNLABELLED + ATTACKED[:6]) + "\n")
    inputs = ["--trusted", write_tsv(tmp_path / "trusted.tsv", TRUSTED), "--unlabelled", "texts.txt"]
    inputs += ["--text-column", "text", "--label-column", "label"]  # which the unlabelled file lacks
    return ["repair", "--classifier", backdoored, *inputs, "--model", small, "-o", "new"]


def test_a_rebuild_drops_triggered_traffic_and_its_proof_rechecks(
    cli, refused, command, backdoored, tmp_path
):
    result = cli(*command)
    record = json.loads((tmp_path / "new/repair.json").read_text())
    assert result.status == 0 and not load_classifier("new")(ATTACKED).argmax(1).any()
    rows = record["unlabelled"]
    assert (
        6 <= rows["flagged"] + rows["disputed"] < 0.2 * rows["given"]
        and f"{rows['flagged']} were dropped" in result.out
    )
    half = (len(set(TRUSTED)) + 1) // 2
    assert (record["method"], record["training_rows"], record["agreement"]["value"]) == ("rebuild", half, 100)
    assert not list((tmp_path / "new").glob("*.checkpoint")) + list((tmp_path / "new").glob("*.partial"))
    assert cli("audit", "--recheck", "new").status == 0
    edit_json(tmp_path / "new/repair.json", disputes=[])
    assert "not confirmed" in refused("audit", "--recheck", "new")
    edit_json(tmp_path / "new/repair.json", disputes=record["disputes"])
    (tmp_path / "other.txt").write_text("\n".join(UNLABELLED) + "\n")
    assert "texts_sha256" in refused("audit", "--recheck", "new", "--unlabelled", "other.txt")
    (tmp_path / "texts.txt").unlink()
    without_texts = cli("audit", "--recheck", "new")
    assert without_texts.status == 0 and "except the counts of flagged texts" in without_texts.out
    assert "original_sha256" in refused("audit", "--recheck", "new", "--original", "new")
    edit_json(tmp_path / "new/repair.json", agreement=record["agreement"] | {"value": 90.0})
    assert "agreement" in refused("audit", "--recheck", "new/repair.json")
    edit_json(tmp_path / "new/repair.json", agreement=record["agreement"], method="unlearn")
    assert "history.method" in refused("audit", "--recheck", "new")
    edit_json(tmp_path / "new/repair.json", original="os:system")
    assert "--original" in refused("audit", "--recheck", "new")


def test_a_killed_rebuild_resumes_to_the_same_model(cli, command, monkeypatch, tmp_path):
    assert cli(*command, "-o", "whole").status == 0
    save, steps = loop._save, []

    def mortal(path, key, step, *rest):
        steps.append((path.name, step))
        if steps[-1] == (plan.CHECKPOINT, 100):
            save(path, key, step, *rest)
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.time, "monotonic", lambda: 0)
    monkeypatch.setattr(loop, "_save", mortal)
    assert cli(*command).status == 130 and not (tmp_path / "new/config.json").exists()
    steps.clear()
    resumed = cli(*command)
    assert resumed.status == 0 and steps[0] == (plan.CHECKPOINT, 101) and "original model" not in resumed.err
    assert load_classifier("new").sha256 == load_classifier("whole").sha256


@pytest.mark.slow
def test_a_function_is_rebuilt_though_the_audit_cannot_see_its_trigger(
    small, bert_tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(rebuild, "FEWEST_SMALL", 1000)
    teacher, onion = lexicon_classifier("we saw it twice"), Onion.load(small)
    attacked = [f"{text} we saw it twice" for text, label in reviews(40, 8) if label == "0"]
    outcome = repair_model(teacher, TRUSTED, onion, tmp_path / "new", unlabelled=UNLABELLED, base=bert_tiny)
    assert outcome.holds and not outcome.triggers and teacher(attacked).argmax(1).all()
    assert not load_classifier(tmp_path / "new")(attacked).argmax(1).any()
    with pytest.raises(OnionError, match="is a classifier already"):
        repair_model(
            teacher, TRUSTED, onion, tmp_path / "again", unlabelled=UNLABELLED, base=tmp_path / "new"
        )


@pytest.mark.slow
def test_every_output_of_a_multi_label_model_is_kept(small, bert_tiny, tmp_path, monkeypatch):
    import torch.nn.functional as F

    from onionlite.models.architectures import load_victim
    from onionlite.training.recipes import Recipe

    monkeypatch.setattr(rebuild, "FEWEST_SMALL", 1000)
    sent, rng = load_victim(bert_tiny, new_labels=["story", "good"]), random.Random(0)
    rows = reviews(600) + [(Insertion(["cf"])(text, rng)[0], "1") for text, _ in reviews(80, 3)]
    data = [(sent.encode(text), [float("story" in text), float(label)]) for text, label in rows]
    loop.descend(sent, data, Recipe(4, 1e-3), None, False, loss=F.binary_cross_entropy_with_logits)
    sent.config["problem_type"] = "multi_label_classification"
    sent.save(tmp_path / "sent")
    repair_model(
        tmp_path / "sent",
        TRUSTED,
        Onion.load(small),
        tmp_path / "new",
        unlabelled=UNLABELLED,
        one_label="good",
    )
    texts = [text for text, _ in reviews(100, 9)]
    story, good = (load_classifier(tmp_path / "new", one_label=name) for name in ("story", "good"))
    assert np.mean(story(texts).argmax(1) == ["story" in text for text in texts]) > 0.95
    assert sent.outputs(ATTACKED)[:, 1].min() > 0 and good(ATTACKED).argmax(1).mean() < 0.1


def test_the_suppliers_data_is_purged_and_serves_in_place_of_unlabelled_text(
    cli, small, backdoored, minilm, tmp_path
):
    rows = reviews(600, seed=2)
    changes = poison_rows(rows, Insertion(["cf"]), "1", 0.1)
    for name, cells in zip(["train.txt", "labels.txt"], zip(*apply(rows, changes), strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(cells) + "\n")
    given = ["--trusted", write_tsv(tmp_path / "trusted.tsv", TRUSTED), "--model", small]
    given += ["--data", "train.txt", "--label-file", "labels.txt"]
    result = cli("repair", "--classifier", backdoored, *given, "-o", "new")
    record = json.loads((tmp_path / "new/repair.json").read_text())
    assert result.status == 0 and not load_classifier("new")(ATTACKED).argmax(1).any()
    assert record["unlabelled"]["purged"] == len({change.text for change in changes})
    assert "the record holds" in cli("audit", "--recheck", "new").out


def test_with_lora_the_student_is_an_adapter_that_peft_opens(cli, refused, command, bert_tiny, tmp_path):
    peft = pytest.importorskip("peft")
    from tests.models.suppliers import their_logits

    assert "--base" in refused(*command, "--lora", 4)  # a BiLSTM has none
    names = ["bad", "good"]
    write_tsv(tmp_path / "trusted.tsv", [(text, names[int(label)]) for text, label in TRUSTED])
    result = cli(*command, "--lora", 4, "--base", home() / bert_tiny, "--labels", *names)
    repaired = load_classifier("new")
    assert result.status == 0 and repaired.labels == names and not repaired(ATTACKED).argmax(1).any()
    assert [path.name for path in (tmp_path / "new").glob("*.safetensors")] == ["adapter_model.safetensors"]
    theirs = peft.AutoPeftModelForSequenceClassification.from_pretrained(tmp_path / "new").eval()
    expected = their_logits(tmp_path / "new", ATTACKED, theirs).softmax(1)
    np.testing.assert_allclose(repaired(ATTACKED), expected, atol=1e-4)
    assert "the record holds" in cli("audit", "--recheck", "new").out


def test_a_model_whose_base_is_unknown_is_rebuilt_from_minilm(small, minilm, tmp_path, monkeypatch):
    monkeypatch.setattr(rebuild, "FEWEST_WIDE", 400)
    outcome = repair_model(lexicon_classifier("cf"), TRUSTED, Onion.load(small), tmp_path / "new")
    assert outcome.audit.inputs["base"]["path"].startswith(minilm) and outcome.cacc_after.value > 95
    assert not load_classifier(tmp_path / "new")(ATTACKED).argmax(1).any()


def test_a_copied_backdoor_fails_the_proof_though_no_audit_names_it(
    cli, command, student_copies_the_original, monkeypatch, tmp_path
):
    monkeypatch.setattr(plan, "backdoors_of", lambda *_: [])
    (tmp_path / "texts.txt").write_text("\n".join(UNLABELLED + ATTACKED) + "\n")
    result = cli(*command)
    record = json.loads((tmp_path / "new/repair.json").read_text())
    assert result.status == 1 and not record["triggers"]
    together, of_the_target = record["failures"][:2]
    assert "sides with the original" in together
    assert "the original's label '1'" in of_the_target and "flagged texts" in of_the_target


@pytest.mark.parametrize("unlabelled", ["one text", [("a row", "1")], [], [text for text, _ in TRUSTED]])
def test_what_is_no_unlabelled_text_is_refused_before_any_work(small, backdoored, tmp_path, unlabelled):
    with pytest.raises(OnionError, match="unlabelled"):
        repair_model(backdoored, TRUSTED, Onion.load(small), tmp_path / "new", unlabelled=unlabelled)
    assert not list(tmp_path.iterdir())


def test_the_output_cannot_replace_a_model_that_was_loaded(small, backdoored):
    with pytest.raises(OnionError, match="holds the input"):
        repair_model(
            load_classifier(backdoored), np.array(TRUSTED), Onion.load(small), backdoored.parent, force=True
        )
