"""The `onionlite` command. Exit 0: nothing found; 1: something found; 2: an error."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import traceback
from importlib import import_module
from typing import NoReturn

from onionlite import __version__
from onionlite.cli import options
from onionlite.cli.terminal import say, showing_notes, shows_progress
from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs
from onionlite.storage.ledger import job

# Only the chosen command's module is imported, and it imports torch only when it runs.
COMMANDS = {
    "scan": "score each word of some texts, and mark those that look like triggers",
    "clean": "give a table back with the suspect words removed from its text column",
    "serve": "answer the same scans over HTTP, with a health check, metrics and a log",
    "calibrate": "choose a threshold on your own clean text, and save it as a profile",
    "audit": "say whether a data set or a model is backdoored, by what, and with what evidence",
    "repair": "write a copy of a model with its backdoor removed, and prove it",
    "poison": "plant one of the paper's backdoors in a table",
    "train": "train a victim: a BiLSTM, or any pre-trained model that onionlite opens",
    "evaluate": "measure attack success and clean accuracy, with and without defenses",
    "fetch": "download pinned models and data sets, or a classifier by its name",
    "verify": "check downloaded files against the pinned hashes",
    "bench": "time the kernel on this machine",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OnionError(f"{message}; see `{self.prog} --help`")


def run(arguments: list[str]) -> int:
    parser = Parser(
        prog="onionlite", description="Find and disarm backdoors in text classifiers.", epilog=__doc__
    )
    parser.add_argument("--version", action="version", version=f"onionlite {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if arguments[:1] == [name]:
            import_module(f"onionlite.cli.{name}").add_arguments(command)
    args = parser.parse_args(arguments)
    args.typed = arguments
    args.progress = shows_progress()
    args.inputs = Inputs(**options.reading(args))
    with showing_notes(), job():
        status: int = import_module(f"onionlite.cli.{args.command}").run(args)
    sys.stdout.flush()
    return status


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if arguments is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # clear scratch files away, as on Ctrl-C
        atexit.register(gc.freeze)  # spares Python its last walks over torch's objects
    try:
        return run(sys.argv[1:] if arguments is None else arguments)
    except OnionError as error:
        for line in [f"onionlite: {error.args[0]}", *error.advice.splitlines()]:
            say(line)
    except KeyboardInterrupt:
        say("onionlite: interrupted")
        return 130
    except MemoryError:
        say("onionlite: out of memory; give fewer rows or a smaller model, or use a machine with more")
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            say(f"onionlite: {error.filename or 'could not write'}: {error.strerror or error}")
        if arguments is None:  # Python flushes again as it exits, and would fail again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:  # Python's own status for a crash is 1, which here would mean "found"
        traceback.print_exc()
    return 2
