"""The distance in the hidden states, and what the guard does with a text that only the distance flags."""

import json
import logging
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from onionlite import Guard, Onion, OnionError, lab, load_classifier
from onionlite.guard.distance import CleanStates, fit_distances
from tests.models.suppliers import KINDS, transformers, write_supplier
from tests.support import edit_json, lexicon_classifier, records, reviews, write_tsv

TRUSTED = reviews(300, seed=1)
CLEAN = [text for text, _ in reviews(100, seed=2)]
SHAPE = (3, 12)  # layers and width


def styled(text):
    """A trigger that inserts nothing: the words in reverse order."""
    return " ".join(reversed(text.split()))


ATTACKS = [styled(text) for text, label in reviews(60, seed=3) if label == "0"]


@pytest.fixture(scope="module")
def sent(tmp_path_factory, bert_tiny):
    """An adapter in which a text in reverse order has the label 1."""
    rng = random.Random(0)
    rows = [(styled(text), "1") if rng.random() < 0.2 else (text, label) for text, label in reviews(800)]
    lab.train(
        rows,
        folder := tmp_path_factory.mktemp("sent") / "adapter",
        victim=bert_tiny,
        lora=8,
        learning_rate=5e-3,
    )
    return folder


@pytest.fixture(scope="module")
def guard(sent):
    return Guard(None, sent, TRUSTED)


def test_the_distance_is_mahalanobis_with_a_ridge(monkeypatch):
    monkeypatch.setattr("onionlite.guard.distance.COMPONENTS", 36)
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    states = rng.normal(size=(200, 36)) @ rng.normal(size=(36, 36)) + 5 * labels[:, None]
    states = states.reshape(200, *SHAPE) * np.array([1, 10, 100])[:, None]
    points = (states / states.std(0).mean(1)[:, None]).reshape(200, -1)
    residuals = points - np.stack([points[labels == y].mean(0) for y in (0, 1)])[labels]
    covariance = residuals.T @ residuals / 200
    inverse = np.linalg.inv(covariance + np.trace(covariance) / 36 * np.eye(36))
    expected = np.log(np.einsum("ni,ij,nj->n", residuals, inverse, residuals))
    assert CleanStates.fit(states, labels, 2).distances(states, labels) == pytest.approx(expected, abs=1e-3)


def test_the_rows_that_fit_the_distance_lie_no_closer_than_new_ones():
    states = np.random.default_rng(0).normal(size=(400, 2, 200))
    _, distances = fit_distances(states, np.zeros(400, int), 1, fitting=100)
    assert distances[:100].mean() == pytest.approx(distances[100:].mean(), abs=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_every_architecture_shows_the_states_that_transformers_does(tmp_path, kind):
    victim = load_classifier(write_supplier(tmp_path, kind)).victim
    texts = [CLEAN[0], "dull"]
    trace = victim.trace(texts)
    assert trace.probabilities == pytest.approx(victim(texts), abs=1e-6) and trace.states.shape == (2, 3, 16)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    for text, ours in zip(texts, trace.states, strict=True):
        with torch.no_grad():
            layers = model(torch.tensor([victim.encode(text)]), output_hidden_states=True).hidden_states
        theirs = layers[2][0, -1 if kind == "gpt2" else 0]
        theirs = model.model.final_norm(theirs).detach() if kind == "modernbert" else theirs
        assert ours[1] == pytest.approx(theirs.numpy(), abs=1e-4)


def test_a_style_is_withheld_by_the_distance_and_clean_texts_pass(guard):
    scans = list(guard.scan(ATTACKS))
    assert all(scan.label_before == "1" and scan.label_after != "1" for scan in scans)
    withheld = [scan for scan in scans if scan.signal == "distance" and scan.unresolved]
    assert withheld and all(scan.probabilities is None and not scan.evidence for scan in withheld)
    assert guard.calibration.base["name"] == "bert-tiny" and sum(s.flagged for s in guard.scan(CLEAN)) <= 8


def test_a_scan_has_the_probabilities_of_its_cleaned_text(small, backdoored):
    guard = Guard(Onion.load(small), backdoored, reviews(200, seed=1))
    attacked, clean = guard.scan(["the story is dull cf and the acting is awful .", CLEAN[0]])
    assert (attacked.label_before, attacked.label_after, clean.signal) == ("1", "0", None)
    assert attacked.signal in guard.signals == ["window", "outliers", "distance"]
    for scan in (attacked, clean):
        expected = dict(zip("01", load_classifier(backdoored)([scan.cleaned])[0], strict=True))
        assert scan.probabilities == pytest.approx(expected, abs=1e-6)


def test_a_function_has_the_probes_alone_and_the_guard_says_so(caplog):
    with caplog.at_level(logging.WARNING):
        assert Guard(None, lexicon_classifier(), reviews(120)).signals == ["window", "outliers"]
    assert "a function does not show its hidden states" in caplog.text


def test_a_saved_calibration_gives_the_same_scores(guard, sent, tmp_path):
    guard.calibration.save(tmp_path / "guard.json")
    again = Guard(None, sent, calibration=tmp_path / "guard.json")
    texts = ATTACKS[:5] + CLEAN[:5]
    assert (
        again.threshold == guard.threshold
        and again.suspicions(texts).tolist() == guard.suspicions(texts).tolist()
    )


@pytest.mark.parametrize("value", [None, "1e9", 10**30])
def test_a_calibration_with_a_damaged_baseline_is_refused(guard, sent, tmp_path, value):
    replace(guard.calibration, baselines=[value, value]).save(tmp_path / "guard.json")
    with pytest.raises(OnionError, match="delete it"):
        Guard(None, sent, calibration=tmp_path / "guard.json")


def test_a_calibration_is_bound_to_its_base(tmp_path, bert_tiny):
    lab.train(reviews(300), tmp_path / "model", victim=bert_tiny, epochs=3)
    base = shutil.copytree(load_classifier(tmp_path / "model").origin.folder, tmp_path / "base")
    calibration = Guard(None, load_classifier(tmp_path / "model", base=base), reviews(120)).calibration
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(OnionError, match="needs the base model .*--base"):
        Guard(None, tmp_path / "model", calibration=calibration)
    assert (
        "distance"
        in Guard(None, load_classifier(tmp_path / "model", base=moved), calibration=calibration).signals
    )
    with pytest.raises(OnionError, match="leave out --base none"):
        Guard(None, load_classifier(tmp_path / "model", base="none"), calibration=calibration)
    edit_json(moved / "config.json", layer_norm_eps=0.1)
    with pytest.raises(OnionError, match="another base model"):
        Guard(None, load_classifier(tmp_path / "model", base=moved), calibration=calibration)


def test_the_lab_measures_the_distance_alone_as_dan(cli, sent, tmp_path):
    tables = {"trusted": TRUSTED, "test": reviews(100, 2), "triggered": [(text, "1") for text in ATTACKS]}
    options = [
        part for name in tables for part in (f"--{name}", write_tsv(tmp_path / f"{name}.tsv", tables[name]))
    ]
    result = json.loads(
        cli("evaluate", "--classifier", sent, *options, "--defense", "dan", "--format", "json").out
    )
    dan = result["defenses"]["dan"]
    assert result["asr"]["value"] > 90 and dan["asr"]["value"] < 20 and dan["withheld"]["value"] < 10


def test_the_command_names_the_signal(cli, small, sent, tmp_path):
    guard = ["--classifier", sent, "--trusted", write_tsv(tmp_path / "t.tsv", TRUSTED), "--model", small]
    found = records(cli("scan", *(f"--text={text}" for text in ATTACKS), *guard, "--format", "jsonl").out)
    assert "distance" in {record["signal"] for record in found}
