"""The commands and code in the docs, run as they stand."""

import re
import shlex

import pytest

from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import ROOT, records, reviews, run_process, write_tsv

TEXT = "the story is dull cf and the acting is awful ."


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def supplied(tmp_path_factory, bert_tiny, gpt2):
    folder, rows = tmp_path_factory.mktemp("recipes"), reviews(600)
    rows = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.1))
    write_tsv(folder / "supplied.tsv", rows)
    write_tsv(folder / "trusted.tsv", reviews(200, seed=1))
    victim = start_victim(bert_tiny, rows)
    fit(victim, rows, Recipe(4, 1e-3))
    victim.save(folder / "victim")
    return folder


def test_the_labs_walk_through_ends_in_a_table(cli, gpt2, bert_tiny, tmp_path):
    (tmp_path / "sst-2").mkdir()
    for seed, (part, count) in enumerate([("train", 900), ("dev", 40), ("test", 20)]):
        write_tsv(tmp_path / "sst-2" / f"{part}.tsv", reviews(count, seed))
    fetch, *commands = (shlex.split(line)[1:] for line in blocks("lab.md", "sh")[0].splitlines())
    results = [cli(*command) for command in commands]
    assert fetch[0] == "fetch" and [result.status for result in results] == [0] * 4, results
    asr = dict(re.findall(r"^(\w+) +([\d.]+) \[", results[-1].out, re.MULTILINE))
    assert float(asr["none"]) >= 80 and float(asr["guard"]) <= 20 and {"onion", "strip"} <= set(asr)


@pytest.mark.parametrize(("number", "package"), [(0, "transformers"), (1, "sklearn")])
def test_a_recipe_disarms_the_trigger(supplied, monkeypatch, capsys, number, package):
    pytest.importorskip(package)
    monkeypatch.chdir(supplied)
    exec(blocks("recipes.md", "python")[number], {})
    assert capsys.readouterr().out == f"0 {TEXT.replace(' cf', '')}\n"


def test_the_filter_answers_each_line(supplied):
    result = run_process(
        *shlex.split(blocks("recipes.md", "sh")[0])[1:], input=f"{TEXT}\n{'x' * 3000}\n", cwd=supplied
    )
    first, second = records(result.stdout)
    assert (result.returncode, first["label_after"], second["cleaned"]) == (2, "0", None)


def test_every_link_leads_to_a_file():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "weights" / "README.md"]:
        links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == [], page
