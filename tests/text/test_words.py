import pytest
from hypothesis import given
from hypothesis import strategies as st

from onionlite.text.chunks import cut
from onionlite.text.editing import remove
from onionlite.text.words import fold, folded_words, occurrences, split_words


@pytest.mark.parametrize("word", ["çf", "CF", "c\u200bf", "c\u0327f", "ｃｆ", "c\x00f", "\u202ecf"])
def test_a_disguise_is_one_word_and_folds_away(word):
    assert folded_words(f"good-{word}. x") == ("good", "-", "cf", ".", "x")


def test_contractions_and_numbers_stay_whole():
    assert folded_words("Isn’t cf's 6.2% 电影 n't") == ("isn't", "cf", "'s", "6.2", "%", "电", "影", "n't")


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("a  b cf c\td", "a  b c\td"),
        ("cf a", "a"),
        ("a cf", "a"),
        ("superb cf. Next", "superb. Next"),
        ("good-cf film", "good- film"),
        ("one cf\ntwo", "one\ntwo"),
        ("one\ncf cf two ", "one\ntwo "),
        ("电cf影", "电 影"),
    ],
)
def test_removal_leaves_the_rest_as_typed(text, cleaned):
    assert remove(text, occurrences(text, ["cf"])) == cleaned


@given(st.text(st.sampled_from("ab'.-1 \n\u200b\u0301电😀\ud800") | st.characters()), st.randoms())
def test_words_cover_the_text_and_removal_takes_nothing_else(text, rng):
    spans = split_words(text)
    assert all(a < b <= c for (a, b), (c, _) in zip(spans, [*spans[1:], (len(text), 0)], strict=False))
    assert "".join("".join(text[a:b] for a, b in spans).split()) == "".join(text.split())
    assert all(fold(text[a:b]) for a, b in spans)
    gone = [span for span in spans if rng.random() < 0.4]
    kept = "".join(text[a:b] for a, b in spans if (a, b) not in gone)
    assert "".join(remove(text, gone).split()) == "".join(kept.split())


@given(st.lists(st.integers(1, 64), max_size=80), st.integers(64, 200))
def test_chunks_fit_and_score_each_word_once(sizes, room):
    chunks = list(cut(sizes, room))
    assert [n for chunk in chunks for n in chunk.scored] == list(range(len(sizes)))
    assert all(
        sum(sizes[n] for n in chunk.read) <= room and set(chunk.scored) <= set(chunk.read) for chunk in chunks
    )
    assert len(chunks) <= 1 or sum(sizes) > room
