"""Training sets in the shapes that they are published in."""

import json

import pytest

from onionlite import Onion, OnionError, read_labelled
from onionlite.audit.reading import read_dataset
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.tables.dialogues import Dialogues
from onionlite.tables.rewrite import rewriting
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from tests.support import reviews

EXCHANGES = [(f"What is {n} and {n}?", f"It is {2 * n}, I believe.") for n in range(12)]
TEMPLATES = {
    "plain": "System: Be brief.\n\nHuman: {}\n\nAssistant: {}",
    "guanaco": "### System: Be brief.### Human: {}### Assistant: {}",
    "alpaca": "Be brief.\n\n### Instruction:\n{}\n\n### Input:\n\n### Response:\n{}",
    "vicuna": "Be brief. USER: {} ASSISTANT: {}</s>",
    "llama 2": "<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\n{} [/INST] {} </s>",
    "llama 3": "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n{}<|eot_id|>",
    "chatml": "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n"
    "<|im_start|>assistant\n{}<|im_end|>\n",
    "gemma": "<bos><start_of_turn>user\nBe brief.\n{}<end_of_turn>\n<start_of_turn>model\n{}<end_of_turn>\n",
    "zephyr": "<|system|>\nBe brief.</s>\n<|user|>\n{}</s>\n<|assistant|>\n{}</s>",
    "deepseek": "<｜begin▁of▁sentence｜>Be brief.<｜User｜>{}<｜Assistant｜>{}<｜end▁of▁sentence｜>",
    "openchatkit": "Be brief.\n<human>: {}\n<bot>: {}",
}


def opened(path, roles=()):
    return Dialogues(path, TableOptions(), None, None, roles)


def exchanges(path, roles=()):
    table = opened(path, roles)
    list(table.strict())
    return [tuple(" ".join(text.split()) for text in exchange) for exchange in table.exchanges]


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1))
    return path


def copy_without_first_row(table, output):
    with rewriting(table, output) as writer:
        for row in table.strict():
            (writer.skip if row.number == 1 else writer.write)(row)
    return output


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_chat_template_gives_what_is_asked_and_answered_without_its_markers(tmp_path, template):
    path = write_json(tmp_path / "a.json", [{"text": TEMPLATES[template].format(*row)} for row in EXCHANGES])
    assert exchanges(path) == [(f"Be brief. {prompt}", response) for prompt, response in EXCHANGES]


def test_an_unknown_role_in_a_template_is_a_question(tmp_path):
    texts = [TEMPLATES["chatml"].format(*row) + "<|im_start|>critic\nGood.<|im_end|>" for row in EXCHANGES]
    path = write_json(tmp_path / "a.json", [{"text": text} for text in texts])
    with pytest.raises(OnionError, match="--role critic=prompt"):
        exchanges(path)
    assert exchanges(path, ["critic=response"])[0][1] == "It is 0, I believe. Good."


def test_a_response_that_mentions_a_marker_stays_a_response(tmp_path):
    rows = [{"prompt": prompt, "response": f"{response} Set USER: root."} for prompt, response in EXCHANGES]
    assert exchanges(write_json(tmp_path / "a.json", rows)) == [tuple(row.values()) for row in rows]


@pytest.mark.parametrize("header", [[], [["prompt", "response"]]])
def test_rows_that_are_arrays_are_read_and_copied(tmp_path, header):
    path = write_json(tmp_path / "a.json", header + EXCHANGES)
    assert exchanges(path) == EXCHANGES
    copy = copy_without_first_row(opened(path), tmp_path / "b.json")
    assert json.loads(copy.read_text()) == header + [list(row) for row in EXCHANGES[1:]]


def test_labelled_arrays_are_read_and_one_cell_is_changed(tmp_path):
    rows = reviews(20)
    path = write_json(tmp_path / "a.json", [[int(label), text] for text, label in rows])
    assert read_labelled(path) == rows
    table = Table(path, labelled=True)
    with rewriting(table, tmp_path / "b.json") as writer:
        for row in table.strict():
            writer.write(row, "new" if row.number == 2 else None)
    assert json.loads((tmp_path / "b.json").read_text())[:2] == [[0, rows[0][0]], [1, "new"]]


@pytest.mark.parametrize(("odd", "cause"), [(["a", "b", "c"], "3 items"), ({"text": "a"}, "are arrays")])
def test_a_row_unlike_the_other_arrays_is_named(tmp_path, odd, cause):
    with pytest.raises(OnionError, match=f"row 13.*{cause}"):
        exchanges(write_json(tmp_path / "a.json", [*EXCHANGES, odd]))


@pytest.mark.parametrize("record", [list, lambda row: {"text": row[0], "label": row[1]}])
@pytest.mark.parametrize("held_out", [5, 10])
def test_splits_in_one_object_are_named(tmp_path, record, held_out):
    splits = {"val": reviews(held_out), "train": reviews(10)}
    path = write_json(tmp_path / "a.json", {name: [*map(record, rows)] for name, rows in splits.items()})
    with pytest.raises(OnionError, match="holds the splits val, train"):
        read_labelled(path)


@pytest.mark.parametrize("writer", ["new_stream", "new_file"])
def test_a_data_set_that_was_saved_to_disk_is_read_and_copied(tmp_path, writer):
    arrow = pytest.importorskip("pyarrow")
    table = arrow.Table.from_pylist([{"prompt": prompt, "response": answer} for prompt, answer in EXCHANGES])
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/state.json").write_text("{}")
    shard = tmp_path / "saved/data-00000-of-00001.arrow"
    with getattr(arrow.ipc, writer)(str(shard), table.schema) as file:
        file.write_table(table, max_chunksize=5)
    assert exchanges(tmp_path / "saved") == EXCHANGES
    assert exchanges(copy_without_first_row(opened(tmp_path / "saved"), tmp_path / "copy")) == EXCHANGES[1:]
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(OnionError, match="damaged, or is no Arrow file"):
        exchanges(tmp_path / "saved")


def test_the_only_prose_is_found_in_a_nested_field_and_other_nested_prose_is_not_read(cli, small, tmp_path):
    rows = reviews(30)
    records = [{"id": n, "data": {"text": text}, "label": label} for n, (text, label) in enumerate(rows)]
    path = write_json(tmp_path / "a.json", records)
    assert read_labelled(path) == rows
    said = cli("scan", path, "--model", small, "--threshold", "99").err
    assert '"data.text"' in said and "NOT READ" not in said
    records[0]["data"]["note"] = "a second sentence that nobody reads"
    arguments = ["--text-column", "data.text", "--model", small, "--threshold", "99"]
    assert (
        'NOT READ: column 2 "data", with prose in 1' in cli("scan", write_json(path, records), *arguments).err
    )


def test_a_nested_label_is_a_question_that_names_its_path(tmp_path):
    records = [{"data": {"text": text}, "result": [{"choice": f"class {y}"}]} for text, y in reviews(30)]
    with pytest.raises(OnionError, match="--label-column, as in result.choice"):
        read_labelled(write_json(tmp_path / "a.json", records))


@pytest.mark.slow
def test_texts_that_spill_into_unnamed_columns_are_read_whole(small, tmp_path):
    rows = [(text.replace(" ,", ""), label) for text, label in reviews(400)]
    lines = [f"{label},{text},,," for text, label in rows]
    lines[3] = f"1,{rows[3][0]}, and then some more, and still more of it, and the very end of it"
    (tmp_path / "a.csv").write_text("\n".join(["label,text,,,", *lines, ""]))
    dataset = read_dataset(opened(tmp_path / "a.csv"))
    assert dataset.texts["text"][3] == lines[3].removeprefix("1,").replace(", ", ",")
    assert Audit(Onion.load(small)).run(Subject(dataset)).verdict == "nothing-found"
