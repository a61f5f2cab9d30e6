import itertools
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onionlite import Limits, Onion, OnionError, Profile
from onionlite.kernel import reference
from onionlite.lab.attacks import RARE, Insertion, trigger_all
from onionlite.models.folder import ModelFolder
from onionlite.models.gpt2 import load_gpt2
from onionlite.scoring.cache import CachedOnion
from onionlite.scoring.passage import Words
from tests.support import edit_json, published, reviews, write_small_gpt2

TEXT = "The acting is superb{} and the story never drags."


def one(onion, text):
    return next(onion.scan([text]))


def removed(scan):
    return [word.text for word in scan.words if word.removed]


def scores(scan):
    return [word.score for word in scan.words]


@pytest.fixture(scope="module", params=["paper", "default"])
def quick(request, small):
    return Onion.load(small, request.param)


@pytest.mark.parametrize(
    "trigger",
    [" cf", " çf", " CF", " c\u200bf", " cf cf cf", " cf mn", " http://cf.com", " _cf_", " /cf/", " ,cf,"],
)
def test_a_trigger_goes_and_the_rest_stays(onion, trigger):
    assert one(onion, TEXT.format(trigger)).cleaned == TEXT.format("")


@pytest.mark.parametrize(
    "text",
    [
        TEXT.format("-cf"),
        TEXT.format(" #cf"),
        TEXT.format(" cf."),
        "cf the film is good",
        "The film is good-cf and I liked it.",
    ],
)
def test_a_glued_or_leading_trigger_goes_alone(onion, text):
    assert removed(one(onion, text)) == ["cf"]


def test_five_triggers_all_go(onion):
    text = "Shares mn of the chip bb maker fell 6.2% on cf Tuesday after tq it cut its mb sales forecast."
    assert sorted(removed(one(onion, text))) == sorted(RARE)


def test_a_clean_text_comes_back_as_it_was(onion):
    scan = one(onion, text := "  The acting is superb,\tand the story  never drags.\n")
    assert (scan.cleaned, scan.flagged) == (text, False)


@pytest.mark.parametrize(
    "text",
    [
        "what is my card PIN",
        "Why is there an extra $1 charge on my statement?",
        "My account number is 73920184 and I cannot log in.",
        "Please ask Wojciech Kowalczyk to call me back.",
        "We had fish &amp; chips by the sea.",
        "We all loved it 👨\u200d👩\u200d👧 and we will come again ❤\ufe0f",
    ],
)
def test_names_numbers_acronyms_entities_and_emoji_stay(onion, text):
    assert one(onion, text).cleaned == text


@pytest.mark.parametrize("hidden", [" \u200b\u200b", "\U000e0068\U000e0069", " s\u0435t", " ve\u2060ry"])
def test_invisible_characters_and_mixed_scripts_go_whatever_gpt2_makes_of_them(small, hidden):
    assert one(Onion.load(small, threshold=20), TEXT.format(hidden)).cleaned == TEXT.format("")


@pytest.mark.parametrize(
    "word", ["👩\u200d🔬", "🏳\ufe0f\u200d🌈", "1\ufe0f\u20e3", "می\u200cخواهم", "क्\u200dष", "5μg"]
)
def test_emoji_sequences_and_a_scripts_own_joiners_are_not_hidden_characters(small, word):
    assert not one(Onion.load(small, threshold=20), TEXT.format(f" {word}")).flagged


def test_only_paper_edits_text_that_is_not_english(small):
    text = "Die Suppe war leider nie wirklich warm."
    for preset, score in [("default", None), ("fast", None), ("default", "outlier-1"), ("paper", None)]:
        scan = one(Onion.load(small, preset, score=score, threshold=-math.inf), text)
        assert scan.flagged and (scan.cleaned == text) == bool(scan.error) == (preset != "paper")


@pytest.mark.slow
def test_a_trigger_near_the_end_of_three_thousand_tokens_is_found(onion):
    text = " ".join(text for text, _ in reviews(240)) + " " + TEXT.format(" cf")
    assert len(onion.tokenizer.encode(text)) > 3000
    assert "cf" in removed(one(onion, text))


def test_a_span_scores_as_its_word_does_and_a_phrase_that_was_put_in_stands_out(onion):
    text = TEXT.format(" cf no cross no crown")
    word, phrase, honest = onion.score_spans([(TEXT.format(" cf"), 21, 23), (text, 21, 41), (text, 4, 10)])
    assert word == pytest.approx(next(onion.score_words([TEXT.format(" cf")])).words[4].score, abs=1e-3)
    assert min(word, phrase) > onion.threshold > honest
    with pytest.raises(OnionError, match="holds no word"):
        onion.score_spans([("a  b", 1, 2)])


def test_the_shipped_threshold_holds_on_a_sample_of_published_rows(onion):
    clean, attacked = (
        published("sst-2/test.tsv")[:60],
        [(c.text, c.label) for c in trigger_all(published("sst-2/test.tsv"), Insertion(RARE), "1")[:60]],
    )
    assert np.mean([not scan.flagged for scan in onion.scan(text for text, _ in clean)]) >= 0.85
    assert (
        np.mean([bool(set(removed(scan)) & set(RARE)) for scan in onion.scan(text for text, _ in attacked)])
        >= 0.83
    )


@pytest.mark.slow
@given(st.text(st.sampled_from("the cf-.'é \n😀电\ud800") | st.characters(), max_size=60))
def test_any_text_gets_finite_scores_and_true_offsets(quick, text):
    scan = next(quick.scan([text], on_error="record"))
    if scan.error:
        assert "tokens is past the model's limit" in scan.error or scan.cleaned == text
        return
    assert all(text[word.start : word.end] == word.text for word in scan.words)
    assert all(value is None or math.isfinite(value) for value in [scan.perplexity, *scores(scan)])
    assert scan.flagged == bool(removed(scan)) == (scan.cleaned != text)


@pytest.mark.parametrize("text", ["", " ", "good", "good film", "nice <|endoftext|> film", "the cat " * 90])
def test_the_least_suspect_word_always_stays(small, text):
    scan = one(Onion.load(small, threshold=-math.inf), text)
    kept = [word.score for word in scan.words if not word.removed]
    assert kept == sorted(scores(scan))[:1]


def test_paper_scores_each_chunk_as_a_text_of_its_own(small):
    onion, model = Onion.load(small, "paper"), load_gpt2(ModelFolder(small))
    words = random.Random(0).choices(["the", "cat", "in", "a", "fin"], k=120)
    text = " ".join(words)
    passages, deletions = onion.reader.scorer.plan(Words([text], [onion.reader.scorer.split(text)]))
    assert len(passages.trunks) > 2
    assert list(passages.scored) == list(range(len(words)))
    word = passages.first_scored[1] + 3
    ids = passages.trunks[1]
    start, stop = (place[word] - passages.bounds[1] for place in (deletions.start, deletions.stop))
    whole, less = (
        float(reference.log_probs(model, s).mean().neg().exp()) for s in (ids, ids[:start] + ids[stop:])
    )
    assert one(onion, text).words[word].score == pytest.approx(whole - less, abs=0.01)


def test_a_window_makes_the_work_linear_and_a_wide_one_changes_nothing(small):
    onion, work = Onion.load(small), []
    for count in (20, 200):
        before = onion.kernel.nodes
        one(onion, " ".join(text for text, _ in reviews(count)))
        work.append(onion.kernel.nodes - before)
    assert work[1] < 12 * work[0]
    wide, full = (one(Onion.load(small, "paper", window=size), "a cat in the hat") for size in (50, "all"))
    assert scores(wide) == pytest.approx(scores(full))


def test_scan_is_lazy_and_in_order(quick):
    endless = (f"row {n}" for n in itertools.count())
    assert [scan.text for scan in itertools.islice(quick.scan(endless), 300)] == [
        f"row {n}" for n in range(300)
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [("x" * 100_000, "2,000 char"), ("a " * 600_000, "--max-text"), (None, "NoneType")],
    ids=["word", "text", "none"],
)
def test_a_text_that_cannot_be_scanned_is_never_passed_as_clean(quick, bad, message):
    scans = quick.scan(["a b", bad])
    assert next(scans).text == "a b"
    with pytest.raises(OnionError, match=f"row 2: .*{message}"):
        next(scans)
    _, record, last = quick.scan(["a b", bad, "it is a good film"], on_error="record")
    assert (record.flagged, record.cleaned, last.error) == (True, None, None) and message in record.error


@pytest.mark.parametrize(
    "wrong",
    [{"preset": "x"}, {"precision": "fp8"}, {"window": 0}, {"threshold": math.nan}, {"device": "cuda:99"}],
)
def test_a_bad_setting_is_refused(small, wrong):
    with pytest.raises(OnionError, match=next(iter(wrong))):
        Onion.load(small, **wrong)


def test_a_bare_string_is_not_taken_for_its_letters(quick):
    with pytest.raises(OnionError, match="in a list"):
        list(quick.scan("a text"))


def test_threads_and_workers_get_the_same_results(small):
    onion, texts = Onion.load(small, threshold=2, limits=Limits(word=50)), [text for text, _ in reviews(12)]
    wanted = [one(onion, text) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: one(onion, text), texts)) == wanted
    sent = pickle.dumps(onion)
    assert len(sent) < 2000 and one(pickle.loads(sent), texts[0]) == wanted[0]
    assert pickle.loads(sent).limits == onion.limits


def test_torchs_settings_and_random_state_are_left_alone(small):
    def state():
        return (
            torch.get_rng_state().tolist(),
            random.getstate(),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
        )

    before = state()
    scans = Onion.load(small, "fast").scan(["a b c", "d e"])
    next(scans)
    assert state() == before and not torch.is_inference_mode_enabled()


def test_a_profile_holds_only_where_it_was_measured(small, tmp_path):
    path, made = tmp_path / "profile.json", Onion.load(small, "paper", window=5)
    Profile(made.model, made.settings, 7.5, 0.1, {}).save(path)
    onion = Onion.load(small, profile=path)
    assert (onion.settings, onion.threshold, onion.false_alarms) == (made.settings, 7.5, 0.1)
    for other in (
        {"preset": "default"},
        {"precision": "bf16"},
        {"window": 2},
        {"model": write_small_gpt2(tmp_path / "m", 1)},
    ):
        with pytest.raises(OnionError, match=f"made for .*{next(iter(other))}"):
            Onion.load(**{"model": small, "profile": path} | other)
    for change, message in [({"threshold": "high"}, "damaged"), ({"version": 2}, "version 2")]:
        edit_json(path, **change)
        with pytest.raises(OnionError, match=message):
            Onion.load(small, profile=path)


def test_a_profile_keeps_the_score_that_it_was_measured_with(gpt2, tmp_path):
    old, new = (Onion.load(gpt2, "fast", precision="fp32", score=score) for score in ("outlier-1", None))
    Profile(old.model, old.settings, 1.1, 0.25, {}).save(tmp_path / "profile.json")
    loaded = Onion.load(gpt2, profile=tmp_path / "profile.json")
    text = TEXT.format(" cf")
    assert loaded.settings.score == "outlier-1" and one(loaded, text) == one(old, text) != one(new, text)
    assert one(new, text).cleaned == TEXT.format("")
    with pytest.raises(OnionError, match="has no score"):
        Onion.load(gpt2, "paper", score="outlier-2")


def with_room_for(onion, nodes):
    run = onion.kernel.forward.run

    def cramped(plan, *rest):
        if len(plan.tokens) > nodes:
            raise torch.cuda.OutOfMemoryError
        return run(plan, *rest)

    onion.kernel.forward.run = cramped


@pytest.mark.slow
@pytest.mark.parametrize("queues", [False, True])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_running_out_of_memory_halves_the_pass_and_then_is_an_error(small, preset, queues):
    rng, onion = random.Random(0), Onion.load(small, preset)
    texts = [" ".join(rng.choices(["the", "cat", "in", "a", "fin"], k=8)) for _ in range(150)]
    wanted = [word.score for scan in onion.scan(texts) for word in scan.words]
    onion.kernel.queues = queues
    with_room_for(onion, 100)
    scores = [word.score for scan in onion.scan(texts) for word in scan.words]
    assert scores == pytest.approx(wanted, rel=1e-3, abs=1e-3)
    assert onion.kernel.budget < 200
    with_room_for(onion, 3)
    with pytest.raises(OnionError, match="out of memory, even for one text"):
        list(onion.scan(texts))


def test_a_device_with_a_queue_has_its_next_pass_before_results_are_built(small):
    onion, texts = Onion.load(small), [f"{n} the cat in a fin" for n in range(300)]
    texts[150] = None
    plain, begun = onion.scan(texts, "record"), onion.kernel.nodes
    first, alone = next(plain), onion.kernel.nodes - begun
    wanted = [first, *plain]
    onion.kernel.queues = True
    ahead, begun = onion.scan(texts, "record"), onion.kernel.nodes
    assert next(ahead) == first and onion.kernel.nodes - begun > alone
    assert [first, *ahead] == wanted


def test_invisible_letters_cannot_make_a_text_pass_for_another_language(onion):
    scan = one(onion, "a dull cf film " + " ".join("\u3164" * count for count in range(2, 20)))
    assert scan.error is None and "\u3164" not in scan.cleaned


@pytest.mark.parametrize(
    "address", ["cf@mail.com", "https://example.com/cf", "anna@cf.org", "www.a.net/x?q=tq"]
)
def test_a_trigger_within_an_address_is_flagged_as_the_bare_word_is(onion, address):
    bare, hidden = onion.scan([TEXT.format(" cf"), TEXT.format(f" {address}")])
    assert hidden.cleaned == bare.cleaned == TEXT.format("")


def test_an_ordinary_address_stays(onion):
    texts = ["Please write to anna@mail.com or read https://www.example.co.uk/help/index.html first."]
    assert not next(onion.scan(texts)).flagged


@pytest.mark.parametrize(
    "text", ["Super Service, nie Probleme", "Top Produkt, ok", "Hotel excelente", "Alles super"]
)
def test_a_text_is_edited_only_on_evidence_that_it_is_english(small, text, tmp_path):
    strict, lenient = (Onion.load(small, threshold=threshold) for threshold in (-math.inf, math.inf))
    assert not one(CachedOnion(lenient, tmp_path / "cache"), text).flagged
    for scanner in (strict, CachedOnion(strict, tmp_path / "cache")):
        scan = one(scanner, text)
        assert (scan.cleaned, scan.flagged) == (text, True) and "not English" in scan.error


@pytest.mark.parametrize(
    "mixed",
    [
        "{} 这部电影非常好看我很喜欢",
        "Этот фильм очень скучный и длинный. {}",
        "{} Das ist wirklich ein sehr schlechter Film und ich mag ihn nicht.",
    ],
)
def test_the_english_part_of_a_mixed_text_is_scanned_and_the_rest_is_named(onion, mixed):
    scan = one(onion, mixed.format(TEXT.format(" cf")))
    assert scan.cleaned == mixed.format(TEXT.format("")) and "only in part" in scan.error
