"""What takes a real process: pipes, kills, ranks and full disks."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from torch.utils.data import DataLoader

from onionlite import Onion, read_labelled
from onionlite.hub.manifest import home
from tests.support import COMMAND, Cleaner, records, reviews, run_process, write_tsv

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's signals and limits")


@pytest.fixture
def table(tmp_path):
    return write_tsv(tmp_path / "in.tsv", reviews(400))


def assert_same_rows(found, wanted):
    assert [(r["row"], r["text"]) for r in found] == [(r["row"], r["text"]) for r in wanted]
    assert [r["perplexity"] for r in found] == pytest.approx([r["perplexity"] for r in wanted], rel=1e-4)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.005)


@pytest.mark.slow
def test_a_lone_line_is_answered_before_the_next_and_a_closed_pipe_ends_quietly(small):
    command = [*COMMAND, "scan", "-", "--model", small, "--format", "jsonl"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True) as process:
        for text in ["first line", "", "third line"]:
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == text
        process.stdout.close()
        print("one more", file=process.stdin, flush=True)
        assert (process.wait(60), process.stderr.read()) == (2, "")


@pytest.mark.slow
def test_a_killed_scan_resumes(cli, small, table, tmp_path):
    command, journal = (
        ["scan", table, "--model", small, "-o", tmp_path / "out.jsonl"],
        tmp_path / "out.jsonl.partial-0",
    )
    with subprocess.Popen([*COMMAND, *command]) as process:
        wait_for(lambda: journal.exists() and journal.stat().st_size > 5000, process)
        process.kill()
    assert not (tmp_path / "out.jsonl").exists()
    left = journal.read_bytes() + b'{"row": 9'
    journal.write_bytes(left)
    assert "resuming after" in cli(*command).err and not journal.exists()
    assert_same_rows(
        records((tmp_path / "out.jsonl").read_text()), records(cli(*command[:-2], "--format", "jsonl").out)
    )
    journal.write_bytes(left)
    assert "resuming" not in cli(*command, "--threshold", "3").err


@pytest.mark.slow
def test_an_interrupted_clean_leaves_nothing(small, tmp_path):
    table = write_tsv(tmp_path / "in.tsv", reviews(400) * 100)  # far more than a write buffer holds
    with subprocess.Popen(
        [*COMMAND, "clean", table, "--model", small, "-o", tmp_path / "out.tsv"], stderr=PIPE
    ) as process:
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".out*")), process)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(60), process.stderr.read()) == (130, b"onionlite: interrupted\n")
    assert list(tmp_path.iterdir()) == [table]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["scan", "clean"])
def test_a_full_disk_keeps_the_old_output(small, table, tmp_path, command):
    import resource

    (output := tmp_path / "out.tsv").write_text("old")
    result = run_process(
        command, table, "--model", small, "-o", output, "--threshold", "1000",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )  # fmt: skip
    notice, error = result.stderr.splitlines()
    assert (result.returncode, output.read_text()) == (2, "old")
    assert "text from column" in notice and error.startswith("onionlite: ")


@pytest.mark.slow
def test_two_ranks_give_the_rows_of_one(cli, small, table, tmp_path):
    command = ["scan", table, "--model", small, "--fail-above", "1", "--format", "jsonl"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "onionlite"]
    result = subprocess.run(
        [*torchrun, *command, "-o", "out"],
        capture_output=True,
        text=True,
        timeout=240,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert result.returncode == 0, result.stderr
    assert_same_rows(records((tmp_path / "out").read_text()), records(cli(*command).out))
    assert not list(tmp_path.glob("*partial*"))


@pytest.mark.slow
def test_under_torchrun_only_an_error_fails(cli, small, table, monkeypatch):
    command = ["scan", table, "--model", small, "--threshold", "-100", "-o", "out"]
    for name, value in {"MASTER_ADDR": "127.0.0.1", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    alone = cli(*command, "--format", "jsonl")
    assert alone.status == 1 and len(records(Path("out").read_text())) == len(read_labelled(table))
    for name, value in {"TORCHELASTIC_RUN_ID": "a", "RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    launched = cli(*command)
    assert launched.status == 0 and "flagged texts do not set the status" in launched.err
    assert cli(*command, "--fail-above", "0").status == 1


@pytest.mark.slow
def test_an_onion_works_in_a_data_loaders_worker(small):
    onion, texts = Onion.load(small), [text for text, _ in reviews(6)]
    loader = DataLoader(texts, 3, num_workers=1, collate_fn=Cleaner(onion), multiprocessing_context="spawn")
    assert [text for batch in loader for text in batch] == Cleaner(onion)(texts)


def test_the_commands_work_with_no_network_no_home_and_read_only_weights(gpt2, table, tmp_path):
    isolate = [shutil.which("unshare"), "--map-root-user", "--net", "--mount"]
    if not isolate[0] or subprocess.run([*isolate, "mount", "--bind", tmp_path, tmp_path]).returncode:
        pytest.skip("this user cannot make namespaces")
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:121]))
    script = """
        mount --bind "$ONIONLITE_HOME" "$ONIONLITE_HOME"; mount -o remount,bind,ro "$ONIONLITE_HOME"
        export HOME=/nonexistent PATH=
        "$@" verify gpt2
        "$@" scan --fail-above 1 --text "a good cf film"
        "$@" calibrate in.tsv -o profile.json
        "$@" audit --data in.tsv -o report
    """
    result = subprocess.run(
        [*isolate, "sh", "-euc", script, "sh", *COMMAND],
        cwd=tmp_path, env=os.environ | {"ONIONLITE_HOME": str(home())}, capture_output=True, text=True,
    )  # fmt: skip
    assert result.returncode == 0 and "[cf " in result.stdout and "nothing-found" in result.stdout, (
        result.stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "lines"),
    [
        ("txt", [b"\0\0\0\xff", b"x" * 2400, b"a good film"]),
        ("jsonl", [b'{"id": 1}', b'{"text": "cut', b'{"text": "a good film"}']),
    ],
)
def test_a_stream_survives_bad_lines(small, form, lines):
    command = ["scan", "-", "--model", small, "--format", "jsonl", "--input-format", form]
    result = run_process(*command, input=b"\n".join(lines) + b"\n", text=False)
    found = records(result.stdout.decode())
    assert result.returncode == 2 and [bool(record["error"]) for record in found] == [True, True, False]
