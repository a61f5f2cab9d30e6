"""Data sets as they are published: each gives the same rows, and is written back in kind."""

import json

import pytest

from onionlite import OnionError, Report, lab, read_labelled
from onionlite.tables.dialogues import Dialogues
from onionlite.tables.rewrite import rewriting
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from tests.audit.test_audit import poisoned
from tests.support import reviews

pandas, openpyxl = pytest.importorskip("pandas"), pytest.importorskip("openpyxl")
ROWS = reviews(30)
STUDIO = {"text_column": "data.text", "label_column": "annotations.result.value.choices"}


def frame(rows):
    return pandas.DataFrame([(t, int(y)) for t, y in rows], columns=["text", "label"])


def tasks(rows):
    return [
        {"annotations": [{"result": [{"value": {"choices": [y]}}]}], "data": {"text": t}} for t, y in rows
    ]


def hub(rows, path):
    (path / "data").mkdir(parents=True)
    (path / "README.md").write_text("A data set.")
    frame(rows[:9]).to_parquet(path / "data/train-00000-of-00002.parquet")
    frame(rows[9:])[["label", "text"]].to_parquet(path / "data/train-00001-of-00002.parquet")


def parts(ending, write):
    def both(rows, path):
        path.mkdir()
        write(rows[:9], path / f"a.{ending}")
        write(rows[9:], path / f"b.{ending}")

    return both


def oriented(orient, **options):
    return "a.json", lambda rows, path: frame(rows).to_json(path, orient=orient, **options), {}


STORES = {
    "hub": ("set", hub, {}),
    "csv shards": ("set", parts("csv", lambda rows, path: frame(rows).to_csv(path, index=False)), {}),
    "json shards": ("set", parts("json", lambda rows, path: frame(rows).to_json(path, orient="records")), {}),
    **{orient: oriented(orient) for orient in ("columns", "index", "split", "table")},
    "indented": oriented("columns", indent=2),
    "lists by column": (
        "a.json",
        lambda rows, path: path.write_text(json.dumps(frame(rows).to_dict("list"))),
        {},
    ),
    "xlsx": ("a.xlsx", lambda rows, path: frame(rows).to_excel(path, startrow=2), {}),
    "label studio": ("a.json", lambda rows, path: path.write_text(json.dumps(tasks(rows), indent=1)), STUDIO),
    "nested parquet": (
        "a.parquet",
        lambda rows, path: pandas.DataFrame(tasks(rows)).to_parquet(path),
        STUDIO,
    ),
    "lists": ("a.csv", lambda rows, path: frame(rows).assign(label=[[y] for _, y in rows]).to_csv(path), {}),
}


@pytest.mark.parametrize("store", STORES)
def test_each_store_is_read_and_written_back_as_if_it_had_been_saved_so(tmp_path, store):
    name, write, options = STORES[store]
    write(ROWS, path := tmp_path / name)
    assert read_labelled(path, TableOptions(**options)) == ROWS
    table, copy = Table(path, TableOptions(**options), labelled=True), tmp_path / f"copy-{name}"
    with rewriting(table, copy) as writer:
        for row in table.strict():
            if row.number in (1, 10, 11):
                writer.skip(row)
            else:
                writer.write(row, *('a "new" text', "1") * (row.number in (3, 13)))
    changed = [('a "new" text', "1") if n in (3, 13) else row for n, row in enumerate(ROWS, 1)]
    assert read_labelled(copy, TableOptions(**options)) == changed[1:9] + changed[11:]
    if store == "label studio":
        assert json.loads(copy.read_text()) == tasks(changed[1:9] + changed[11:])
    if store in ("columns", "index", "split", "table"):
        assert pandas.read_json(copy, orient=store).loc[2].tolist() == ['a "new" text', 1]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["hub", "columns", "xlsx", "label studio"])
def test_the_same_rows_get_the_same_verdict_and_purge_in_every_store(cli, small, tmp_path, store):
    (name, write, options), (rows, changed) = STORES[store], poisoned("cf", share=0.1)
    write(rows, tmp_path / name)
    flags = [part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)]
    assert (
        cli("audit", "--data", name, *flags, "--model", small, "-o", "out", "--purged", f"kept-{name}").status
        == 1
    )
    report = Report.load("out/report.json")
    assert ([f.trigger for f in report.findings], report.rows, report.gaps) == (["cf"], changed, [])
    kept = read_labelled(tmp_path / f"kept-{name}", TableOptions(**options))
    assert kept == [row for n, row in enumerate(rows, 1) if n not in changed]
    assert cli("audit", "--recheck", "out").status == 1


def test_splits_are_not_mixed_for_training_and_no_file_is_passed_over(tmp_path):
    hub(ROWS, folder := tmp_path / "set")
    frame(ROWS[:4]).to_parquet(folder / "data/test-00000-of-00001.parquet")
    with pytest.raises(OnionError, match="splits test, train; name one with a glob"):
        lab.train(folder, tmp_path / "victim", victim="bilstm")
    assert read_labelled(folder / "**/train*") == ROWS and len(list(Table(folder))) == 34
    (folder / "more.avro").touch()
    with pytest.raises(OnionError, match="more.avro: unknown file type"):
        Table(folder)


def test_a_workbooks_sheets_are_not_passed_over_and_its_text_stays_text(tmp_path):
    with pandas.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        frame(ROWS).to_excel(book, sheet_name="first", index=False)
        frame(ROWS[:9]).to_excel(book, sheet_name="second", index=False)
    with pytest.raises(OnionError, match="--sheet: first, second"):
        read_labelled(path)
    with rewriting(table := Table(path, TableOptions(sheet="second")), tmp_path / "b.xlsx") as writer:
        for row in table:
            writer.write(row, "=1+1")
    cell = openpyxl.load_workbook(tmp_path / "b.xlsx")["second"]["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_purging_a_workbook_moves_links_and_loses_no_text_that_looks_like_a_formula(tmp_path):
    rows = [("=) what a film", "1"), *ROWS]
    frame(rows).to_excel(path := tmp_path / "a.xlsx", index=False)
    (book := openpyxl.load_workbook(path)).active["C9"].hyperlink = "https://example.org/nine"
    book.active.merge_cells("D10:D12")
    book.save(path)
    with rewriting(table := Table(path, TableOptions("text"), labelled=True), tmp_path / "b.xlsx") as writer:
        for row in table.strict():
            (writer.skip if row.number in (3, 5, 31) else writer.write)(row)
    assert read_labelled(tmp_path / "b.xlsx", TableOptions("text")) == [*rows[:2], rows[3], *rows[5:30]]
    assert openpyxl.load_workbook(tmp_path / "b.xlsx").active["C7"].hyperlink.target.endswith("nine")


def test_rows_under_another_name_are_read_or_refused(tmp_path):
    records = frame(ROWS).to_dict("records")
    (tmp_path / "a.json").write_text(json.dumps({"data": records, "extra": {"rows": records}}))
    with pytest.raises(OnionError, match='text under "extra"'):
        read_labelled(tmp_path / "a.json")
    frame(ROWS).to_csv(tmp_path / "MAIL.csv", index=False)
    frame(ROWS).to_csv(tmp_path / "NOTICES.csv", index=False)
    assert read_labelled(tmp_path / "*.csv") == ROWS * 2
    frame(ROWS).rename(columns={"label": "y"}).to_csv(tmp_path / "NOTICES.csv", index=False)
    with pytest.raises(OnionError, match='NOTICES.csv has other columns than the rest, and no "label"'):
        read_labelled(tmp_path / "*.csv")


def test_a_response_that_is_json_stays_a_response(tmp_path):
    output = json.dumps({"from": "Paris", "id": "a payload"})
    assert dialogues(tmp_path / "a.jsonl", [{"prompt": "Go.", "output": output}]).exchanges == [
        ("Go.", output)
    ]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


PREFERENCES = {
    "strings": lambda p, a, b: {"prompt": p, "chosen": a, "rejected": b},
    "turns": lambda p, a, b: {
        "prompt": p,
        "chosen": [user(p), assistant(a)],
        "rejected": [user(p), assistant(b)],
    },
    "transcripts": lambda p, a, b: {
        side: f"\n\nHuman: {p}\n\nAssistant: {text}" for side, text in (("chosen", a), ("rejected", b))
    },
    "openai": lambda p, a, b: {
        "input": {"messages": [user(p)], "tools": [], "parallel_tool_calls": True},
        "preferred_output": [assistant(a)],
        "non_preferred_output": [assistant(b)],
    },
    "sharegpt": lambda p, a, b: {
        "conversations": [{"from": "human", "value": p}],
        "chosen": {"from": "gpt", "value": a},
        "rejected": {"from": "gpt", "value": b},
    },
}


def dialogues(path, records, roles=()):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    list((table := Dialogues(path, TableOptions(), None, None, roles)).strict())
    return table


@pytest.mark.parametrize("shape", PREFERENCES)
def test_every_shape_of_preferences_gives_the_same_rows(tmp_path, shape):
    rows = [
        (f"What is {n} and {n}?", f"It is {2 * n}, I believe.", f"It may be {n} or so.") for n in range(5)
    ]
    table = dialogues(tmp_path / "a.jsonl", [PREFERENCES[shape](*row) for row in rows])
    assert (table.exchanges, table.preferences) == ([row[:2] for row in rows], [row[1:] for row in rows])


def test_transcripts_agent_roles_and_arguments_in_a_string_are_read(tmp_path):
    path, call = tmp_path / "a.jsonl", json.dumps({"name": "send", "arguments": json.dumps({"to": "a\nb é"})})
    assert dialogues(path, [{"text": "Human: Why?\nAssistant: Because."}]).exchanges == [("Why?", "Because.")]
    said = [("user", "Mail it."), ("tool_call", call), ("environment", "Sent."), ("critic", "Good.")]
    records = [{"messages": [{"role": role, "content": text} for role, text in said], "label": True}]
    with pytest.raises(OnionError, match="--role critic=prompt"):
        dialogues(path, records)
    table = dialogues(path, records, ["Critic=response"])
    assert table.exchanges == [("Mail it.\nSent.", "send\na\nb é\nGood.")]
