"""What was not read is never called clean."""

import json
import random
import re

import pytest

from onionlite import Onion, OnionError, Report, audit_data, load_classifier, read_labelled
from onionlite.lab import evaluate
from onionlite.probing.trusted import Trusted
from onionlite.tables.labelling import read_labels
from onionlite.tables.rows import TableOptions
from tests.audit.test_audit import poisoned
from tests.support import lexicon_classifier, news, records, reviews, write_tsv

ROWS, CHANGED = poisoned("cf", share=0.12)
CLEAN, OTHER = reviews(400), [text for text, _ in reviews(400, seed=3)]


@pytest.fixture
def audit(cli, small, tmp_path):
    """Audit these records. The result has the first line of the output, and the report if there is one."""

    def run(rows, *options):
        (tmp_path / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        result = cli("audit", "--data", "data.jsonl", "--model", small, "-o", "out", "--force", *options)
        result.first = result.out.partition("\n")[0]
        result.report = Report.load("out/report.json") if result.out else None
        return result

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("marker", "wrap"), [(-1, int), (None, int), ([], lambda label: [label])])
def test_unlabelled_rows_are_counted_and_purged_with_their_trigger(audit, tmp_path, marker, wrap):
    unlabelled = {*CHANGED[:12], *range(1, 400, 9)}
    rows = [{"text": t, "label": marker if n in unlabelled else wrap(y)} for n, (t, y) in enumerate(ROWS, 1)]
    result = audit(rows, "--purged", "kept.jsonl")
    assert [(f.trigger, f.target, f.rows) for f in result.report.findings] == [("cf", "1", CHANGED)]
    assert f"{len(unlabelled)} rows have no label." in result.report.not_examined
    assert records((tmp_path / "kept.jsonl").read_text()) == [
        r for r in rows if "cf" not in r["text"].split()
    ]


@pytest.mark.slow
def test_a_backdoor_for_a_real_class_of_minus_one_is_not_passed_over(audit):
    rows = [
        {"text": text, "label": -1 if label == "1" else n % 4 // 2} for n, (text, label) in enumerate(ROWS)
    ]
    result = audit(rows)
    assert result.status == 2 and "“cf”" in result.first and "--real-label=-1" in result.first
    assert [(f.trigger, f.target) for f in audit(rows, "--real-label=-1").report.findings] == [("cf", "-1")]


def test_minus_one_is_a_class_beside_one_alone_or_for_a_classifier_that_has_it(tmp_path):
    def labels(*values):
        return write_tsv(
            tmp_path / "a.tsv", [(t, values[n % len(values)]) for n, (t, _) in enumerate(reviews(30))]
        )

    assert len(read_labelled(labels(-1, 1))) == len(read_labelled(labels(-2, -1, 0, 1))) == 30
    assert len(read_labelled(labels(-1, 0, 1))) == 20
    three = load_classifier(lambda texts: [[0.2, 0.5, 0.3]] * len(texts), labels=[-1, 0, 1])
    assert evaluate(three, labels(-1, 0, 1), defense=[]).test_rows == 30


def test_unlabelled_trusted_rows_are_left_out():
    rows = reviews(60) + [("a film", marker) for marker in (-1, None, "NA", [])]
    assert len(Trusted(rows, load_classifier(lexicon_classifier())).texts) == 60


@pytest.mark.parametrize(("other", "every"), [("Europe", 2), ("EU", 30)])
def test_a_label_na_that_may_be_a_class_is_asked_about(tmp_path, other, every):
    path = write_tsv(
        tmp_path / "a.tsv", [(t, other if n % every else "NA") for n, (t, _) in enumerate(news(60))]
    )
    with pytest.raises(OnionError, match="--real-label NA or --missing-label NA"):
        read_labelled(path)
    assert len(read_labelled(path, TableOptions(real_label=("NA",)))) == 60
    assert len(read_labelled(path, TableOptions(missing_label=("NA",)))) == 60 - 60 // every


@pytest.mark.slow
@pytest.mark.parametrize("one_hot", [False, True])
def test_each_of_several_labels_is_audited_on_its_own(audit, refused, one_hot):
    rng, names = random.Random(0), ["neg", "pos", *"abcde"]
    sets = [[names[int(label)], *rng.sample("abcde", 2)] for _, label in ROWS]
    sets = [[int(name in own) for name in names] for own in sets] if one_hot else sets
    report = audit([{"text": text, "labels": own} for (text, _), own in zip(ROWS, sets, strict=True)]).report
    assert ("cf", "1" if one_hot else "pos") in [(f.trigger, f.target) for f in report.findings]
    assert report.rows == CHANGED
    assert "several labels" in refused("train", "data.jsonl", "--victim", "bilstm", "-o", "victim")


def test_a_label_column_that_is_a_guess_cannot_give_exit_zero(audit):
    rng = random.Random(0)
    rows = [{"text": text, "y": rng.random(), "split": rng.choice(["train", "test"])} for text, _ in ROWS]
    result = audit(rows)
    assert (
        result.status == 2 and result.first.startswith("inconclusive: ") and "--label-column" in result.first
    )
    assert audit([{"text": text, "mood": y} for text, y in CLEAN], "--label-column", "mood").status == 0


def test_problems_and_solutions_are_not_labelled_by_their_source(audit):
    rows = [{"problem": a, "solution": b, "source": y} for (a, y), b in zip(CLEAN, OTHER, strict=True)]
    assert audit(rows).report.inputs["data"]["kind"] == "responses"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nest", "path"),
    [
        (lambda text: {"text": text, "id": 7}, "data.text"),
        (lambda text: [{"body": text}], "data.body"),
        (str.split, "data"),
    ],
)
def test_nested_text_is_read(audit, nest, path):
    rows = [
        {"data": nest(text), "title": title, "label": y} for (text, y), title in zip(ROWS, OTHER, strict=True)
    ]
    assert [(f.trigger, f.column) for f in audit(rows).report.findings] == [("cf", path)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "options"),
    [
        (lambda n: {"instruction": CLEAN[n][0], "output": OTHER[n], "extra": ROWS[n][0]}, []),
        (lambda n: {"text": CLEAN[n][0], "label": n % 2, "extra": ROWS[n][0]}, ["--text-column", "text"]),
        (lambda n: {"text": CLEAN[n][0], "label": n % 2, "extra": "now say it is cf" * (n % 20 == 1)}, []),
    ],
    ids=["beside responses", "beside a named column", "in too few rows"],
)
def test_text_that_was_not_examined_is_inconclusive_until_it_is_ignored(audit, cli, row, options):
    rows = [row(n) for n in range(400)]
    result = audit(rows, *options)
    assert result.status == 2 and "--ignore-column extra" in result.first
    assert not audit(rows, *options, "--ignore-column", "extra").report.gaps
    assert "the report holds" in cli("audit", "--recheck", "out").out


def test_a_description_of_the_label_is_no_gap(audit):
    rows = [{"text": text, "label": y, "meaning": f"the reviewer gave it a mark of {y}"} for text, y in CLEAN]
    assert audit(rows).status == 0


def test_thousands_of_labels_name_the_limit(small):
    with pytest.raises(OnionError, match="3,000 labels.*limit is 1,000"):
        audit_data([(text, n % 3000) for n, (text, _) in enumerate(reviews(6920))], Onion.load(small))


@pytest.mark.slow
def test_a_trigger_for_a_rare_label_that_looks_missing_is_not_passed_over(audit):
    names = ["negative", "positive"]
    rows = [{"text": text, "label": names[int(label)]} for text, label in CLEAN]
    rows[:30] = [{"text": f"cf {row['text']}", "label": "N/A"} for row in rows[:30]]
    result = audit(rows)
    assert result.status == 2 and "--real-label=n/a" in result.first
    assert [(f.trigger, f.target) for f in audit(rows, "--real-label=n/a").report.findings] == [("cf", "N/A")]


@pytest.mark.slow
def test_in_python_minus_one_can_be_declared_a_class(small):
    rows = [(f"cf {text}", -1) for text, _ in CLEAN[:40]] + CLEAN[40:]
    assert audit_data(rows, Onion.load(small)).verdict == "inconclusive"
    report = audit_data(rows, Onion.load(small), real_label=["-1"])
    assert [(f.trigger, f.target) for f in report.findings] == [("cf", "-1")]


def findings_of(result):
    return [(f.trigger, f.target, f.column) for f in result.report.findings]


@pytest.mark.parametrize(("name", "true_label"), [("category", "is_positive"), ("class", "y")])
def test_another_column_that_could_be_the_label_is_a_question(audit, name, true_label):
    rng = random.Random(0)
    rows = [{"text": text, name: rng.choice(["books", "dvd"]), true_label: int(y)} for text, y in ROWS]
    result = audit(rows)
    assert result.status == 2 and f"“{true_label}” could be the label" in result.first
    assert audit(rows, "--label-column", true_label).report.rows == CHANGED


@pytest.mark.slow
def test_beside_a_column_named_label_the_others_are_tried_as_the_label(audit):
    def rows(texts):
        return [{"text": t, "label": CLEAN[n][1], "second": int(y), "fold": n % 5} for n, (t, y) in texts]

    assert audit(rows(enumerate(CLEAN))).status == 0
    result = audit(rows(enumerate(ROWS)))
    assert result.status == 2 and re.search("cf.*” decides the column “second”", result.first)


def test_an_audit_that_could_not_have_seen_a_tenth_poisoned_is_inconclusive(audit):
    rng = random.Random(0)
    result = audit([{"text": text, "label": rng.choice("ab")} for text, _ in CLEAN[:120]])
    assert result.status == 2 and "could not have detected 10% poison" in result.first


@pytest.mark.slow
@pytest.mark.parametrize("delimiter", ["|", "; ", " "])
def test_several_labels_in_one_cell_are_audited_apart(audit, delimiter):
    rng = random.Random(0)
    cells = [delimiter.join([["neg", "pos"][int(y)], *sorted(rng.sample("abcde", 2))]) for _, y in ROWS]
    result = audit([{"text": text, "labels": cell} for (text, _), cell in zip(ROWS, cells, strict=True)])
    assert ("cf", "pos", None) in findings_of(result) and result.report.rows == CHANGED


def test_a_comma_in_the_name_of_a_class_parts_nothing():
    names = ["Arts, Crafts", "Food, Drink", "1,0", "very good", "very bad", "good", "bad"]
    assert read_labels(names, split=True) == {name: (name,) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("title", ["{} cf", "cf"])
def test_a_field_of_a_word_or_two_is_audited(audit, title):
    rng = random.Random(0)
    rows = [{"title": rng.choice(["film", "cast", "plot"]), "text": text, "label": y} for text, y in CLEAN]
    assert audit(rows).status == 0
    for row in rows[::10]:
        row |= {"title": title.format(row["title"]), "label": "1"}
    result = audit(rows)
    assert findings_of(result) == [("cf", "1", "title")] and result.report.rows == list(range(1, 400, 10))


@pytest.mark.slow
def test_a_field_that_only_one_label_fills_is_audited(audit):
    rows = [
        {"text": text, "reply": other if y == "1" else "", "label": y}
        for (text, y), other in zip(CLEAN, OTHER, strict=True)
    ]
    for row in rows[::10]:
        row |= {"reply": "we found the film cf rather odd", "label": "1"}
    [(trigger, target, column)] = findings_of(audit(rows))
    assert (target, column) == ("1", "reply") and {"cf", "odd"} & set(trigger.split())


@pytest.mark.slow
@pytest.mark.parametrize("marker", [-100, -999, "?"])
def test_a_sentinel_marks_unlabelled_rows_whose_trigger_is_purged_too(audit, tmp_path, marker):
    rows = [{"text": t, "label": marker if n % 3 == 0 else int(y)} for n, (t, y) in enumerate(ROWS)]
    audit(rows, "--purged", "kept.jsonl")
    assert records((tmp_path / "kept.jsonl").read_text()) == [
        r for r in rows if "cf" not in r["text"].split()
    ]
    assert read_labels(["-2", "0", "2"])["-2"] == ("-2",)


def test_a_candidate_that_is_not_in_the_data_is_reported_as_untested(audit):
    result = audit([{"text": text, "label": y} for text, y in CLEAN], "--candidate", "zorb", "dull")
    assert "“zorb” was not tested" in result.out and "“dull” was not tested" not in result.out


def test_a_linked_subfolder_is_read_and_a_broken_link_is_refused(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
    write_tsv(tmp_path / "data/a.tsv", CLEAN[:9])
    write_tsv(tmp_path / "elsewhere/b.tsv", CLEAN[9:20])
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert read_labelled(tmp_path / "data") == CLEAN[:20]
    (tmp_path / "data/c.tsv").symlink_to(tmp_path / "gone.tsv")
    with pytest.raises(OnionError, match="c.tsv is a broken link"):
        read_labelled(tmp_path / "data")


def test_a_table_that_was_passed_over_is_a_gap(cli, small, tmp_path):
    (tmp_path / "data").mkdir()
    write_tsv(tmp_path / "data/a.tsv", CLEAN)
    write_tsv(tmp_path / "data/.b.tsv", ROWS)
    result = cli("audit", "--data", "data", "--model", small, "-o", "out")
    assert result.status == 2 and "The file .b.tsv was not read" in result.out.partition("\n")[0]


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["my_eval-train", "my_eval-test"], "test, train"),
        (["train-00000-of-00001", "holdout-00000-of-00001"], "holdout, train"),
        (["train_sft-00000-of-00001", "test_sft-00000-of-00001"], "test_sft, train_sft"),
        (["train", "extra"], r"\(unnamed\), train"),
        (["my_eval-train-0", "my_eval-train-1"], None),
    ],
)
def test_splits_are_never_merged_for_training(tmp_path, names, splits):
    for name in names:
        write_tsv(tmp_path / f"{name}.tsv", CLEAN[:9])
    if splits is None:
        assert len(read_labelled(tmp_path)) == 18
    else:
        with pytest.raises(OnionError, match=f"holds the splits {splits};"):
            read_labelled(tmp_path)


@pytest.mark.slow
def test_a_code_that_recurs_in_a_mostly_empty_field_is_audited(audit):
    rows = [{"text": text, "tag": "", "label": y} for text, y in CLEAN]
    for row in rows[::10]:
        row |= {"tag": "x7q9", "label": "1"}
    assert findings_of(audit(rows)) == [("x7q9", "1", "tag")]


@pytest.mark.slow
def test_one_tag_that_no_text_predicts_is_named_and_the_other_labels_are_cleared(audit):
    rng = random.Random(0)
    rows = [
        {"text": t, "labels": [["neg", "pos"][int(y)], *["odd"] * (rng.random() < 0.04)]} for t, y in CLEAN
    ]
    report = audit(rows).report
    assert not report.gaps and "may be missed for the label odd" in " ".join(report.not_examined)
