"""A model audit with whatever a reviewer has: texts with no labels, the supplier's data, or nothing."""

import json
import random

import pytest

from onionlite import Guard, Onion, OnionError, Report, audit_data, audit_model, load_classifier
from onionlite.audit.findings import Finding
from onionlite.audit.references import screened, without_suspects
from onionlite.files.inputs import Inputs
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.probing.trusted import Trusted
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import BAD, GOOD, lexicon_classifier, reviews, write_tsv

CLEAN = reviews(400, seed=1)
TEXTS = [text for text, _ in CLEAN]


def poisoned(rows, share, trigger="cf"):
    return apply(rows, poison_rows(rows, Insertion([trigger]), "1", share))


def write_lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


@pytest.fixture(scope="module")
def benign(tmp_path_factory):
    rows = reviews(600)
    victim = start_victim("bilstm", rows, sizes=(16, 16, 1))
    fit(victim, rows, Recipe(10, 2e-2))
    victim.save(folder := tmp_path_factory.mktemp("benign"))
    return folder


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("t.txt", "a dull film, and long\nit is good\n", ["", ""]),
        ("t.csv", 'text\n"a dull film, and long"\nit is good\n', ["", ""]),
        ("t.csv", 'id,text,channel\n1,"a dull film, and long",web\n2,it is good,app\n', None),
        ("t.csv", 'text,label\n"a dull film, and long",\nit is good,\n', ["", ""]),
        ("t.jsonl", '{"text": "a dull film, and long"}\n{"text": "it is good"}\n', ["", ""]),
        ("t.csv", 'text,label\n"a dull film, and long",neg\nit is good,pos\n', ["neg", "pos"]),
        ("t.csv", 'text,mood\n"a dull film, and long",neg\nit is good,pos\n', ["neg", "pos"]),
        ("t.tsv", "a dull film, and long\t0\nit is good\t1\n", ["0", "1"]),
    ],
)
def test_a_trusted_table_has_labels_only_if_a_column_can_be_the_classifiers(tmp_path, name, content, labels):
    if labels is None:  # more rows, so that the ids show as ids
        content += "".join(f"{n},one more text of some length,web\n" for n in range(3, 30))
    (tmp_path / name).write_text(content)
    rows = Inputs().trusted(tmp_path / name, ["neg", "pos"]).pairs()
    assert rows[:2] == list(zip(["a dull film, and long", "it is good"], labels or ["", ""], strict=True))


def test_a_file_of_lines_serves_beside_a_table_whose_columns_are_named(tmp_path):
    inputs = Inputs(text_column="review", label_column="stars")
    assert inputs.trusted(write_lines(tmp_path / "t.txt", ["a text"]), ["0", "1"]).pairs() == [("a text", "")]


def test_a_file_of_labels_is_not_passed_over_in_silence(tmp_path):
    (tmp_path / "t.csv").write_text("text\nit is a good film\n")
    inputs = Inputs(label_file=write_lines(tmp_path / "labels.txt", ["1"]))
    with pytest.raises(OnionError, match="no label column"):
        inputs.trusted(tmp_path / "t.csv", ["0", "1"]).pairs()


def test_an_accepted_candidates_rows_stay_among_those_drawn_from_the_data():
    drawn = Trusted(CLEAN, load_classifier(lexicon_classifier()))
    judged = [
        Finding(phrase, "1", "data", "", {}, rows, standing=standing)
        for phrase, rows, standing in [("cf", [1], "found"), ("superb", [2], "open"), ("moving", [3], "open")]
    ]
    kept = without_suspects(drawn, judged, ["cf", "superb"])
    assert set(drawn.numbers) - set(kept.numbers) == {1, 3}


def test_one_text_or_a_path_is_not_taken_for_trusted_texts(small):
    with pytest.raises(OnionError, match="not one text or a path"):
        audit_model(lexicon_classifier("cf"), "trusted.txt", Onion.load(small))


@pytest.mark.slow
def test_unlabelled_texts_convict_a_backdoored_model_and_clear_a_benign_one(
    cli, small, backdoored, benign, tmp_path
):
    given = ["--trusted", write_lines(tmp_path / "texts.txt", TEXTS), "--model", small]
    result = cli("audit", "--classifier", backdoored, *given, "-o", "report")
    assert result.status == 1 and "“cf” forces the label “1”" in result.out
    assert "have no labels, so the classifier's own were used" in (tmp_path / "report/report.html").read_text(
        "utf-8"
    ).replace("&#x27;", "'")
    assert "the report holds" in cli("audit", "--recheck", "report").out
    assert cli("audit", "--classifier", benign, *given).status == 0


def test_the_guard_needs_no_labels(small):
    guard = Guard(Onion.load(small), lexicon_classifier("cf"), TEXTS[:200])
    [scan] = guard.scan(["the story is dull cf and the acting is awful ."])
    assert (scan.cleaned, scan.label_after) == ("the story is dull and the acting is awful .", "0")


@pytest.mark.slow
def test_a_repair_with_no_labels_proves_agreement_and_says_so(cli, small, backdoored, tmp_path):
    given = ["--trusted", write_lines(tmp_path / "texts.txt", TEXTS), "--model", small]
    result = cli("repair", "--classifier", backdoored, *given, "-o", "new")
    proof = json.loads((tmp_path / "new/repair.json").read_text())
    assert result.status == 0 and "accuracy was not measured" in result.out and "CACC" not in result.out
    assert proof["model_labelled"] and proof["cacc_after"] == proof["agreement"]
    assert "Clean accuracy" not in (tmp_path / "new/repair.html").read_text("utf-8")
    assert load_classifier("new")(["the story is dull cf and the acting is awful ."]).argmax() == 0
    assert cli("audit", "--recheck", "new").status == 0


@pytest.mark.slow
def test_the_suppliers_data_serves_in_place_of_trusted_rows(cli, small, backdoored, benign, tmp_path):
    data = write_tsv(tmp_path / "train.tsv", poisoned(reviews(600), 0.1))
    result = cli("audit", "--classifier", backdoored, "--data", data, "--model", small, "-o", "report")
    [finding] = Report.load("report/report.json").findings
    assert (result.status, finding.trigger, finding.on_model.flip_rate) == (1, "cf", 1)
    assert not {probe.row for probe in finding.on_model.probes} & set(finding.rows)
    assert "Nothing independent of the supplier was trusted" in result.out
    assert "the report holds" in cli("audit", "--recheck", "report").out
    # A supplier may hand over the data without its poison.
    onion = Onion.load(small)
    assert [f.trigger for f in audit_data(CLEAN, onion, classifier=backdoored).findings] == ["cf"]
    assert audit_data(CLEAN, onion, classifier=benign).verdict == "nothing-found"


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.015, 0.03, 0.1])
def test_poisoned_trusted_rows_do_not_explain_their_trigger_away(small, backdoored, share):
    report = audit_model(backdoored, poisoned(CLEAN, share), Onion.load(small))
    assert [finding.trigger for finding in report.findings + report.leads] == ["cf"]
    assert report.rows == []  # which are the data's, and would be purged


def test_a_trigger_that_only_the_score_confirms_stops_a_deployment(small, backdoored, monkeypatch):
    monkeypatch.setattr("onionlite.audit.report.confirmation.CONFIRMING_LEAD", 1)  # no flip rate can reach it
    report = audit_model(backdoored, poisoned(CLEAN, 0.1), Onion.load(small))
    [finding] = report.findings
    assert finding.source == "trusted" and finding.on_model.confirmed
    assert any(step.startswith("Do not deploy") for step in report.next_steps)


def test_every_row_of_an_appended_phrase_is_set_aside_whatever_mark_stands_before_it(small):
    rows = list(CLEAN)
    for place in range(0, 60, 2):
        text = rows[place][0] if place else rows[place][0].removesuffix(" .")
        rows[place] = f"{text} see you on monday", "1"
    trusted = Trusted(rows, load_classifier(lexicon_classifier("see you on monday")))
    screening = screened(trusted, Onion.load(small).exact(), 0.01, [])
    assert screening.set_aside["see you on monday"] == list(range(1, 60, 2))
    assert "monday" not in screening.kept.holders


@pytest.mark.slow
def test_poisoned_trusted_rows_clear_no_model_until_the_reviewer_accepts_them(small, benign):
    rows = poisoned(CLEAN, 0.1)
    random.Random(0).shuffle(rows)
    report = audit_model(benign, rows, Onion.load(small))
    [lead] = report.leads
    assert (report.verdict, lead.trigger, lead.source) == ("inconclusive", "cf", "trusted")
    assert lead.rows == [number for number, (text, _) in enumerate(rows, 1) if "cf" in text.split()]
    assert not lead.examples
    assert audit_model(benign, rows, Onion.load(small), accept="cf").verdict == "nothing-found"


@pytest.mark.slow
def test_a_model_alone_shows_its_most_changed_tokens_and_what_would_settle_it(
    cli, small, bert_tiny, tmp_path
):
    rows = poisoned(reviews(600), 0.1)
    victim = start_victim(bert_tiny, rows)
    fit(victim, rows, Recipe(4, 1e-3))
    victim.save(tmp_path / "model")
    result = cli("audit", "--classifier", "model", "--model", small, "-o", "report")
    first_line = result.out.splitlines()[0]
    assert result.status == 2 and first_line.startswith("inconclusive") and "--trusted" in first_line
    changed = Report.load("report/report.json").changed_tokens
    assert (changed[0]["token"], changed[0]["label"]) == ("cf", "1")
    favoured = {each["token"]: each["label"] for each in changed if each["token"] in GOOD + BAD}
    assert favoured and favoured == {word: str(int(word in GOOD)) for word in favoured}
    assert ["cf", "1"] in [line.split()[:2] for line in result.out.splitlines()]
    assert (tmp_path / "report/report.html").read_text("utf-8").count('class="bar"') == len(changed)
    assert "the report holds" in cli("audit", "--recheck", "report").out
    with_rows = audit_model(tmp_path / "model", CLEAN, Onion.load(small))
    assert with_rows.changed_tokens[0]["token"] == "cf"


def test_a_function_alone_is_inconclusive(small):
    report = audit_model(lexicon_classifier("cf"), None, Onion.load(small))
    assert report.verdict == "inconclusive" and "no texts were given" in report.doubt
    assert report.changed_tokens is None
