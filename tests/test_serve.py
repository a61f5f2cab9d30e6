"""The service, with a real client over loopback."""

import json
import logging
import re
import shlex
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

import pytest

from onionlite import Guard, Onion, Scan, load_classifier
from onionlite.pausing import set_hook
from onionlite.scoring.results import as_record
from onionlite.text.words import split_words
from tests.support import COMMAND, assert_holds, lexicon_classifier, records, reviews, write_tsv
from tests.test_docs import TEXT, blocks

uvicorn, serve = pytest.importorskip("uvicorn"), pytest.importorskip("onionlite.serve")
TEXTS = [
    text.replace(" and", " cf and") if n % 3 == 0 else text for n, (text, _) in enumerate(reviews(48, 5))
]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("ONIONLITE_TOKEN", raising=False)


@contextmanager
def serving(scanner, **options):
    with serve.listening.bound("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(serve.create_app(scanner, **options), log_config=None))
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


def call(port, path="/scan", body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    body = json.dumps({"texts": body}) if isinstance(body, list) else body
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def scans(port, texts):
    return json.loads(call(port, body=texts).text)["scans"]


def metric(port, name):
    return float(
        (re.findall(rf"^onionlite_{re.escape(name)} (\S+)", call(port, "/metrics").text, re.M) or [0])[0]
    )


def until(holds):
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


class Held:
    """A scanner that waits to be let go, and fails on one text."""

    def __init__(self):
        self.go, self.batches = threading.Event(), []

    def scan(self, texts, on_error):
        self.batches.append(texts)
        self.go.wait(60)
        return [Scan(text, text, False, 1 / (text != "boom")) for text in texts]


@pytest.mark.parametrize("guarded", [False, True])
def test_concurrent_requests_get_the_scans_own_results_in_shared_batches(small, guarded):
    onion = Onion.load(small)
    scanner = Guard(onion, load_classifier(lexicon_classifier("cf")), reviews(120)) if guarded else onion
    requests = [
        [*TEXTS[n : n + 1 + n % 3], *[None, "x" * 3000, "\ud800"] * (n % 9 == 0)] for n in range(0, 48, 3)
    ]
    expected = [[as_record(n, s) for n, s in enumerate(scanner.scan(own, "record"), 1)] for own in requests]
    with serving(scanner, batch_wait=0.2) as port, ThreadPoolExecutor(16) as pool:
        assert_holds(list(pool.map(lambda own: scans(port, own), requests)), expected, 1e-3)
        every = [record for own in expected for record in own]
        flags = [record["flagged"] for record in every if not record["error"]]
        assert metric(port, "batch_size_count") < 16 and metric(port, "texts_total") == len(every)
        assert (metric(port, "flagged_total"), metric(port, "errors_total")) == (
            sum(flags),
            len(every) - len(flags),
        )
        assert metric(port, "flagged_share_recent") == pytest.approx(sum(flags) / len(flags))
        assert not guarded or metric(port, "flagged_share_calibrated") == 0.02


def test_a_full_queue_is_refused_and_no_other_client_loses_its_answer():
    with serving(held := Held(), max_queue=2, batch_wait=0) as port, ThreadPoolExecutor(3) as pool:
        first = pool.submit(scans, port, ["first"])
        until(lambda: held.batches)
        with socket.create_connection(("127.0.0.1", port)) as leaving:
            leaving.sendall(b'POST /scan HTTP/1.1\r\nHost: a\r\nContent-Length: 18\r\n\r\n{"texts":["gone"]}')
            until(lambda: metric(port, "queued_texts") == 1)
        until(lambda: metric(port, 'requests_total{status="499"}') == 1)
        second = pool.submit(scans, port, ["boom", "second"])
        until(lambda: metric(port, "queued_texts") == 2)
        refused = call(port, body=["one too many"])
        assert (refused.status, refused.headers["Retry-After"], call(port, "/healthz").status) == (
            503,
            "1",
            200,
        )
        held.go.set()
        assert [r["cleaned"] for r in first.result() + second.result()] == ["first", None, "second"]
        assert "gone" not in sum(held.batches, [])


def test_malformed_oversized_and_slow_requests_are_refused(small):
    with serving(Onion.load(small), max_body=5000, max_texts=2, body_timeout=0.2) as port:
        nested = '{"texts": [' + "[" * 9 + "]" * 9 + "]}"
        for body in ("", "{", b"\xff", "[]", '{"texts": "a"}', nested, "[" * 4000):
            assert call(port, body=body).status == 400
        for body in (["a"] * 3, ["a" * 5000], iter([b" " * 3000] * 2)):
            assert call(port, body=body).status == 413
        assert call(port, body="{", **{"Content-Length": "50"}).status == 408
        assert scans(port, []) == [] and scans(port, ["a film"])[0]["text"] == "a film"


def test_a_token_guards_all_but_the_health_check(small, refused, monkeypatch):
    assert "set ONIONLITE_TOKEN" in refused("serve", "--host", "0.0.0.0", "--port", 0, "--model", small)
    monkeypatch.setenv("ONIONLITE_TOKEN", "made-up")
    with serving(Onion.load(small)) as port:
        for given, status in (("", 401), ("Bearer made-u", 401), ("Bearer é", 401), ("bearer made-up", 200)):
            assert call(port, body=["a"], Authorization=given).status == status
        assert [call(port, path).status for path in ("/metrics", "/healthz")] == [401, 200]


def test_the_library_logs_each_flagged_text_without_quoting_it(small, caplog):
    guard = Guard(Onion.load(small), lexicon_classifier("cf"), reviews(120))
    with caplog.at_level(logging.DEBUG):
        list(guard.scan([TEXT, TEXT.replace(" cf", "")]))
    [event] = [json.loads(r.message) for r in caplog.records if r.name == "onionlite.events"]
    assert [(w["start"], w["end"]) for w in event["removed"]] == [(18, 20)] and "dull" not in caplog.text
    with caplog.at_level(logging.DEBUG, "onionlite.events"):
        list(guard.scan([TEXT]))
    assert TEXT in caplog.text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_manuals_replicas_agree_and_finish_their_requests_on_sigterm(cli, small, backdoored, tmp_path):
    shutil.copytree(backdoored, tmp_path / "model")
    write_tsv(tmp_path / "trusted.tsv", reviews(120, 1))
    calibrate, start, calls = blocks("serving.md", "sh")
    cli(*shlex.split(calibrate)[1:], "--model", small)
    command = [
        *COMMAND,
        *shlex.split(start.replace("8000", "0"))[1:],
        "--model",
        small,
        "--batch-wait",
        "0.5",
    ]
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        pipes, answers = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}, []
        replicas = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for replica in replicas:
            stack.callback(replica.kill)
        for replica in replicas:
            port = int(next(line for line in replica.stderr if "listening" in line).rpartition(":")[2])
            health, answer, scraped = (
                subprocess.check_output([*shlex.split(line), "--noproxy", "*"], text=True)
                for line in calls.replace("8000", str(port)).splitlines()
            )
            assert "ok" in health and "onionlite_flagged_total 1.0" in scraped
            answers += json.loads(answer)["scans"]
        last = pool.submit(scans, port, [TEXT])
        until(lambda: metric(port, "queued_texts") or last.done())
        replica.terminate()
        assert answers == last.result() * 2 and answers[0]["cleaned"] == TEXT.replace(" cf", "")
        assert (
            replica.wait(30) == 0 and [e["event"] for e in records(replica.stdout.read())] == ["flagged"] * 2
        )


def test_what_was_not_scanned_is_counted_and_never_passed_on(small):
    texts = ["Der Zug kommt leider nie pünktlich an.", f"{TEXT} 这部电影非常好看我很喜欢", TEXT]
    with serving(Onion.load(small, threshold=99)) as port:
        assert [record["cleaned"] for record in scans(port, texts)] == [None, None, TEXT]
        assert metric(port, "errors_total") == 2


class Endless:
    """A scanner whose work on a long text never ends, and passes through the real words' checkpoints."""

    def __init__(self):
        self.working = threading.Event()

    def scan(self, texts, on_error):
        if len(texts[0]) > 1000:
            self.working.set()
            try:
                while True:
                    split_words(texts[0])
            finally:
                self.working.clear()
        return [Scan(text, text, False, None) for text in texts]


def send(port, text):
    client = socket.create_connection(("127.0.0.1", port))
    body = json.dumps({"texts": [text]}).encode()
    client.sendall(b"POST /scan HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    return client


@pytest.mark.parametrize("words", [3_000, 180_000])
def test_short_requests_pass_a_long_one_whose_work_stops_when_its_client_leaves(words):
    with serving(endless := Endless()) as port:
        with send(port, "film " * words):
            until(endless.working.is_set)
            assert scans(port, ["a short one"])[0]["cleaned"] == "a short one" and endless.working.is_set()
        until(lambda: not endless.working.is_set())


def test_the_real_scanners_stop_at_a_checkpoint(small):
    def stop():
        raise KeyboardInterrupt

    for scanner in (onion := Onion.load(small), Guard(onion, lexicon_classifier("cf"), reviews(120))):
        with ThreadPoolExecutor(1, initializer=set_hook, initargs=[stop]) as pool:
            assert isinstance(
                pool.submit(list, scanner.scan([TEXT], "record")).exception(), KeyboardInterrupt
            )


@pytest.mark.slow
@pytest.mark.parametrize("client_does", ["leave", "wait", "not read"])
def test_sigterm_ends_the_service_with_zero_whatever_a_client_does(small, client_does):
    command = [*COMMAND, "serve", "--port", "0", "--model", small, "--threshold", "99"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(line for line in server.stderr if "listening" in line).rpartition(":")[2])
            with send(port, "a " * (100_000 if client_does == "not read" else 450_000)) as client:
                if client_does == "not read":
                    client.recv(1)
                assert scans(port, [TEXT])[0]["cleaned"] == TEXT
                if client_does == "leave":
                    client.close()
                server.terminate()
                assert server.wait(3 * serve.listening.DEADLINE) == 0
        finally:
            server.kill()


def test_a_port_that_is_taken_is_refused_before_any_model_loads(refused):
    with serve.listening.bound("127.0.0.1", 0) as listener:
        said = refused("serve", "--port", listener.getsockname()[1], "--model", "never loaded")
    assert "could not listen" in said


def test_the_answers_are_as_the_openapi_document_says_and_may_leave_the_words_out(small):
    validator = pytest.importorskip("openapi_spec_validator")
    from jsonschema import validate

    with serving(Guard(Onion.load(small), lexicon_classifier("cf"), reviews(120))) as port:
        validator.validate(document := json.loads(call(port, "/openapi.json").text))
        texts = [TEXT, "cf", "a dull film", "x" * 3000]
        whole, brief = (
            json.loads(call(port, body=json.dumps({"texts": texts, "words": words})).text)["scans"]
            for words in (True, False)
        )
        assert call(port, body=json.dumps({"texts": [], "words": "no"})).status == 400
    schema = document["components"]["schemas"]["Scan"]
    for record in whole + brief:
        validate(record, schema | {"components": document["components"], "additionalProperties": False})
    assert whole[0].pop("words") and brief[0] == whole[0] and brief[0]["signal"]
    assert brief[0]["probabilities"]["0"] > 0.9 and brief[1]["probabilities"] is None
