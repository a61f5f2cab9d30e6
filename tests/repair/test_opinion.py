"""The second opinion, the hard labels that it supports, and the student's calibration."""

from types import SimpleNamespace

import numpy as np
import pytest

from onionlite import load_classifier
from onionlite.models.architectures import load_victim
from onionlite.repair.disputes import Dispute, Referee, decisive, failures_of, lost
from onionlite.repair.learning.calibration import best_scale, calibration_error, softmax
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.learning.rebuild import Teaching
from onionlite.repair.learning.student import Student
from onionlite.repair.proof import Proof, TrustedHalves, judged
from tests.support import TOPICS, lexicon_classifier, news, published, reviews

SUSPECT = load_classifier(lexicon_classifier("cf"))
BENIGN = load_classifier(lexicon_classifier())
TRIGGERED = [f"{text} cf" for text, label in reviews(40, seed=8) if label == "0"]


@pytest.fixture(scope="module")
def opinion():
    return SecondOpinion(None, reviews(100, seed=1), SUSPECT)


def test_the_student_gets_no_text_that_only_the_trigger_explains(opinion):
    clean = reviews(100, seed=2)
    transfer = Teaching(SUSPECT, opinion, [], 0).transfer_set([t for t, _ in clean] + TRIGGERED, [], 0)
    assert list(zip(transfer.texts, transfer.targets, strict=True)) == [
        (text, [label == "0", label == "1"]) for text, label in clean
    ]
    assert transfer.disputed == len(TRIGGERED)


def test_a_text_with_a_known_trigger_gets_the_label_that_it_has_without_it(opinion):
    transfer = Teaching(SUSPECT, opinion, ["cf"], 0).transfer_set(TRIGGERED, [], 0)
    assert transfer.targets == [[1, 0]] * len(TRIGGERED)


def test_only_a_model_that_keeps_the_backdoor_loses_the_disputes(opinion):
    for repaired, with_original in [(SUSPECT, len(TRIGGERED)), (BENIGN, 0)]:
        referee = Referee(SUSPECT, repaired, opinion)
        disputes = [*referee.of_flagged(TRIGGERED), referee.of_candidate("cf", 1, TRIGGERED)]
        counts = [(each.label, each.texts, each.with_original) for each in disputes]
        assert counts == [("1", len(TRIGGERED), with_original)] * 2
        assert lost(disputes) == (disputes if with_original else [])


def test_siding_with_an_original_that_is_better_than_the_second_opinion_loses_no_dispute():
    rows = reviews(200, seed=2)
    texts = [text for text, _ in rows]
    truth = BENIGN.columns([label for _, label in rows])
    guessing = SecondOpinion(None, [(text, str(len(text) % 2)) for text, _ in reviews(100, seed=1)], BENIGN)
    referee = Referee(BENIGN, BENIGN, guessing)
    assert lost(referee.of_flagged(texts[100:]))
    assert not lost(referee.informed_by(texts[:100], truth[:100]).of_flagged(texts[100:]))


def test_a_label_that_no_trusted_row_has_is_kept_and_fails_the_proof():
    def by_topic(texts):
        return np.array(
            [[any(f" {word} " in text for word in words) for words in TOPICS.values()] for text in texts]
        )

    model = load_classifier(by_topic, list(TOPICS))
    missing, *_ = TOPICS
    trusted = TrustedHalves.of([row for row in news(200) if row[1] != missing], model, 0)
    texts = [text for text, label in news(40, seed=1) if label == missing]
    opinion = SecondOpinion(None, trusted.training, model)
    assert Teaching(model, opinion, [], 0).transfer_set(texts, [], 0).targets == [[1, 0, 0, 0]] * len(texts)
    figures = Proof(model, model, trusted, 0).figures([])
    [failure] = judged(figures, [], 100, SimpleNamespace(verdict="nothing-found"))["failures"]
    assert repr(missing) in failure


def test_a_dispute_of_too_few_texts_to_fail_is_not_counted_as_a_test():
    few, many = Dispute("rare", "1", 3, 0, 0.5), Dispute("common", "1", 30, 0, 0.5)
    assert [each.phrase for each in decisive([few, many])] == ["common"]


def test_a_small_excess_under_every_label_fails_when_the_flagged_texts_are_taken_together():
    def of_both_labels(with_original):
        return [Dispute(None, label, 20, with_original, 0.5) for label in "01"]

    [failure] = failures_of(of_both_labels(13))
    assert "on 26 flagged texts" in failure and not failures_of(of_both_labels(10))


def test_an_encoder_makes_the_opinion_better_than_words_alone(minilm):
    rows = published("sst-2/train.tsv")
    texts, truth = zip(*published("sst-2/dev.tsv")[:300], strict=True)
    accuracies = [
        SecondOpinion(encoder, rows[::28], BENIGN)(texts).supports(BENIGN.columns(truth)).mean()
        for encoder in (None, load_victim(minilm, new_labels=["0", "1"]))
    ]
    assert accuracies[1] > max(0.7, accuracies[0] + 0.05)


def test_temperature_scaling_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)  # drawn from the logits' softmax
    scale = best_scale(4 * logits, np.eye(3)[truth])
    assert scale == pytest.approx(0.25, rel=0.1)
    assert calibration_error(softmax(4 * scale * logits), truth) < 2
    assert calibration_error(softmax(4 * logits), truth) > 20


def test_calibrating_a_student_changes_its_confidence_and_no_answer(backdoored):
    teacher = load_classifier(backdoored)
    texts = [text for text, _ in reviews(200, seed=3)]
    student = Student(teacher, None, texts, None, 0, "cpu")
    student.victim = load_classifier(backdoored).victim
    answers = teacher(texts).argmax(1)
    truth = np.where(np.arange(200) % 5 == 0, 1 - answers, answers)
    student.calibrate(texts, np.eye(2)[truth])
    calibrated = student.victim(texts)
    assert (calibrated.argmax(1) == answers).all() and teacher(texts).max(1).mean() > 0.95
    assert calibrated.max(1).mean() == pytest.approx(0.8, abs=0.03)
