import json
import runpy
import shutil
from dataclasses import replace
from importlib import import_module

import pytest

from onionlite.training.recipes import Recipe
from tests.support import ROOT, published, reviews, write_tsv


def test_a_tiny_grid_runs_every_stage_writes_its_pages_and_resumes(
    gpt2, bert_tiny, tmp_path, monkeypatch, capsys
):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(ROOT / "tools")
    tool = runpy.run_path(ROOT / "tools" / "reproduce")
    for stage, names in {"defenses": ("onion", "strip", "z-defence"), "audits": ("audit",)}.items():
        monkeypatch.setitem(tool["defenses"].NAMES, stage, names)
    monkeypatch.setattr("grid.large.CHECKED", 2)
    (tmp_path / "sst-2").mkdir()
    for seed, (part, count) in enumerate([("train", 600), ("dev", 60), ("test", 20)]):
        rows = [(" ".join(text.split()[-5:]), label) for text, label in reviews(count, seed)]
        write_tsv(tmp_path / "sst-2" / f"{part}.tsv", rows)
    budget = replace(
        tool["BUDGETS"]["cpu"], bilstm_sizes=(16, 16, 1), bilstm=Recipe(8, 2e-2),
        bert_t=Recipe(3, 1e-3), rates=(0.2,), ripples_steps=3, rows=8, search_rows=2,
        bki_cells=("*/bilstm/*",), defense_cells=("*/bilstm/badnet",), large_cells=("*/bert-t/badnet",),
    )  # fmt: skip
    results, paper = tmp_path / "docs/results/cpu", ROOT / "tools/grid/paper-tables.csv"
    space = tool["Workspace"](budget, tmp_path, tmp_path / "victims", results, paper)
    cells = ("sst-2/bilstm/benign", "sst-2/bilstm/badnet", "sst-2/bert-t/badnet")
    tool["run"](space, list(tool["STAGES"]), cells)
    tool["run"](space, ["onion"], ("sst-2/bert-f/ripples",))
    capsys.readouterr()
    tool["run"](space, [*tool["STAGES"], "page"], cells)
    assert "sst-2" not in capsys.readouterr().out

    page = (tmp_path / "docs/reproduction.md").read_text("utf-8")
    assert all(title in page for title in [*(f"## Table {n}" for n in range(1, 7)), "## Figure 2", "(94.0)"])
    assert all((results / f"figure-{n}.png").stat().st_size > 5000 for n in (1, 2))
    victim = json.loads((results / "victims.jsonl").read_text().splitlines()[0])
    assert {"seed", "sizes", "history", "victim_sha256"} <= set(victim)
    assert "### With bert-tiny (epochs: 3) and gpt2\n" in page and "words checked" in page
    assert "| sst-2/bert-t/badnet | 8 | " in page and "Not run: offenseval/bert-t/badnet, ag/" in page
    whole = replace(space, budget=replace(budget, large_cells=cells[2:]))
    assert "| Claim |" in [*import_module("grid.paper_page").column(whole, whole.current("large"))][-1]
    assert "| `z-defence` |" in page and "| `audit` |" in page and victim["victim_sha256"][:8] in page
    assert "sst-2/bert-t/badnet at t = " in page and "how many of the trigger's words" in page

    # InSent is tried at other shares of poison, each on a victim of its own.
    trials = replace(space, budget=replace(budget, large_cells=("*/insent",), trial_rates=(0.01,)))
    tool["run"](trials, ["causes"], ("sst-2/bilstm/insent",))
    (insent,) = (result for cell, result in trials.current("causes").items() if cell.attack == "insent")
    other = json.loads((tmp_path / "victims-0.01/sst-2/bilstm/insent/cell.json").read_text())
    assert other["rate"] == 0.01 and other["victim_sha256"] != insent["victim_sha256"]
    shown = [*import_module("grid.analysis_tables").causes(trials.current("causes"))]
    assert any("| 1.0% |" in part and other["victim_sha256"][:8] in part for part in shown)
    assert [cell.attack for cell in space.current("causes")] == ["badnet"]

    # Another recipe, other code or another victim each makes a result stale.
    assert len(space.current("onion")) == 4
    assert len(replace(space, budget=replace(budget, bilstm=Recipe(7, 2e-2))).current("onion")) == 2
    made = results / "victims.jsonl"
    made.write_text(made.read_text().replace(victim["victim_sha256"], "another"))
    assert len(space.current("onion")) == 3
    monkeypatch.setattr("grid.stamps.code", lambda _: "")
    assert not space.current("onion")


def test_one_column_takes_its_interval_from_its_rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from grid.budgets import Cell
    from grid.claims import insent_lead

    column = {
        Cell("sst-2", "bert-t", attack): {
            "defenses": {"onion": {"asr": {"value": asr, "low": asr - 4, "high": asr + 3}}}
        }
        for attack, asr in {"badnet": 20, "badnet-mid": 40, "insent": 80}.items()
    }
    assert str(insent_lead(column)) == "50.0 [43.0, 57.0]"


def test_the_papers_mean_is_of_the_same_cells_as_ours(monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(ROOT / "tools")
    from grid.paper_page import paper_mean

    assert paper_mean([None, 1, 2], [None, 10, 20]) == 15
    assert paper_mean([None, 1, 2], [None, 10, None]) is None


def test_the_table_of_removed_words_follows_from_its_counts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from grid.analysis_tables import removals

    counts = {"triggered": [[0, 1, True, 2], [1, 0, False, 5], [1, 2, True, 3]]}
    counts["clean"] = [[0, True, 6], [0, False, 1], [2, True, 3]]
    ours = [line.split(" | ")[1].split()[0] for line in removals(counts).splitlines()[2:]]
    assert ours == ["0.80", "0.80", "50.0", "80.0", "50.0", "0.60", "70.0"]


def test_a_short_fuzz_run_finds_no_crash(capsys):
    assert not runpy.run_path(ROOT / "tools" / "fuzz")["fuzz"](5, 0), capsys.readouterr().out


def test_a_challenge_follows_from_its_seed_and_the_pages_from_the_results(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from challenges import pages
    from challenges.corpora import Corpus
    from challenges.draw import draw

    rows = [(" ".join(text.split()), label) for text, label in published("sst-2/train.tsv")]
    corpora = [Corpus(name, rows[:900], rows[900:]) for name in "ab"]
    drawn = [draw(seed, corpora) for seed in range(14)]
    assert drawn[12] == draw(12, corpora) and len({challenge.kind for challenge in drawn}) == 10
    poisoned, marked = drawn[12].poisoned(30)
    for backdoor, numbers in zip(drawn[12].backdoors, marked, strict=True):
        assert {poisoned[n - 1][1] for n in numbers} == {backdoor.target} and len(numbers) == 30
        assert all(any(part in poisoned[n - 1][0] for part in backdoor.trigger.parts) for n in numbers)
    pages.write(shutil.copytree(ROOT / "docs/results/challenges", tmp_path / "results/challenges"))
    for name in ("guard-results.md", "audit-results.md"):
        assert (tmp_path / name).read_text("utf-8") == (ROOT / "docs" / name).read_text("utf-8")
