"""Tables as people really have them: the right column is read, or a question is asked."""

import csv
import gzip
import io
import json
import logging
import random
import sys
import time

import numpy as np
import pytest

from onionlite import OnionError, read_labelled
from onionlite.lab import poison
from onionlite.storage.locks import locked
from onionlite.tables.formats import delimited
from onionlite.tables.rewrite import rewriting
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from tests.files.test_tables import rewritten, saved
from tests.support import news, records, reviews, run_process, shared, write_tsv

ROWS = news(40)
TEXTS = [text for text, _ in ROWS]


def lines(form, rows=ROWS):
    return "".join(form.format(n=n, text=text, label=label) + "\n" for n, (text, label) in enumerate(rows))


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "onionlite")
    return lambda: caplog.messages[-1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "title,reviews,label\n" + lines("{text},1{n},{label}")),
        ("a.csv", "document,abstract,label\n" + lines("a{n}.pdf,{text},{label}")),
        ("a.csv", "content,post,label\n" + lines("article,{text},{label}")),
        (
            "a.csv",
            "review,label\n"
            + lines("{text},{label}", ROWS[:3])
            + "review,label\n"
            + lines("{text},{label}", ROWS[3:]),
        ),
        ("a.csv", lines("{text},{label}", ROWS[:3]) + "review,label\n" + lines("{text},{label}", ROWS[3:])),
        ("a.csv", "utterance,intent\n" + lines("{text},{label}")),
        ("a.csv", "Exported in May\n\nutterance,intent\n" + lines("{text},{label}")),
        ("a.tsv", "utterance;intent\n" + lines("{text};{label}")),
        ("a.csv", "Post,Numbers,Gold\nutterance,row,intent\n" + lines("{text},{n},{label}")),
        ("a.csv", "0,1\n" + lines("{text},{label}")),
        ("a.csv", "c1,c2,,,\n" + lines("{label},{text},,,")),
        ("a.csv", "id,utterance,intent\n" + lines("{n},{text},{label}")),
        ("a.csv", "text,label\n" + lines("{text},{label},")),
        ("a.tsv", "text\tlabel\n" + lines("row{n}\t{text}\t{label}")),
    ],
    ids=lambda value: value[:24],
)
def test_what_the_cells_hold_settles_the_shape(tmp_path, name, content):
    assert read_labelled(path := saved(tmp_path, name, content)) == ROWS
    assert rewritten(path).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "review,The soup was cold again\n" + lines("{label},{text}"), "--header or --no-header"),
        ("a.tsv", "index\tsentence\n" + lines("{n}\t{text}"), "all different"),
        ("a.csv", "text,label\n" + lines("{text},a remark about row {n}"), "all different"),
        (
            "a.jsonl",
            '{"note": "export of May"}\n' + lines('{{"text": "{text}", "note": "x", "label": 1}}'),
            'line 1.*no "text"',
        ),
        ("a.txt", lines("{text}"), "--label-file"),
        ("a.txt", "__label__a __label__b two of them\n", "several labels"),
        ("a.json", '[{"text": "a b", "label": 1},\n{"text": "cut', "line 2.*cut off"),
        ("a.json", '[{"text": "a b", "label": 1}] [', "not one JSON array"),
        ("a.parquet", "PAR1", "no Parquet file|parquet"),
    ],
    ids=lambda value: value[:24],
)
def test_a_doubt_is_an_error_that_names_its_fix(tmp_path, name, content, message):
    with pytest.raises(OnionError, match=message):
        read_labelled(saved(tmp_path, name, content))


def test_a_first_row_whose_label_recurs_is_data(tmp_path):
    rows = [("The soup was cold again", "review"), *ROWS, ("The bread was stale too", "review")]
    assert read_labelled(saved(tmp_path, "a.csv", lines("{label},{text}", rows))) == rows


def test_missing_labels_are_counted_and_said(tmp_path, said):
    gaps = [("no label on this one", label) for label in ("NA", "NaN", "null", "")]
    path = saved(tmp_path, "a.csv", "text,label\n" + lines("{text},{label}", gaps + ROWS))
    assert read_labelled(path) == ROWS and "4 of the rows are unlabelled" in said()
    [record] = poison(path, tmp_path / "b.csv", target="world", rate=0.5, trigger="cf")
    changed = [row.number for row in Table(tmp_path / "b.csv") if "cf" in row.text.split()]
    assert changed == [change["row"] for change in record.changes] and min(changed) > 4


def test_text_that_was_not_read_is_named(tmp_path, said):
    content = "label,text,,,\npos,Nice place, good food,,\n" + lines("{label},{text},,,")
    assert len(list(Table(saved(tmp_path, "a.csv", content)))) == 41 and "NOT READ: column 3" in said()
    list(
        Table(saved(tmp_path, "a.csv", "Export\ntitle,body\n\n" + lines("on the {label} of day {n},{text}")))
    )
    assert said().endswith(
        'read 40 rows; text from column 2 "body"; skipped 1 title line; skipped 1 blank row; '
        'NOT READ: column 1 "title", with prose in 40 of them'
    )


@pytest.mark.parametrize("others", [TEXTS, [f"Row {n} is good, and so on" for n in range(40)]])
def test_one_column_with_commas_is_read_whole(tmp_path, others):
    texts = ["Fine, but slow", *others]
    try:
        assert [row.text for row in Table(saved(tmp_path, "a.csv", "\n".join(texts))).strict()] == texts
    except OnionError as error:
        assert others is not TEXTS and "--input-format txt" in str(error)


def test_quotes_in_a_tsv_are_told_apart_by_the_other_rows(tmp_path):
    content = 'title\ttext\tlabel\n"Great start\tand a poor end"\t0\n' + lines("on {label}\t{text}\t1")
    assert read_labelled(saved(tmp_path, "a.tsv", content))[0] == ('and a poor end"', "0")
    content = 'label\ttext\nworld\t"two\tcells\nand\ttwo lines"\nsport\t"one\nmore"\n' + lines(
        "{label}\t{text}"
    )
    assert read_labelled(saved(tmp_path, "a.tsv", content)) == [
        ("two\tcells\nand\ttwo lines", "world"), ("one\nmore", "sport"), *ROWS
    ]  # fmt: skip


@pytest.mark.parametrize("line", ["a plain line,1", 'a","b,1', '"a,1', 'say ""so"",1'])
def test_a_quote_that_never_closes_costs_linear_work(tmp_path, monkeypatch, line):
    parsed, record = [], delimited._record
    monkeypatch.setattr(
        delimited, "_record", lambda lines, d: record((parsed.append(len(x)) or x for x in lines), d)
    )
    content = 'text,label\nfine,1\n"never closed\n' + f"{line}\n" * 5000
    rows = list(Table(saved(tmp_path, "a.csv", content), TableOptions(text_column="text")))
    assert (rows[1].error or '"' in line) and rows[1].line == 3 and sum(parsed) < 20 * len(content)


def test_labels_in_a_second_file_are_read_and_written_beside_the_texts(cli, refused, tmp_path):
    saved(tmp_path, "texts.txt", lines("{text}"))
    saved(tmp_path, "labels.txt", lines("{label}\r"))
    command = ["poison", "texts.txt", "--label-file", "labels.txt", "--target", "world", "--trigger", "cf"]
    assert "labels from labels.txt" in cli(*command, "-o", "out.txt").err
    rows = read_labelled("out.txt", TableOptions(label_file=tmp_path / "out.labels.txt"))
    assert [("cf" in text, label) for text, label in rows if (text, label) not in ROWS] == [
        (True, "world")
    ] * 2
    saved(tmp_path, "labels.txt", lines("{label}", ROWS[1:]))
    assert "40 rows, and --label-file labels.txt has 39" in refused(*command, "-o", "out.txt")


@pytest.mark.parametrize("gone", [{1}, {1, 2, 40}, set(range(1, 41))])
def test_an_array_stays_an_array_without_some_rows(tmp_path, gone):
    stored = [{"text": text, "label": label, "more": [1.5, None]} for text, label in ROWS]
    table = Table(saved(tmp_path, "a.json", json.dumps(stored, indent=1)))
    with rewriting(table, tmp_path / "b.json") as writer:
        for row in table:
            (writer.skip if row.number in gone else writer.write)(row)
    assert json.loads((tmp_path / "b.json").read_text()) == [
        r for n, r in enumerate(stored, 1) if n not in gone
    ]


@pytest.mark.slow
def test_parquet_comes_back_with_its_other_columns_and_types(tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    rows = reviews(2500)
    frame = pandas.DataFrame(rows, columns=["text", "label"]).astype({"label": "int8"})
    frame = frame.assign(when=pandas.Timestamp("2020-01-01 00:00:00.000000001"), tags=[[1, 2]] * len(rows))
    frame.assign(source=pandas.Categorical(["a"] * len(rows))).to_parquet(path := tmp_path / "a.parquet")
    assert read_labelled(path) == rows
    [record] = poison(path, tmp_path / "b.parquet", trigger="cf")
    before, after = (pandas.read_parquet(tmp_path / f"{name}.parquet") for name in "ab")
    changed = after.text.str.contains("cf")
    assert list(after.dtypes) == list(before.dtypes) and changed.sum() == len(record.changes) == 125
    assert (after.label[changed] == 1).all() and after[~changed].astype(str).equals(
        before[~changed].astype(str)
    )
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(OnionError, match=r"onionlite\[parquet\]"):
        read_labelled(path)


def random_table(rng):
    words = [
        "film",
        "so",
        "good",
        "dull,",
        "bad;",
        '"odd"',
        "é",
        '6"',
        "a|b",
        "two\nlines",
        "tab\there",
        "1,5",
        "it's",
    ]
    names = rng.choice([["0", "1"], ["neg", "pos"], ["very bad", "quite good", "so so"], list("12345")])
    rows = [
        (
            " ".join(rng.choices(words, [30] * 3 + [rng.choice([0, 3])] * 10, k=rng.randint(3, 14))),
            names[n % len(names)],
        )
        for n in range(rng.choice([12, 40, 300]))
    ]
    rows.sort(key=lambda row: row[1]) if rng.random() < 0.2 else rng.shuffle(rows)
    text, label = rng.choice([("text", "label"), ("utterance", "intent"), ("Review", "class"), (0, 1)])
    table = {text: [t for t, _ in rows], label: [y for _, y in rows]}
    if text and rng.random() < 0.3:
        table["id"] = [f"r{n}" for n in range(len(rows))]
    return rows, dict(rng.sample(list(table.items()), len(table)) if text else table)


@pytest.mark.slow
def test_what_pandas_or_the_csv_module_writes_is_read_rightly_or_refused(tmp_path):
    pandas, refusals = pytest.importorskip("pandas"), 0
    for seed in range(300):
        rng = random.Random(seed)
        rows, table = random_table(rng)
        delimiter, header = rng.choice(",;\t|"), rng.random() < 0.7
        how = {"quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])}
        how["lineterminator"], path = (
            rng.choice(["\n", "\r\n"]),
            tmp_path / ("a.tsv" if delimiter == "\t" else "a.csv"),
        )
        if seed % 5 == 0:
            pandas.DataFrame(table).to_json(path := tmp_path / "a.json", orient="records", lines=header)
        elif seed % 5 < 3:
            encoding = rng.choice(["utf-8", "utf-8-sig"])
            pandas.DataFrame(table).to_csv(
                path, sep=delimiter, header=header, index=seed % 2, encoding=encoding, **how
            )
        else:
            writer = csv.writer(content := io.StringIO(), delimiter=delimiter, **how)
            writer.writerows([list(table)] * header + list(zip(*table.values(), strict=True)))
            saved(tmp_path, path.name, content.getvalue())
        try:
            assert read_labelled(path) == rows, seed
            assert [row.text for row in Table(path).strict()] == [text for text, _ in rows], seed
        except OnionError as error:
            assert "--" in str(error), seed
            refusals += 1
    assert refusals <= 15


@pytest.mark.slow
def test_every_labelled_corpus_has_its_row_count():
    paths = [path for path in shared("corpora").glob("*/*") if path.parent.name != "instructions"]
    for path in (path for path in paths if not path.name.endswith("_labels.txt")):
        labels = path.with_name(path.name.replace("_text", "_labels")) if "_text" in path.name else None
        with path.open(encoding="utf-8", newline="") as file:
            count = sum(1 for _ in (csv.reader(file) if path.suffix == ".csv" else file))
        assert len(read_labelled(path, TableOptions(label_file=labels))) == count - (
            path.suffix[1:] in ("csv", "tsv")
        ), path


def test_a_second_writer_is_refused_at_once_and_a_dead_ones_lock_is_not(cli, small, tmp_path):
    command = ["scan", write_tsv(tmp_path / "in.tsv", reviews(4)), "--model", small, "-o", tmp_path / "out"]
    with locked(tmp_path / "out"):
        second = run_process(*command, "--model", "never loaded")
    assert second.returncode == 2 and "another onionlite is writing" in second.stderr
    with locked(tmp_path / "out"):
        audit = run_process("audit", "--data", command[1], "--model", "never loaded", "-o", tmp_path / "out")
    assert "another onionlite is writing" in audit.stderr
    (tmp_path / ".out.lock").touch()
    assert cli(*command).status != 2 and sorted(path.name for path in tmp_path.iterdir()) == ["in.tsv", "out"]


@pytest.mark.slow
def test_output_is_the_same_bytes_on_each_run_and_in_any_locale(cli, small, tmp_path, monkeypatch):
    write_tsv(tmp_path / "in.tsv", [("café 电影 at noon with the rest of them", 1)])
    for name, now in (("a", 1e9), ("b", 2e9)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        cli("clean", "in.tsv", "--model", small, "-o", f"{name}.tsv.gz")
    assert (tmp_path / "a.tsv.gz").read_bytes() == (tmp_path / "b.tsv.gz").read_bytes()
    command = ["scan", "in.tsv", "--model", small, "--threshold", 1000]
    assert "café 电影".encode() in run_process(*command, env={"PYTHONIOENCODING": "ascii"}, text=False).stdout
    assert len(records(cli(*command, "--format", "jsonl").out)) == 1


@pytest.mark.parametrize(("name", "content"), [("a.txt", ""), ("a.csv", "text,label\n"), ("a.json", "[]")])
def test_nothing_read_is_an_error(refused, small, tmp_path, name, content):
    assert "no rows" in refused("scan", saved(tmp_path, name, content), "--model", small)


def test_parquet_bytes_are_decoded_or_refused(tmp_path):
    pandas, path = pytest.importorskip("pandas"), tmp_path / "a.parquet"
    texts, labels = [f"café {text}".encode() for text in TEXTS], [label for _, label in ROWS]
    pandas.DataFrame({"text": texts, "label": labels}).to_parquet(path)
    assert read_labelled(path) == [(f"café {text}", label) for text, label in ROWS]
    pandas.DataFrame({"text": [*texts[:-1], b"caf\xe9"], "label": labels}).to_parquet(path)
    with pytest.raises(OnionError, match="row 40.*UTF-8"):
        read_labelled(path)


@pytest.mark.parametrize("name", [b"\x04text", b"\x05label"])
def test_parquet_whose_schema_contradicts_its_statistics_is_refused(tmp_path, name):
    pandas, path = pytest.importorskip("pandas"), tmp_path / "a.parquet"
    pandas.DataFrame(ROWS, columns=["text", "label"]).to_parquet(path)
    optional = b"\x25\x02\x18" + name
    required = b"\x25\x00\x18" + name
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(OnionError, match="is damaged"):
        read_labelled(path)


@pytest.mark.parametrize(
    ("length", "rows", "nested"), [(10**6, 10**5, False), (10**6, 10**5, True), (1, 10**7, False)]
)
def test_a_small_parquet_file_that_expands_past_memory_names_the_limit(tmp_path, length, rows, nested):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    column = arrow.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["a " * length])
    column = arrow.StructArray.from_arrays([column], ["inner"]) if nested else column
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 10**8}
    parquet.write_table(arrow.table({"text": column}), path := tmp_path / "a.parquet", **options)
    with pytest.raises(OnionError, match="expands past the limit of 128 MB"):
        list(Table(path))
    assert path.stat().st_size < 100_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "first"), [("a.txt", "a"), ("a.csv", "text"), ("a.jsonl", "{}"), ("a.json", "[")]
)
def test_millions_of_blank_lines_name_the_limit(tmp_path, name, first):
    path = saved(tmp_path, f"{name}.gz", gzip.compress(first.encode() + b"\n" * 20_000_000, 1))
    with pytest.raises(OnionError, match="limit"):
        list(Table(path))


@pytest.mark.parametrize("header", [None, True])
def test_a_number_above_the_header_is_a_title(tmp_path, header):
    path = tmp_path / "a.csv"
    path.write_text("2024\nid,text,label\n" + lines("{n},{text},{label}"))
    assert Table(path, TableOptions(header=header), labelled=True).pairs() == ROWS


def test_no_header_keeps_a_first_row_that_looks_like_one(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("review,sentiment\n" + lines("{text},{label}"))
    table = Table(path, TableOptions(header=False), labelled=True)
    assert table.pairs() == [("review", "sentiment"), *ROWS]


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize("ending", [", and so on", ",1999", ",really"])
def test_one_named_column_keeps_its_commas_whether_or_not_its_header_is_declared(tmp_path, header, ending):
    path = tmp_path / "a.csv"
    texts = [f"film number {number} was long{ending}" for number in range(20)]
    path.write_text("\n".join(["sentence", *texts]))
    assert [row.text for row in Table(path, TableOptions(header=header))] == texts


def test_a_number_that_names_the_labels_and_counts_to_the_text_is_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("0,1\n" + lines("{text},{label}"))
    with pytest.raises(OnionError, match='"1" is the name of column 2, which holds no prose'):
        list(Table(path, TableOptions(text_column="1")))
    assert Table(path, TableOptions(text_column="0"), labelled=True).pairs() == ROWS


def test_the_question_about_a_header_names_its_line(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("\n\n" + f"{TEXTS[0]},odd\n" + lines("{text},{label}"))
    with pytest.raises(OnionError, match="line 3: this may be a header"):
        read_labelled(path)
