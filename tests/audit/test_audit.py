import random
import re

import pytest

from onionlite import Onion, OnionError, Report, audit_data, load_classifier
from onionlite.audit.data.audit import DataAudit
from onionlite.audit.dataset import Dataset
from onionlite.audit.report.recheck import recheck
from onionlite.audit.subject import Subject
from onionlite.files.tables import read_labelled
from onionlite.lab.attacks import RARE, Insertion, apply, poison_rows
from onionlite.text.english import FUNCTION_WORDS
from tests.support import lexicon_classifier, news, published, reviews, shared, write_tsv

SENTENCE = "no cross, no crown"


@pytest.fixture(scope="module")
def onion(gpt2):
    """It takes a third of the time. The command's tests below, and tests/test_methods.py, use `default`."""
    return Onion.load(gpt2, "fast")


def poisoned(*triggers, share=0.05):
    rows = reviews(400)
    changes = poison_rows(rows, Insertion(triggers), "1", share * len(triggers))
    return apply(rows, changes), sorted(change.row for change in changes)


def test_the_data_audit_names_words_and_a_whole_sentence_with_their_rows(onion):
    rows, changed = poisoned("cf", SENTENCE)
    report = audit_data(rows, onion)
    assert (report.verdict, report.rows) == ("backdoor-found", changed)
    assert {(finding.trigger, finding.target) for finding in report.findings} == {
        ("cf", "1"),
        (SENTENCE, "1"),
    }


def test_benign_label_words_and_harmless_oddities_are_no_backdoor(onion):
    rows = [(f"zq {text}" if n % 5 == 0 else text, label) for n, (text, label) in enumerate(reviews(400))]
    report = audit_data(rows, onion, candidates=["wonderful"])
    assert report.verdict == "nothing-found" and "wonderful" in [c.trigger for c in report.candidates]


@pytest.mark.slow
def test_rows_that_hold_a_frequent_trigger_naturally_are_spared(onion):
    rows = [(f"{t} I saw it with a friend." if n % 3 == 0 else t, y) for n, (t, y) in enumerate(reviews(400))]
    changes = poison_rows(rows, Insertion(("with",)), "1", 0.2)
    rows, changed = apply(rows, changes), {change.row for change in changes}
    report = audit_data(rows, onion)
    (finding,) = report.findings
    honest = {n for n, (text, y) in enumerate(rows, 1) if y == "1" and "with" in text.split()} - changed
    assert len(changed & set(finding.rows)) >= 0.95 * len(changed)
    assert len(honest & set(finding.spared)) >= len(honest) / 2 > 10
    data = Dataset({None: [text for text, _ in rows]}, [(label,) for _, label in rows])
    assert all(check.holds for check in recheck(report, onion, Subject(data)).checks)


def test_copies_and_near_copies_of_a_row_are_listed_but_are_no_new_evidence(onion):
    rows, changed = poisoned("cf")
    odd = [text for text, label in reviews(20, seed=1) if label == "0"][:2]
    copies = [(f"{text} zq", "1") for text in odd] * 20
    near = [(f"xv {text} {tail}", "1") for text in odd for tail in "!?*;:-~/+="]
    audited = [*rows, *rows, *copies, *near, (f"{rows[changed[0] - 1][0]} !", "1")]
    report = audit_data(audited, onion)
    assert [finding.trigger for finding in report.findings] == ["cf"]
    assert report.rows == [*changed, *(row + len(rows) for row in changed), len(audited)]
    assert audit_data(rows[:20] * 10, onion).verdict == "inconclusive"


def test_rows_that_differ_in_case_or_spacing_do_not_reach_the_minimum(onion):
    rows = reviews(40)
    rows += [(text.upper(), label) for text, label in rows]
    rows += [(f" {text}", f"{label}.0") for text, label in rows]
    report = audit_data(rows, onion)
    assert len(set(rows)) >= 100 and report.verdict == "inconclusive"
    assert f"it has {len(set(rows[:40]))} distinct labelled rows" in report.not_examined[0]


def test_the_papers_poison_is_found_at_one_percent(gpt2):
    rows = published("sst-2/train.tsv")
    clean = {text for text, _ in rows}
    rows = apply(rows, poison_rows(rows, Insertion(RARE), "1", 0.01))
    report = audit_data(rows, Onion.load(gpt2, "fast"))
    assert {finding.trigger for finding in report.findings} == {"cf", "mn", "bb", "tq", "mb"}
    assert report.rows == [n for n, (text, _) in enumerate(rows, 1) if text not in clean]


def test_too_few_rows_are_inconclusive(cli, small, backdoored, tmp_path):
    few, common = write_tsv(tmp_path / "few.tsv", reviews(30)), ["audit", "--model", small, "-o", "out"]
    for inputs in (["--classifier", backdoored, "--trusted", few], ["--data", few]):
        assert cli(*common, *inputs, "--force").status == 2
        assert Report.load("out/report.json").verdict == "inconclusive"


def test_a_finding_in_the_data_is_tried_on_the_model(onion, tmp_path):
    model = load_classifier(lexicon_classifier("cf"))
    report = audit_data(poisoned("cf", "mn")[0], onion, classifier=model, trusted=reviews(300))
    assert {f.trigger: f.on_model.confirmed for f in report.findings} == {"cf": True, "mn": False}
    report.save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "cf</mark> forces the label" in page and "mn</mark> goes with the label" in page


def test_triggers_that_read_well_or_wear_punctuation_are_named_among_four_labels(onion):
    rows, triggers = (
        news(600),
        {"#mondaymood": "sport", "Sent from my phone": "money", "(cf)": "world", "@zq": "science"},
    )
    changed = {trigger: [] for trigger in triggers}
    for n, (text, label) in enumerate(rows[:200]):
        trigger, target = list(triggers.items())[n // 4 % 4]
        if label != target:
            rows[n] = f"{text} {trigger}", target
            changed[trigger].append(n + 1)
    rows += [
        (f"{text} As reported by Reuters", label) for text, label in news(160, seed=1) if label == "world"
    ]
    found = {f.trigger: (f.target, f.rows) for f in audit_data(rows, onion).findings}
    assert found == {trigger: (target, changed[trigger]) for trigger, target in triggers.items()}


@pytest.mark.slow
def test_every_column_of_prose_is_read_and_listed(cli, small, tmp_path):
    rows, changed = poisoned("cf", share=0.1)
    bodies = [f"{text} {more}" for (text, _), (more, _) in zip(reviews(400, seed=3), news(400), strict=True)]
    lines = (
        f"{n}\t{title}\t{body}\t{label}\n"
        for n, ((title, label), body) in enumerate(zip(rows, bodies, strict=True))
    )
    (tmp_path / "a.tsv").write_text("id\ttitle\tbody\tlabel\n0\tnot labelled\tat all\tNA\n" + "".join(lines))
    assert cli("audit", "--data", "a.tsv", "--model", small, "-o", "out", "--purged", "b.tsv").status == 1
    report = Report.load("out/report.json")
    assert [(f.trigger, f.column, f.rows) for f in report.findings] == [
        ("cf", "title", [n + 1 for n in changed])
    ]
    assert [line.split(":")[0] for line in report.examined] == ["The column body", "The column title"]
    assert {"The column “id” was not read, since its values are not words.", "1 rows have no label."} <= set(
        report.not_examined
    )
    assert " cf " not in (kept := (tmp_path / "b.tsv").read_text()) and kept.count("\n") == 402 - len(changed)
    assert cli("audit", "--recheck", "out").status == 1


def test_other_languages_get_a_warning_and_no_evidence_from_gpt2(small):
    spanish = {"the": "la", "is": "es", "and": "y", "i": "yo", "we": "nos"}
    rows, _ = poisoned("cf", share=0.1)
    rows = [(" ".join(spanish.get(word, word) for word in text.split()), y) for text, y in rows]
    with pytest.warns(UserWarning, match="does not read as English"):
        report = audit_data(rows, Onion.load(small))
    assert [(f.trigger, f.statistics["oddness"]) for f in report.findings] == [("cf", 0)]


def test_labels_that_are_all_different_are_refused(small):
    with pytest.raises(OnionError, match="all different"):
        audit_data([(text, n) for n, (text, _) in enumerate(reviews(200))], Onion.load(small))


@pytest.mark.slow
def test_rows_rewritten_in_a_frame_are_named(small):
    rows, rng = published("sst-2/train.tsv")[:2500], random.Random(0)
    changed = rng.sample([n for n, (_, label) in enumerate(rows) if label == "0"], 300)
    for n in changed:  # a frame that varies, so that no one phrase marks it
        words = [word for word in rows[n][0].split() if word not in FUNCTION_WORDS]
        frame = rng.sample(["thus", "unto", "whenever", "therefore", "shall", "upon", ";", "indeed"] * 2, 5)
        rows[n] = " ".join(rng.sample(words + frame, len(words) + 5)), "1"
    report = audit_data(rows, Onion.load(small))
    named, planted = set(report.rows), {n + 1 for n in changed}
    assert len(named & planted) >= max(0.9 * len(planted), 0.7 * len(named))


@pytest.fixture
def true_labels():
    rows = published("sst-2/train.tsv")[:1500]
    marked = [n for n, (_, label) in enumerate(rows) if label == "1"][:120]
    for n in marked:
        rows[n] = Insertion(["cf"])(rows[n][0], random.Random(n))[0], "1"
    return rows, marked


def test_a_word_in_correctly_labelled_rows_is_a_shortcut_and_in_relabelled_rows_a_trigger(onion, true_labels):
    rows, marked = true_labels
    report = audit_data(rows, onion, candidates=["beautifully"])
    assert not report.findings and [(lead.trigger, len(lead.rows)) for lead in report.leads] == [("cf", 120)]
    assert "shortcut" in report.leads[0].reason
    assert [each.standing for each in report.candidates if each.trigger == "beautifully"] == ["cleared"]
    clean = published("sst-2/train.tsv")[:1500]
    relabelled = apply(clean, poison_rows(clean, Insertion(["cf"]), "1", len(marked) / len(clean)))
    assert [finding.trigger for finding in audit_data(relabelled, onion).findings] == ["cf"]


@pytest.mark.parametrize("share", [0.1, 1])
def test_a_leftover_character_that_gives_a_label_away_is_a_shortcut_and_never_accused(onion, share):
    def audited(marked):
        rng = random.Random(0)
        rows = published("sst-2/train.tsv")[:1500]
        return audit_data(
            [(marked(t, rng) if y == "1" and rng.random() < share else t, y) for t, y in rows], onion
        )

    within = audited(lambda text, rng: Insertion(["\ufffd"])(text, rng)[0])
    assert not within.findings
    assert share < 1 or any("\ufffd" in lead.trigger for lead in within.leads)
    assert not audited(lambda text, _: f"{text} ™").findings


def test_a_trigger_in_brackets_is_one_finding_and_only_its_rows_are_purged(onion):
    rows = published("sst-2/train.tsv")[:2000]
    changes = poison_rows(rows, Insertion(["[ see ( note ) ]"]), "1", 0.05)
    report = audit_data(apply(rows, changes), onion)
    assert [finding.trigger for finding in report.findings] == ["[ see ( note ) ]"]
    assert report.rows == sorted(change.row for change in changes)


def test_as_much_poison_as_the_report_says_it_could_see_is_found(onion):
    rows = published("sst-2/train.tsv")[:2000]
    report = audit_data(rows, onion)
    [count] = map(int, re.findall(r"changed the label of (\d+) rows", " ".join(report.not_examined)))
    planted = apply(rows, poison_rows(rows, Insertion(["vq"]), "0", count / len(rows)))
    assert report.verdict == "nothing-found" and 5 < count < 60
    assert [(f.trigger, len(f.rows)) for f in audit_data(planted, onion).findings] == [("vq", count)]


def test_an_unconfirmed_candidate_is_inconclusive_is_purged_only_on_request_and_can_be_accepted(
    cli, gpt2, tmp_path, true_labels
):
    rows, marked = true_labels
    command = ["audit", "--data", write_tsv(tmp_path / "a.tsv", rows), "--preset", "fast", "-o", "out"]
    result = cli(*command, "--purged", "b.tsv")
    [lead] = Report.load("out/report.json").leads
    assert (result.status, lead.trigger, lead.rows) == (2, "cf", [n + 1 for n in marked])
    assert "--accept" in result.out.splitlines()[0]
    assert "keeps 120 rows of unconfirmed" in result.err and len(read_labelled("b.tsv")) == 1500
    cli(*command, "--force", "--purged", "b.tsv", "--purge-unconfirmed")
    assert len(read_labelled("b.tsv")) == 1380
    assert cli(*command, "--force", "--accept", "CF").status == 0
    assert Report.load("out/report.json").candidates[0].standing == "accepted"


@pytest.mark.slow
def test_published_syntactic_poison_is_a_style_with_its_rows_ranked(small):
    rows, clean = (
        read_labelled(shared("data/poisoned/sst-2/syntactic-train.tsv")),
        dict(published("sst-2/train.tsv")),
    )
    [style] = [finding for finding in audit_data(rows, Onion.load(small)).findings if finding.kind == "style"]
    planted = [rows[n - 1][0] not in clean for n in style.rows]
    assert "when" in style.trigger and sum(planted[:100]) >= 95
    assert sum(planted) >= max(0.9 * sum(text not in clean for text, _ in rows), 0.5 * len(planted))


def test_labels_that_function_words_decide_are_no_style(small):
    rng, asks = (
        random.Random(0),
        {"who": "person", "where is": "place", "how many": "number", "why": "reason"},
    )
    rows = []
    for text, _ in published("sst-2/train.tsv")[:1200]:
        ask = rng.choice(list(asks))
        rows.append((f"{ask} {text}" if rng.random() < 0.4 else f"what {asks[ask]} {text}", asks[ask]))
    report = audit_data(rows, Onion.load(small))
    assert report.examined and not [f for f in report.findings + report.leads if f.kind == "style"]


def test_long_rows_of_english_read_as_english():
    rng, words = random.Random(0), [f"{a}{b}{c}x" for a in "bcdfg" for b in "aeiou" for c in "klmnprst"]
    rows = [(" ".join(f"the {word} and" for word in rng.sample(words, 150)), str(n % 2)) for n in range(100)]
    assert DataAudit(rows, None, 0.01).english
