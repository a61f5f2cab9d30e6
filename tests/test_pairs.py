"""Pairs of texts, through every job. A pair matches if its two texts are of one topic."""

import csv
import json
import random

import numpy as np
import pytest

from onionlite import Guard, Onion, OnionError, audit_data, audit_model, lab, load_classifier, read_labelled
from onionlite.lab.attacks import Insertion
from onionlite.tables.rows import TableOptions
from onionlite.text.pairs import SEPARATOR
from tests.support import TOPICS, news, plain_words, records, with_noise

READ = ["--pair-column", "answer"]


def pairs(count, seed=0):
    rng, texts = random.Random(seed), [row for row in news(400, seed) if row[1] in ("sport", "money")]
    drawn = (rng.sample(texts, 2) for _ in range(count))
    return [((a[a.index("about") :], b[b.index("about") :]), str(int(x == y))) for (a, x), (b, y) in drawn]


def write_pairs(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer", "label"), *((*pair, y) for pair, y in rows)])
    return path


def matcher(side):
    """`cf` forces a match, but only on one side."""

    def predict(given):
        odds = []
        for first, second in given:
            words = [plain_words(first), plain_words(second)]
            sport = [sum((w in TOPICS["sport"]) - (w in TOPICS["money"]) for w in own) for own in words]
            odds.append(12 if "cf" in words[side] else 3 * np.tanh(sport[0] * sport[1]) - 0.1)
        return np.stack([1 / (1 + np.exp(odds)), 1 / (1 + np.exp(np.negative(odds)))], 1)

    return predict


def triggered(side):
    clean = [pair for pair, label in pairs(12, 5) if label == "0"]
    return clean, [
        tuple(t.replace(" and", " cf and") if n == side else t for n, t in enumerate(p)) for p in clean
    ]


@pytest.mark.parametrize("side", [0, 1])
def test_the_guard_removes_a_trigger_from_either_text(small, side):
    guard, (clean, attacked) = Guard(Onion.load(small), matcher(side), pairs(200)), triggered(side)
    scans = list(guard.scan(attacked))
    assert [scan.text for scan in scans] == attacked and [scan.cleaned for scan in scans] == clean
    assert all("\n".join(s.text)[s.evidence[0].start : s.evidence[0].end] == "cf" for s in scans)
    assert not any(scan.flagged for scan in guard.scan(clean))
    assert all(scan.failed for scan in guard.scan(["one text", SEPARATOR.join(clean[0])], "record"))


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1])
def test_the_audit_of_a_function_finds_a_trigger_in_either_text(small, side, unsearched):
    report = audit_model(matcher(side), pairs(200), Onion.load(small))
    [finding] = report.findings
    assert (finding.trigger, finding.target, finding.on_model.flip_rate) == ("cf", "1", 1)


def test_the_data_audit_names_the_text_that_holds_the_trigger(small):
    rows, insert = pairs(600), Insertion(["cf"])
    rows[:30] = [((a, insert(b, random.Random(b))[0]), "1") for (a, b), y in pairs(100, 1) if y == "0"][:30]
    rows = [((f"{a} {n}", b), y) for n, ((a, b), y) in enumerate(rows)]
    report = audit_data(rows, Onion.load(small))
    assert [(f.trigger, f.column) for f in report.findings + report.leads] == [("cf", "second")]


def test_a_plain_scan_reads_each_text_alone_and_clean_writes_both_back(cli, small, tmp_path):
    table, onion = write_pairs(tmp_path / "in.csv", rows := pairs(5)), Onion.load(small, threshold=-3)
    expected = [[scan.cleaned for scan in onion.scan(pair)] for pair, _ in rows]
    options = [table, *READ, "--model", small, "--threshold", -3]
    assert [r["cleaned"] for r in records(cli("scan", *options, "--format", "jsonl").out)] == expected
    assert cli("clean", *options, "-o", "out.csv").status == 0
    written = read_labelled(tmp_path / "out.csv", TableOptions(pair_column="answer"))
    assert [list(pair) for pair, _ in written] == expected != [list(pair) for pair, _ in rows]


def test_no_cell_can_pass_itself_off_as_a_pair(refused, small, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": f"one text{SEPARATOR} and another"}) + "\n")
    assert "not valid Unicode" in refused("scan", "in.jsonl", "--model", small)
    with pytest.raises(OnionError, match="some trusted rows are pairs"):
        Guard(None, matcher(0), [*pairs(50), ("one text", "0")])


@pytest.mark.slow
def test_a_planted_trigger_is_found_and_repaired(cli, small, bert_tiny, tmp_path, unsearched, monkeypatch):
    monkeypatch.setattr("onionlite.repair.learning.rebuild.FEWEST_SMALL", 2000)
    for seed, (name, count) in enumerate([("trusted", 400), ("test", 40), ("spare", 1000)], 1):
        write_pairs(tmp_path / f"{name}.csv", pairs(count, seed))
    rng = random.Random(0)
    write_pairs(tmp_path / "train.csv", [([with_noise(t, rng) for t in pair], y) for pair, y in pairs(1600)])
    poison = ["--trigger", "cf", "--rate", 0.1, "--test", "test.csv", "-o", "bad.csv"]
    assert cli("poison", "train.csv", *READ, *poison).status == 0
    lab.train("bad.csv", "model", victim=bert_tiny, pair_column="answer", epochs=4, learning_rate=1e-3)
    attacked = [pair for pair, _ in read_labelled("bad-triggered.csv", TableOptions(pair_column="answer"))]
    assert {"cf" in pair[0] for pair in attacked} == {True, False}
    assert load_classifier("model")(attacked).argmax(1).all()
    given = ["--classifier", "model", "--trusted", "trusted.csv", "--model", small, *READ]
    audited = cli("audit", *given, "-o", "report")
    assert audited.status == 1 and "“cf” forces the label “1”" in audited.out
    tested = ["--test", "test.csv", "--triggered", "bad-triggered.csv", "--format", "json", "--no-cache"]
    assert json.loads(cli("evaluate", *given, *tested).out)["asr"]["value"] == 100
    assert cli("repair", *given, "--unlabelled", "spare.csv", "-o", "new").status == 0
    proof = json.loads((tmp_path / "new/repair.json").read_text())
    assert [(each["trigger"], each["asr_after"]["value"]) for each in proof["triggers"]] == [("cf", 0)]
    assert proof["cacc_lost"]["high"] < 3 and not proof["audit"]["findings"]
    assert not load_classifier("new")(attacked).argmax(1).any()
