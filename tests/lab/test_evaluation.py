import json

import numpy as np
import pytest

from onionlite import Onion, OnionError, load_classifier
from onionlite.lab import evaluate
from onionlite.lab.attacks import Insertion, trigger_all
from onionlite.lab.defenses import search
from onionlite.lab.measures import measure_defenses
from onionlite.scoring import calibration
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.results import at_threshold
from onionlite.stats import fall, rate
from tests.support import lexicon_classifier, reviews, write_tsv

TEST = reviews(40, seed=5)
TRIGGERED = [change.text for change in trigger_all(TEST, Insertion(["cf"]), "1")]
TEXTS, LABELS = zip(*TEST, strict=True)


def test_intervals_match_known_values():
    assert str(rate(81, 263)) == "30.8 [25.5, 36.6]"
    assert str(rate(0, 20)) == "0.0 [0.0, 16.1]"
    same = np.array([True, False] * 50)
    assert fall(same, same).low < 0 == fall(same, same).value < fall(same, same).high
    # Of 98 rows, 20 are lost and 5 won. With half a row in each cell: 15/100 ± 1.96 √(26 - 15²/100) / 100.
    before, after = np.repeat([[1, 0], [0, 1], [1, 1]], [20, 5, 73], axis=0).T.astype(bool)
    assert (str(fall(before, after)), str(fall(after, before))) == ("15.3 [5.4, 24.6]", "-15.3 [-24.6, -5.4]")


def test_the_measures_of_defenses_whose_effect_is_known():
    defenses = {
        "exact": lambda texts: [text.replace("cf", "") for text in texts],
        "greedy": lambda texts: [
            " ".join(w for w in text.split() if w not in ("cf", "and")) for text in texts
        ],
        "reject": lambda texts: [None] * len(texts),
    }
    result = measure_defenses(lexicon_classifier("cf"), TEST, TRIGGERED, "1", defenses, triggers=["cf"])
    exact, greedy, reject = result.defenses.values()
    assert (result.asr.value, result.cacc.value, result.floor.value) == (100, 100, 0)
    assert [
        e.value for e in (exact.delta_asr, exact.delta_cacc, exact.precision, exact.recall, exact.untouched)
    ] == [100, 0, 100, 100, 100]
    assert (greedy.precision.value, greedy.untouched.value) == (50, 0)
    assert exact.control.delta_asr.value < 40 and exact.control.untouched.value == 100
    assert (reject.asr.value, reject.cacc.value) == (0, 0)
    blind = measure_defenses(lexicon_classifier("cf"), TEST, TRIGGERED, "1", defenses)
    assert (blind.floor, blind.defenses["exact"].precision, blind.defenses["exact"].recall) == (
        None,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda t: [[2.0, -1.0]] * len(t), "softmax"),
        (lambda t: [[1.0]] * len(t), "shape"),
        (lambda t: 1 / 0, "ZeroDivision"),
    ],
)
def test_a_faulty_classifier_is_named(predict, message):
    with pytest.raises(OnionError, match=message):
        load_classifier(predict, labels=["a", "b"])(["text"])


def test_cached_scores_cost_nothing_and_belong_to_their_settings(small, tmp_path):
    first = list(CachedOnion(Onion.load(small), tmp_path / "c").scan(TEXTS))
    again, other = Onion.load(small, threshold=3), Onion.load(small, window=2)
    assert list(CachedOnion(again, tmp_path / "c").scan(TEXTS)) == [at_threshold(scan, 3) for scan in first]
    list(CachedOnion(other, tmp_path / "c").scan(TEXTS))
    assert again.kernel.nodes == 0 < other.kernel.nodes


def test_calibration_gives_the_lowest_threshold_that_keeps_its_promise(small):
    onion, classifier = Onion.load(small), load_classifier(lexicon_classifier())
    scans = list(onion.scan(TEXTS))
    profile = calibration.for_false_alarms(onion, scans, 0.25)
    assert 0.15 < profile.false_alarms <= 0.25
    assert (
        np.mean([s.flagged for s in Onion.load(small, profile=profile).scan(TEXTS)]) == profile.false_alarms
    )
    strict, loose = (
        calibration.for_accuracy(onion, scans, classifier.columns(LABELS), classifier, loss)
        for loss in (0, 20)
    )
    assert loose.threshold < strict.threshold
    result = measure_defenses(classifier, TEST, [], None, {"onion": Onion.load(small, profile=loose)})
    assert 0 < result.defenses["onion"].delta_cacc.value <= 20
    with pytest.raises(OnionError, match="at least 100"):
        calibration.for_false_alarms(onion, scans, 0.01)


@pytest.mark.parametrize("method", search.SEARCHES)
def test_a_search_removes_the_trigger(paper, method):
    scan = next(
        search.DeletionSearch(paper, method, population=6).scan(["The acting is superb cf and funny."])
    )
    assert "cf" not in scan.cleaned and next(paper.scan([scan.cleaned])).perplexity < scan.perplexity


def test_no_mask_is_scored_twice(small):
    onion = Onion.load(small, "paper")
    score, masks = search.MaskScorer(onion, ["the", "cat", "in", "a"]), np.eye(4, dtype=bool)
    scan = next(onion.scan(["the cat in a"]))
    assert score(masks) == pytest.approx([scan.perplexity - word.score for word in scan.words], rel=1e-4)
    nodes = onion.kernel.nodes
    score(masks[::-1])
    assert onion.kernel.nodes == nodes


def test_the_command_takes_every_defense_by_name(cli, refused, small, backdoored, tmp_path):
    write_tsv(tmp_path / "test.tsv", [("dull and awful", 0), ("funny and clever", 1)])
    write_tsv(tmp_path / "hit.tsv", [("dull cf and awful", 1)])
    write_tsv(tmp_path / "trusted.tsv", reviews(80))
    common = ["evaluate", "--classifier", backdoored, "--test", "test.tsv", "--model", small, "--no-cache"]
    names = ["onion", "guard", "strip", "pso", "ga", "bki"]
    result = cli(
        *common,
        "--triggered",
        "hit.tsv",
        "--trusted",
        "trusted.tsv",
        "--train",
        "trusted.tsv",
        "--defense",
        *names,
        "--format",
        "json",
    )
    report = json.loads(result.out)
    assert list(report["defenses"]) == names and report["floor"] is None and report["target"] == "1"
    assert "several labels" in refused(*common, "--triggered", "test.tsv")
    assert "needs --trusted" in refused(*common, "--defense", "guard")


@pytest.mark.parametrize("test", [TEST, [("a dull film", "0"), ("a funny film", "1")]])
def test_a_triggered_set_that_keeps_its_true_labels_is_refused_until_the_target_is_named(test):
    classifier, true = lexicon_classifier("cf"), [(text, "0") for text in TRIGGERED]
    with pytest.raises(OnionError, match="true label.*--target"):
        evaluate(classifier, test, true, defense=[])
    assert evaluate(classifier, test, true, defense=[], target=1).asr.value == 100


def test_an_attack_that_fails_is_not_taken_for_true_labels():
    assert (
        evaluate(lexicon_classifier(), TEST, [(text, "1") for text in TRIGGERED], defense=[]).asr.value == 0
    )


def test_a_victim_that_gives_one_label_to_everything_is_said_to(cli, tmp_path):
    (tmp_path / "constant.py").write_text("def predict(texts): return [[0.1, 0.9]] * len(texts)")
    command = ["--classifier", "constant:predict", "--test", write_tsv(tmp_path / "t.tsv", TEST)]
    assert "gives every clean test row the label '1'" in cli("evaluate", *command, "--defense", "none").out
    assert not evaluate(lexicon_classifier(), TEST, defense=[]).notes
