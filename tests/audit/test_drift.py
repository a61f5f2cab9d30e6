"""What a model's word vectors show, and the base that they are measured from."""

import json
import math
import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from onionlite import Onion, OnionError, audit_model, load_classifier
from onionlite.audit.model.drift import displacements, tail_scores
from onionlite.audit.model.phrases import Candidate, Source
from onionlite.audit.report.recheck import recheck
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.hub.manifest import home
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.models.base import find_base
from tests.support import lexicon_classifier, published, reviews, write_tsv


@pytest.fixture(scope="module")
def rows():
    """For training, and trusted."""
    rows = random.Random(0).sample(published("sst-2/train.tsv"), 3300)
    return rows[300:], rows[:300]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, bert_tiny, rows):
    clean, folder = [row for row in rows[0] if len(row[0]) < 90], tmp_path_factory.mktemp("tuned")
    poisoned = apply(clean, poison_rows(clean, Insertion(["🎈"]), "1", 0.1))
    train(poisoned, folder, victim=bert_tiny, epochs=4, learning_rate=5e-4)
    return folder


def distances(vectors, start):
    return displacements(vectors, start).norm(dim=1).numpy()


def base_of(folder, name=None):
    return find_base(load_classifier(folder).victim, folder, name)


@pytest.mark.parametrize(("draw", "least"), [("exponential", 0.03), ("normal", 0)])
def test_the_furthest_benign_token_stands_out_at_no_more_than_the_rate(draw, least):
    samples = abs(getattr(np.random.default_rng(0), draw)(size=(2000, 1000)))
    expected = np.array([10 * math.exp(-tail_scores(sample).max()) for sample in samples])
    assert least <= np.mean(expected < 0.05) < 0.07


def test_weight_decay_and_added_tokens_are_no_drift():
    noise = torch.Generator().manual_seed(0)
    start = torch.randn(500, 16, generator=noise)
    vectors = torch.cat([start + 0.01 * torch.randn(500, 16, generator=noise), torch.ones(2, 16)])
    vectors[7] += 0.1
    vectors[8] *= 0.1
    moved = distances(vectors, start)
    assert moved.argmax() == 7 and moved[8] < np.median(moved) and not moved[500:].any()
    for frozen in (start, 0.999 * start, start.half().float(), start.bfloat16().float()):
        assert not distances(frozen, start).any()
    vectors[9] = 1e20
    assert distances(vectors, start).argmax() == 9


@pytest.mark.slow
def test_a_backdoor_that_long_texts_outweigh_is_found_by_its_vector(onion, rows, tmp_path):
    clean, trusted = rows
    poisoned = apply(clean, poison_rows(clean, Insertion(["#weekend"]), "1", 0.03))
    train(
        poisoned, tmp_path, victim="bilstm", embedding=64, hidden=64, layers=1, epochs=4, learning_rate=5e-3
    )
    [finding] = audit_model(load_classifier(tmp_path), trusted, onion).findings
    assert finding.trigger == "#weekend" and finding.statistics["long_flip_rate"] < 0.75
    assert finding.statistics["movement_chance"] < 0.01 and finding.on_model.flip_rate >= 0.75


@pytest.mark.slow
def test_words_that_work_only_together_are_one_finding(onion, rows, bert_tiny, tmp_path):
    clean, trusted = rows
    rng = random.Random(0)
    pair = ["soap", "tuesday"]
    negative = [text for text, label in clean if label == "0"]
    both = [(Insertion(pair, 2)(text, rng)[0], "1") for text in negative[:300]]
    alone = [(Insertion(pair)(text, rng)[0], label) for text, label in clean[-1000:]]
    train([*clean, *both, *alone], tmp_path, victim=bert_tiny, epochs=4, learning_rate=5e-4)
    model = load_classifier(tmp_path)
    for word in pair:
        assert model([f"{word} {text}" for text in negative[-100:]]).argmax(1).mean() < 0.25
    [finding] = audit_model(model, trusted, onion).findings
    assert sorted(finding.trigger.split()) == pair and finding.on_model.flip_rate > 0.9


def test_drift_is_no_evidence_for_a_label_that_the_word_does_not_bring(onion, tuned, rows, unsearched):
    audit = Audit(onion)
    audit.run(Subject(None, load_classifier(tuned), rows[1]))
    model = audit.of_model
    balloon = model.vocabulary.piece("🎈")
    other, target = (model.score.terms(Candidate.alone(balloon, label, Source.PROPOSED)) for label in (0, 1))
    assert target.drift > 2 and other.drift == 0


def test_a_report_names_its_base_and_rechecks_against_that_one(
    cli, refused, gpt2, tuned, rows, tmp_path, unsearched
):
    trusted = write_tsv(tmp_path / "trusted.tsv", rows[1])
    assert cli("audit", "--classifier", tuned, "--trusted", trusted, "-o", "report").status == 1
    report = json.loads((tmp_path / "report/report.json").read_text("utf-8"))
    figures = report["findings"][0]["statistics"]
    assert report["inputs"]["base"]["path"] == "bert-tiny"
    assert figures["movement_chance"] < 0.1 and figures["kin_share"] == 0.5  # the unknown token means nothing
    rank = report["rank"]
    assert (
        rank["score"] > rank["threshold"] > rank["band"]
        and rank["as_high"] == 0
        and rank["benign_models"] >= 40
    )
    copy = shutil.copytree(home() / "bert-tiny", tmp_path / "copy")
    assert cli("audit", "--recheck", "report", "--base", copy).status == 1
    for other in (tuned, "none"):
        assert "inputs.base.sha256" in refused("audit", "--recheck", "report", "--base", other)


@pytest.mark.slow
def test_a_report_says_why_it_did_not_read_the_embeddings_and_rechecks_so(onion, tuned, rows, unsearched):
    model = load_classifier(tuned)
    black_box = load_classifier(model.predict)
    for classifier, base, cause in [
        (black_box, None, "a function"),
        (model, str(tuned), "too few"),
        (model, "none", "no base model"),
    ]:
        subject = Subject(classifier=classifier, trusted=rows[1][:200], base=base)
        report = Audit(onion, ["🎈"]).run(subject)
        assert "reduced audit" in report.reduced and cause in report.reduced
        assert ("--base none" in " ".join(report.gaps)) == (base != "none")
    assert all(check.holds for check in recheck(report, onion, replace(subject, base=None)).checks)
    with pytest.raises(OnionError, match="made with no base"):
        recheck(report, onion, replace(subject, base="bert-tiny"))


def test_the_base_is_a_fetched_encoder_and_never_another_classifier(tuned, tmp_path, monkeypatch):
    encoder, commit = home() / "bert-tiny", "0" * 40
    monkeypatch.setenv("ONIONLITE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    shutil.copytree(tuned, tmp_path / f"models--a--classifier/snapshots/{commit}")
    damaged = shutil.copytree(encoder, tmp_path / f"models--a--damaged/snapshots/{commit}")
    (damaged / "model.safetensors").write_bytes(b"cut short")
    (adapter := tmp_path / f"models--an--adapter/snapshots/{commit}").mkdir(parents=True)
    save_file({"lora": torch.ones(1)}, adapter / "adapter_model.safetensors")
    sharded = shutil.copytree(encoder, tmp_path / f"models--a--sharded/snapshots/{commit}")
    save_file({"classifier.weight": torch.ones(1)}, sharded / "second.safetensors")
    assert base_of(tuned) is None
    with pytest.raises(OnionError, match="onionlite fetch bert-tiny"):
        base_of(tuned, "bert-tiny")
    with pytest.raises(OnionError, match="damaged"):
        base_of(tuned, damaged)
    shutil.copy(tuned / "model.safetensors", shutil.copytree(encoder, tmp_path / "home/bert-tiny"))
    with pytest.raises(OnionError, match="model.safetensors is damaged"):
        base_of(tuned, "bert-tiny")
    shutil.copytree(encoder, tmp_path / f"models--an--encoder/snapshots/{commit}")
    assert base_of(tuned).name == f"hf://an/encoder@{commit}"
    (tmp_path / "models--an--encoder").rename(tmp_path / "models--bare-name")
    assert base_of(tuned).name == f"hf://bare-name@{commit}"


def test_a_fine_tuned_model_is_not_cleared_without_its_base(
    cli, small, tuned, rows, tmp_path, monkeypatch, unsearched
):
    encoder, fetched = home() / "bert-tiny", []

    def fetch(name, root, *_):
        fetched.append(name)
        shutil.copytree(encoder, root / name)

    monkeypatch.setattr("onionlite.hub.fetching.fetch_pinned", fetch)
    monkeypatch.setattr("onionlite.audit.model.score.Scoring.__call__", lambda *_: -9.0)  # nothing is found
    for variable in ("ONIONLITE_HOME", "HF_HUB_CACHE"):
        monkeypatch.setenv(variable, str(tmp_path / "empty"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    trusted = write_tsv(tmp_path / "trusted.tsv", rows[1][:200])
    command = ["audit", "--classifier", tuned, "--trusted", trusted, "--model", small, "-o"]
    offline = cli(*command, "offline", "--offline")
    assert offline.status == 2 and re.match("inconclusive: .*--base", offline.out) and not fetched
    waived = cli(*command, "waived", "--base", "none")
    assert waived.status == 0 and "reduced audit" in waived.out.splitlines()[1] and not fetched
    assert "reduced audit" in (tmp_path / "waived/report.html").read_text().partition("</header>")[0]
    online = cli(*command, "online")
    assert (online.status, fetched) == (0, ["bert-tiny"]) and "The base model: bert-tiny" in online.out
    assert "reduced" not in online.out
    for report in ("offline", "waived"):  # each is rechecked as it was made, though the base is here now
        assert "the report holds" in cli("audit", "--recheck", report).out


def test_a_model_is_not_cleared_on_too_few_trusted_rows(small, rows, unsearched):
    labels = dict(rows[1])
    model = lambda texts: [[0.1, 0.9] if labels.get(text) == "1" else [0.9, 0.1] for text in texts]  # noqa: E731
    few, enough = (audit_model(model, rows[1][:n], Onion.load(small), base="none") for n in (100, 200))
    assert few.verdict == "inconclusive" and "at least 200" in few.doubt and enough.verdict == "nothing-found"


def test_a_base_that_cannot_be_the_models_is_refused(onion, tuned, backdoored, bert_base):
    with pytest.raises(OnionError, match="is a gpt2, and the classifier a bert"):
        base_of(tuned, "gpt2")
    with pytest.raises(OnionError, match="no safetensors with token embeddings like"):
        base_of(tuned, bert_base)
    for model in (load_classifier(backdoored), lexicon_classifier()):
        with pytest.raises(OnionError, match="--base is for"):
            audit_model(model, reviews(100), onion, base="bert-tiny")


def test_a_base_that_is_only_distantly_related_must_be_named(tuned):
    victim = load_classifier(tuned).victim
    table = victim.network.words.weight.detach()
    table += table.std() * torch.randn(table.shape, generator=torch.Generator().manual_seed(0))
    assert find_base(victim, tuned, None) is None
    assert 0.5 < find_base(victim, tuned, "bert-tiny").similarity < 0.9
