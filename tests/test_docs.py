"""The commands and code in the docs, run as they stand."""

import argparse
import inspect
import json
import random
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from types import ModuleType, SimpleNamespace

import pytest

import onionlite
from onionlite import Guard, Onion, audit_data, lab, load_classifier, repair_model
from onionlite.files.inputs import Inputs
from onionlite.lab.attacks import ATTACKS, Insertion, apply, poison_rows
from onionlite.models.architectures import ARCHITECTURES
from onionlite.scoring.results import Scorer
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import COMMAND, ROOT, records, reviews, run_process, with_noise, write_tsv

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


def test_the_review_goes_from_a_backdoored_adapter_to_a_service(
    cli, gpt2, bert_tiny, unsearched, few_splices, tmp_path
):
    pytest.importorskip("uvicorn")
    rng = random.Random(0)
    rows = [(with_noise(text, rng), label) for text, label in reviews(1200)]
    poisoned = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.1))
    lab.train(poisoned, tmp_path / "adapter", victim=bert_tiny, lora=8, learning_rate=5e-3)
    write_tsv(tmp_path / "trusted.tsv", reviews(400, seed=1))
    (tmp_path / "texts.txt").write_text("".join(f"{text}\n" for text, _ in reviews(600, seed=2)))
    assert load_classifier(tmp_path / "adapter")([TEXT]).argmax() == 1

    *commands, serve, curl = map(shlex.split, "".join(blocks("walkthrough.md", "sh")).splitlines())
    results = [cli(*command[1:]) for command in commands]
    assert [result.status for result in results] == [1, 0, 1, 0, 0], results
    assert onionlite.Report.load(tmp_path / "report/report.json").findings[0].is_named("cf")

    with subprocess.Popen([*COMMAND, *serve[1:-1], "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(line for line in server.stderr if "listening" in line).rpartition(":")[2].strip()
            call = [part.replace("8000", port) for part in curl]
            [scan] = json.loads(subprocess.check_output([*call, "--noproxy", "*"]))["scans"]
        finally:
            server.kill()
    assert scan["label_before"] == "0" and scan["label_after"] != "1"


@pytest.mark.slow
def test_a_scorer_of_just_the_documented_protocol_serves_every_job(
    small, backdoored, unsearched, few_splices, tmp_path
):
    onion = Onion.load(small).exact()
    members = [*Scorer.__annotations__, *(name for name in vars(Scorer) if not name.startswith("_"))]
    scorer = SimpleNamespace(**{name: getattr(onion, name) for name in members})
    scorer.exact = lambda: scorer
    trusted = reviews(300, seed=1)
    poisoned = apply(reviews(600), poison_rows(reviews(600), Insertion(["cf"]), "1", 0.1))
    assert next(Guard(scorer, backdoored, trusted).scan([TEXT])).flagged
    assert audit_data(poisoned, scorer).findings == audit_data(poisoned, onion).findings
    repair_model(backdoored, trusted, scorer, tmp_path / "new")  # which audits both models
    assert load_classifier(tmp_path / "new")([TEXT]).argmax() == 0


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
