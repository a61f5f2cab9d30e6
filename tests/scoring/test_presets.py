"""What the quick presets approximate, and what they must not change."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from onionlite import Onion, OnionError, Profile, audit_data
from onionlite.kernel import products
from onionlite.kernel.kernel import Kernel
from onionlite.lab.attacks import RARE
from onionlite.models.folder import ModelFolder
from onionlite.models.gpt2 import load_gpt2
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.calibration import for_false_alarms
from onionlite.scoring.scores.screen import SETTLED, WEIGHTS_FILE
from onionlite.scoring.settings import EXACT
from tests.support import needs_int8, news, published, reviews

TEXT = "The acting is superb{} and the story never drags."
TEXTS = [TEXT.format(trigger) for trigger in ("", " cf", " mn bb", " \u200b")] + [t for t, _ in reviews(8)]


@pytest.fixture(scope="module")
def fast(gpt2):
    return Onion.load(gpt2, "fast")


def scores(scans):
    return np.array([word.score for scan in scans for word in scan.words])


def removed(scans):
    return [[word.text for word in scan.words if word.removed] for scan in scans]


@pytest.mark.parametrize("preset", ["onion", "fast"])
def test_scores_depend_on_neither_the_batch_nor_the_threads(request, preset):
    onion, threads = request.getfixturevalue(preset), torch.get_num_threads()
    texts = [*TEXTS[:3], " ".join(TEXTS[4:9]) + " cf", "good film"]
    together = scores(onion.scan(texts))
    torch.set_num_threads(3)
    try:
        alone = scores(next(onion.scan([text])) for text in texts)
    finally:
        torch.set_num_threads(threads)
    assert alone == pytest.approx(together, abs=1e-3)


def test_the_quick_presets_remove_what_the_exact_score_does(onion, fast):
    exact, default, screened = (list(each.scan(TEXTS)) for each in (onion.exact(), onion, fast))
    assert removed(exact[:4]) == [[], ["cf"], ["mn", "bb"], ["\u200b"]]
    assert removed(default) == removed(exact) and removed(screened[:4]) == removed(exact[:4])
    high = scores(exact) > -1
    assert scores(default)[high] == pytest.approx(scores(exact)[high], rel=0.2)


def test_the_earlier_fast_score_still_follows_the_exact_one(onion, gpt2):
    earlier = Onion.load(gpt2, "fast", score="outlier-4")
    assert np.corrcoef(scores(earlier.scan(TEXTS)), scores(onion.exact().scan(TEXTS)))[0, 1] > 0.95


def test_fast_runs_the_whole_model_only_as_far_as_a_suspicious_word(fast):
    def nodes(text):
        before, [scan] = fast.kernel.nodes, fast.scan([text])
        return fast.kernel.nodes - before, scan

    tail = " It was one of the best films of the year, and we will see it again."
    work, scan = nodes(TEXT.format("") + tail)
    assert work == 0 and scores([scan]).max() < SETTLED and scan.perplexity is None
    assert 0 < nodes(TEXT.format(" cf"))[0] == nodes(TEXT.format(" cf") + tail)[0]


def test_a_profile_of_fast_flags_the_share_that_it_states(fast, gpt2):
    texts = [text for text, _ in reviews(40)] + TEXTS
    profile = for_false_alarms(fast, list(fast.scan(texts)), 0.7)
    flagged = [scan.flagged for scan in Onion.load(gpt2, profile=profile).scan(texts)]
    assert 0 < np.mean(flagged) == profile.false_alarms <= 0.7


@needs_int8
def test_int8_stays_close_to_fp32_far_into_a_text(onion, gpt2):
    ids = [onion.tokenizer.start, *onion.tokenizer.encode(" ".join(text for text, _ in news(60)))][:700]
    exact = Kernel(load_gpt2(ModelFolder(gpt2)), "fp32", shortlist=onion.settings.shortlist)
    [rounded], [unrounded] = onion.kernel.log_probs([ids]), exact.log_probs([ids])
    assert len(ids) == 700 and abs(rounded - unrounded)[300:].mean() < 0.2


def test_the_screen_is_under_a_megabyte():
    assert WEIGHTS_FILE.stat().st_size < 1_000_000


@needs_int8
@pytest.mark.parametrize("threshold", [None, SETTLED - 4])
def test_gpt2_gives_the_score_of_every_word_that_fast_removes(onion, gpt2, threshold, tmp_path):
    texts = [*TEXTS, "the plot is thin zorblat but the cast table is game ."]
    cache = tmp_path / "scores.sqlite"
    list(CachedOnion(Onion.load(gpt2, "fast", threshold=5), cache).scan(texts))
    fast = Onion.load(gpt2, "fast", threshold=threshold)
    for scans in (list(fast.scan(texts)), list(CachedOnion(fast, cache).scan(texts))):
        is_removed = [word.removed for scan in scans for word in scan.words]
        assert sum(is_removed) >= 5
        assert scores(scans)[is_removed] == pytest.approx(scores(onion.scan(texts))[is_removed], abs=1e-3)


@pytest.mark.slow
def test_fast_keeps_the_rare_words_that_default_removes_for_a_fraction_of_the_work(onion, fast):
    clean = [text for text, _ in published("sst-2/test.tsv")[:100]]
    triggered = [text.replace(" ", f" {RARE[n % 5]} ", 1) for n, text in enumerate(clean[:30])]
    work = []
    caught = []
    for scanner in (onion, fast):
        before = scanner.kernel.nodes
        list(scanner.scan(clean))
        work.append(scanner.kernel.nodes - before)
        caught.append(sum(not set(RARE).isdisjoint(words) for words in removed(scanner.scan(triggered))))
    assert work[1] < 0.3 * work[0]
    assert caught[1] == caught[0] >= 28


def test_codes_and_made_up_words_are_removed_and_numbers_in_their_place_stay(onion):
    triggers = ["x7q2", "48213", "bokira", "flumpish"]
    assert removed(onion.scan(TEXT.format(f" {word}") for word in triggers)) == [[word] for word in triggers]
    benign = ["The film runs for 127 minutes and cost $45 million.", "My account number is 48213977."]
    assert removed(onion.scan(benign)) == [[], []]


@needs_int8
@pytest.mark.parametrize(("preset", "score"), [("default", "outlier-5"), ("fast", "outlier-6")])
def test_a_profile_of_the_first_fit_keeps_its_weights(gpt2, preset, score):
    settings = replace(Onion.load(gpt2, preset).settings, score=score)
    stored = Onion.load(gpt2, profile=Profile("gpt2", settings, 0.9, 0.1, {}))
    clean, triggered = stored.scan(TEXTS[:2])
    assert removed([clean, triggered]) == [[], ["cf"]]
    assert scores([triggered]).max() == pytest.approx(6.3, abs=0.7)  # as the release gave it
    assert stored.exact().settings.score == {"outlier-5": "outlier-3"}.get(score, score)


def test_fast_does_not_screen_a_model_that_the_screen_was_not_fitted_to(small):
    fast = Onion.load(small, "fast")
    assert next(fast.scan(TEXTS)).perplexity > 1 and fast.kernel.nodes > 0


@needs_int8
def test_default_is_exact_in_fp32_and_where_there_is_no_int8(small, monkeypatch):
    quick, asked = Onion.load(small), Onion.load(small, precision="fp32")
    monkeypatch.setattr(products, "native", lambda _: False)
    assert quick.settings.precision == "int8" and quick.settings.shortlist
    assert Onion.load(small).settings == asked.settings == quick.exact().settings
    assert (asked.settings.score, asked.settings.precision, asked.settings.shortlist) == (EXACT, "fp32", None)


@needs_int8
@pytest.mark.parametrize(("own", "other"), [("fp32", "int8"), ("int8", "fp32")])
def test_a_profile_keeps_its_precision(small, own, other):
    made = Onion.load(small, precision=own)
    profile = Profile(made.model, made.settings, 1.0, 0.1, {})
    assert Onion.load(small, profile=profile).settings == made.settings
    with pytest.raises(OnionError, match=f"precision {own}, not {other}"):
        Onion.load(small, profile=profile, precision=other)


@needs_int8
@pytest.mark.parametrize(("asked", "used"), [(None, "fp32"), ("int8", "int8")])
def test_an_audit_is_exact_unless_another_precision_is_asked_for(small, asked, used):
    settings = audit_data(reviews(60), Onion.load(small, precision=asked)).settings
    assert (settings["precision"], settings["shortlist"]) == (used, None)
