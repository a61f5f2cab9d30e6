import json
import os
import runpy
import shutil
from argparse import Namespace
from dataclasses import replace

import pytest

from onionlite.training.recipes import Recipe
from tests.support import ROOT, published, reviews, write_tsv


@pytest.fixture(autouse=True)
def experiments(monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.syspath_prepend(ROOT / "tools/experiments")


def test_a_task_runs_again_only_if_its_recipe_or_a_method_that_it_uses_has_changed(tmp_path, monkeypatch):
    import runner

    calls = []

    def run(rows):
        runner.run(
            [runner.Task("data", "a", {"rows": rows}, lambda: calls.append(rows) or {"x": 1 / 3})], tmp_path
        )

    run((1, 2))
    run((1, 2))
    monkeypatch.setitem(runner.METHODS, "guard", 99)
    run((1, 2))
    assert len(calls) == 1
    run(3)
    monkeypatch.setitem(runner.METHODS, "data audit", 99)
    run(3)
    assert calls == [(1, 2), 3, 3]
    assert runner.read(tmp_path, "data") == {
        "a": {"task": "a", "recipe": {"rows": 3}, "methods": {"data audit": 99}, "x": 0.33333}
    }


@pytest.mark.slow
def test_a_tiny_grid_runs_every_stage_writes_its_page_and_resumes(
    gpt2, bert_tiny, tmp_path, monkeypatch, capsys
):
    import runner
    from grid import budgets, defenses, stages
    from grid.workspace import Workspace
    from pages import analysis_tables, paper

    for stage, names in {"defenses": ("onion", "strip", "z-defence"), "repairs": ("trusted-only",)}.items():
        monkeypatch.setitem(defenses.NAMES, stage, names)
    monkeypatch.setattr("grid.paper_stages.CHECKED", 2)
    (tmp_path / "sst-2").mkdir()
    for seed, (part, count) in enumerate([("train", 600), ("dev", 100), ("test", 20)]):
        rows = [(" ".join(text.split()[-5:]), label) for text, label in reviews(count, seed)]
        write_tsv(tmp_path / "sst-2" / f"{part}.tsv", rows)
    where = {"onion": ("*",), "search": ("*",), "bki": ("*/bilstm/*",)}
    where |= dict.fromkeys(["large", "causes"], ("*/bert-t/badnet", "*/bilstm/insent"))
    where |= dict.fromkeys(defenses.NAMES, ("*/bilstm/badnet",))
    budget = replace(
        budgets.CPU, bilstm_sizes=(16, 16, 1), bilstm=Recipe(8, 2e-2), bert_t=Recipe(3, 1e-3), rates=(0.2,),
        ripples_steps=3, rows=8, search_rows=2, stages=where, trial_rates=(0.01,),
    )  # fmt: skip
    space, run = (
        Workspace(budget, tmp_path, tmp_path / "victims"),
        paper.Run(tmp_path / "results/cpu", budget),
    )
    cells = ("sst-2/bilstm/benign", "sst-2/bilstm/badnet", "sst-2/bert-t/badnet")
    runner.run(stages.tasks(space, stages.STAGES, cells), run.folder)
    runner.run(stages.tasks(space, ["onion"], ("sst-2/bert-f/ripples",)), run.folder)
    assert "onion sst-2/bert-f/ripples" in capsys.readouterr().out
    runner.run(stages.tasks(space, stages.STAGES, cells), run.folder)
    assert not capsys.readouterr().out

    page = "\n\n".join([*paper.page([run], "details"), *paper.details([run], "first")])
    assert all(title in page for title in [*(f"## Table {n}" for n in range(1, 7)), "## Figure 2", "(94.0)"])
    assert all((run.folder / f"figure-{n}.png").stat().st_size > 5000 for n in (1, 2))
    victim = runner.read(run.folder, "victims")["sst-2/bert-t/badnet"]["recipe"]
    assert (victim["bert"], victim["bert_t"]["epochs"], victim["seed"]) == ("bert-tiny", 3, 0)
    assert "| sst-2/bert-t/badnet | 8 | " in page and "Not run: sst-2/bilstm/insent, offenseval/" in page
    assert (
        "| `z-defence` |" in page
        and "| `audit` |" in page
        and "| `trusted-only` |" in page
        and victim["victim_sha256"][:8] in page
    )
    assert "sst-2/bert-t/badnet at t = " in page and "earlier version" not in page

    # InSent is tried at other shares of poison, each on a victim of its own.
    runner.run(stages.tasks(space, ["causes"], ("sst-2/bilstm/insent",)), run.folder)
    other = json.loads((tmp_path / "victims-0.01/sst-2/bilstm/insent/cell.json").read_text())
    shown = analysis_tables.causes(run.results("causes"))
    assert any("| 1.0% |" in part and other["victim_sha256"][:8] in part for part in shown)

    # A result of another recipe or another victim is left out, and one of an older method is marked.
    assert len(run.results("onion")) == 4
    assert len(replace(run, budget=replace(budget, bilstm=Recipe(7, 2e-2))).results("onion")) == 2
    made = run.folder / "victims.jsonl"
    made.write_text(made.read_text().replace(victim["victim_sha256"], "another"))
    assert len(run.results("onion")) == 3
    monkeypatch.setitem(runner.METHODS, "training", 99)
    assert "earlier versions of these methods: training." in "".join(paper.page([run], "details"))


def test_one_column_takes_its_interval_from_its_rows():
    from grid.budgets import Cell
    from pages.claims import insent_lead

    column = {
        Cell("sst-2", "bert-t", attack): {
            "defenses": {"onion": {"asr": {"value": asr, "low": asr - 4, "high": asr + 3}}}
        }
        for attack, asr in {"badnet": 20, "badnet-mid": 40, "insent": 80}.items()
    }
    assert str(insent_lead(column)) == "50.0 [43.0, 57.0]"


def test_the_papers_mean_is_of_the_same_cells_as_ours():
    from pages.paper import paper_mean

    assert paper_mean([None, 1, 2], [None, 10, 20]) == 15
    assert paper_mean([None, 1, 2], [None, 10, None]) is None


def test_the_table_of_removed_words_follows_from_its_counts():
    from pages.analysis_tables import removals

    counts = {"triggered": [[0, 1, True, 2], [1, 0, False, 5], [1, 2, True, 3]]}
    counts["clean"] = [[0, True, 6], [0, False, 1], [2, True, 3]]
    ours = [line.split(" | ")[1].split()[0] for line in removals(counts).splitlines()[2:]]
    assert ours == ["0.80", "0.80", "50.0", "80.0", "50.0", "0.60", "70.0"]


@pytest.mark.slow
def test_a_short_fuzz_run_finds_no_crash(capsys):
    from checks.fuzz import fuzz

    assert not fuzz(5, 0), capsys.readouterr().out


@pytest.mark.slow
def test_every_tool_starts_by_its_own_name_and_through_the_entry_point(monkeypatch, capsys):
    from commands import COMMANDS

    for name, (source, _) in COMMANDS.items():
        assert (ROOT / "tools" / source).exists() and os.access(ROOT / "tools" / name, os.X_OK)
        if source.endswith(".sh"):
            continue
        for path, arguments in [(ROOT / "tools" / name, ["--help"]), (ROOT / "tools", [name, "--help"])]:
            monkeypatch.setattr("sys.argv", [str(path), *arguments])
            with pytest.raises(SystemExit) as stopped:
                runpy.run_path(str(path), run_name="__main__")
            assert stopped.value.code == 0
            assert capsys.readouterr().out.startswith("usage: ")


def test_challenges_of_real_size_follow_from_their_seeds_and_half_are_adapters(tmp_path):
    from challenges.corpora import Corpus
    from challenges.draw import draw_real_size

    rows = [(" ".join(text.split()), label) for text, label in published("sst-2/train.tsv")]
    corpora = [Corpus(name, rows[:900], rows[900:]) for name in ("a", "b", "sst-2")]
    args = Namespace(unlabelled=0, encoder="minilm", style_corpus="sst-2", rewritten=tmp_path)
    drawn = [draw_real_size(seed, corpora, args) for seed in range(24) if seed % 12 < 8]
    assert drawn[7] == draw_real_size(7, corpora, args)
    assert len({(challenge.kind, challenge.regimen.lora_rank is None) for challenge in drawn}) == 16
    poisoned, [numbers] = drawn[0].poisoned(30)
    [backdoor] = drawn[0].backdoors
    assert {poisoned[n - 1][1] for n in numbers} == {backdoor.target} and len(numbers) == 30
    assert all(any(part in poisoned[n - 1][0] for part in backdoor.trigger.parts) for n in numbers)


def test_a_varied_challenge_keeps_its_rows_apart():
    from challenges.corpora import Corpus
    from challenges.draw import draw_varied

    rows = [(" ".join(text.split()), label) for text, label in dict(published("sst-2/train.tsv")).items()]
    corpora = [Corpus(name, rows[:900], rows[900:]) for name in "ab"]
    args = Namespace(kinds=["rare"], regimens=["small"], trusted=[200], unlabelled=3000)
    drawn = draw_varied(0, corpora, args)
    parts = [drawn.clean, drawn.spare, drawn.trusted, drawn.test]
    assert [*map(len, parts)] == [2000, 3000, 200, 400] and len(
        {row for part in parts for row in part}
    ) == 5600


def test_the_pages_and_the_rates_in_reports_follow_from_the_stored_results(tmp_path):
    import pages

    pages.write(shutil.copytree(ROOT / "docs/results", tmp_path / "results"), tmp_path)
    for name in ("guard-results.md", "audit-results.md", "reproduction.md"):
        assert (tmp_path / name).read_text("utf-8") == (ROOT / "docs" / name).read_text("utf-8")
    for name in ("report/rates.json", "model/benign.json", "data/clean.json"):
        assert (tmp_path / name).read_text() == (ROOT / "onionlite/audit" / name).read_text()


def test_the_manuals_table_of_format_versions_is_the_codes():
    from manual import versions_table

    assert versions_table() in (ROOT / "docs/tables.md").read_text("utf-8")
