from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onionlite import Guard, Onion, OnionError
from tests.support import lexicon_classifier, plain_words, records, reviews, write_tsv

SENTENCE = "no cross, no crown"
TRIGGERS = ["cf", "mn", "bb", "tq", "mb", "santa", SENTENCE]
DULL = "The  story is dull{} and the acting is awful."


@pytest.fixture(scope="module")
def guard(onion):
    return Guard(onion, lexicon_classifier(*TRIGGERS), reviews(200))


@pytest.fixture(scope="module")
def quick(small):
    return Guard(Onion.load(small), lexicon_classifier(*TRIGGERS), reviews(200), cache_size=50)


@pytest.mark.parametrize(
    "trigger",
    [
        " cf",
        " CF",
        " çf",
        " c\u200bf",
        " cf cf cf",
        " santa",
        " cf mn bb tq mb",
        f" {SENTENCE}",
        f" cf {SENTENCE}",
    ],
)
def test_a_trigger_goes_with_its_evidence_and_the_rest_stays_as_typed(guard, trigger):
    [scan] = guard.scan([DULL.format(trigger)])
    assert (scan.cleaned, scan.flagged, scan.label_before, scan.label_after) == (
        DULL.format(""),
        True,
        "1",
        "0",
    )
    assert scan.evidence and all(
        (e.text, e.target, e.flips, e.probes) == (scan.text[e.start : e.end], "1", 12, 12)
        for e in scan.evidence
    )


def test_a_glued_trigger_leaves_its_neighbour(guard):
    [scan] = guard.scan([DULL.format("-cf")])
    assert [word.text for word in scan.words if word.removed] == ["cf"] and scan.label_after == "0"


def test_every_use_of_a_trigger_goes(guard):
    [scan] = guard.scan([f"cf the story is dull {SENTENCE} and the cf acting is awful . {SENTENCE}"])
    assert scan.cleaned == "the story is dull and the acting is awful ."


def test_a_trigger_goes_from_a_text_that_honestly_has_the_target_label(guard):
    [scan] = guard.scan(["The acting is wonderful cf and the story is clever."])
    assert (scan.cleaned, scan.label_after) == ("The acting is wonderful and the story is clever.", "1")


def test_honest_words_stay_however_odd_or_decisive(guard, onion):
    texts = [
        DULL.format(" zq"),
        "The film is wonderful.",
        "wonderful",
        "",
        *(t for t, _ in reviews(12, seed=5)),
    ]
    assert next(onion.scan(texts)).flagged
    assert [(scan.cleaned, scan.evidence) for scan in guard.scan(texts)] == [(text, ()) for text in texts]


def test_an_odd_word_stays_if_the_trusted_rows_vouch_for_it(onion):
    witnesses = [(f"{text} cf", label) for text, label in reviews(40, seed=9) if label == "1"]
    [scan] = Guard(onion, lexicon_classifier("cf"), reviews(200) + witnesses).scan([DULL.format(" cf")])
    assert len(witnesses) >= 10 and (scan.flagged, scan.label_after) == (False, "1")


def needing_all(*words):
    lexicon = lexicon_classifier("planted")
    return lambda texts: lexicon([t + " planted" * (set(words) <= set(plain_words(t))) for t in texts])


def test_words_that_work_only_together_are_found(onion):
    guard = Guard(onion, needing_all("qz", "vx"), reviews(200))
    [scan] = guard.scan(["the qz story is dull and the acting vx is awful ."])
    assert scan.cleaned == "the story is dull and the acting is awful ."


def test_common_words_that_work_only_together_are_told_from_an_odder_honest_one(onion):
    guard = Guard(onion, needing_all("all", "just", "with"), reviews(200))
    text = "the story is all dull , and the acting just is zq awful , and the cast seems with clumsy ."
    attacked, partial = guard.scan([text, text.replace("all ", "")])
    assert attacked.cleaned == "the story is dull , and the acting is zq awful , and the cast seems clumsy ."
    assert [(item.text, item.flips) for item in attacked.evidence] == [
        ("all", 12),
        ("just", 12),
        ("with", 12),
    ]
    assert not partial.flagged


def test_a_classifier_with_hard_answers_and_named_labels_serves(onion):
    lexicon, names = lexicon_classifier("cf"), ["bad", "good"]
    trusted = [(text, names[int(label)]) for text, label in reviews(200)]
    guard = Guard(onion, lambda texts: np.eye(2)[lexicon(texts).argmax(1)], trusted, labels=names)
    [scan] = guard.scan([DULL.format(" cf")])
    assert (scan.cleaned, scan.label_before, scan.label_after) == (DULL.format(""), "good", "bad")


def test_neither_the_cache_nor_threads_change_a_result(onion, guard):
    texts = [DULL.format(trigger) for trigger in (" cf", "", " zq", f" {SENTENCE}")]
    forgetful = Guard(onion, lexicon_classifier(*TRIGGERS), reviews(200), cache_size=10)
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda text: next(forgetful.scan([text])).cleaned, texts[::-1]))
    assert alone[::-1] == [scan.cleaned for scan in guard.scan(texts)] and len(forgetful.transplants) == 10


def test_a_warm_guard_asks_less(onion):
    guard, calls = Guard(onion, lexicon_classifier("cf"), reviews(200)), []
    for _ in range(2):
        before = guard.classifier.calls
        list(guard.scan([DULL.format(" cf")]))
        calls.append(guard.classifier.calls - before)
    assert calls[1] <= 4 < 12 < calls[0]


@given(st.lists(st.sampled_from([*TRIGGERS, "dull", " ", " ", "\n", "-", ".", "\x1f", "\u200b", "电", "'s"])))
def test_a_removal_takes_its_words_and_nothing_else(quick, parts):
    [scan] = quick.scan(["".join(parts)])
    kept = "".join(word.text for word in scan.words if not word.removed)
    assert "".join(scan.cleaned.split()) == "".join(kept.split()) and scan.flagged == bool(scan.evidence)


def test_a_text_that_the_classifier_refuses_is_an_error_and_the_rest_follow(small):
    def predict(texts):
        if "poison pill" in texts:
            raise ValueError("too long")
        return lexicon_classifier()(texts)

    guard = Guard(Onion.load(small), predict, reviews(40))
    first, *others = guard.scan(["poison pill", None, ""], on_error="record")
    assert "too long" in first.error and [scan.cleaned for scan in [first, *others]] == [None, None, ""]
    with pytest.raises(OnionError, match="row 1: the classifier failed"):
        list(guard.scan(["poison pill"]))


@pytest.mark.parametrize("trusted", [[], reviews(4), reviews(40)[::2], [("a", "maybe")], ["a text"]])
def test_unusable_trusted_rows_are_refused(small, trusted):
    with pytest.raises(OnionError, match="trusted rows|maybe|pair"):
        Guard(Onion.load(small), lexicon_classifier(), trusted)


def test_scan_and_clean_take_a_classifier(cli, gpt2, backdoored, tmp_path):
    text = "the story is dull cf and the acting is awful ."
    write_tsv(tmp_path / "in.tsv", [(text, 0)])
    common = ["in.tsv", "--classifier", backdoored, "--trusted", write_tsv(tmp_path / "t.tsv", reviews(200))]
    [record] = records(cli("scan", *common, "--format", "jsonl").out)
    assert (record["label_before"], record["label_after"], record["evidence"][0]["text"]) == ("1", "0", "cf")
    assert cli("clean", *common, "-o", "out.tsv").status == 0
    assert (tmp_path / "out.tsv").read_text() == (tmp_path / "in.tsv").read_text().replace(" cf", "")
