"""Whatever a command opens is an input. Its outputs arrive together, and are as private as that input."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from onionlite import OnionError, lab
from tests.audit.test_audit import poisoned
from tests.cli.test_outputs import contents
from tests.models.suppliers import write_supplier
from tests.support import reviews, write_tsv

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX links and permissions")


@pytest.fixture
def adapter(tmp_path):
    """The options that open an adapter, which names its base in a file."""
    base = write_supplier(tmp_path / "base", "bert", num_labels=2)
    (base / "notes.tsv").write_text("the supplier's own")
    lab.train(reviews(16), tmp_path / "adapter", victim=base, lora=2, epochs=1)
    return ["--classifier", "adapter", "--trusted", write_tsv(tmp_path / "trusted.tsv", reviews(60))]


@pytest.mark.parametrize(
    "command",
    [
        ["scan", "trusted.tsv", "-o", "base/config.json"],
        ["clean", "trusted.tsv", "-o", "base/notes.tsv"],
        ["audit", "-o", "base", "--force"],
        ["repair", "-o", "base", "--force"],
    ],
    ids=lambda command: command[0],
)
def test_the_base_that_an_adapter_names_is_an_input(refused, small, adapter, tmp_path, command):
    before = contents(tmp_path)
    assert "the output base" in refused(*command, *adapter, "--model", small)
    assert contents(tmp_path) == before


def test_training_an_adapter_on_cannot_replace_its_base(adapter, tmp_path):
    with pytest.raises(OnionError, match="also an input"):
        lab.train(reviews(16), tmp_path / "base", victim=tmp_path / "adapter", epochs=1, force=True)


@posix
@pytest.mark.parametrize("layout", ["the input is a link in it", "a model's file", "a shard", "two links"])
def test_an_input_that_is_reached_through_the_output_is_protected(refused, small, tmp_path, layout):
    (out := tmp_path / "out").mkdir()
    data = write_tsv(tmp_path / "data.tsv", reviews(200))
    model = shutil.copytree(small, tmp_path / "gpt2")
    if layout == "the input is a link in it":
        (out / "data.tsv").symlink_to(data)
        data = out / "data.tsv"
    elif layout == "a model's file":
        (model / "vocab.json").symlink_to((model / "vocab.json").rename(out / "blob"))
    elif layout == "a shard":
        (tmp_path / "shards").mkdir()
        (tmp_path / "shards/a.tsv").symlink_to(data.rename(out / "kept.tsv"))
        data = tmp_path / "shards"
    else:
        (out / "hop.tsv").symlink_to(data)
        (data := tmp_path / "start.tsv").symlink_to(out / "hop.tsv")
    before = contents(tmp_path)
    assert "holds the input" in refused("audit", "--data", data, "--model", model, "-o", out, "--force")
    assert contents(tmp_path) == before


COMMANDS = {
    "clean": ["clean", "in.tsv", "-o", "out.tsv", "--threshold", -3],
    "audit": ["audit", "--data", "in.tsv", "-o", "report", "--force", "--purged", "out.tsv"],
    "poison": ["poison", "in.tsv", "--test", "in.tsv", "-o", "out.tsv"],
}


@pytest.fixture
def command(request, small, tmp_path):
    write_tsv(tmp_path / "in.tsv", poisoned("cf", share=0.12)[0][:200])
    return COMMANDS[request.param] + ([] if request.param == "poison" else ["--model", small])


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, indirect=True)
@pytest.mark.parametrize("step", [(os, "fsync"), (Path, "replace")], ids=["writing", "swapping"])
def test_a_failure_at_any_output_leaves_all_the_earlier_ones(cli, command, tmp_path, monkeypatch, step):
    works = getattr(*step)
    calls = []
    failing = 0

    def failing_once(*arguments):
        calls.append(arguments)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return works(*arguments)

    monkeypatch.setattr(*step, failing_once)
    assert cli(*command).status != 2 and len(calls) > 1
    write_tsv(tmp_path / "in.tsv", poisoned("mn", share=0.12)[0][200:])
    before = contents(tmp_path)
    for failing in range(1, len(calls) + 1):
        calls.clear()
        assert "No space" in cli(*command).err
        assert contents(tmp_path) == before, failing


@posix
@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, indirect=True)
@pytest.mark.parametrize(("mode", "readers"), [(0o644, 0o044), (0o640, 0o040), (0o600, 0)])
def test_an_output_is_no_more_readable_than_the_table_that_it_quotes(cli, command, tmp_path, mode, readers):
    (tmp_path / "in.tsv").chmod(mode)
    (tmp_path / "out.tsv").write_text("an earlier output, which all could read")
    (tmp_path / "out.tsv").chmod(0o644)
    usual = os.umask(0o022)
    try:
        assert cli(*command).status != 2
    finally:
        os.umask(usual)
    outputs = [path for path in tmp_path.rglob("*") if path.name != "in.tsv"]
    assert len(outputs) > 1 and {stat.S_IMODE(path.stat().st_mode) & 0o044 for path in outputs} == {readers}


@posix
def test_a_private_folder_makes_its_table_private(cli, small, backdoored, tmp_path):
    (tmp_path / "private").mkdir(0o700)
    trusted = write_tsv(tmp_path / "private/trusted.tsv", reviews(120))
    guard = ["--classifier", backdoored, "--trusted", trusted, "--calibration", "guard.json"]
    cli("scan", "--text", "a dull film", "--model", small, *guard)
    assert stat.S_IMODE((tmp_path / "guard.json").stat().st_mode) == 0o600
