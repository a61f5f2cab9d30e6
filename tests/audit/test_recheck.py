import hashlib
import json
import re
import shutil

import pytest

from onionlite import Onion, audit_data, read_labelled
from onionlite.cli.main import main
from tests.audit.test_audit import poisoned
from tests.support import reviews, write_tsv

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
