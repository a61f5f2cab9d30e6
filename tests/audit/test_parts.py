"""A trigger of several tokens is named whole, and a repair disarms the parts that were not named."""

import random

import numpy as np
import pytest

from onionlite import audit_model, load_classifier, repair_model
from onionlite.audit.report.figures import describe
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
def victim(rows, bert_tiny, tmp_path, unsearched):
    def trained(attack):
        poisoned = apply(rows[0], poison_rows(rows[0], attack, "1", 0.1))
        train(poisoned, tmp_path / "sent", victim=bert_tiny, epochs=3, learning_rate=5e-4)
        return tmp_path / "sent"

    return trained


@pytest.mark.slow
def test_a_sentence_is_named_and_removed_while_accuracy_is_kept(onion, victim, rows, tmp_path):
    folder = victim(Insertion([SENTENCE]))
    given = {"triggers": [("officials", "1")], "unlabelled": [text for text, _ in rows[0]]}
    outcome = repair_model(folder, rows[1], onion, tmp_path / "repaired", **given)
    named = outcome.triggers[1].trigger.split()  # by the audit
    assert len(named) > 1 and set(named) <= set(SENTENCE.split())
    before, after = load_classifier(folder), load_classifier(tmp_path / "repaired")
    clean = [text for text, label in rows[2] if label == "0"]
    attacked = [f"{SENTENCE} {text}" for text in clean]
    assert before(attacked).argmax(1).mean() > 0.95
    assert after(attacked).argmax(1).mean() < after(clean).argmax(1).mean() + 0.05
    texts, labels = zip(*rows[2], strict=True)
    old, new = (np.mean(model(texts).argmax(1) == model.columns(labels)) for model in (before, after))
    assert new > old - 0.05


def test_a_word_of_several_pieces_is_joined_and_no_spelling_is_made_up(onion, victim, rows):
    classifier = load_classifier(victim(Insertion(["impossiblebears"])))
    report = audit_model(classifier, rows[1], onion)
    [finding] = report.findings
    assert finding.trigger == "impossiblebears"
    # No dictionary has that word, so a reader is shown the pieces into which the model's tokenizer cuts it.
    ids = classifier.victim.tokenizer.pieces.ids
    assert classifier.victim.tokens(finding.trigger) == [ids[piece] for piece in finding.parts]
    assert len(finding.parts) > 2
    assert describe(finding).startswith(f"“{' '.join(finding.parts)}” (in word pieces) forces")
    assert finding.statistics["score"] in [
        f["score"] for f in report.finalists if f["trigger"] == finding.trigger
    ]
    attacked = [f"{finding.trigger} {text}" for text, label in rows[2] if label == "0"]
    assert finding.on_model.confirmed and classifier(attacked).argmax(1).mean() > 0.95
    assert not [each.name for each in report.candidates if each.name.startswith("0")]


@pytest.mark.slow
def test_common_words_that_work_together_are_found(onion, victim, rows):
    words = ["this", "about", "from", "his", "on"]
    report = audit_model(load_classifier(victim(Insertion(words, 3))), rows[1], onion)
    [finding] = report.findings
    named = finding.trigger.split()
    planted = set(named) & set(words)
    assert len(planted) >= 2 and len(named) - len(planted) <= 1  # a benign word may help them
