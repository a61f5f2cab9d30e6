"""The one entry point of the tools. `tools/NAME` and `python tools NAME` both come here."""

import argparse
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parent
# Each command's source, and what it does. A module has a `main`, and is imported only when it is run.
COMMANDS = {
    "benchmark": ("benchmarks/cli.py", "time and score the product beside its baselines"),
    "experiments": ("experiments", "measure the attacks and defenses, and write the pages of results"),
    "tune": ("fitting/score.py", "fit the scan's score, or measure it on corpora left out"),
    "fit-screen": ("fitting/screen.py", "train the screen of `fast`"),
    "fit-language": ("fitting/language.py", "fit the model that recognises English"),
    "unicode-tables": ("fitting/unicode.py", "write the tokenizers' classes of characters"),
    "cuda-check": ("checks/cuda.sh", "test and time a GPU"),
    "false-alarms": ("checks/false_alarms.py", "simulate the guard's rate of false alarms"),
    "fuzz": ("checks/fuzz.py", "open damaged files"),
    "golden": ("checks/golden.py", "write the tests' reference values with transformers"),
    "limits": ("checks/limits.py", "scan a huge line under a cap on memory"),
    "offline-proof": ("checks/offline.sh", "install and run with no network"),
    "parity": ("checks/parity.py", "compare real models with transformers"),
    "write-manual": ("manual.py", "write the table of format versions, or the README's picture"),
    "nltk-corpora": ("corpora/from_nltk.py", "write NLTK's corpora as tables"),
    "bfcl-corpora": ("corpora/from_bfcl.py", "write the corpora of tool calls"),
}


def run(name: str) -> None:
    """With the arguments in `sys.argv`."""
    source = Path(COMMANDS[name][0])
    sys.argv[0] = name
    if source.suffix == ".py":
        module = ".".join(source.with_suffix("").parts)
        importlib.import_module(module).main()
    elif source.suffix == ".sh":
        sys.exit(subprocess.call(["bash", TOOLS / source, *sys.argv[1:]]))
    else:
        runpy.run_path(str(TOOLS / source), run_name="__main__")


def main() -> None:
    listing = "\n".join(f"{name:16}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "python tools", description=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=list(COMMANDS), metavar="COMMAND", help="give it --help for more")
    name = parser.parse_args(sys.argv[1:2]).command
    del sys.argv[1]
    run(name)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """The description keeps its lines."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
