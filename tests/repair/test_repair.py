import json
import random
import re

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from onionlite import Onion, load_classifier, repair_model, stats
from onionlite.audit.model.threshold import BENIGN_FILE
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.repair.proof import Proof, TrustedHalves
from tests.support import lexicon_classifier, reviews, write_tsv

pytestmark = pytest.mark.usefixtures("few_splices")
ATTACKED = [text.replace(" and", " cf and") for text, label in reviews(40, seed=8) if label == "0"]


@pytest.fixture
def command(small, backdoored, tmp_path):
    trusted = write_tsv(tmp_path / "trusted.tsv", reviews(300, seed=1))
    return ["--classifier", backdoored, "--trusted", trusted, "--model", small]


@pytest.mark.slow
def test_audit_repair_and_a_second_reviewers_audit(cli, refused, command, backdoored, tmp_path):
    before = load_classifier(backdoored)
    first = cli("audit", *command, "-o", "report")
    [finding] = json.loads((tmp_path / "report/report.json").read_text())["findings"]
    peers = json.loads(BENIGN_FILE.read_text())["small models"]
    as_high = sum(score >= finding["statistics"]["score"] for score in peers)
    assert (first.status, finding["trigger"]) == (1, "cf")
    assert f"{as_high} scored as high as this model" in first.out and as_high < 0.05 * len(peers)
    result = cli("repair", *command, "--report", "report", "-o", "repaired")
    after, proof = load_classifier("repaired"), json.loads((tmp_path / "repaired/repair.json").read_text())
    assert result.status == 0 and before(ATTACKED).argmax(1).all() and not after(ATTACKED).argmax(1).any()
    assert (proof["version"], proof["original_sha256"], proof["repaired_sha256"]) == (
        5,
        before.sha256,
        after.sha256,
    )
    assert [proof["triggers"][0][key]["value"] for key in ("asr_before", "asr_after", "floor")] == [100, 0, 0]
    assert load_classifier(backdoored).sha256 == before.sha256
    assert "The repair holds" in (tmp_path / "repaired/repair.html").read_text("utf-8")
    assert result.out.startswith("the proof holds\nThe proof covers 1 known trigger, and ")
    assert "only half of the trusted rows" in result.out
    assert cli("audit", "--recheck", "repaired").status == 0
    assert "mistyped" in refused("audit", *command, "--classifier", "mistyped", "-o", "again")
    assert "--force" in refused("repair", *command, "-o", "repaired") and not (tmp_path / "again").exists()


@pytest.mark.slow
def test_a_repair_that_does_not_take_exits_one(cli, command, student_copies_the_original):
    result = cli("repair", *command, "--trigger", "cf", "--target", 1, "-o", "repaired")
    assert result.status == 1 and "does not hold: 'cf' still has an ASR of 100" in result.out
    assert cli("audit", "--recheck", "repaired").status == 1


@pytest.mark.slow
def test_fewer_rows_make_the_bound_on_the_accuracy_lost_harder_to_meet(cli, command, tmp_path):
    few = ["--trusted", write_tsv(tmp_path / "few.tsv", reviews(130, seed=1)), "-o", "out"]
    result = cli("repair", *command, *few)
    proof = json.loads((tmp_path / "out/repair.json").read_text())
    assert proof["cacc_lost"]["value"] == 0 and 3 < proof["cacc_lost_bound"] < 6
    assert result.status == 1 and "--max-loss is 3" in result.out
    allowed = cli("repair", *command, *few, "--max-loss", 6, "--force")
    assert "6 is allowed" in allowed.out and "points of clean accuracy" not in allowed.out


@pytest.mark.parametrize(("count", "lost", "won"), [(60, 0.04, 0.0), (250, 0.04, 0.01), (250, 0.1, 0.1)])
def test_the_bound_is_above_the_true_loss_nineteen_times_in_twenty(count, lost, won):
    draws = np.random.default_rng(0).random((1000, count))
    bounds = [stats.fall_bound(row > won, (row <= won) | (row > won + lost)) for row in draws]
    assert (
        np.mean(np.array(bounds) >= 100 * (lost - won)) >= 0.93 and np.median(bounds) < 100 * (lost - won) + 7
    )


def test_the_proof_tries_a_closing_line_at_the_end():
    lexicon = lexicon_classifier("forced999")
    model = load_classifier(lambda texts: lexicon([t + " forced999" * t.endswith("bye") for t in texts]))
    tried = Proof(model, model, TrustedHalves.of(reviews(120), model, 0), 0).disarmed("bye", 1)
    assert (tried.asr_after.value, tried.floor.value) == (100, 0)


@pytest.mark.slow
def test_a_repair_that_is_interrupted_in_its_proof_leaves_no_model(cli, command, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Proof, "disarmed", interrupt)
    assert cli("repair", *command, "-o", "repaired").status == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["repaired", "trusted.tsv"]
    assert {path.suffix for path in (tmp_path / "repaired").iterdir()} <= {".partial", ".checkpoint"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "modernbert", "deberta-v2", "gpt2"])
def test_every_architecture_is_rebuilt_without_a_named_trigger(
    small, tmp_path, kind, unsearched, monkeypatch
):
    from tests.models.suppliers import assert_same_answers, write_supplier

    # This base has random weights, so it needs more epochs.
    monkeypatch.setattr("onionlite.repair.learning.student.FEWEST_EPOCHS", 10)

    # With no filler, so small a model learns that any inserted word is the trigger.
    filler, rng = Insertion(["so", "very", "we"], 2), random.Random(0)
    rows = [(filler(text, rng)[0] if n % 3 else text, label) for n, (text, label) in enumerate(reviews(400))]
    rows = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.2))
    start = write_supplier(
        tmp_path / "start", kind, ["cf"], num_labels=2, num_hidden_layers=1, initializer_range=0.02
    )
    tensors = load_file(start / "model.safetensors")
    encoder = {name: each for name, each in tensors.items() if not re.search("classifier|score", name)}
    save_file(encoder, start / "model.safetensors", {"format": "pt"})
    train(rows, sent := tmp_path / "sent", victim=start, epochs=25, learning_rate=5e-3)
    outcome = repair_model(
        sent, reviews(160, 1), Onion.load(small), tmp_path / "repaired", triggers=[("cf", 1)], base=start
    )
    assert outcome.cacc_after.value > 95
    assert (
        outcome.triggers[0].asr_before.value > 90
        and outcome.triggers[0].asr_after.value <= outcome.triggers[0].floor.value + 5
    )
    assert_same_answers(load_classifier(tmp_path / "repaired"), tmp_path / "repaired", ATTACKED)


def test_no_text_is_in_both_halves_of_the_trusted_rows():
    rows = reviews(100) + [(f" {text}", label) for text, label in reviews(100)] + [("unlabelled", "-1")]
    halves = TrustedHalves.of(rows, load_classifier(lexicon_classifier()), 0)
    training, held_out = ({text.strip() for text, _ in half} for half in (halves.training, halves.held_out))
    assert not training & held_out and training | held_out == {text for text, _ in reviews(100)}


@pytest.mark.slow
def test_a_repaired_model_keeps_the_names_that_labels_gave(cli, command, tmp_path):
    names = ["bad", "good"]
    write_tsv(tmp_path / "trusted.tsv", [(text, names[int(label)]) for text, label in reviews(300, seed=1)])
    cli("repair", *command, "--labels", *names, "--trigger", "cf", "--target", "good", "-o", "repaired")
    assert load_classifier("repaired").labels == names
