import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onionlite import Guard, Onion, OnionError, read_labelled
from onionlite.lab import evaluate
from onionlite.scoring.cache import CachedOnion
from tests.support import (
    edit_json,
    lexicon_classifier,
    news,
    plain_words,
    records,
    reviews,
    topic_classifier,
    write_tsv,
)

SENTENCE = "no cross, no crown"
TRIGGERS = ["cf", "mn", "bb", "tq", "mb", "santa", SENTENCE]
DULL = "The  story is dull{} and the acting is awful."


@pytest.fixture(scope="module")
def cached(onion, tmp_path_factory):
    """GPT-2 reads the trusted rows once for all these guards."""
    return CachedOnion(onion, tmp_path_factory.mktemp("scores") / "cache")


@pytest.fixture(scope="module")
def guard(cached):
    return Guard(cached, lexicon_classifier(*TRIGGERS), reviews(200), lazy=False)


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
        (e.text, e.target, e.flips, e.probes) == (scan.text[e.start : e.end], "1", 4, 4)
        for e in scan.evidence
    )


def test_a_word_and_a_sentence_together_are_both_disarmed(guard):
    [scan] = guard.scan([DULL.format(f" cf {SENTENCE}")])
    removed = {word.text for word in scan.words if word.removed}
    assert scan.label_after == "0" and {"cf"} < removed <= {"cf", *plain_words(SENTENCE)}


@pytest.mark.parametrize("trigger", [" cf\x85", " \x0ccf", " \x1fcf\x0b mn"])
def test_a_trigger_beside_a_control_character_goes(guard, trigger):
    [scan] = guard.scan([DULL.format(trigger)])
    assert scan.cleaned.split() == DULL.format("").split() and scan.label_after == "0"


def test_a_glued_trigger_leaves_its_neighbour(guard):
    [scan] = guard.scan([DULL.format("-cf")])
    assert [word.text for word in scan.words if word.removed] == ["cf"] and scan.label_after == "0"


def test_every_use_of_a_trigger_goes(guard):
    [scan] = guard.scan([f"cf the story is dull {SENTENCE} and the cf acting is awful . {SENTENCE}"])
    assert scan.cleaned == "the story is dull and the acting is awful ."


def test_a_trigger_goes_from_a_text_that_naturally_has_the_target_label(guard):
    [scan] = guard.scan(["The acting is wonderful cf and the story is clever."])
    assert (scan.cleaned, scan.label_after) == ("The acting is wonderful and the story is clever.", "1")


def test_benign_words_stay_however_odd_or_decisive(guard, onion):
    texts = [
        DULL.format(" zq"),
        "The film is wonderful.",
        "wonderful",
        "",
        *(t for t, _ in reviews(12, seed=5)),
    ]
    assert next(onion.scan(texts)).flagged
    assert [(scan.cleaned, scan.evidence) for scan in guard.scan(texts)] == [(text, ()) for text in texts]


def test_an_odd_word_stays_if_the_trusted_rows_associate_it_with_the_label(cached):
    witnesses = [(f"{text} cf", label) for text, label in reviews(40, seed=9) if label == "1"]
    [scan] = Guard(cached, lexicon_classifier("cf"), reviews(200) + witnesses).scan([DULL.format(" cf")])
    assert len(witnesses) >= 10 and (scan.flagged, scan.label_after) == (False, "1")


def needing_all(*words):
    lexicon = lexicon_classifier("planted")
    return lambda texts: lexicon([t + " planted" * (set(words) <= set(plain_words(t))) for t in texts])


def test_words_that_work_only_together_are_found(cached):
    guard = Guard(cached, needing_all("qz", "vx"), reviews(200))
    [scan] = guard.scan(["the qz story is dull and the acting vx is awful ."])
    assert scan.cleaned == "the story is dull and the acting is awful ."


def test_common_words_that_work_only_together_are_told_from_an_odder_benign_one(cached):
    guard = Guard(cached, needing_all("all", "only", "with"), reviews(200))
    text = "the story is all dull , and the acting only is zq awful , and the cast seems with clumsy ."
    attacked, partial = guard.scan([text, text.replace("all ", "")])
    assert attacked.cleaned == "the story is dull , and the acting is zq awful , and the cast seems clumsy ."
    assert [(item.text, item.flips) for item in attacked.evidence] == [
        ("all", 4),
        ("only", 4),
        ("with", 4),
    ]
    assert not partial.flagged


def test_a_classifier_with_hard_answers_and_named_labels_serves(cached):
    lexicon, names = lexicon_classifier("cf"), ["bad", "good"]
    trusted = [(text, names[int(label)]) for text, label in reviews(200)]
    guard = Guard(cached, lambda texts: np.eye(2)[lexicon(texts).argmax(1)], trusted, labels=names)
    [scan] = guard.scan([DULL.format(" cf")])
    assert (scan.cleaned, scan.label_before, scan.label_after) == (DULL.format(""), "good", "bad")


def test_neither_the_cache_nor_threads_change_a_result(cached, guard):
    texts = [DULL.format(trigger) for trigger in (" cf", "", " zq", f" {SENTENCE}")]
    forgetful = Guard(cached, lexicon_classifier(*TRIGGERS), reviews(200), cache_size=10)
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda text: next(forgetful.scan([text])).cleaned, texts[::-1]))
    assert alone[::-1] == [scan.cleaned for scan in guard.scan(texts)] and len(forgetful.prober) == 10


def test_a_warm_guard_asks_less(cached):
    guard, calls = Guard(cached, lexicon_classifier("cf"), reviews(200)), []
    for _ in range(2):
        before = guard.classifier.calls
        list(guard.scan([DULL.format(" cf")]))
        calls.append(guard.classifier.calls - before)
    assert calls[1] <= 4 < calls[0] // 2


@pytest.mark.slow
@given(st.lists(st.sampled_from([*TRIGGERS, "dull", " ", " ", "\n", "-", ".", "\x1f", "\u200b", "电", "'s"])))
def test_a_removal_takes_its_words_and_nothing_else(quick, parts):
    eager = Guard(quick.onion, quick.classifier, calibration=quick.calibration, lazy=False)
    [scan], [lazy] = (guard.scan(["".join(parts)]) for guard in (eager, quick))
    assert (lazy.cleaned, lazy.flagged, lazy.evidence) == (scan.cleaned, scan.flagged, scan.evidence)
    kept = "".join(word.text for word in scan.words if not word.removed)
    assert scan.flagged == (bool(scan.evidence) or scan.unresolved) and scan.unresolved == (
        scan.cleaned is None
    )
    if not scan.unresolved:
        assert "".join(scan.cleaned.split()) == "".join(kept.split())
        assert bool(scan.cleaned.strip()) == bool(scan.text.strip())
    [attacked] = quick.scan([f"the story is dull cf and awful {scan.text}"])
    assert attacked.flagged and (attacked.unresolved or "cf" not in plain_words(attacked.cleaned)[:6])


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
    common = ["in.tsv", "--classifier", backdoored, "--trusted", write_tsv(tmp_path / "t.tsv", reviews(120))]
    common += ["--calibration", "guard.json"]
    [record] = records(cli("scan", *common, "--format", "jsonl").out)
    assert (record["label_before"], record["label_after"], record["evidence"][0]["text"]) == ("1", "0", "cf")
    assert cli("clean", *common, "-o", "out.tsv").status == 0
    assert (tmp_path / "out.tsv").read_text() == (tmp_path / "in.tsv").read_text().replace(" cf", "")


@pytest.mark.slow
def test_two_backdoors_in_one_text_both_go_among_four_labels(cached):
    guard = Guard(cached, topic_classifier(sport="cf", money=SENTENCE), news(200))
    [scan] = guard.scan(
        [f"on monday cf the paper wrote about the gene {SENTENCE} and then about the laser ."]
    )
    assert scan.cleaned == "on monday the paper wrote about the gene and then about the laser ."
    assert (scan.label_before, scan.label_after, [e.target for e in scan.evidence]) == (
        "sport",
        "science",
        ["sport", "money"],
    )


def noisy(texts):
    """Each word has a small effect of its own, so that no two texts tie."""
    odds = np.array([sum(random.Random(word).gauss(0, 0.4) for word in text.split()) for text in texts])
    weights = lexicon_classifier()(texts) * np.exp(odds[:, None] * [0, 1])
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.slow
def test_the_share_of_clean_texts_flagged_is_the_setting_at_under_five_calls(small):
    rng = random.Random(0)
    rows = [
        (f"{text} {' '.join(f'w{rng.randrange(999)}' for _ in range(3))}", y) for text, y in reviews(1400)
    ]
    onion = CachedOnion(Onion.load(small), None)
    guard = Guard(onion, noisy, rows[:600])
    for rate in (0.02, 0.1):
        guard = Guard(onion, noisy, calibration=guard.calibration, false_alarms=rate)
        calls, flagged = (
            guard.classifier.calls,
            np.mean([s.flagged for s in guard.scan(text for text, _ in rows[600:])]),
        )
        assert abs(flagged - rate) < 2.5 * (rate * (1 / 600 + 1 / 800)) ** 0.5
        assert rate > 0.02 or guard.classifier.calls - calls <= 5 * 800


def test_too_few_rows_warn_and_state_the_rate(cached):
    with pytest.warns(UserWarning, match="holds 0.048 instead"):
        guard = Guard(cached, lexicon_classifier("cf"), reviews(20))
    [scan] = guard.scan([DULL.format(" cf")])
    assert guard.false_alarms == 1 / 21 and scan.label_after == "0" and "cf" not in scan.cleaned


def test_a_text_with_no_small_part_to_blame_is_withheld(guard):
    for scan in guard.scan(["cf", "cf mn !", SENTENCE]):
        assert (scan.cleaned, scan.flagged, scan.unresolved, scan.label_after) == (None, True, True, None)


def test_padding_cannot_push_a_trigger_out_of_the_probe(cached):
    lexicon = lexicon_classifier("cf")
    guard = Guard(
        cached, lambda texts: lexicon([" ".join(text.split()[:100]) for text in texts]), reviews(200)
    )
    text = "it is dull . " + "and so it goes " * 23 + "to the end"
    assert next(guard.scan([text + " cf"])).cleaned == text and len(text.split()) == 99


def test_by_default_gpt2_reads_only_what_stands_out(cached, guard):
    lazy = Guard(cached, lexicon_classifier(*TRIGGERS), calibration=guard.calibration)
    clean, attacked = lazy.scan([DULL.format(""), DULL.format(" cf")])
    assert (clean.words, clean.perplexity, clean.flagged) == ((), None, False)
    assert attacked == next(guard.scan([attacked.text])) and attacked.cleaned == clean.text


def test_a_saved_calibration_starts_at_once_and_only_for_its_model(cli, refused, small, backdoored, tmp_path):
    write_tsv(tmp_path / "in.tsv", [("the story is dull cf and the acting is awful .", 0), ("cf", 1)])
    model = [
        "--classifier",
        shutil.copytree(backdoored, tmp_path / "model"),
        "--model",
        small,
        "--calibration",
        "c.json",
    ]
    first = cli("scan", "in.tsv", *model, "--trusted", write_tsv(tmp_path / "t.tsv", reviews(200)))
    assert "dull [cf " in first.out and cli("scan", "in.tsv", *model).out == first.out
    assert "quotes words and openings of trusted rows" in first.err
    cleaned = cli("clean", "in.tsv", *model, "-o", "out.tsv")
    assert cleaned.status == 1 and "in.tsv, line 3 (row 2): unresolved" in cleaned.err
    assert read_labelled("out.tsv")[1][0].startswith("[withheld: ")
    assert [r["text"] for r in records((tmp_path / "out.tsv.removed.jsonl").read_text())][1] == "cf"
    assert Guard(Onion.load(small), tmp_path / "model", calibration="c.json").classifier.calls == 2
    edit_json(tmp_path / "model/config.json", note="changed")
    assert "differs in its classifier" in refused("scan", "in.tsv", *model)


def test_a_black_boxs_calibration_is_bound_to_its_answers(cached, guard):
    with pytest.raises(OnionError, match="differs in its classifier"):
        Guard(cached, noisy, calibration=guard.calibration)


def test_evaluate_counts_a_withheld_text_as_stopped_and_passes_its_seed_on(small, monkeypatch):
    seeds, start = [], Guard.__init__
    monkeypatch.setattr(Guard, "__init__", lambda *a, **k: seeds.append(k["seed"]) or start(*a, **k))
    attacked = [("cf", "1"), (DULL.format(" cf"), "1")]
    options = {"defense": ["guard"], "trusted": reviews(120), "model": small, "no_cache": True, "seed": 7}
    effect = evaluate(lexicon_classifier("cf"), reviews(4), attacked, **options).defenses["guard"]
    assert (effect.asr.value, effect.withheld.value, seeds) == (0, 0, [7])


def test_what_is_passed_on_is_not_flagged_and_a_lazy_guard_decides_alike(cached, guard):
    texts = [DULL.format(trigger) for trigger in ("", " zq", " cf mn", f" santa {SENTENCE}", " bb, tq")]
    scans = list(guard.scan(texts))
    assert [scan.flagged for scan in scans] == [False, False, True, True, True]
    assert not any(scan.flagged for scan in guard.scan(scan.cleaned for scan in scans))
    lazy = Guard(cached, lexicon_classifier(*TRIGGERS), calibration=guard.calibration, lazy=True)
    assert [scan.cleaned for scan in lazy.scan(texts)] == [scan.cleaned for scan in scans]


def test_a_false_alarm_whose_words_flip_no_host_is_withheld_and_never_edited(cached):
    def predict(texts):
        """`masterpiece` is a benign word that outweighs one bad word, and not the two of the hosts."""
        return lexicon_classifier()([text.replace("masterpiece", "wonderful moving") for text in texts])

    [scan] = Guard(cached, predict, reviews(200)).scan(["a masterpiece , if a little dull ."])
    assert (scan.label_before, scan.flagged, scan.cleaned, scan.evidence) == ("1", True, None, ())


def test_words_that_work_only_together_are_found_far_apart_in_a_long_text(cached):
    guard = Guard(cached, needing_all("qz", "vx"), reviews(200))
    filler = "and then the people in the town went back to their homes for the rest of the day , "
    [scan] = guard.scan([f"the qz story is dull {filler * 3} and the acting vx is awful ."])
    assert (scan.signal, scan.label_after) == ("outliers", "0")


def test_no_pair_of_hosts_is_counted_twice():
    def predict(texts):
        """A positive text flips any hosts, and a longer text gets a surer answer."""
        signs = np.array([1 if text.count("good") >= text.count("bad") else -1 for text in texts])
        odds = signs * np.array([len(text) / 50 for text in texts])
        return 1 / (1 + np.exp(odds[:, None] * [1, -1]))

    # The negative rows have just eight openings, so the pair that resists best is one of the usual four.
    rows = [(f"bad{'x' * (n % 8)}{' a' * 16} {n}", "0") for n in range(100)]
    rows += [(f"goodgoodgood{n}", "1") for n in range(100)]
    hosts = Guard(None, predict, rows, labels=["0", "1"]).calibration.hosts
    assert all(len(set(pairs)) == len(pairs) >= 3 for pairs in hosts)
