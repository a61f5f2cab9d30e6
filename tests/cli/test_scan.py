import json

import pytest

from tests.support import records, reviews, write_tsv

TEXT = "The acting is superb cf and the story never drags."


def test_scan_marks_the_trigger_and_exits_one(cli, gpt2):
    result = cli("scan", "--text", TEXT, "--text", TEXT.replace(" cf", ""))
    assert result.status == 1 and "1 of 2 texts flagged (50.0%); expect about" in result.err
    assert [line.split()[1] for line in result.out.splitlines()] == [
        "flagged",
        "ok",
    ] and "superb [cf " in result.out


def test_json_lines_have_the_fixed_fields(cli, small, tmp_path):
    texts = ["", "the film is \ud800 😀 电影 and so on"]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    result = cli("scan", "in.jsonl", "--model", small, "--format", "jsonl", "--threshold", "1000")
    _, second = found = records(result.out)
    assert result.status == 0 and [(r["row"], r["text"], r["cleaned"]) for r in found] == [
        (1, "", ""),
        (2, *texts[1:] * 2),
    ]
    assert set(second) == {"row", "text", "cleaned", "flagged", "perplexity", "error", "words"}
    assert set(second["words"][0]) == {"text", "start", "end", "score", "removed"}


def test_escapes_are_shown_and_not_obeyed(cli, small):
    out = cli("scan", "--model", small, "--threshold", "1000", "--text", "a \x1b[2J \u202e b\nc").out
    assert out == "1  ok       a \\x1b[2J \\u202e b\\nc\n"


def test_fail_above_sets_the_status(cli, small):
    command = ["scan", "--model", small, "--threshold=-1000", "--text", "it is a good film", "--text", "a"]
    command += ["--fail-above"]
    assert (cli(*command, "0.4").status, cli(*command, "0.5").status) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scan", "absent.csv"], "absent.csv: no such file"),
        (["scan", "--text", "a", "--bogus"], "--bogus"),
        (["scan", "--text", "a", "--window", "0"], "--window"),
        (["scan", "--text", "a", "--model", "gpt5"], "neither a folder nor a pinned model"),
        (["scan", "--text", "a", "--classifier", "x"], "--trusted"),
        (["scan", "--text", "a", "--false-alarms", "0.1"], "--trusted"),
        (["scan", "--text", "a", "--profile", "absent.json"], "absent.json"),
        (["fetch", "gpt5"], "not pinned"),
        ([], "COMMAND"),
    ],
)
def test_a_mistake_gives_one_line(cli, arguments, message):
    result = cli(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and message in result.err


def test_on_error_stops_or_records_and_exits_two(cli, refused, small, tmp_path):
    write_tsv(tmp_path / "in.tsv", [("a b", 1), ("x" * 3000, 0), ("c d", 1)])
    common = ["in.tsv", "--model", small, "--threshold", "1000"]
    assert "line 3 (row 2): a word is longer than the limit of 2,000" in refused(
        "clean", *common, "-o", "out.tsv"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["in.tsv"]
    result = cli("scan", *common, "--on-error", "record", "--format", "jsonl")
    assert result.status == 2 and [r["cleaned"] for r in records(result.out)] == ["a b", None, "c d"]
    assert cli("clean", *common, "--on-error", "record", "-o", "out.tsv").status == 2
    assert (tmp_path / "out.tsv").read_text().splitlines()[2].startswith("[not scanned: a word")


def test_clean_changes_only_the_text_column(cli, gpt2, tmp_path):
    table = f'\ufeffid;Text;note\r\n007;{TEXT};"cf; as is"\r\n\r\n008;"It is a good film.";\r\n'
    (tmp_path / "in.csv").write_bytes(table.encode())
    assert cli("clean", "in.csv", "-o", "out.csv").status == 0
    assert (tmp_path / "out.csv").read_bytes() == table.replace("superb cf", "superb").encode()


@pytest.mark.parametrize("command", ["scan", "clean", "calibrate", "poison"])
def test_the_input_is_never_the_output(refused, tmp_path, command):
    content = write_tsv(tmp_path / "in.tsv", reviews(40)).read_bytes()
    (tmp_path / "link.tsv").symlink_to("in.tsv")
    assert "also an input" in refused(command, "in.tsv", "-o", "link.tsv")
    assert (tmp_path / "in.tsv").read_bytes() == content


@pytest.mark.slow
@pytest.mark.slow
def test_bench_sweeps_and_gives_json(cli, small):
    sweep = ["--length", 4, 8, "--preset", "default", "paper"]
    results = json.loads(cli("bench", "--model", small, *sweep, "--texts", 3, "--format", "json").out)[
        "results"
    ]
    assert [(r["scorer"], r["words"]) for r in results] == [
        (scorer, words) for scorer in ("default", "paper", "reference") for words in (4, 8)
    ]
    assert sum(results[0]["stages"].values()) == pytest.approx(1)
    assert results[0]["products_share_of_peak"] > results[0]["share_of_peak"] > 0
    table = cli(
        "bench", "--model", small, "--length", 4, "--texts", 1, "--preset", "paper", "--precision", "bf16"
    )
    assert "texts/s" in table.out and "bf16" in table.out


def test_clean_records_every_removal_beside_its_output(cli, gpt2, tmp_path):
    write_tsv(tmp_path / "in.tsv", [("It is a good film.", 1), (TEXT, 1)])
    assert cli("clean", "in.tsv", "-o", "out.tsv").status == 0
    [record] = records((tmp_path / "out.tsv.removed.jsonl").read_text())
    assert (record["row"], record["text"], record["cleaned"]) == (2, TEXT, TEXT.replace(" cf", ""))
    assert [(word["text"], word["start"]) for word in record["words"]] == [("cf", TEXT.index("cf"))]


def test_text_that_is_not_english_is_left_as_it_is_and_reported(cli, gpt2, tmp_path):
    texts = ["Der Zug kommt leider nie pünktlich an.", TEXT, "Je ne reviendrai jamais dans cet hôtel."]
    table = write_tsv(tmp_path / "in.tsv", [(text, 0) for text in texts]).read_text("utf-8")
    result = cli("clean", "in.tsv", "-o", "out.tsv")
    assert (tmp_path / "out.tsv").read_text("utf-8") == table.replace(" cf", "")
    assert result.status == 2 and "2 more could not be scanned" in result.err
    found = records(cli("scan", "in.tsv", "--format", "jsonl").out)
    assert ["not English" in (record["error"] or "") for record in found] == [True, False, True]


def test_trusted_text_sets_the_threshold_in_the_same_command(cli, small, tmp_path):
    (tmp_path / "mine.txt").write_text("".join(f"{text}\n" for text, _ in reviews(100)))
    command = ["scan", "mine.txt", "--model", small, "--format", "jsonl", "--trusted", "mine.txt"]
    for options, flagged in [([], 5), (["--false-alarms", 0.2], 20)]:
        assert (
            flagged - 3
            <= sum(record["flagged"] for record in records(cli(*command, *options).out))
            <= flagged
        )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_no_line_in_another_encoding_is_scanned_as_text(cli, small, tmp_path, encoding):
    (tmp_path / "in.txt").write_text("a fine film\nthe cast is dull\n", encoding)
    result = cli("scan", "in.txt", "--model", small, "--on-error", "record", "--format", "jsonl")
    assert result.status == 2 and all("--encoding" in row["error"] for row in records(result.out))
    result = cli("scan", "in.txt", "--model", small, "--encoding", encoding, "--format", "jsonl")
    assert [row["text"] for row in records(result.out)] == ["a fine film", "the cast is dull"]
