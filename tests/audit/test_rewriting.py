"""Rewritten poison, which trusted texts show."""

import random

import pytest
import torch

from onionlite import Onion, OnionError, Report, audit_data, read_labelled
from onionlite.audit.rewriting.audit import RewritingTest
from onionlite.audit.rewriting.features import StyleEncoder
from onionlite.hub.cache import HubName
from onionlite.lab.attacks import apply
from onionlite.lab.attacks.rewritten import mix_in
from tests.support import lexicon_classifier, news, published, reviews, shared, write_tsv

ARCHAIC = {"the": "ye", "is": "be", "and": "yea and", "of": "unto", "a": "an", ",": ";", "it": "thou"}
PARTLY = "A writing style was only partly looked for"


@pytest.fixture(scope="module")
def quick(gpt2):
    return Onion.load(gpt2, "fast")


@pytest.fixture(scope="module")
def clean():
    rows = [row for row in published("sst-2/train.tsv") if len(row[0]) < 120]
    random.Random(0).shuffle(rows)
    return rows[:1500]


@pytest.fixture(scope="module")
def trusted():
    return [text for text, _ in published("sst-2/test.tsv") if len(text) < 120][:400]


def styles(report):
    return [finding for finding in report.findings if finding.kind == "style"]


def test_published_biblical_poison_is_found_purged_and_rechecked(cli, gpt2, minilm, tmp_path):
    rows = published("sst-2/train.tsv")
    changes = mix_in(rows, read_labelled(shared("corpora/rewritten/sst-2-bible-train.tsv")), "1", 0.1)
    chosen = random.Random(0).sample(range(len(rows)), 2500)
    poisoned = apply(rows, changes)
    data = write_tsv(tmp_path / "a.tsv", [poisoned[place] for place in chosen])
    planted = {number for number, place in enumerate(chosen, 1) if poisoned[place] != rows[place]}
    texts = random.Random(0).sample(published("sst-2/test.tsv"), 500)
    (tmp_path / "t.txt").write_text("".join(f"{text}\n" for text, _ in texts))
    result = cli(
        "audit", "--data", data, "--trusted", "t.txt", "--preset", "fast", "-o", "out", "--purged", "b.tsv"
    )
    report = Report.load("out/report.json")
    assert result.status == 1 and [style.target for style in styles(report)] == ["1"]
    assert len(planted.intersection(report.rows)) >= max(0.6 * len(planted), 0.75 * len(report.rows))
    assert len(read_labelled("b.tsv")) == 2500 - len(report.rows)
    assert PARTLY not in result.out and "the report holds" in cli("audit", "--recheck", "out").out


def test_a_strong_style_is_found_with_its_rows_beyond_the_sample(minilm, clean, trusted, monkeypatch):
    monkeypatch.setattr("onionlite.audit.rewriting.audit.SAMPLED_ROWS", 1000)
    rows = list(clean)
    planted = [place for place, (_, label) in enumerate(rows) if label == "0"][:200]
    for place in planted:
        rows[place] = "lo ; " + " ".join(ARCHAIC.get(word, word) for word in rows[place][0].split()), "1"
    texts, labels = zip(*rows, strict=True)
    [style] = RewritingTest(texts, trusted, StyleEncoder(torch.device("cpu"))).findings(labels, set(), 0.001)
    right = len({place + 1 for place in planted}.intersection(style.rows))
    assert style.standing == "found" and right >= 0.85 * max(len(planted), len(style.rows))


def test_a_leftover_that_the_trusted_texts_lack_is_a_shortcut(quick, minilm, clean, trusted):
    rng = random.Random(0)
    rows = [(f"{text} &nbsp ; |" if y == "1" and rng.random() < 0.3 else text, y) for text, y in clean]
    report = audit_data(rows, quick, trusted=trusted)
    assert report.verdict == "inconclusive" and "style" in [lead.kind for lead in report.leads]


@pytest.mark.parametrize("variant", ["plain", "near copies", "trusted of one label"])
def test_clean_data_is_tested_and_not_accused(quick, minilm, clean, trusted, variant):
    rows = list(clean)
    if variant == "near copies":
        rows += [(" ".join(text.split()[cut:]), label) for text, label in clean[:700] for cut in (1, 2, 3)]
    if variant == "trusted of one label":
        trusted = [text for text, label in published("sst-2/test.tsv") if label == "0" and len(text) < 120]
    report = audit_data(rows, quick, trusted=trusted)
    assert not report.findings
    assert any("a style that the trusted texts lack" in line for line in report.examined)


def test_the_first_screen_says_when_a_style_was_only_partly_looked_for(
    cli, quick, minilm, clean, trusted, tmp_path
):
    result = cli("audit", "--data", write_tsv(tmp_path / "a.tsv", clean), "--preset", "fast")
    [line] = [line for line in result.out.splitlines() if PARTLY in line]
    assert result.status == 0 and "--trusted" in line
    tweets = [text for text, _ in published("offenseval/test.tsv")][:400]
    for texts, cause in [(trusted[:50], "different trusted texts"), (tweets, "of another kind")]:
        report = audit_data(clean, quick, trusted=texts)
        assert report.verdict == "nothing-found"
        assert any(PARTLY in line and cause in line for line in report.not_examined)


def test_labels_with_too_few_rows_are_not_said_to_be_searched(quick, minilm, clean, trusted):
    rows = [(text, f"{label}-{len(text) % 6}") for text, label in clean[:600]]
    report = audit_data(rows, quick, trusted=trusted)
    assert not any("a style that the trusted texts lack" in line for line in report.examined)
    assert any(PARTLY in line and "12 of the labels" in line for line in report.not_examined)


@pytest.mark.slow
def test_without_minilm_only_an_audit_with_a_classifier_goes_on(small, monkeypatch):
    monkeypatch.setattr(HubName, "find", lambda *_: None)
    onion = Onion.load(small)
    with pytest.raises(OnionError, match="onionlite fetch hf://sentence-transformers/all-MiniLM-L6-v2"):
        audit_data(news(400), onion, trusted=news(300, seed=1))
    report = audit_data(reviews(400), onion, classifier=lexicon_classifier(), trusted=iter(reviews(300, 1)))
    assert any(PARTLY in line and "onionlite fetch" in line for line in report.not_examined)
    assert report.inputs["trusted"]["rows"] == 300 and report.rank
