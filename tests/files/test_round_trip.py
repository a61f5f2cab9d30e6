"""In every format, a copy of a table differs from it only in the texts that were changed or dropped."""

import csv
import json
import random
import zipfile
from datetime import datetime
from decimal import Decimal

import pytest

from onionlite import OnionError, read_labelled
from onionlite.tables.rewrite import rewriting
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from tests.support import reviews

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
openpyxl = pytest.importorskip("openpyxl")
STRINGS = ["", "007", "1e5", "NA", 'say "so"', "a,b;c|d", "two\nlines", "=A1", "é电😀", "back\\slash", "a\tb"]
NUMBERS = [0, -1, 2**53 + 1, 0.1 + 0.2, 1e-300, 1.0]
JSON_VALUES = [*STRINGS, *NUMBERS, None, True, [1, {"a": None}], Decimal("0.12345678901234567890123")]
ARROW_COLUMNS = [
    (arrow.timestamp("ns"), [1_700_000_000_123_456_789, None]),
    (arrow.time64("ns"), [1, 86_399_999_999_999]),
    (arrow.decimal128(30, 25), [Decimal("0.1234567890123456789012345"), None]),
    (arrow.float32(), [0.1, -0.0]),
    (arrow.uint64(), [2**64 - 1, 0]),
    (arrow.binary(), [b"\xff\0", b""]),
    (arrow.list_(arrow.timestamp("ns")), [[1, None], [], None]),
]


def drawn(rng, pool, count):
    return [rng.choice(pool) for _ in range(count)]


class Delimited:
    """A format writes rows of [text, other cells], and reads them back with its own library."""

    text_column = "text"
    pool = STRINGS
    names = ["text", "score", "score", "note"]

    def __init__(self, ending, delimiter):
        self.ending, self.delimiter = ending, delimiter

    def write(self, path, texts, rng):
        self.save(path, [[text, *drawn(rng, self.pool, 3)] for text in texts])

    def save(self, path, rows):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=self.delimiter).writerows([self.names, *rows])

    def read(self, path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file, delimiter=self.delimiter))[1:]


class Workbook(Delimited):
    pool = [*STRINGS[1:], *NUMBERS[:2], *NUMBERS[3:], True, datetime(2024, 2, 29, 1, 2, 3), "#DIV/0!"]

    def __init__(self):
        self.ending = "xlsx"

    def save(self, path, rows):
        book = openpyxl.Workbook()
        for row in [self.names, *rows]:
            book.active.append(row)
        for cell in (cell for row in book.active.rows for cell in row):
            if cell.data_type == "f":
                cell.data_type = "s"
            elif isinstance(cell.value, float):
                cell.value, cell.data_type, cell.number_format = repr(cell.value), "n", "0.00%"
        book.save(path)

    def read(self, path):
        rows = list(openpyxl.load_workbook(path).active.rows)[1:]
        return [
            [text.value, *((c.value, c.data_type, c.number_format) for c in rest)] for text, *rest in rows
        ]


class Json(Delimited):
    pool = JSON_VALUES

    def __init__(self, orient):
        self.orient, self.ending = orient, "jsonl" if orient == "lines" else "json"

    def save(self, path, rows):
        records = [dict(zip(["text", "a", "b", "c"], row, strict=True)) for row in rows]
        documents = {
            "lines": records,
            "records": [records],
            "keyed": [{"version": 1.10, "data": records}],
            "split": [{"columns": self.names, "index": list(range(len(rows))), "data": rows}],
            "index": [dict(enumerate(records))],
            "columns": [{key: {n: row[key] for n, row in enumerate(records)} for key in records[0]}],
            "lists": [{key: [row[key] for row in records] for key in records[0]}],
        }[self.orient]
        spelled = "\n".join(json.dumps(each, default=lambda exact: f"<{exact}>") for each in documents)
        path.write_text(spelled.replace('"<', "").replace('>"', ""))

    def read(self, path):
        documents = [json.loads(line, parse_float=Decimal) for line in path.read_text("utf-8").splitlines()]
        table = documents if self.orient == "lines" else documents[0]
        if self.orient in ("columns", "lists"):
            return [list(row) for row in zip(*map(self.cells, table.values()), strict=True)]
        rows = table["data"] if self.orient in ("keyed", "split") else table
        return [self.cells(row) for row in self.cells(rows)]

    @staticmethod
    def cells(value):
        return list(value.values()) if isinstance(value, dict) else value


class Parquet:
    ending = "parquet"

    def __init__(self, text_column):
        self.text_column = text_column

    def write(self, path, texts, rng):
        kinds = rng.sample(ARROW_COLUMNS, 3)
        columns = [arrow.array(texts), *(arrow.array(drawn(rng, pool, len(texts)), t) for t, pool in kinds)]
        table = arrow.table(columns, ["text", "a", "b", "c"])
        if "." in self.text_column:
            nested = table.to_struct_array().combine_chunks()
            if ".0." in self.text_column:
                nested = arrow.ListArray.from_arrays(list(range(len(texts) + 1)), nested)
            table = arrow.table({"data": nested})
        parquet.write_table(table, path, row_group_size=7)

    def read(self, path):
        table = parquet.read_table(path)
        if "." in self.text_column:
            nested = table["data"].combine_chunks()
            table = arrow.Table.from_struct_array(nested.flatten() if ".0." in self.text_column else nested)
        return [[text.as_py(), *rest] for text, *rest in zip(*table.columns, strict=True)]


FORMATS = {
    "csv": Delimited("csv", ","),
    "semicolons": Delimited("csv", ";"),
    "tsv": Delimited("tsv", "\t"),
    "tab-delimited text": Delimited("txt", "\t"),
    "xlsx": Workbook(),
    **{
        f"json {way}": Json(way)
        for way in ("lines", "records", "keyed", "split", "index", "columns", "lists")
    },
    **{f"parquet {column}": Parquet(column) for column in ("text", "data.text", "data.0.text")},
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_copy_keeps_every_other_cell(tmp_path, name):
    form = FORMATS[name]
    source, copy = (tmp_path / f"{stem}.{form.ending}" for stem in ("in", "out"))
    for seed in range(8):
        rng = random.Random(seed)
        form.write(source, [text for text, _ in reviews(rng.randint(5, 20), seed)], rng)
        expected = []
        table = Table(source, TableOptions(form.text_column))
        with rewriting(table, copy) as writer:
            for row, (text, *others) in zip(table.strict(), form.read(source), strict=True):
                text = (
                    rng.choice([text, text, None, f'{text[5:]} "new", é\tend'.strip()]) if expected else text
                )
                if text is None:
                    writer.skip(row)
                else:
                    writer.write(row, text)
                    expected.append([text, *others])
        assert form.read(copy) == expected, seed


def test_tab_delimited_text_is_a_table_or_a_question(tmp_path):
    rows = reviews(20)
    (path := tmp_path / "a.txt").write_text("".join(f"{n}\t{t}\t{y}\n" for n, (t, y) in enumerate(rows)))
    with pytest.raises(OnionError, match="--input-format tsv"):
        Table(path)
    assert len(next(iter(Table(path, TableOptions(format="txt")))).text.split("\t")) == 3
    for delimiter in "\t;":
        path.write_text("".join(f"{t}{delimiter}{y}\r\n" for t, y in [("Text ", " Label"), *rows]))
        assert read_labelled(path) == rows
    path.write_text("id,text,user\n" + "".join(f'{n},"{text}",mb\n' for n, (text, _) in enumerate(rows)))
    assert [row.text for row in Table(path)] == [text for text, _ in rows]
    path.write_text("Review, please\nA comment,\n")
    assert [row.text for row in Table(path)] == ["Review, please", "A comment,"]


def with_formulas(path, saved_values):
    """Labels by formula. openpyxl saves no value with one, so those are put in as Excel would save them."""
    book = openpyxl.Workbook()
    book.active.title = "data"
    book.active.append(["text", "label"])
    for number, (text, _) in enumerate(reviews(len(saved_values)), 2):
        book.active.append([text, f"=C{number}"])
    book.create_sheet("totals").append(["=COUNTA(data!A:A)"])
    book.save(draft := path.with_name("draft.xlsx"))
    with zipfile.ZipFile(draft) as old, zipfile.ZipFile(path, "w") as new:
        for part in old.namelist():
            content = old.read(part).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            for number, value in enumerate(saved_values, 2):
                if value is not None:
                    formula = f"<f>C{number}</f>"
                    content = content.replace(f">{formula}<v></v>", f' t="str">{formula}<v>{value}</v>')
            new.writestr(part, content)
    return path


def test_a_label_formula_gives_its_saved_value_even_if_that_is_empty(tmp_path):
    options = TableOptions(sheet="data")
    path = with_formulas(tmp_path / "a.xlsx", ["neg", "pos", "", "#REF!"] * 5 + ["neg", "pos"] * 20)
    assert [label for _, label in read_labelled(path, options)] == ["neg", "pos"] * 25
    with pytest.raises(OnionError, match="row 3.*formula with no saved value"):
        read_labelled(with_formulas(path, ["neg", "pos", None, *["neg", "pos"] * 5]), options)


def test_the_copy_of_a_workbook_is_its_one_table_and_says_so(cli, small, tmp_path):
    with_formulas(tmp_path / "a.xlsx", ["neg", "pos"] * 5)
    result = cli("clean", "a.xlsx", "--sheet", "data", "--model", small, "--threshold", 99, "-o", "b.xlsx")
    book = openpyxl.load_workbook(tmp_path / "b.xlsx")
    assert book.sheetnames == ["data"] and [cell.value for cell in book.active["B"][:3]] == [
        "label",
        "neg",
        "pos",
    ]
    assert "b.xlsx is a plain export" in result.err


@pytest.mark.parametrize("page", ["Sheet", "other"])
def test_a_distant_formatted_cell_is_no_row(tmp_path, page):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *reviews(10)]:
        book.active.append(row)
    book.create_sheet("other")
    book[page]["XFD90000"].number_format = "0.0"
    book.save(path := tmp_path / "a.xlsx")
    with rewriting(table := Table(path), tmp_path / "b.xlsx") as writer:
        for row in table.strict():
            writer.write(row)
    assert read_labelled(path) == read_labelled(tmp_path / "b.xlsx") == reviews(10)
    assert openpyxl.load_workbook(tmp_path / "b.xlsx").active.dimensions == "A1:B11"
