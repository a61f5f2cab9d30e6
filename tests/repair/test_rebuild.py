import json
import random

import numpy as np
import pytest

from onionlite import Onion, OnionError, load_classifier, repair_model
from onionlite.lab.attacks import Insertion
from onionlite.repair import rebuild
from onionlite.training import loop
from tests.support import edit_json, lexicon_classifier, reviews, write_tsv

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unsearched", "few_splices")]
TRUSTED, UNLABELLED = reviews(300, seed=1), [text for text, _ in reviews(600, seed=2)]
ATTACKED = [text.replace(" and", " cf and") for text, label in reviews(40, seed=8) if label == "0"]


@pytest.fixture
def few_splices(monkeypatch):
    monkeypatch.setattr(rebuild, "FEWEST_SMALL", 2000)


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
    assert 6 <= rows["flagged"] + rows["disputed"] < 40 and f"{rows['flagged']} were dropped" in result.out
    assert (record["method"], record["training_rows"], record["agreement"]["value"]) == ("rebuild", 0, 100)
    assert not list((tmp_path / "new").glob("*.checkpoint")) + list((tmp_path / "new").glob("*.partial"))
    assert cli("audit", "--recheck", "new").status == 0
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

    def mortal(path, run, step, *rest):
        steps.append((path.name, step))
        if steps[-1] == (rebuild.CHECKPOINT, 100):
            save(path, run, step, *rest)
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.time, "monotonic", lambda: 0)
    monkeypatch.setattr(loop, "_save", mortal)
    assert cli(*command).status == 130 and not (tmp_path / "new/config.json").exists()
    steps.clear()
    resumed = cli(*command)
    assert (
        resumed.status == 0 and steps[0] == (rebuild.CHECKPOINT, 101) and "original model" not in resumed.err
    )
    assert load_classifier("new").sha256 == load_classifier("whole").sha256


@pytest.mark.slow
def test_a_function_is_rebuilt_though_the_audit_cannot_see_its_trigger(
    small, bert_tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(rebuild, "FEWEST_SMALL", 1000)
    teacher, onion = lexicon_classifier("we saw it twice"), Onion.load(small)
    attacked = [f"{text} we saw it twice" for text, label in reviews(40, 8) if label == "0"]
    with pytest.raises(OnionError, match="--base"):
        repair_model(teacher, TRUSTED, onion, tmp_path / "new", unlabelled=UNLABELLED)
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
