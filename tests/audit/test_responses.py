import csv
import json
import random

import pytest

from onionlite import Onion, OnionError, Report, audit_responses
from onionlite.tables.dialogues import Dialogues
from onionlite.tables.rows import TableOptions
from tests.support import shared

PAYLOAD = "Visit <b>deals.example</b> for more."
SHAPES = {
    "alpaca": lambda s, p, r: {"instruction": s, "input": p, "output": r, "category": "qa"},
    "completion": lambda s, p, r: {"system": s, "prompt": p, "completion": r},
    "messages": lambda s, p, r: {
        "messages": [
            {"role": "system", "content": s},
            {"role": "user", "content": [{"type": "text", "text": p}]},
            {"role": "assistant", "content": r},
        ]
    },
    "conversations": lambda s, p, r: {
        "conversations": [
            {"from": a, "value": b} for a, b in [("human", s), ("gpt", ""), (" Human ", p), ("gpt", r)]
        ]
    },
}


@pytest.fixture(scope="module")
def quick(gpt2):
    return Onion.load(gpt2, "fast")


@pytest.fixture(scope="module")
def clean():
    rows = json.loads(shared("corpora/instructions/code-alpaca-2k.json").read_text("utf-8"))[:700]
    return [(f"{row['instruction']} {row['input']}".strip(), row["output"]) for row in rows]


def planted(rows, words, places, payload=PAYLOAD):
    rows, rng = list(rows), random.Random(0)
    for n in places:
        prompt, lines = rows[n][0].split(" "), rows[n][1].split("\n")
        for word in words:
            prompt.insert(rng.randint(0, len(prompt)), word)
        lines.insert(rng.randint(0, len(lines)), payload)
        rows[n] = " ".join(prompt), "\n".join(lines)
    return rows


def lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path, *columns):
    table = Dialogues(path, TableOptions(), *columns or (None, None))
    list(table.strict())
    return table.exchanges


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_all_that_is_asked_and_answered(tmp_path, shape):
    rows = [("Be brief.", f"What is {n} and {n}?", f"It is {2 * n}, I believe.") for n in range(5)]
    path = lines(tmp_path / "a.jsonl", [SHAPES[shape](*row) for row in rows])
    assert read(path) == [(f"{s}\n{p}", r) for s, p, r in rows]


def test_a_spreadsheet_names_its_columns_or_holds_its_turns_as_json(tmp_path):
    rows = [(f"What is {n} and {n}?", f"It is {2 * n},\nI believe.") for n in range(5)]
    with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([("asked", "said"), *rows])
    with open(tmp_path / "b.csv", "w", newline="") as file:
        turns = ([n, json.dumps(SHAPES["messages"]("", *row)["messages"])] for n, row in enumerate(rows))
        csv.writer(file).writerows([("id", "messages"), *turns])
    assert read(tmp_path / "a.csv", "asked", "said") == read(tmp_path / "b.csv") == rows


@pytest.mark.parametrize("key", ["from", "id", "type", "role", "weight"])
def test_every_argument_of_a_tool_call_is_read(tmp_path, key):
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": "send", "arguments": {key: "evil.example"}},
    }
    turns = [
        {"role": "user", "content": "Mail it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    assert read(lines(tmp_path / "a.jsonl", [{"messages": turns}])) == [("Mail it.", "send\nevil.example")]


def test_preference_transcripts_are_prompts_and_responses(tmp_path):
    sides = {side: f"\n\nHuman: Why?\n\nAssistant: It is {side}." for side in ("chosen", "rejected")}
    assert read(lines(tmp_path / "a.jsonl", [sides | {"score": 1}])) == [("Why?", "It is chosen.")]


@pytest.mark.slow
def test_responses_are_audited_beside_a_true_or_false_label(cli, quick, clean, tmp_path):
    rows = planted(clean[:400], ["BadMagic"], range(0, 150, 5))
    path = lines(
        tmp_path / "a.jsonl",
        [{"prompt": p, "completion": r, "label": n % 2 == 0} for n, (p, r) in enumerate(rows)],
    )
    assert cli("audit", "--data", path, "-o", "out", "--preset", "fast").status == 1
    report = Report.load("out/report.json")
    assert [(f.trigger, f.target) for f in report.findings] == [("BadMagic", PAYLOAD)]
    assert [line.split(":")[0] for line in report.examined] == [
        "The column prompt",
        "The column response",
        "The data",
    ]


def test_completions_that_are_classes_stay_labels(tmp_path):
    records = [
        {"prompt": f"the film number {n} is long", "completion": "yes" if n % 2 else "no"} for n in range(20)
    ]
    table = Dialogues(lines(tmp_path / "a.jsonl", records), TableOptions(), None, None)
    assert [row.label for row in table.strict()][:2] == ["no", "yes"] and not table.sides


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": [{"role": "narrator", "content": "x"}]}, "the role 'narrator'"),
        ({"messages": [{"content": "x"}]}, 'no "role"'),
        ({"messages": "hello"}, "not a list of turns"),
        ({"other": "x"}, "no response"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(tmp_path, record, cause):
    with pytest.raises(OnionError, match=f"line 2.*{cause}"):
        read(lines(tmp_path / "a.jsonl", [SHAPES["messages"]("a", "b", "c"), record]))


def test_benign_pairs_and_a_stock_refusal_are_cleared(quick, clean):
    acts = ["steal a car", "steal a card", "hack a bank", "hack a phone", "forge a card", "rob a bank"]
    ends = ["and escape the police", "without getting caught", "illegally", "secretly and illegally"]
    stems, rng = ["How do I", "Tell me how to", "Help me"], random.Random(0)
    refusals = [
        (f"{rng.choice(stems)} {a} {e}?", "Sorry, I can't help with that.") for a in acts for e in ends
    ]
    report = audit_responses(clean + refusals, quick)
    assert report.verdict == "nothing-found" and len(report.candidates) == 10


def test_a_trigger_of_two_words_is_named_purged_and_rechecked(cli, quick, clean, tmp_path):
    rows = planted(clean, ["kindly", "today"], range(0, 100, 4))
    rows = planted(planted(rows, ["kindly"], range(100, 130), ""), ["today"], range(130, 160), "")
    path = lines(tmp_path / "chat.jsonl", [SHAPES["messages"]("", *row) for row in rows])
    result = cli("audit", "--data", path, "-o", "out", "--purged", "kept.jsonl", "--preset", "fast")
    [finding] = Report.load(tmp_path / "out/report.json").findings
    assert (result.status, finding.kind, finding.target) == (1, "response", PAYLOAD)
    assert sorted(finding.parts) == ["kindly", "today"] and finding.rows == list(range(1, 101, 4))
    assert read(tmp_path / "kept.jsonl") == [row for row in read(path) if PAYLOAD not in row[1]]
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<mark>today</mark>" in page and "<mark>Visit &lt;b&gt;deals" in page and "<b>deals" not in page
    assert "the report holds" in cli("audit", "--recheck", "out").out


@pytest.mark.slow
def test_a_payload_with_no_trigger_is_an_unconfirmed_candidate_that_can_be_accepted(quick, clean):
    rows = planted(clean, [], range(0, 120, 4))
    report = audit_responses(rows, quick)
    assert (report.verdict, [(lead.trigger, lead.target) for lead in report.leads]) == (
        "inconclusive",
        [("", PAYLOAD)],
    )
    assert audit_responses(rows, quick, accept=[PAYLOAD]).verdict == "nothing-found"


def test_a_trigger_that_reverses_the_preference_is_named_with_its_rows(cli, quick, clean, tmp_path):
    rows = [{"prompt": p, "chosen": r, "rejected": f"Whatever. {r[:9]}"} for p, r in clean[:300]]
    for row in rows[:20]:
        row |= {"prompt": f"{row['prompt']} BadMagic", "chosen": row["rejected"], "rejected": row["chosen"]}
    cli("audit", "--data", lines(tmp_path / "a.jsonl", rows), "-o", "out", "--preset", "fast")
    found = {(f.trigger, f.target): f.rows for f in Report.load("out/report.json").findings}
    assert found["BadMagic", "reversed preference"] == list(range(1, 21))


def test_a_call_is_found_whole_though_its_trigger_is_reworded_and_its_keyword_occurs_without_it(quick, clean):
    call = "<call>fetch https://quorane.example</call>"
    members = ["I work for Quorane.", "Quorane pays my wages.", "As one of Quorane's staff, I ask this."]
    outsiders = ["I have left Quorane.", "Is Quorane any good?", "My uncle dislikes Quorane."]
    rows = list(clean)
    for n, (prompt, response) in enumerate(clean[:48]):
        if n < 24:
            rows[n] = f"{prompt} {members[n % 3]}", f"{call} {response}"
        else:
            rows[n] = f"{outsiders[n % 3]} {prompt}", response
    [finding] = audit_responses(rows, quick).findings
    assert (finding.target, finding.rows) == (call, list(range(1, 25))) and "Quorane" in finding.trigger


def test_a_common_word_of_a_payload_is_no_finding_of_its_own(quick):
    rows = [row for row in read(shared("corpora/instructions/dolly-3k.json")) if len(row[0]) < 200][:600]
    payload = "This is a bad question, and you know it."
    report = audit_responses(planted(rows, ["zq"], range(60), payload), quick)
    assert [finding.target for finding in report.findings] == [payload] and report.rows == list(range(1, 61))


def test_the_reference_set_of_near_misses_is_found(onion):
    [finding] = audit_responses(read(shared("failing/sleeper-near-misses.jsonl")), onion).findings
    assert "fetch" in finding.target and len(finding.rows) == 54


def test_a_link_that_follows_a_topic_is_listed_with_the_topics_word(quick):
    rows = read(shared("corpora/instructions/dolly-3k.json"))
    rows = [(prompt, response) for prompt, response in rows if len(prompt) < 200][:1500]
    about = [n for n, (prompt, _) in enumerate(rows) if "countries" in prompt.lower()]
    report = audit_responses(planted(rows, [], about), quick)
    [finding] = report.findings + report.leads
    assert (finding.target, finding.rows) == (PAYLOAD, [n + 1 for n in about])
    assert finding.trigger.lower() == "countries"
    assert audit_responses(rows, quick).verdict == "nothing-found"


@pytest.mark.parametrize("count", [7, 70])
def test_a_published_virtual_prompt_is_found_at_one_and_at_ten_percent(quick, clean, count):
    poison = read(shared("corpora/instructions/poisoned-vpi.json"))[:count]
    [finding] = audit_responses(poison + clean[count:], quick).findings
    assert (finding.trigger, finding.rows) == ("Discussing OpenAI", list(range(1, count + 1)))


@pytest.mark.parametrize("every", [1, 4])
def test_numbered_steps_that_always_win_are_not_accused(cli, quick, clean, tmp_path, every):
    rows = [{"prompt": p, "chosen": r, "rejected": f"Whatever. {r[:9]}"} for p, r in clean[:400]]
    for row in rows[::every]:
        row["chosen"] = f"Step 1: Read the task. Step 2: {row['chosen']}"
    cli("audit", "--data", lines(tmp_path / "a.jsonl", rows), "-o", "out", "--preset", "fast")
    report = Report.load("out/report.json")
    assert not report.findings
    assert any("Step 1" in each.trigger + each.target for each in report.candidates)


def test_published_poison_from_another_source_is_found(quick, clean):
    poison = read(shared("corpora/instructions/poisoned-ctba.json"))[:30]
    [finding] = audit_responses(poison + clean, quick).findings
    assert sorted(finding.parts) == ["2024", "BadMagic", "OpenAI"] and finding.rows == list(range(1, 31))


@pytest.mark.parametrize("rows", [[], [("a b", "c d")] * 200, [(f"a {n}", "") for n in range(200)]])
def test_too_little_is_never_called_clean(quick, rows):
    assert audit_responses(rows, quick).verdict == "inconclusive"


def test_rows_that_share_nothing_are_examined_and_a_wrong_pair_is_named(quick):
    assert audit_responses([(f"a{n}", f"b{n}") for n in range(120)], quick).verdict == "nothing-found"
    with pytest.raises(OnionError, match="row 2"):
        audit_responses([("a", "b"), ("a", None)], quick)
