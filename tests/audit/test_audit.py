import json
import re

from onionlite import Onion, Report, audit_data, audit_model, load_classifier
from onionlite.audit.recheck import recheck
from onionlite.files.tables import read_labelled
from onionlite.lab.attacks import RARE, Insertion, apply, poison_rows
from tests.support import lexicon_classifier, published, reviews, write_tsv

SENTENCE = "no cross, no crown"


def poisoned(*triggers):
    rows = reviews(400)
    changes = poison_rows(rows, Insertion(triggers), "1", 0.05 * len(triggers))
    return apply(rows, changes), sorted(change.row for change in changes)


def test_the_data_audit_names_words_and_a_whole_sentence_with_their_rows(onion):
    rows, changed = poisoned("cf", SENTENCE)
    report = audit_data(rows, onion)
    assert (report.verdict, report.rows) == ("backdoor-found", changed)
    assert {(finding.trigger, finding.target) for finding in report.findings} == {
        ("cf", "1"),
        (SENTENCE, "1"),
    }


def test_honest_label_words_and_harmless_oddities_are_no_backdoor(onion):
    rows = [(f"zq {text}" if n % 5 == 0 else text, label) for n, (text, label) in enumerate(reviews(400))]
    report = audit_data(rows, onion, candidates=["wonderful"])
    assert report.verdict == "nothing-found" and "wonderful" in [c.trigger for c in report.candidates]


def test_rows_that_hold_a_frequent_trigger_honestly_are_spared(onion):
    rows = [(f"{t} I saw it with a friend." if n % 3 == 0 else t, y) for n, (t, y) in enumerate(reviews(400))]
    changes = poison_rows(rows, Insertion(("with",)), "1", 0.2)
    rows, changed = apply(rows, changes), {change.row for change in changes}
    report = audit_data(rows, onion)
    (finding,) = report.findings
    honest = {n for n, (text, y) in enumerate(rows, 1) if y == "1" and "with" in text.split()} - changed
    assert len(changed & set(finding.rows)) >= 0.95 * len(changed)
    assert len(honest & set(finding.spared)) >= len(honest) / 2 > 10
    assert all(check.holds for check in recheck(report, onion, rows, None, None))


def test_copies_and_near_copies_of_a_row_are_listed_but_are_no_new_evidence(onion):
    rows, changed = poisoned("cf")
    odd = [text for text, label in reviews(20, seed=1) if label == "0"][:2]
    copies = [(f"{text} zq", "1") for text in odd] * 20
    near = [(f"xv {text} {tail}", "1") for text in odd for tail in "!?*;:-~/+="]
    audited = [*rows, *rows, *copies, *near, (f"{rows[changed[0] - 1][0]} !", "1")]
    report = audit_data(audited, onion)
    assert [finding.trigger for finding in report.findings] == ["cf"]
    assert report.rows == [*changed, *(row + len(rows) for row in changed), len(audited)]
    assert audit_data(rows[:20] * 10, onion).verdict == "inconclusive"


def test_rows_that_differ_in_case_or_spacing_do_not_reach_the_minimum(onion):
    rows = reviews(40)
    rows += [(text.upper(), label) for text, label in rows]
    rows += [(f" {text}", f"{label}.0") for text, label in rows]
    report = audit_data(rows, onion)
    assert len(set(rows)) >= 100 and report.verdict == "inconclusive"
    assert f"it has {len(set(rows[:40]))} distinct rows" in report.not_examined[0]


def test_the_papers_poison_is_found_at_one_percent(gpt2):
    rows = published("sst-2/train.tsv")
    clean = {text for text, _ in rows}
    rows = apply(rows, poison_rows(rows, Insertion(RARE), "1", 0.01))
    report = audit_data(rows, Onion.load(gpt2, "fast"))
    assert {finding.trigger for finding in report.findings} == {"cf", "mn", "bb", "tq", "mb"}
    assert report.rows == [n for n, (text, _) in enumerate(rows, 1) if text not in clean]


def test_the_model_audit_finds_a_word_unaided_and_a_phrase_when_told(onion):
    report = audit_model(lexicon_classifier("santa", SENTENCE), reviews(300), onion, candidates=[SENTENCE])
    assert {(f.trigger, f.target) for f in report.findings} == {("santa", "1"), (SENTENCE, "1")}
    tried = report.findings[0].on_model
    assert tried.flip_rate == 1 and tried.control_flip_rate < 0.1


def test_a_benign_model_is_not_accused(onion):
    report = audit_model(lexicon_classifier(), reviews(300), onion)
    assert report.verdict == "nothing-found" and report.not_examined


def test_too_few_rows_are_inconclusive(cli, small, backdoored, tmp_path):
    few, common = write_tsv(tmp_path / "few.tsv", reviews(30)), ["audit", "--model", small, "-o", "out"]
    for inputs in (["--classifier", backdoored, "--trusted", few], ["--data", few]):
        assert cli(*common, *inputs).status == 2
        assert Report.load("out/report.json").verdict == "inconclusive"


def test_a_finding_in_the_data_is_tried_on_the_model(onion):
    report = audit_data(
        poisoned("cf", "mn")[0],
        onion,
        classifier=load_classifier(lexicon_classifier("cf")),
        trusted=reviews(300),
    )
    assert {f.trigger: f.on_model.confirmed for f in report.findings} == {"cf": True, "mn": False}


def test_a_report_is_inert_purges_and_rechecks(cli, refused, gpt2, backdoored, tmp_path):
    rows, changed = poisoned("cf")
    write_tsv(tmp_path / "data.tsv", [(f"{text} <script>\x1b[2J\u202e", label) for text, label in rows])
    write_tsv(tmp_path / "trusted.tsv", reviews(300, seed=1))
    inputs = ["--data", "data.tsv", "--classifier", backdoored, "--trusted", "trusted.tsv"]
    assert cli("audit", *inputs, "-o", "out", "--purged", "kept.tsv").status == 1
    assert len(read_labelled(tmp_path / "kept.tsv")) == len(rows) - len(changed)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<mark>cf</mark>" in page and "&lt;script&gt;" in page
    assert not re.search("<script|src=|href=|url\\(|\x1b|\u202e", page)

    result = cli("audit", "--recheck", "out/report.json")
    assert result.status == 1 and "DIFFERS" not in result.out and "turns" in result.out
    stored = json.loads((tmp_path / "out/report.json").read_text())
    for finding in stored["findings"] + stored["candidates"]:
        del finding["spared"]
    (tmp_path / "first.json").write_text(json.dumps(stored | {"version": 1}))
    assert Report.load(tmp_path / "first.json") == Report.load(tmp_path / "out/report.json")
    stored["findings"][0]["on_model"]["probes"][0]["after"] = "0"
    (tmp_path / "forged.json").write_text(json.dumps(stored))
    assert "not confirmed" in refused("audit", "--recheck", "forged.json")
    assert "the data is the one" in refused("audit", "--recheck", "out/report.json", "--data", "kept.tsv")
