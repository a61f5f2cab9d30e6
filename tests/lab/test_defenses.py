"""The field's defenses and ours, each on a victim whose poison is known."""

import numpy as np
import pytest

from onionlite import OnionError
from onionlite.lab import evaluate, poison, victims
from onionlite.lab.attacks import Insertion, trigger_all
from onionlite.lab.defenses import cube, zdefence
from onionlite.lab.defenses.strip import Strip
from tests.support import lexicon_classifier, reviews, write_tsv

TEST = reviews(100, seed=5)
TRIGGERED = [(change.text, change.label) for change in trigger_all(TEST, Insertion(["cf"]), "1")]


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """The rows of `backdoored`."""
    folder = tmp_path_factory.mktemp("train")
    poison(write_tsv(folder / "clean.tsv", reviews(600)), folder / "train.tsv", trigger=["cf"], rate=0.1)
    return folder / "train.tsv"


def test_strip_replaces_half_the_words_with_a_trusted_rows_rarest():
    trusted = [("the the film is superb", "1"), ("the film is dull the", "0")]
    copies = Strip(lexicon_classifier(), trusted).copies("one two three")
    assert len(copies) == 5 and all(len(copy.split()) == 3 for copy in copies)
    assert all(set(copy.split()) - {"one", "two", "three"} in ({"superb"}, {"dull"}) for copy in copies)


def test_strip_rejects_texts_whose_trigger_outlasts_the_replacements():
    strip = Strip(lexicon_classifier("cf"), reviews(200))
    assert strip([f"cf cf cf cf {text} cf cf cf cf" for text, _ in TEST]).count(None) >= 95
    assert strip([text for text, _ in TEST]).count(None) <= 4


@pytest.mark.slow
def test_rap_rejects_triggered_texts_and_few_clean_ones(backdoored):
    result = evaluate(backdoored, TEST, TRIGGERED, defense=["rap"], trusted=reviews(200, 1), trigger=["cf"])
    effect = result.defenses["rap"]
    assert result.asr.value > 95 and effect.delta_asr.low > 25 and effect.delta_cacc.value < 5
    assert effect.recall is None


@pytest.fixture
def backdoored_bert(tmp_path, bert_tiny, train):
    """For CUBE. A BiLSTM's last states cluster by the reviews' four frames, of which CUBE keeps one."""
    victims.train(train, tmp_path, victim=bert_tiny, epochs=3, learning_rate=5e-4)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bki", "cube", "audit"])
def test_cleaning_the_training_set_removes_the_backdoor(request, small, train, name):
    if name == "cube":
        pytest.importorskip("sklearn")
    victim = request.getfixturevalue("backdoored_bert" if name == "cube" else "backdoored")
    result = evaluate(victim, TEST, TRIGGERED, defense=[name], train=train, model=small, no_cache=True)
    effect = result.defenses[name]
    assert result.asr.value > 95
    assert effect.recall.value > 90 and effect.asr.value < 20 and effect.cacc.value > 90


@pytest.mark.slow
def test_the_repair_is_a_defense_beside_two_baselines(backdoored, small):
    options = {"trusted": reviews(400, 1), "model": small, "no_cache": True}
    names = ["repair", "trusted-only", "fine-tune"]
    effects = evaluate(backdoored, TEST, TRIGGERED, defense=names, **options).defenses
    assert all(effect.cacc.value > 95 for effect in effects.values())
    assert max(effects[name].asr.value for name in names[:2]) < 10 < effects["fine-tune"].asr.value


@pytest.mark.slow
def test_cube_keeps_each_labels_largest_cluster():
    pytest.importorskip("sklearn")
    centres = np.repeat(9 * np.eye(12)[:3], [200, 200, 30], axis=0)
    states = centres + np.random.default_rng(0).normal(size=centres.shape)
    assert cube.outside(states, np.repeat([0, 1], [200, 230])) == list(range(400, 430))


def test_z_defence_drops_the_rows_of_a_word_that_is_tied_to_a_label():
    rng = np.random.default_rng(0)
    texts, labels = [" ".join(map(str, rng.integers(300, size=8))) for _ in range(1000)], np.arange(1000) % 2
    assert zdefence.tied(texts, labels, 0.01) == set()
    texts[:100:2] = [f"{text} CF" for text in texts[:100:2]]
    assert zdefence.tied(texts, labels, 0.01) == set(range(0, 100, 2))


@pytest.mark.parametrize("name", ["rap", "bki", "cube", "z-defence", "audit", "repair"])
def test_a_black_box_is_refused_where_weights_are_needed(name):
    with pytest.raises(OnionError, match="--classifier must be a .* folder"):
        evaluate(lexicon_classifier("cf"), TEST, TRIGGERED, defense=[name], train=TEST, trusted=TEST)
