import hashlib
import json
import re
import shutil

import pytest

from onionlite import Onion, Report, audit_data, read_labelled
from onionlite.cli.main import main
from tests.audit.test_audit import poisoned
from tests.support import edit_json, reviews, write_tsv

ROWS, CHANGED = poisoned("cf", share=0.1)


@pytest.fixture(scope="module")
def audited(tmp_path_factory, small, backdoored):
    folder = tmp_path_factory.mktemp("audited")
    data = write_tsv(folder / "data.tsv", [(f"{text} <script>\x1b[2J\u202e", label) for text, label in ROWS])
    inputs = [
        "--data",
        data,
        "--classifier",
        backdoored,
        "--trusted",
        write_tsv(folder / "t.tsv", reviews(200, 1)),
    ]
    outputs = ["-o", folder / "report", "--purged", folder / "report/kept.tsv"]
    assert main([*map(str, ["audit", *inputs, "--model", small, *outputs])]) == 1
    return folder / "report"


@pytest.mark.slow
def test_a_report_quotes_only_a_few_words_of_the_trusted_rows_and_says_so(audited):
    stored = (audited / "report.json").read_text("utf-8")
    [tried] = [finding["on_model"] for finding in json.loads(stored)["findings"]]
    quoted = [probe["text"].replace("…", "").split() for probe in tried["probes"]]
    assert len(quoted) == 50 and all("cf" in words for words in quoted)
    assert 4 < sum(len(words) - 1 for words in quoted) <= 24
    assert "quote a few words of some trusted rows" in (audited / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_report_is_inert_purges_and_rechecks(cli, refused, audited):
    assert len(read_labelled(audited / "kept.tsv")) == len(ROWS) - len(CHANGED)
    page, digest = (
        (audited / "report.html").read_text("utf-8"),
        hashlib.sha256((audited / "report.json").read_bytes()),
    )
    assert "<mark>cf</mark>" in page and "&lt;script&gt;" in page and digest.hexdigest() in page
    assert not re.search("<script|src=|href=|url\\(|\x1b|\u202e", page)
    result = cli("audit", "--recheck", audited)
    assert result.status == 1 and result.out.endswith(
        f"the report holds; its SHA-256 is {digest.hexdigest()}\n"
    )
    assert "inputs.data" in refused("audit", "--recheck", audited, "--data", audited / "kept.tsv")


def spare(report):
    report["findings"][0]["spared"].append(report["findings"][0]["rows"].pop())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "field"),
    [
        (spare, "findings[0].rows"),
        (lambda r: r["inputs"]["classifier"].update(sha256=None), "inputs.classifier.sha256"),
        (lambda r: r["inputs"]["data"].update(rows_sha256=None), "inputs.data.rows_sha256"),
        (lambda r: r["findings"][0]["statistics"].update(excess=0), "findings[0].statistics.excess"),
        (lambda r: r["findings"][0]["on_model"]["probes"][0].update(after="0"), "on_model.probes[0].after"),
        (lambda r: r.update(verdict="nothing-found", findings=[]), "verdict"),
        (lambda r: r["not_examined"].pop(), "not_examined"),
        (lambda r: r["rank"].update(as_high=9), "rank.as_high"),
        (lambda r: r["finalists"].pop(), "finalists"),
        (lambda r: r["inputs"]["data"].update(reviewed="and safe"), "inputs.data.reviewed"),
        (lambda r: r["settings"].update(approved="yes"), "settings.approved"),
        (lambda r: r.update(date="approved by security"), "the form of the date"),
    ],
)
def test_an_edited_report_fails_and_the_field_is_named(cli, audited, tmp_path, edit, field):
    edit(report := json.loads((audited / "report.json").read_text()))
    (tmp_path / "forged.json").write_text(json.dumps(report))
    result = cli("audit", "--recheck", "forged.json")
    assert result.status == 2 and field in result.err.splitlines()[-1]
    assert "does not hold" in result.out.splitlines()[-1]


@pytest.mark.slow
def test_a_report_is_rechecked_with_its_own_score(cli, small, tmp_path):
    onion = Onion.load(small, "fast", precision="fp32", score="outlier-1")
    audit_data(ROWS, onion).save(tmp_path / "report")
    result = cli("audit", "--recheck", "report", "--data", write_tsv(tmp_path / "data.tsv", ROWS))
    assert result.status == 1 and "the report holds" in result.out


@pytest.mark.slow
def test_an_edited_page_fails(refused, audited, tmp_path):
    page = shutil.copytree(audited, tmp_path / "copy") / "report.html"
    page.write_text(page.read_text("utf-8").replace("Backdoor found", "Nothing found"), "utf-8")
    assert "report.html" in refused("audit", "--recheck", "copy")


def test_a_recheck_names_every_input_that_has_moved(refused, audited, tmp_path):
    report = json.loads((audited / "report.json").read_text("utf-8"))
    for name in ("trusted", "classifier"):
        report["inputs"][name]["path"] = f"old {name}"
    (tmp_path / "report.json").write_text(json.dumps(report))
    said = refused("audit", "--recheck", "report.json")
    assert "--trusted (it was 'old trusted') and --classifier (it was 'old classifier')" in said


def copied(audited, tmp_path, **changes):
    folder = shutil.copytree(audited, tmp_path / "copy")
    edit_json(folder / "report.json", **changes)
    return folder


@pytest.mark.slow
def test_a_report_that_claims_an_older_method_is_not_said_to_hold(cli, audited, tmp_path):
    copied(audited, tmp_path, method=5, findings=[])
    result = cli("audit", "--recheck", "copy", "-o", "today")
    assert "holds" not in result.out and "confirmed" not in result.out
    assert (
        "only the hashes and the verdict were checked, and the findings and the page were not" in result.out
    )
    assert [finding.trigger for finding in Report.load("today/report.json").findings] == ["cf"]
    assert "the report holds" in cli("audit", "--recheck", "today").out


@pytest.mark.slow
def test_another_version_spares_no_page_its_check(cli, audited, tmp_path):
    versions = Report.load(audited / "report.json").versions | {"onionlite": "0.1.9"}
    folder = copied(audited, tmp_path, versions=versions)
    (folder / "report.html").write_text("Nothing found")
    assert "report.html is not the page" in cli("audit", "--recheck", "copy").err
    Report.load(folder / "report.json").save(folder, force=True)
    assert "holds" not in cli("audit", "--recheck", "copy").out


@pytest.mark.slow
def test_a_report_with_no_page_is_not_said_to_hold(cli, audited, tmp_path):
    shutil.copy(audited / "report.json", tmp_path)
    result = cli("audit", "--recheck", "report.json")
    assert result.status == 1 and "holds" not in result.out and "there is no report.html" in result.out
