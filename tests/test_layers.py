import ast
import json
import subprocess
import sys

import pytest

from onionlite.cli.main import COMMANDS
from tests.support import ROOT

RANKS = {"errors": 0, "files": 1, "models": 2, "kernel": 3, "defense": 4, "lab": 5, "audit": 5, "cli": 6}
SOURCES = sorted((ROOT / "onionlite").glob("*/*.py"))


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


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_imports_run_one_way_and_stay_within_the_dependencies(path):
    layer = path.parent.name
    for name in imports(path):
        top, part, *_ = [*name.split("."), ""]
        assert top in sys.stdlib_module_names | {
            "onionlite",
            "torch",
            "tiktoken",
            "safetensors",
            "numpy",
            "tqdm",
        }
        assert top not in ("pickle", "marshal", "shelve", "subprocess")
        if top == "onionlite" and part not in (layer, "__version__"):
            assert RANKS[part] < RANKS[layer]
        if top in ("http", "urllib", "socket") or name.startswith("torch.hub"):
            assert path.name == "download.py"
    assert "torch.load(" not in path.read_text("utf-8")


def test_help_needs_no_torch():
    assert "torch" not in modules_after(["--help"], *([name, "--help"] for name in COMMANDS))


def test_an_offline_scan_runs_just_the_files_on_the_reviewers_page(small):
    loaded = modules_after(["scan", "--offline", "--model", str(small), "--text", "a b c"])
    ours = {
        name.removeprefix("onionlite.").replace(".", "/") + ".py"
        for name in loaded
        if name.startswith("onionlite.")
    }
    ours = {name for name in ours if (ROOT / "onionlite" / name).exists()}
    assert not [
        name for name in ours if name.startswith(("lab/", "audit/", "files/download", "files/functions"))
    ]
    page = (ROOT / "docs" / "review.md").read_text("utf-8")
    assert [name for name in sorted(ours) if f"`{name}`" not in page] == []
