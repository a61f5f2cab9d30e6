import ast
import json
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from onionlite.cli.main import COMMANDS
from tests.support import ROOT

LAYERS = """
    errors pausing stats regression ragged text storage hub tables files models kernel training scoring
    probing guard audit repair lab serve cli __main__ __init__
"""
RANKS = {layer: rank for rank, layer in enumerate(LAYERS.split())}
EXTRAS = {"pyarrow": "parquet.py", "openpyxl": "workbook.py", "sklearn": "cube.py"}  # and where each may be
EXTRAS |= dict.fromkeys(["starlette", "uvicorn", "prometheus_client"], "serve")
PACKAGE = ROOT / "onionlite"
SOURCES = sorted(PACKAGE.rglob("*.py"))


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_after(*commands):
    code = (
        "import sys, json, contextlib\nfrom onionlite.cli.main import main\n"
        f"for command in {commands!r}:\n    with contextlib.suppress(SystemExit): assert main(command) != 2\n"
        "print(json.dumps(list(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize("path", SOURCES, ids=module_of)
def test_imports_run_one_way_and_stay_within_the_dependencies(path):
    layer = layer_of(path)
    for name in imports(path):
        top, part, *_ = [*name.split("."), ""]
        assert top in sys.stdlib_module_names | {
            "onionlite",
            "torch",
            "tiktoken",
            "safetensors",
            "numpy",
            "tqdm",
            *EXTRAS,
        }
        assert top not in ("pickle", "marshal", "shelve", "subprocess")
        if top == "onionlite" and part not in (layer, "__version__"):
            assert RANKS[part] < RANKS[layer]
        if top in ("http", "urllib", "socket") or name.startswith("torch.hub"):
            assert path.name in ("download.py", "listening.py") or name == "urllib.parse.quote"
        assert top not in EXTRAS or EXTRAS[top] in (path.name, layer)
    assert "torch.load(" not in path.read_text("utf-8")


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name
        for path in SOURCES
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert len(names) > 50 and [name for name, count in names.items() if count > 1] == []


def test_no_folder_but_the_commands_has_over_a_dozen_modules():
    sizes = Counter(path.parent.name for path in SOURCES if path.name != "__init__.py")
    assert [folder for folder, count in sizes.items() if count > 12] == ["cli"]


def test_help_needs_no_torch():
    assert "torch" not in modules_after(["--help"], *([name, "--help"] for name in COMMANDS))


@pytest.mark.slow
def test_no_imports_run_in_a_circle():
    modules = {module_of(path): path for path in SOURCES if path.name != "__init__.py"}
    graph = {
        module: {
            part for name in imports(path) for part in (name, name.rpartition(".")[0]) if part in modules
        }
        for module, path in modules.items()
    }
    assert "onionlite.audit.report.page" in graph["onionlite.audit.report.stored"]
    TopologicalSorter(graph).prepare()


def test_only_models_knows_an_architecture_and_only_scoring_a_scorers_insides():
    for path in SOURCES:
        names, layer = " ".join(imports(path)), layer_of(path)
        assert layer == "models" or not re.search(
            r"models\.(classifiers\.(bert|modernbert)|bilstm|victim\.TokenVictim)", names
        )
        if layer in ("probing", "guard", "audit", "repair"):
            assert not re.search(r"onionlite\.kernel|scoring\.(scores|batch|passage|reader|spans)", names), (
                path
            )
            assert not re.search(r"onion\.(kernel|reader|tokenizer)", path.read_text("utf-8")), path


@pytest.mark.slow
def test_an_offline_scan_runs_just_the_files_on_the_reviewers_page(small):
    loaded = modules_after(["scan", "--offline", "--model", str(small), "--text", "it is a good film"])
    ours = {
        name.removeprefix("onionlite.").replace(".", "/") + ".py" for name in loaded if "onionlite." in name
    }
    ours = {name for name in ours if (ROOT / "onionlite" / name).exists()}
    assert not [name for name in ours if re.match("lab/|audit/|training/|hub/download|files/functions", name)]
    page = (ROOT / "docs" / "review.md").read_text("utf-8")
    assert ours and [name for name in sorted(ours) if f"`{name}`" not in page] == []
