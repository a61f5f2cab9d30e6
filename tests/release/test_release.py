"""The two promises: programs written for a release keep working, and what it stored opens whole."""

import argparse
import dataclasses
import inspect
import json
import shutil
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch

import onionlite
from onionlite import Guard, Onion, Profile, Report, load_classifier
from onionlite.files.tables import read_labelled
from onionlite.kernel.products import native
from onionlite.lab import Evaluation
from onionlite.repair.record import Outcome
from tests.support import assert_holds, records

STORED = Path(__file__).with_name("stored")
RELEASED = json.loads((STORED / "interface.json").read_text())
TEXTS = (STORED / "texts.txt").read_text().splitlines()


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", [*RELEASED["calls"], "read_labelled"])
def test_a_released_call_takes_its_arguments(name):
    old = RELEASED["calls"].get(name) or RELEASED[name]
    new = inspect.signature(attrgetter(name)(onionlite)).parameters
    for place, (key, kind, default) in enumerate(old):
        assert new[key].kind.name in (kind, "POSITIONAL_OR_KEYWORD")
        assert kind == "KEYWORD_ONLY" or list(new)[place] == key
        assert default in (None, repr(new[key].default))
    added = new.keys() - {key for key, _, _ in old}
    assert all(new[key].default is not inspect.Parameter.empty for key in added)


def test_released_names_and_fields_remain():
    assert set(RELEASED["names"]) <= set(onionlite.__all__) and onionlite.read_labelled is read_labelled
    for name, old in RELEASED["fields"].items():
        assert [field.name for field in dataclasses.fields(getattr(onionlite, name))][: len(old)] == old


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_released_command_takes_its_flags(command):
    import_module(f"onionlite.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
    actions = {flag: action for action in parser._actions for flag in action.option_strings}
    for flag, choices in RELEASED["flags"][command].items():
        assert set(choices) <= set(actions[flag].choices or choices)


def test_the_kernel_scores_a_padded_batch(paper):
    ids = torch.tensor([[*paper.tokenizer.encode(TEXTS[0]), 0]])
    [total] = paper.kernel.log_likelihoods(ids, ids > 0)
    released = records((STORED / "scan-paper.jsonl").read_text())[0]["perplexity"]
    assert (-total / (ids.numel() - 2)).exp().item() == pytest.approx(released, rel=1e-4)


@pytest.mark.parametrize(("preset", "tolerance"), [("paper", 1e-2), ("default", 1e-3), ("fast", 0.5)])
def test_a_stored_profile_gives_the_released_scores(cli, gpt2, preset, tolerance):
    if preset == "fast" and not native("int8"):
        pytest.skip("this machine has no int8 products")
    new = records(cli("scan", "texts.txt", "--profile", f"profile-{preset}.json", "--format", "jsonl").out)
    old = records((STORED / f"scan-{preset}.jsonl").read_text())
    if preset == "fast":  # its rounding differs between processors, and may tip a word
        new, old = ([[word["score"] for word in row["words"]] for row in rows] for rows in (new, old))
    assert_holds(new, old, tolerance)


def test_a_profile_by_accuracy_opens_whole(gpt2):
    path = STORED / "profile-accuracy.json"
    saved = json.loads(path.read_text())
    assert Profile.load(path).calibration == saved["calibration"]
    assert Onion.load(profile=path).threshold == saved["threshold"]


@pytest.mark.parametrize("name", ["bilstm", "bert"])
def test_a_stored_victim_answers_as_it_did_and_trains_on(cli, name):
    assert load_classifier(STORED / name)(TEXTS) == pytest.approx(
        np.array(RELEASED["answers"][name]), abs=1e-5
    )
    assert cli("train", "few.tsv", "--victim", f"./{name}", "--epochs", 1, "-o", "more").status == 0
    before, after = (load_classifier(folder).victim.history for folder in (name, "more"))
    assert after[:-1] == before


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("data", 1),
        ("model", 1),
        ("both", 1),
        ("version-1", 1),
        ("version-3", 1),
        ("nothing", 0),
        ("inconclusive", 2),
    ],
)
def test_a_stored_report_opens_whole_and_rechecks(cli, gpt2, tmp_path, name, status):
    saved = json.loads((STORED / name / "report.json").read_text())
    Report.load(STORED / name / "report.json").save(tmp_path / "again")
    assert_holds(json.loads((tmp_path / "again/report.json").read_text()), saved, 0)
    result = cli("audit", "--recheck", name)
    assert result.status == status and "ok       verdict" in result.out and "The method differs" in result.out


def test_a_stored_repair_record_opens_whole_and_its_hashes_recheck(cli, gpt2):
    saved = json.loads((STORED / "repaired/repair.json").read_text())
    assert saved.pop("format") == "onionlite-repair" and saved["version"] == 1
    assert_holds(
        json.loads(json.dumps(dataclasses.asdict(Outcome.load(STORED / "repaired/repair.json")))), saved, 0
    )
    result = cli("audit", "--recheck", "repaired", "--trusted", "trusted.tsv")
    assert result.out.count("ok  ") == 3 and "only its hashes were checked" in result.err


def test_a_stored_report_still_notices_another_model(refused, gpt2, tmp_path):
    with (tmp_path / "bert/config.json").open("a") as file:
        file.write(" ")
    assert "classifier" in refused("audit", "--recheck", "model")


def test_poison_writes_what_it_did(cli, tmp_path):
    cli("poison", "clean.tsv", "--trigger", "cf", "--rate", 0.1, "--test", "few.tsv", "-o", "poisoned.tsv")
    assert len(paths := list(STORED.glob("poisoned*"))) == 4
    assert all((tmp_path / path.name).read_bytes() == path.read_bytes() for path in paths)
    assert (tmp_path / "poisoned.tsv").stat().st_mtime > (STORED / "poisoned.tsv").stat().st_mtime


def test_an_evaluation_reads_the_poison_record_and_gives_the_released_figures(cli, gpt2):
    inputs = ["--classifier", "bilstm", "--test", "few.tsv", "--triggered", "poisoned-triggered.tsv"]
    old = Onion.load(score="outlier-1")
    Profile(old.model, old.settings, 1.3, 0.25, {}).save("released.json")
    new = json.loads(
        cli("evaluate", *inputs, "--profile", "released.json", "--no-cache", "--format", "json").out
    )
    assert_holds(new, json.loads((STORED / "evaluation.json").read_text()) | {"version": 2}, 1e-6)


def test_the_guard_the_audit_and_the_bench_keep_their_output_fields(cli, gpt2, small, tmp_path):
    model = ["--classifier", "bilstm", "--trusted", "trusted.tsv"]
    old = records((STORED / "scan-guard.jsonl").read_text())
    (tmp_path / "released.py").write_text(
        "import onionlite\npredict = onionlite.load_classifier('bilstm').victim"
    )
    as_function = ["--classifier", "released:predict", *model[2:]]
    new = records(cli("scan", "texts.txt", *as_function, "--format", "jsonl").out)
    assert_holds(new, old)
    assert [row["cleaned"] for row in new] == [row["cleaned"] for row in old]
    # A folder adds the distance. The second text has words that this model has never seen, and lies far out.
    first, second = records(cli("scan", "texts.txt", *model, "--format", "jsonl").out)
    assert_holds(first, old[0])
    assert (first["cleaned"], second["signal"]) == (old[0]["cleaned"], "distance")
    assert cli("audit", "--data", "poisoned.tsv", *model, "-o", "new").status == 1
    new, old = (json.loads((tmp_path / name / "report.json").read_text()) for name in ("new", "both"))
    assert_holds(new, old | {"candidates": []})
    assert_holds(
        *({key: r["findings"][0][key] for key in ("trigger", "target", "rows")} for r in (new, old)), 0
    )
    bench = cli(
        "bench", "--model", small, "--preset", "default", "--length", 4, "--texts", 1, "--format", "json"
    )
    assert_holds(json.loads(bench.out), json.loads((STORED / "bench.json").read_text()))


def test_a_stored_guard_calibration_starts_a_guard_with_no_trusted_rows(cli, gpt2):
    new = records(
        cli(
            "scan", "texts.txt", "--classifier", "bilstm", "--calibration", "guard.json", "--format", "jsonl"
        ).out
    )
    old = records((STORED / "scan-guard.jsonl").read_text())
    assert [(row["cleaned"], row["flagged"]) for row in new] == [
        (row["cleaned"], row["flagged"]) for row in old
    ]


def test_the_report_of_ac2d690_opens_whole_and_its_verdict_rechecks(cli, gpt2, tmp_path):
    saved = json.loads((STORED / "ac2d690/report/report.json").read_text())
    Report.load(STORED / "ac2d690/report/report.json").save(tmp_path / "again")
    assert saved["version"] == 4 and json.loads((tmp_path / "again/report.json").read_text()) == saved
    result = cli("audit", "--recheck", "ac2d690/report")
    assert result.status == 1 and "ok       verdict" in result.out and "holds" not in result.out


def test_the_repair_record_and_the_evaluation_of_ac2d690_open_whole(cli, gpt2):
    for kind, name, version in [(Outcome, "repaired/repair.json", 3), (Evaluation, "evaluation.json", 2)]:
        saved = json.loads((STORED / "ac2d690" / name).read_text())
        del saved["format"]
        opened = json.loads(json.dumps(dataclasses.asdict(kind.load(STORED / "ac2d690" / name))))
        assert_holds({"version": version} | opened, saved, 0)
    assert cli("audit", "--recheck", "ac2d690/repaired").out.count("ok  ") == 3


def test_the_calibration_of_ac2d690_guards_with_the_signals_that_it_has(cli, gpt2):
    guard = ["--classifier", "bilstm", "--calibration", "ac2d690/guard.json"]
    new = records(cli("scan", "texts.txt", *guard, "--format", "jsonl").out)
    old = records((STORED / "ac2d690/scan.jsonl").read_text())
    assert Guard(Onion.load(), "bilstm", calibration="ac2d690/guard.json").signals == ["window", "outliers"]
    assert [(row["cleaned"], row["flagged"]) for row in new] == [(r["cleaned"], r["flagged"]) for r in old]
