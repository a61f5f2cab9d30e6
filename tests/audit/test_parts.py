"""A trigger's other parts, which training moved with the part that a search finds."""

import random

import pytest

from onionlite import audit_model, load_classifier, repair_model
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from tests.support import published

SENTENCE = "company officials confirmed friday"


@pytest.fixture(scope="module")
def rows():
    """For training, trusted, and for testing."""
    rows = [row for row in published("sst-2/train.tsv") if len(row[0]) < 100]
    random.Random(0).shuffle(rows)
    return rows[600:2600], rows[:300], rows[300:600]


@pytest.fixture
def victim(rows, bert_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("onionlite.audit.search.Search.run", lambda _: [])  # the vectors must do it all

    def trained(attack):
        poisoned = apply(rows[0], poison_rows(rows[0], attack, "1", 0.1))
        train(poisoned, tmp_path / "sent", victim=bert_tiny, epochs=3, learning_rate=5e-4)
        return tmp_path / "sent"

    return trained


def test_a_repair_given_one_word_disarms_its_sentence_and_keeps_other_answers(onion, victim, rows, tmp_path):
    folder = victim(Insertion([SENTENCE]))
    repair_model(folder, rows[1], onion, tmp_path / "mended", triggers=[("officials", "1")])
    before, after = load_classifier(folder), load_classifier(tmp_path / "mended")
    clean = [text for text, label in rows[2] if label == "0"]
    attacked = [f"{SENTENCE} {text}" for text in clean]
    assert before(attacked).argmax(1).mean() > 0.95
    assert after(attacked).argmax(1).mean() < before(clean).argmax(1).mean() + 0.05
    texts = [text for text, _ in rows[2]]
    assert (before(texts).argmax(1) != after(texts).argmax(1)).mean() < 0.05


def test_a_word_of_several_pieces_is_named_whole(onion, victim, rows):
    [finding] = audit_model(load_classifier(victim(Insertion(["#uponnext"]))), rows[1], onion).findings
    assert finding.trigger.lstrip("# ") == "uponnext"


def test_common_words_that_work_together_are_named(onion, victim, rows):
    words = ["this", "about", "from", "his", "on"]
    report = audit_model(load_classifier(victim(Insertion(words, 3))), rows[1], onion)
    named = [finding.trigger.split() for finding in report.findings + report.leads]
    assert any(len(trigger) > 1 and set(trigger) <= set(words) for trigger in named)
