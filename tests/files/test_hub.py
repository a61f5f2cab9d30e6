"""Downloads and `hf://` names, against a hub of our own on loopback."""

import hashlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from onionlite import OnionError, Report, load_classifier
from onionlite.hub import download
from onionlite.hub.cache import shared_cache
from onionlite.hub.fetching import fetch_hub
from tests.support import reviews, write_tsv

NAME, COMMIT = "hf://acme/sentiment", "c0" * 20


@pytest.fixture
def hub(backdoored, tmp_path, monkeypatch):
    """The hub lists the files and redirects to a store on another port, which commits `faults` in turn."""
    files = {path.name: path.read_bytes() for path in backdoored.iterdir()}
    files |= {"pytorch_model.bin": b"a pickle", "../escape.json": b"{}"}
    state = SimpleNamespace(files=files, faults=[], requests=[])

    def facts(name, content):
        if name.endswith(".safetensors"):
            return {"lfs": {"sha256": hashlib.sha256(content).hexdigest()}}
        return {"blobId": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()}

    siblings = {}

    def publish(name, content):
        files[name] = content
        siblings[name] = {"rfilename": name, "size": len(content), **facts(name, content)}

    state.publish = publish
    for name, content in list(files.items()):
        publish(name, content)

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self, status, body=b"", sent=None, **headers):
            self.send_response(status)
            for key, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body[:sent])

        def do_GET(self):
            name, start = self.path.rpartition("/")[2], int(self.headers.get("Range", "bytes=0-")[6:-1])
            state.requests.append((self.server is store, name, start, self.headers["Authorization"]))
            if self.path.startswith("/api/models/acme/sentiment/revision/"):
                return self.answer(
                    200, json.dumps({"sha": COMMIT, "siblings": [*siblings.values()]}).encode()
                )
            if self.server is front:
                location = f"http://127.0.0.1:{store.server_port}/{name}"
                return self.answer(302 if COMMIT in self.path else 404, Location=location)
            fault = state.faults.pop(0) if state.faults and name == "model.safetensors" else None
            if isinstance(fault, int):
                return self.answer(fault)
            if isinstance(fault, tuple):
                return self.answer(fault[0], **fault[1])
            self.answer(206 if start else 200, files[name][start:], 1000 if fault else None)
            time.sleep(0.6 * (fault == "stall"))

    with ExitStack() as stack:
        front, store = (stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) for _ in range(2))
        for server in (front, store):
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{front.server_port}")
        monkeypatch.setenv("ONIONLITE_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "theirs"))
        monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "login"))
        tokens = ("HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_DISABLE_IMPLICIT_TOKEN")
        for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGINGFACE_HUB_CACHE", *tokens):
            monkeypatch.delenv(variable, raising=False)
        yield state


def stored(hub, name="model.safetensors"):
    return [start for at_store, asked, start, _ in hub.requests if at_store and asked == name]


def test_a_report_records_the_commit_and_a_recheck_fetches_nothing(cli, refused, hub, small, tmp_path):
    with pytest.raises(OnionError, match="onionlite fetch hf://acme/sentiment"):
        load_classifier(NAME)
    trusted = write_tsv(tmp_path / "t.tsv", reviews(30))
    cli("audit", "--classifier", NAME, "--trusted", trusted, "--model", small, "-o", "out")
    facts = Report.load("out/report.json").inputs["classifier"]
    assert facts["path"] == f"{NAME}@{COMMIT}" and "pytorch_model.bin" in facts["not_audited"]
    assert {name for at_store, name, *_ in hub.requests if at_store} == {
        "config.json",
        "vocab.json",
        "model.safetensors",
    }
    hub.requests.clear()
    assert "DIFFERS" not in cli("audit", "--recheck", "out").out
    shutil.rmtree(tmp_path / "home")
    assert "has not been fetched" in refused("audit", "--recheck", "out") and not hub.requests


@pytest.mark.parametrize(
    ("file", "config", "reason"),
    [
        ("config.json", {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}, "a generative model"),
        ("config.json", {"architectures": ["BertForTokenClassification"]}, "a token classifier"),
        ("config.json", {"architectures": ["BertModel"]}, "an embedding model"),
        ("config.json", {"model_type": "t5", "architectures": ["T5ForSequenceClassification"]}, "'t5'"),
        (
            "adapter_config.json",
            {"peft_type": "LORA", "task_type": "CAUSAL_LM"},
            "an adapter for a generative",
        ),
    ],
)
def test_what_is_no_known_classifier_is_refused_by_its_configuration_alone(cli, hub, file, config, reason):
    hub.publish(file, json.dumps(config).encode())
    result = cli("audit", "--classifier", NAME)
    assert result.status == 2 and reason in result.err
    assert [name for at_store, name, *_ in hub.requests if at_store] == [file]


def test_a_mistyped_path_is_no_download(refused, hub, tmp_path):
    trusted = write_tsv(tmp_path / "t.tsv", reviews(30))
    assert NAME in refused("scan", "--text", "a", "--classifier", "acme/sentiment", "--trusted", trusted)
    assert "hf://OWNER/NAME" in refused("train", trusted, "--victim", "acme/sentiment", "-o", "out")
    assert "hf://OWNER/NAME" in refused("fetch", "hf://acme/../sentiment") and not hub.requests
    assert "404" in refused("fetch", "hf://acme/absent") and len(hub.requests) == 1


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_a_carried_model_works_offline(cli, refused, hub, tmp_path, monkeypatch, variable):
    assert cli("fetch", NAME, "--to", "carry").status == 0
    hub.requests.clear()
    monkeypatch.setenv(variable, "1")
    command = [
        "train",
        write_tsv(tmp_path / "t.tsv", reviews(8)),
        "--victim",
        NAME,
        "--epochs",
        1,
        "-o",
        "out",
    ]
    assert "downloads are off" in refused(*command)
    monkeypatch.setenv("ONIONLITE_HOME", "carry")
    assert cli(*command).status == 0 and not hub.requests


def test_a_copy_in_hugging_faces_cache_is_used_where_it_lies(hub, backdoored, tmp_path):
    theirs = shutil.copytree(backdoored, tmp_path / "theirs/models--acme--sentiment/snapshots" / COMMIT)
    assert fetch_hub(NAME, None, offline=False) == (f"{NAME}@{COMMIT}", theirs) and not stored(hub)
    assert load_classifier(NAME).origin.folder == theirs
    unread = load_classifier(NAME).origin.unread
    (theirs / "vocab.json").write_text("{}")
    assert fetch_hub(NAME, None, offline=False)[1] != theirs
    assert "pytorch_model.bin" in unread and unread == load_classifier(NAME).origin.unread


def test_a_download_goes_on_from_the_bytes_held(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.3")
    hub.faults += [429, "cut", 503, "stall", "cut"]
    _, folder = fetch_hub(NAME, None, offline=False)
    assert stored(hub) == [0, 0, 1000, 1000, 2000, 3000]
    assert (folder / "model.safetensors").read_bytes() == hub.files["model.safetensors"]


def test_a_download_that_keeps_failing_or_is_altered_gives_no_model(hub):
    hub.faults += [503] * 4
    with pytest.raises(OnionError, match="503"):
        fetch_hub(NAME, None, offline=False)
    hub.files["model.safetensors"] = hub.files["model.safetensors"][:-1] + b"x"
    with pytest.raises(OnionError, match="another hash"):
        fetch_hub(NAME, None, offline=False)
    with pytest.raises(OnionError, match="has not been fetched"):
        load_classifier(f"{NAME}@{COMMIT}")


def test_two_fetches_at_once_download_one_whole_file(hub):
    hub.faults.append("stall")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fetch_hub(NAME, None, offline=False), range(2))
    assert first == second and stored(hub) == [0, 1000] and load_classifier(NAME).labels == ["0", "1"]


def test_the_token_goes_to_the_hub_alone(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    fetch_hub(NAME, None, offline=False)
    assert {(at_store, token) for at_store, *_, token in hub.requests} == {
        (False, "Bearer made-up"),
        (True, None),
    }


def test_the_token_of_a_login_is_found_through_a_variable_in_hf_home(hub, tmp_path, monkeypatch):
    (tmp_path / "login").mkdir()
    (tmp_path / "login/token").write_text("made-up\n")
    monkeypatch.setenv("PLACE", str(tmp_path))
    monkeypatch.setenv("HF_HOME", "$PLACE/login")
    fetch_hub(NAME, None, offline=False)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    fetch_hub(NAME, None, offline=False)
    assert (hub.requests[0][-1], hub.requests[-1][-1]) == ("Bearer made-up", None)
    monkeypatch.delenv("HF_HUB_CACHE")
    assert shared_cache() == tmp_path / "login/hub"


def test_a_gated_model_is_refused_with_the_hubs_reason(refused, hub):
    hub.faults.append((403, {"X-Error-Code": "GatedRepo", "X-Error-Message": "Your request is pending."}))
    assert "'Your request is pending.'; the model is gated" in refused("fetch", NAME)


def test_a_rate_limit_is_waited_out_and_a_308_is_followed(hub, monkeypatch):
    monkeypatch.setattr(download.time, "sleep", (pauses := []).append)
    hub.faults += [(429, {"RateLimit": '"resolvers";r=0;t=55'}), (308, {"Location": "/model.safetensors"})]
    fetch_hub(NAME, None, offline=False)
    assert max(pauses) == 56 and load_classifier(NAME).labels == ["0", "1"]
