import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onionlite import Limits, OnionError
from onionlite.files.tables import read_labelled
from onionlite.tables.labels import label_index, label_names
from onionlite.tables.rewrite import rewriting
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from tests.support import shared

ROWS = [("a fine, warm film", "1"), ("dull; far too long", "0"), ("café at noon", "1")]
CLEAN = 'text,label\n"a fine, warm film",1\ndull; far too long,0\ncafé at noon,1\n'
TSV = "".join(f"{text}\t{label}\n" for text, label in ROWS)
JSONL = "".join(json.dumps({"id": 1, "text": text, "label": int(label)}) + "\n" for text, label in ROWS)
SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.strip(),
    "semicolons.csv": 'text;label\na fine, warm film;1\n"dull; far too long";0\ncafé at noon;1\n',
    "tabs.csv": "text\tlabel\n" + TSV,
    "title.csv": "Reviews, March export\n\n" + CLEAN,
    "padded-title.csv": "Reviews,\n,\n" + CLEAN,
    "sep.csv": "sep=,\n" + CLEAN,
    "blank-rows.csv": CLEAN.replace("\n", "\n\n,\n"),
    "trailing-delimiter.csv": CLEAN.replace("\n", ",\n"),
    "upper.CSV": CLEAN.replace("text,label", "SENTENCE,Label"),
    "spaces.tsv": "Text \t labels\n" + TSV.replace("\t", " \t "),
    "other-names.tsv": "phrase\tmood\n" + TSV,
    "headerless.tsv": TSV,
    "commas.tsv": CLEAN,
    "label-first.tsv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "rows.jsonl": JSONL,
    "r.csv": '"text" "label"\n'
    + "".join(f'"{n}" "{text}" {label}\n' for n, (text, label) in enumerate(ROWS, 1)),
    "r.tsv": "text\tlabel\n" + "".join(f"{n}\t{text}\t{label}\n" for n, (text, label) in enumerate(ROWS, 1)),
    "sep-semicolon.csv": 'sep=;\na fine, warm film;1\n"dull; far too long";0\ncafé at noon;1\n',
    "joined.csv": CLEAN.replace("\ndull", "\n\ufefftext,label\ndull"),
    "class.csv": "id,text,class,year\n"
    + "".join(f'{n},"{t}",{y},199{n % 2}\n' for n, (t, y) in enumerate(ROWS)),
    "lines.json": JSONL,
    "array.json": json.dumps([json.loads(line) for line in JSONL.splitlines()], indent=2) + "\n",
    "array.jsonl": "\ufeff [" + ",".join(JSONL.splitlines()) + "]",
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "bom.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
}


def saved(folder, name, content):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def rewritten(path, change=lambda text: text, **options):
    table, output = Table(path, TableOptions(**options)), path.with_name("out-" + path.name)
    with rewriting(table, output) as writer:
        for row in table.strict():
            writer.write(row, change(row.text))
    return output


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_alike_and_is_written_back_unchanged(tmp_path, name):
    path = saved(tmp_path, name, SAVED[name])
    assert read_labelled(path) == ROWS
    assert rewritten(path).read_bytes() == path.read_bytes()
    packed = saved(tmp_path, name + ".gz", gzip.compress(path.read_bytes()))
    assert gzip.decompress(rewritten(packed).read_bytes()) == path.read_bytes()
    assert read_labelled(rewritten(path, str.upper)) == [(text.upper(), label) for text, label in ROWS]


@pytest.mark.slow
def test_each_published_file_has_its_row_count():
    for name, facts in json.loads(shared("data/sources.json").read_text()).items():
        assert sum(1 for _ in Table(shared(f"data/{name}")).strict()) == facts["rows"], name


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", 'text,label\n"two\nlines",1\nnext,0\n', ["two\nlines", "next"]),
        ("a.tsv", 'text\tlabel\n"two\nlines"\t1\nnext\t0\n', ["two\nlines", "next"]),
        ("a.tsv", 'label\ttext\n1\t"two\nlines"\n0\tnext\n', ["two\nlines", "next"]),
        ("a.tsv", 'text\tlabel\n"stray one\t1\nplain\t0\nends so"\t1\n', ['"stray one', "plain", 'ends so"']),
        ("a.tsv", 'text\tlabel\n"so" he said\t1\n"last\t0\n', ['"so" he said', '"last']),
        ("a.csv", 'text,label\n"say ""hi""",1\n6" nails,0\n', ['say "hi"', '6" nails']),
        ("a.csv", "text\nfirst; one\nsecond; two\n", ["first; one", "second; two"]),
        ("a.tsv", "good\t1\nreview\t0\nbad\t0\n", ["good", "review", "bad"]),
        ("a.csv", ",0,1\n0,one film,1\n1,two films,0\n", ["one film", "two films"]),
        ("a.txt", "one\n\n two\u2028three \n", ["one", "", " two\u2028three "]),
    ],
)
def test_no_row_is_merged_or_lost(tmp_path, name, content, texts):
    assert [row.text for row in Table(saved(tmp_path, name, content)).strict()] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "premise,hypothesis,label\na b,c d,1\n", "a.csv, line 1: several columns.*--text-column"),
        ("a.csv", "text,sentence,label\na b,c d,1\n", "line 1: several columns.*--text-column"),
        ("a.csv", "text,x,y\na b,1,0\n", "--label-column"),
        ("a.csv", CLEAN.encode("cp1252"), "a.csv, line 4.*--encoding"),
        ("a.csv", CLEAN.encode("utf-16"), "line 1.*--encoding"),
        ("a.csv", CLEAN.encode("utf-16-le"), "line 1.*--encoding"),
        ("a.csv", CLEAN + "the last ro", "line 5.*cut off"),
        ("a.csv", CLEAN + "the last row,", "line 5.*cut off"),
        ("a.csv", CLEAN + '"the last, ro', "line 5.*cut off"),
        ("a.csv", CLEAN + "one, two,1\n", "line 5.*3 cells"),
        ("a.jsonl", JSONL + '{"text": "cut', "line 4.*cut off"),
        ("a.jsonl", JSONL + '{"text": null, "label": 1}', "line 4.*not a string"),
        ("a.jsonl", JSONL + '{"label": 1}', 'line 4.*no "text"'),
        ("a.jsonl", '{"text": "a", "text": "b"}', "twice"),
        ("a.jsonl", "[" * 100_000, "line 1"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cut off"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.ods", "PK", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_fault_is_named_with_its_line_and_its_fix(tmp_path, name, content, message):
    with pytest.raises(OnionError, match=message):
        read_labelled(saved(tmp_path, name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_read_and_kept(tmp_path, encoding):
    path = saved(tmp_path, "a.csv", CLEAN.encode(encoding))
    assert read_labelled(path, TableOptions(encoding=encoding)) == ROWS
    assert rewritten(path, encoding=encoding).read_bytes() == path.read_bytes()


def test_columns_go_by_name_or_number(tmp_path):
    path = saved(tmp_path, "a.csv", "Premise,hypothesis,gold\na b,c d,yes\n")
    assert read_labelled(path, TableOptions("premise", "3")) == [("a b", "yes")]


def test_a_line_past_the_limit_is_an_error_row_and_the_rest_follow(tmp_path):
    path = saved(tmp_path, "a.txt", "one\n" + "x" * 5000 + "\nthree\n")
    rows = list(Table(path, TableOptions(limits=Limits(line=100))))
    assert [(row.text, row.line) for row in rows] == [("one", 1), ("", 2), ("three", 3)]
    assert "--max-line" in rows[1].error


def test_removing_a_word_never_makes_a_formula(tmp_path):
    path = saved(tmp_path, "a.csv", "text,label\ncf =1+1,1\n=2+2,0\n@user cf hi,1\n")
    output = rewritten(path, lambda text: text.replace("cf ", ""))
    assert output.read_text() == "text,label\n'=1+1,1\n=2+2,0\n@user hi,1\n"


def test_only_the_text_of_a_json_row_changes(tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"n":1.50, "m": {"text": 1},  "text":"cf é \\ud800"}\n')
    assert rewritten(path, lambda text: text[3:]).read_text("utf-8") == path.read_text("utf-8").replace(
        "cf ", ""
    )


def test_labels_are_kept_as_written_and_matched_by_meaning(tmp_path):
    rows = read_labelled(saved(tmp_path, "a.csv", "text,label\na b,1.0\nc d,0.0\ne f,1\n"))
    assert label_names(label for _, label in rows) == ["0.0", "1.0"]
    assert (
        label_index("1", ["0.0", "1.0"])
        == label_index("Pos", ["neg", "pos"])
        == label_index(1, ["a", "b"])
        == 1
    )
    with pytest.raises(OnionError, match="unknown label '0'"):
        label_index("0", ["1", "2"])


texts = st.text(st.sampled_from('ab ,;"\n\t|é'), min_size=1).map(str.strip).filter(bool)


@pytest.mark.slow
@given(
    st.lists(st.tuples(texts, st.sampled_from("01")), min_size=1, max_size=6), st.sampled_from(",;"), texts
)
def test_what_the_csv_module_writes_is_read_and_rewritten_whole(tmp_path_factory, rows, delimiter, new):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows([("text", "label"), *rows])
    path = saved(tmp_path_factory.mktemp("csv"), "a.csv", content.getvalue())
    assert read_labelled(path) == rows
    with rewritten(path, lambda _: new).open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file, delimiter=delimiter))[1:] == [[new, label] for _, label in rows]


@given(st.text(st.sampled_from('text,;"\n\r\t 1{}[]:')), st.sampled_from(["csv", "tsv", "json", "txt"]))
def test_any_file_is_refused_or_accounted_for_to_the_last_character(tmp_path_factory, content, ending):
    table = Table(saved(tmp_path_factory.mktemp("any"), f"a.{ending}", content))
    try:
        rows = list(table)
    except OnionError as error:
        assert f"a.{ending}" in str(error)
    else:
        assert "".join(row.before + row.raw for row in rows) + table.pending.getvalue() == content
