"""The commands and code in the docs, run as they stand."""

import argparse
import inspect
import json
import re
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from types import ModuleType

import pytest

import onionlite
from onionlite import lab, load_classifier
from onionlite.files.inputs import Inputs
from onionlite.lab.attacks import ATTACKS, Insertion, apply, poison_rows
from onionlite.models.architectures import ARCHITECTURES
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
    write_tsv(folder / "trusted.tsv", reviews(80, seed=1))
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


def test_the_http_recipe_disarms_the_trigger_and_keeps_its_calibration(supplied, monkeypatch, capsys):
    model = load_classifier(supplied / "victim")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"probabilities": model(texts).tolist()}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("CLASSIFIER_URL", f"http://127.0.0.1:{server.server_port}/predict")
        monkeypatch.chdir(supplied)
        for _ in range(2):
            calls = model.calls
            exec(blocks("recipes.md", "python")[2], {})
        server.shutdown()
    assert capsys.readouterr().out == f"0 {TEXT.replace(' cf', '')}\n" * 2 and model.calls - calls < 60


def test_the_readmes_python_removes_the_trigger(gpt2, capsys):
    exec(blocks("../README.md", "python")[0], {})
    assert capsys.readouterr().out == "True The acting is superb and the story never drags.\n"


def test_the_reference_has_every_public_name_and_its_example_runs(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in [*onionlite.__all__, *lab.__all__] if f"`{name}" not in page] == []
    monkeypatch.chdir(tmp_path)
    write_tsv(tmp_path / "train.tsv", reviews(600))
    write_tsv(tmp_path / "test.tsv", reviews(40, seed=1))
    exec(blocks("api.md", "python")[0], {})
    before, after = map(float, capsys.readouterr().out.split())
    assert before == 100 > after


@pytest.mark.parametrize("command", ["poison", "train", "evaluate", "calibrate"])
def test_a_commands_function_takes_each_of_its_options(command):
    import_module(f"onionlite.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
    taken = {*inspect.signature(getattr(lab, command)).parameters, *inspect.signature(Inputs).parameters}
    assert {action.dest for action in parser._actions} - taken <= {"help", "format", "threads", "offline"}


def test_an_architecture_an_attack_and_a_defense_are_a_file_and_a_line_each(cli, tmp_path, monkeypatch):
    code, tables = blocks("extending.md", "python"), (ARCHITECTURES, ATTACKS, lab.DEFENSES)
    names = ("models.classifiers.bag", "lab.attacks.postscript", "lab.defenses.unseen")
    for name, file, line, table in zip(names, code[::2], code[1::2], tables, strict=True):
        monkeypatch.setitem(sys.modules, f"onionlite.{name}", module := ModuleType(f"onionlite.{name}"))
        exec(file, vars(module))
        monkeypatch.setitem(table, *eval(f"{{{line}}}").popitem())
    clean = write_tsv(tmp_path / "clean.tsv", reviews(400))
    cli("poison", clean, "--attack", "postscript", "--rate", 0.1, "--test", clean, "-o", "bad.tsv")
    cli("train", "bad.tsv", "--victim", "bag", "--learning-rate", 0.05, "-o", "victim")
    inputs = [
        "--classifier",
        "victim",
        "--test",
        clean,
        "--triggered",
        "bad-triggered.tsv",
        "--trusted",
        clean,
    ]
    result = json.loads(cli("evaluate", *inputs, "--defense", "unseen", "--format", "json").out)
    assert (result["asr"]["value"], result["defenses"]["unseen"]["asr"]["value"]) == (100, 0)


def test_the_filter_answers_each_line(supplied):
    result = run_process(
        *shlex.split(blocks("recipes.md", "sh")[0])[1:], input=f"{TEXT}\n{'x' * 3000}\n", cwd=supplied
    )
    first, second = records(result.stdout)
    assert (result.returncode, first["label_after"], second["cleaned"]) == (2, "0", None)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "weights" / "README.md"]:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, name, anchor)
