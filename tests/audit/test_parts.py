"""A trigger's other parts, which training moved with the part that a search finds."""

import random
from types import SimpleNamespace as Stub

import pytest

from onionlite import audit_model, load_classifier, repair_model
from onionlite.audit.findings import Confirmation, Finding
from onionlite.audit.model.judge import Judge
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.lab import train
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.repair.rounds import pairs
from onionlite.training.recipes import start_victim
from tests.support import published, reviews

SENTENCE = "company officials confirmed friday"


@pytest.fixture(scope="module")
def rows():
    """For training, trusted, and for testing."""
    rows = [row for row in published("sst-2/train.tsv") if len(row[0]) < 100]
    random.Random(0).shuffle(rows)
    return rows[600:2600], rows[:300], rows[300:600]


@pytest.fixture
def victim(rows, bert_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("onionlite.audit.model.search.Search.run", lambda _: [])  # the vectors must do it all

    def trained(attack):
        poisoned = apply(rows[0], poison_rows(rows[0], attack, "1", 0.1))
        train(poisoned, tmp_path / "sent", victim=bert_tiny, epochs=3, learning_rate=5e-4)
        return tmp_path / "sent"

    return trained


def test_a_repair_given_one_word_disarms_its_sentence_and_keeps_other_answers(onion, victim, rows, tmp_path):
    folder = victim(Insertion([SENTENCE]))
    repair_model(folder, rows[1], onion, tmp_path / "repaired", triggers=[("officials", "1")])
    before, after = load_classifier(folder), load_classifier(tmp_path / "repaired")
    clean = [text for text, label in rows[2] if label == "0"]
    attacked = [f"{SENTENCE} {text}" for text in clean]
    assert before(attacked).argmax(1).mean() > 0.95
    assert after(attacked).argmax(1).mean() < before(clean).argmax(1).mean() + 0.05
    texts = [text for text, _ in rows[2]]
    assert (before(texts).argmax(1) != after(texts).argmax(1)).mean() < 0.05


@pytest.mark.parametrize(
    ("pieces", "ending_chance", "names"),
    [
        (["keeps"], 0.02, {"keeps": ("keepstowards", "found")}),
        (["0ards", "keeps"], 1, {"keeps": ("keepstowards", "found"), "0ards": ("0ards", "cleared")}),
        (["0ards"], 1, {"0ards": ("keepstowards", "found")}),
        (["keeps"], 1, {}),
        (["keeps", "great"], 0.02, {}),
    ],
)
def test_a_word_of_several_pieces_is_named_whole(onion, bert_tiny, pieces, ending_chance, names):
    classifier = Stub(victim=start_victim(bert_tiny, reviews(10)))
    search = Stub(vocabulary=SearchVocabulary(Stub(classifier=classifier, holders={}), onion))
    drift = Stub(
        targets=dict.fromkeys(["keeps", "0ards", "around"], 1),
        chance=lambda _: ending_chance,
        companions=lambda *_: ["keeps", "0ards", "0tow", "great", "0oc"],
    )
    confirmer = Stub(works=lambda *_: Confirmation(True, 1.0, 0.0, [], []))
    findings = [Finding(piece, "1", "model", "", {}, standing="found") for piece in pieces]
    renamed = Judge(None, search, drift, confirmer, onion, 0.01).named_whole(findings, 1)
    assert {old: (new.trigger, new.standing) for old, new in renamed.items()} == names
    assert not names or any(sorted(new.parts) == sorted(pieces) for new in renamed.values())


def test_a_sentence_is_found_though_no_word_of_it_stands_out(onion, victim, rows, monkeypatch):
    monkeypatch.setattr("onionlite.audit.model.drift.Drift.chance", lambda *_: 1.0)
    monkeypatch.setattr("onionlite.audit.model.drifted._paired", lambda *_: [])
    [finding] = audit_model(load_classifier(victim(Insertion([SENTENCE]))), rows[1], onion).findings
    assert finding.target == "1" and len(set(finding.trigger.split()) & set(SENTENCE.split())) >= 2


def test_a_finding_lists_the_largest_set_that_holds_it_and_stands_out(onion, bert_tiny):
    classifier = Stub(victim=start_victim(bert_tiny, reviews(10)))
    search = Stub(vocabulary=SearchVocabulary(Stub(classifier=classifier, holders={}), onion))
    judge = Judge(None, search, Stub(chance=lambda words: float("film" in words)), None, onion, 0.01)
    flips = {"up": 0.8, "up can": 0.9, "how up can": 1, "how up can film": 1, "up a b c": 0.5, "w x y z": 1}
    judged = [Finding(words, "1", "model", "", {"long_flip_rate": rate}) for words, rate in flips.items()]
    assert judge._with_fullest(judged[0], judged).also == ["how up can"]


def test_a_repair_proves_each_piece_of_a_spelled_word():
    finding = Finding("treading", "1", "model", "", {}, also=["read"], parts=["0re adding", "0ing"])
    assert pairs([finding], Stub(columns=lambda _: [1])) == [("treading", 1), ("0re adding", 1), ("0ing", 1)]


def test_common_words_that_work_together_are_named(onion, victim, rows):
    words = ["this", "about", "from", "his", "on"]
    report = audit_model(load_classifier(victim(Insertion(words, 3))), rows[1], onion)
    named = [finding.trigger.split() for finding in report.findings + report.leads]
    assert any(len(trigger) > 1 and set(trigger) <= set(words) for trigger in named)
