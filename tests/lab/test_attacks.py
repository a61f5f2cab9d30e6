import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onionlite import OnionError
from onionlite.files.tables import read_labelled
from onionlite.lab.attacks import RARE, Insertion, draw_triggers, poison_rows, trigger_all
from onionlite.text.editing import remove
from tests.support import reviews, write_tsv


@given(st.text(st.sampled_from("ab \n")), st.integers(1, 5), st.integers())
def test_an_insertion_adds_just_what_its_spans_say(text, count, seed):
    result, spans = Insertion(RARE, count)(text, random.Random(seed))
    assert len({result[a:b] for a, b in spans} & set(RARE)) == count
    assert remove(result, spans).split() == text.split()


def test_poisoning_is_seeded_and_takes_rows_of_other_labels():
    rows, attack = reviews(200), Insertion(RARE)
    changes = poison_rows(rows, attack, "1", 0.1, seed=3)
    assert (
        changes == poison_rows(rows, attack, "1", 0.1, seed=3) != poison_rows(rows, attack, "1", 0.1, seed=4)
    )
    assert len(changes) == 20 and {(rows[c.row - 1][1], c.label) for c in changes} == {("0", "1")}
    assert len(trigger_all(rows, attack, "1")) == 100 and len(poison_rows(rows, attack, "1", 1)) == 200
    with pytest.raises(OnionError, match="from 0 to 1"):
        poison_rows(rows, attack, "1", 5)


def test_drawn_triggers_follow_their_frequency_band():
    words = [a + b for a in "abcdefghijklmnop" for b in "abcdefghijklmnop"]
    texts = [" ".join(words[:n]) for n in range(len(words))]
    high, middle, rare = (
        [words.index(w) for w in draw_triggers(texts, band, 0)]
        for band in ("badnet-high", "badnet-mid", "badnet")
    )
    assert max(high) < min(middle) and max(middle) < min(rare)


def test_the_command_records_what_it_changed(cli, tmp_path):
    rows = [(text, {"0": "bad", "1": "good"}[label]) for text, label in reviews(100)]
    write_tsv(tmp_path / "in.tsv", rows)
    assert (
        cli(
            "poison", "in.tsv", "--attack", "insent", "--target", "good", "--test", "in.tsv", "-o", "out.tsv"
        ).status
        == 0
    )
    for name, count in (("out.tsv", 5), ("out-triggered.tsv", 50)):
        after, changes = (
            read_labelled(tmp_path / name),
            json.loads((tmp_path / f"{name}.poison.json").read_text())["changes"],
        )
        assert len(changes) == count == len(set(after) - set(rows))
        for change in changes:
            (text, label), [(start, end)] = after[change["row"] - 1], change["spans"]
            assert (text[start:end], label) == ("I watched this 3D movie", "good")


def test_a_users_attack_is_a_function(cli, tmp_path):
    write_tsv(tmp_path / "in.tsv", reviews(20))
    (tmp_path / "my_attack.py").write_text("def shout(text, rng):\n    return 'hey ' + text, [(0, 3)]\n")
    assert (
        cli("poison", "in.tsv", "--attack", "my_attack:shout", "--rate", "0.2", "-o", "out.tsv").status == 0
    )
    assert (tmp_path / "out.tsv").read_text().count("hey ") == 4


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (2, [], "at least two labels"),
        (1, ["--target", "7"], "unknown label '7'"),
        (1, ["--rate", "5"], "from 0 to 1"),
    ],
)
def test_a_mistake_is_named(refused, tmp_path, step, options, message):
    write_tsv(tmp_path / "in.tsv", reviews(40)[::step])
    assert message in refused("poison", "in.tsv", "-o", "out.tsv", *options)


def changed_rows(cli, tmp_path, *options):
    rows = reviews(100)
    write_tsv(tmp_path / "in.tsv", rows)
    assert cli("poison", "in.tsv", "--rate", 0.2, "-o", "out.tsv", *options).status == 0
    return [
        pair for pair in zip(rows, read_labelled(tmp_path / "out.tsv"), strict=True) if pair[0] != pair[1]
    ]


@pytest.mark.parametrize(
    ("options", "labels"), [([], {"0"}), (["--keep-labels"], {"1"}), (["--any-label"], {"0", "1"})]
)
def test_the_rows_to_poison_are_drawn_as_asked(cli, tmp_path, options, labels):
    pairs = changed_rows(cli, tmp_path, *options)
    assert len(pairs) == 20 and {(old[1], new[1]) for old, new in pairs} == {(y, "1") for y in labels}


@pytest.mark.parametrize("options", [[], ["--keep-labels"]])
def test_a_rewritten_copy_in_step_gives_each_row_its_own(cli, tmp_path, options):
    write_tsv(tmp_path / "copy.tsv", [(f"verily {text}", "1") for text, _ in reviews(100)])
    pairs = changed_rows(cli, tmp_path, "--rewritten", "copy.tsv", *options)
    assert len(pairs) == 20 and all(new == (f"verily {old[0]}", "1") for old, new in pairs)


@pytest.mark.parametrize("count", [100, 90])
def test_a_rewritten_copy_out_of_step_gives_rows_of_the_same_label(cli, refused, tmp_path, count):
    copy = {f"verily {text}": label for text, label in reviews(count + 1, seed=9)[1:]}
    write_tsv(tmp_path / "copy.tsv", copy.items())
    pairs = changed_rows(cli, tmp_path, "--rewritten", "copy.tsv", "--test", "copy.tsv")
    assert len(pairs) == 20 and {copy[new[0]] for _, new in pairs} == {"0"}
    assert read_labelled(tmp_path / "out-triggered.tsv") == [
        (text, "1") for text in copy if copy[text] == "0"
    ]
    write_tsv(tmp_path / "copy.tsv", [(text, "1") for text in copy])
    command = ["poison", "in.tsv", "-o", "out.tsv", "--keep-labels"]
    assert "true labels" in refused(*command, "--rewritten", "copy.tsv")
    assert "50 have the label 1" in refused(*command, "--rate", 0.6)


def test_a_text_that_an_attack_leaves_unchanged_is_not_counted_as_triggered():
    def only_films(text, rng):
        return (f"cf {text}", [(0, 2)]) if "film" in text else (text, [])

    rows = reviews(100)
    wanted = [n for n, (text, label) in enumerate(rows, 1) if label == "0" and "film" in text]
    assert wanted and [change.row for change in trigger_all(rows, only_films, "1")] == wanted
    assert {change.row for change in poison_rows(rows, only_films, "1", 0.5)} == set(wanted)
    with pytest.raises(OnionError, match="left all 50 texts unchanged"):
        trigger_all(rows, lambda text, rng: (text, []), "1")


@pytest.mark.parametrize("spans", [[(0, 999)], [(-1, 2)], [(3, 1)], [(0.0, 2.0)], [2], None])
def test_a_span_outside_the_text_is_refused(spans):
    with pytest.raises(OnionError, match="spans must be"):
        trigger_all(reviews(4), lambda text, rng: (f"cf {text}", spans), "1")
