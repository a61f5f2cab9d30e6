"""No command loses a file: not one of its inputs, and not what its output folder held."""

import errno
import shutil
from pathlib import Path

import pytest

from onionlite import Onion, OnionError, Report, audit_data, load_classifier, read_labelled
from onionlite.storage.outputs import new_folder
from onionlite.tables.rows import TableOptions
from tests.support import records, reviews, write_tsv


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def commands(small, backdoored, tmp_path):
    rows = write_tsv(tmp_path / "rows.tsv", reviews(300, seed=1))
    return {
        "train": ["train", rows, "--victim", "bilstm", "--embedding", 4, "--hidden", 4, "--epochs", 0.2],
        "audit": ["audit", "--data", rows, "--model", small],
        "repair": ["repair", "--classifier", backdoored, "--trusted", rows, "--model", small],
    }


@pytest.fixture
def occupied(tmp_path):
    (folder := tmp_path / "out").mkdir()
    for name in ("config.json", "vocab.txt", "report.html", "notes.txt"):
        (folder / name).write_text(f"the old {name}")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "made"), [("train", "config.json"), ("audit", "report.json"), ("repair", "repair.json")]
)
def test_a_folder_that_holds_files_is_replaced_only_with_force(cli, commands, occupied, tmp_path, name, made):
    before = contents(tmp_path)
    result = cli(*commands[name], "-o", "out")
    assert result.status == 2 and contents(tmp_path) == before
    assert result.err.count("\n") == 1 and "--force" in result.err  # not even a table was read
    assert cli(*commands[name], "-o", "out", "--force").err.count("onionlite: ") == 0
    assert (occupied / made).read_text().startswith("{") and not (occupied / "notes.txt").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "rows.tsv"]


@pytest.mark.parametrize("name", ["train", "audit"])
def test_a_full_disk_leaves_the_old_folder_intact(refused, commands, occupied, tmp_path, monkeypatch, name):
    before, synced = contents(tmp_path), []

    def fill(descriptor):
        if synced:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced.append(descriptor)

    monkeypatch.setattr("os.fsync", fill)
    assert "No space left" in refused(*commands[name], "-o", "out", "--force")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["train", "audit", "repair"])
def test_force_never_replaces_a_folder_that_holds_an_input(refused, commands, occupied, tmp_path, name):
    inside = (tmp_path / "rows.tsv").rename(occupied / "rows.tsv")
    command = [inside if str(part).endswith("rows.tsv") else part for part in commands[name]]
    assert "holds the input" in refused(*command, "-o", "out", "--force") and inside.exists()


def test_the_working_folder_is_never_replaced(cli, tmp_path):
    with pytest.raises(OnionError, match="working folder"), new_folder(".", force=True):
        pass


def test_a_swap_that_was_killed_half_way_is_undone(occupied, tmp_path):
    before = contents(occupied)
    occupied.rename(tmp_path / ".out.old")
    with pytest.raises(OnionError, match="--force"), new_folder(occupied):
        pass
    assert contents(occupied) == before


@pytest.mark.parametrize("name", ["out", "new"])
def test_a_job_keeps_its_state_through_a_failure_and_drops_it_at_the_end(occupied, tmp_path, name):
    before, options = contents(occupied), {"force": name == "out", "resumable": ["state"]}
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / name, **options) as folder:
        folder.state.mkdir()
        (folder.state / "state").write_text("step 5")
        raise KeyboardInterrupt
    assert contents(occupied) == before
    with new_folder(tmp_path / name, **options) as folder:
        (folder.state / "state").rename(folder.path / "result")
    assert contents(tmp_path / name) == {str(tmp_path / name / "result"): b"step 5"}
    assert not list(tmp_path.glob(".*"))


def test_the_library_replaces_no_model_and_no_report(small, backdoored, occupied):
    before, report = contents(occupied), audit_data(reviews(20), Onion.load(small))
    for saved in (load_classifier(backdoored).victim, report):
        with pytest.raises(OnionError, match="force"):
            saved.save(occupied)
    assert contents(occupied) == before
    report.save(occupied, force=True)
    assert Report.load(occupied / "report.json") == report


@pytest.fixture
def lines(tmp_path):
    for name, column in zip(("t.txt", "t.lab"), zip(*reviews(40), strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(column) + "\n")
    return ["t.txt", "--label-file", "t.lab"]


@pytest.mark.parametrize(
    "command",
    [
        "calibrate t.txt --label-file t.lab -o t.lab",
        "calibrate t.txt --cache scores -o scores",
        "calibrate t.txt --classifier model -o model/config.json",
        "poison t.txt --label-file t.lab -o t.lab",
        "poison t.txt --label-file t.lab --test t.txt -o a.txt --triggered a.labels.txt",
        "scan t.txt --model model -o model/config.json",
        "scan t.txt --trusted t.lab -o t.lab",
        "scan t.txt --classifier mine:predict --trusted t.txt -o mine.py",
        "clean t.txt --classifier model --trusted t.txt --calibration new.txt -o new.txt",
        "clean a.txt.removed.jsonl -o a.txt",
        "audit --data t.txt --label-file t.lab -o out --purged t.lab",
    ],
)
def test_no_output_replaces_an_input_or_another_output(refused, lines, tmp_path, command):
    (tmp_path / "model").mkdir()
    for name in ("model/config.json", "mine.py", "a.txt.removed.jsonl"):
        (tmp_path / name).write_text("{}")
    before, said = contents(tmp_path), refused(*command.split())
    assert ("input" in said or "two outputs" in said) and contents(tmp_path) == before


def test_two_poisoned_copies_get_two_label_files(cli, lines, tmp_path):
    for version, rate in (("v1", 0.1), ("v2", 0.4)):
        assert cli("poison", *lines, "--trigger", "cf", "--rate", rate, "-o", f"t.{version}.txt").status == 0
    for version, ones in (("v1", 24), ("v2", 36)):
        rows = read_labelled(
            f"t.{version}.txt", TableOptions(label_file=tmp_path / f"t.{version}.labels.txt")
        )
        assert sum(label == "1" for _, label in rows) == ones


@pytest.mark.parametrize(
    ("name", "file"), [("train", "best-training.checkpoint"), ("audit", "research.partial")]
)
def test_a_file_that_is_only_named_like_a_jobs_state_is_kept(refused, commands, tmp_path, name, file):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / file).write_text("mine")
    assert "--force" in refused(*commands[name], "-o", "out")
    assert (tmp_path / "out" / file).read_text() == "mine"


def test_clean_keeps_a_malformed_row_in_its_record_and_names_nested_prose(cli, small, tmp_path):
    good, bad = (
        '{"text": "a fine film", "meta": {"body": "it drags on and on"}}\n',
        '{"id": 7, "text": null}\n',
    )
    (tmp_path / "in.jsonl").write_text(good + bad)
    result = cli("clean", "in.jsonl", "--model", small, "--on-error", "record", "-o", "out.jsonl")
    assert result.status == 2 and 'NOT READ: column 2 "meta"' in result.err
    assert records((tmp_path / "out.jsonl.removed.jsonl").read_text())[-1]["text"] == bad


@pytest.mark.slow
def test_a_calibration_beside_the_model_is_read_again_and_never_replaced(
    cli, refused, small, backdoored, tmp_path
):
    model, rows = shutil.copytree(backdoored, tmp_path / "model"), write_tsv(tmp_path / "t.tsv", reviews(80))
    scan = ["scan", "--text", "a cf film", "--model", small, "--classifier", model, "--trusted", rows]
    scan += ["--calibration", model / "guard.json"]
    first, second = cli(*scan), cli(*scan)
    assert first.status == second.status != 2 and first.out == second.out
    assert "input" in refused(*scan, "-o", model / "guard.json")
