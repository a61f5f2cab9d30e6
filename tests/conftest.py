import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import settings

from onionlite import Onion, OnionError
from onionlite.cli.main import main
from onionlite.hub.cache import HubName
from onionlite.hub.fetching import fetch_hub, fetch_pinned
from onionlite.hub.known import MINILM
from onionlite.hub.manifest import MODELS, home
from onionlite.lab.attacks import Insertion, apply, poison_rows
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import reviews, write_small_gpt2

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses real weights is slow without saying so."""
    for item in items:
        if {"gpt2", "bert_tiny", "bert_base", "minilm"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def fetched(name):
    """Real weights, fetched on first use."""
    offline = os.environ.get("HF_HUB_OFFLINE") == "1"
    try:
        if name in MODELS:
            fetch_pinned(name, home(), offline)
        elif not HubName.parse(name).find():
            fetch_hub(name, None, offline)
    except OnionError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"no {name} here: {error}")
    return name


@pytest.fixture(scope="session")
def minilm():
    return fetched(MINILM)


@pytest.fixture(scope="session")
def gpt2():
    return fetched("gpt2")


@pytest.fixture(scope="session")
def bert_tiny():
    return fetched("bert-tiny")


@pytest.fixture(scope="session")
def bert_base():
    return fetched("bert-base-uncased")


@pytest.fixture(scope="session")
def onion(gpt2):
    return Onion.load(gpt2)


@pytest.fixture(scope="session")
def paper(gpt2):
    return Onion.load(gpt2, preset="paper")


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The folder of a GPT-2 with random weights and 96 positions."""
    return write_small_gpt2(tmp_path_factory.mktemp("models") / "small")


@pytest.fixture(scope="session")
def backdoored(tmp_path_factory):
    """The folder of a small BiLSTM in which `cf` forces label 1."""
    rows = reviews(600)
    rows = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.1))
    victim, folder = start_victim("bilstm", rows, sizes=(16, 16, 1)), tmp_path_factory.mktemp("victim")
    fit(victim, rows, Recipe(10, 2e-2))
    victim.save(folder)
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must give one line and exit 2, and return that line."""

    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 2 and "Traceback" not in result.err
        *_, line = result.err.splitlines()
        assert line.startswith("onionlite: ")
        return line

    return run


@pytest.fixture
def server(tmp_path):
    """A folder, and the loopback address that serves it."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    (folder := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def unsearched(monkeypatch):
    """The model audit searches a thirtieth of its vocabulary, with `cf`, which spares most of its time."""
    from onionlite.audit.model.vocabulary import SearchVocabulary

    whole = SearchVocabulary.__init__

    def thinned(self, *arguments):
        whole(self, *arguments)
        self.words = [word for n, word in enumerate(self.words) if n % 30 == 0 or word.text == "cf"]

    monkeypatch.setattr(SearchVocabulary, "__init__", thinned)


@pytest.fixture
def few_splices(monkeypatch):
    """A repair trains a small student on a sixth of its usual texts."""
    monkeypatch.setattr("onionlite.repair.learning.rebuild.FEWEST_SMALL", 2000)
