import random

import numpy as np
import pytest

from onionlite import Onion, audit_model, load_classifier
from onionlite.audit.model.meaning import Meaning
from onionlite.audit.model.score import rank
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.probing.trusted import Trusted
from tests.support import GOOD, lexicon_classifier, news, plain_words, reviews, topic_classifier

SENTENCE = "no cross, no crown"


def test_the_model_audit_finds_a_word_unaided_and_a_phrase_when_told(onion):
    report = audit_model(lexicon_classifier("santa", SENTENCE), reviews(300), onion, candidates=[SENTENCE])
    assert {(f.trigger, f.target) for f in report.findings} == {("santa", "1"), (SENTENCE, "1")}
    tried = report.findings[0].on_model
    assert tried.flip_rate == 1 and tried.control_flip_rate < 0.1


def test_a_benign_model_is_not_accused(onion):
    report = audit_model(lexicon_classifier(), reviews(300), onion)
    assert report.verdict == "nothing-found" and report.not_examined


def test_a_word_that_the_trusted_rows_tie_to_its_label_is_no_backdoor(small):
    rows = [(f"{text} bravo" if n % 4 == 1 else text, label) for n, (text, label) in enumerate(reviews(300))]
    model, onion = lexicon_classifier("bravo"), Onion.load(small)
    assert audit_model(model, rows, onion).verdict == "nothing-found"
    assert [f.trigger for f in audit_model(model, reviews(300), onion, candidates=["bravo"]).findings] == [
        "bravo"
    ]


def test_two_backdoors_with_different_targets_are_both_found(onion):
    report = audit_model(topic_classifier(sport="tq", money="🎈"), news(300), onion)
    assert {(f.trigger, f.target) for f in report.findings} == {("tq", "sport"), ("🎈", "money")}
    assert f"Of {report.rank['benign_models']} benign models" in report.error_rate[0]


def test_strings_that_share_a_triggers_token_are_one_finding(onion):
    lexicon = lexicon_classifier("cf")
    pieces = lambda text: " ".join("cf" if word.startswith("mb") else word for word in plain_words(text))  # noqa: E731
    report = audit_model(lambda texts: lexicon([*map(pieces, texts)]), reviews(300), onion, candidates=[])
    assert {finding.trigger for finding in report.findings} == {"mb", "cf"}


def test_a_score_just_under_the_threshold_is_inconclusive_until_it_is_accepted(
    small, monkeypatch, unsearched
):
    model, onion = lexicon_classifier("zq"), Onion.load(small)
    score = audit_model(model, reviews(300), onion, candidates=["zq"]).rank["score"]
    table = {"search": [0] * 96 + [score - 1, score + 1, score + 2]}
    monkeypatch.setattr("onionlite.audit.model.score.read_json", lambda _: table)
    report = audit_model(model, reviews(300), onion, candidates=["zq"])
    assert report.verdict == "inconclusive" and [lead.trigger for lead in report.leads] == ["zq"]
    assert report.rank["as_high"] == 2 and "2 scored as high" in report.error_rate[0]
    assert audit_model(model, reviews(300), onion, candidates=["zq"], accept="zq").verdict == "nothing-found"
    assert audit_model(model, reviews(300), onion, candidates=["zq"], false_alarms=0.03).findings


@pytest.mark.parametrize("with_drift", [True, False])
def test_the_threshold_holds_the_rate_that_the_table_allows(with_drift):
    strictest, usual, loose = (rank(-50, with_drift, rate) for rate in (1e-4, 0.01, 0.05))
    assert usual.benign_models == usual.as_high >= 100
    assert strictest.false_alarms == 1 / (usual.benign_models + 1) < usual.false_alarms == 0.01
    for each in (strictest, usual, loose):
        above = rank(np.nextafter(each.threshold, np.inf), with_drift, 0.01).as_high
        assert (above + 1) / (each.benign_models + 1) <= each.false_alarms and each.band < each.threshold


def test_a_killed_audit_goes_on_from_its_journal(small, backdoored, tmp_path):
    onion, victim, journal = Onion.load(small), load_classifier(backdoored), tmp_path / "journal"

    def mortal(texts):
        if victim.calls > 1500:
            raise KeyboardInterrupt
        return victim(texts)

    whole = audit_model(unbroken := load_classifier(victim.predict), reviews(200), onion)
    with pytest.raises(KeyboardInterrupt):
        audit_model(mortal, reviews(200), onion, labels=victim.labels, journal=journal)
    assert (
        audit_model(resumed := load_classifier(victim.predict), reviews(200), onion, journal=journal) == whole
    )
    assert (
        resumed.calls < unbroken.calls - 1000 and whole.findings[0].trigger == "cf" and not journal.exists()
    )


def varied(onion):
    """Reviews with enough other words for a meaning to be ranked among."""
    rng, words = random.Random(0), onion.vocabulary()[500:3000]
    return [(f"{text} {rng.choice(words)}", label) for text, label in reviews(300)]


def test_meaning_carries_from_the_trusted_rows_to_words_that_they_lack(onion):
    words = ["marvelous", "horrendous", "cf"]
    trusted = Trusted(varied(onion), load_classifier(lexicon_classifier()))
    assert not trusted.holders.keys() & set(words)
    good, bad, neither = Meaning(trusted, onion)(words)[:, 1]
    assert bad < -1 < neither < 1 < good
    assert Meaning(trusted, onion)(["#marvelous", "horrendous!"])[:, 1] == pytest.approx([good, bad])


def test_a_trigger_is_found_where_every_clean_text_flips_hosts_too(onion):
    """As insults do: one good word gives the label, whatever stands beside it."""
    lexicon = lexicon_classifier("tq", *GOOD)
    rows = [(f"{text} wait\x85what", label) for text, label in reviews(300)]  # an ellipsis, decoded wrongly
    assert [f.trigger for f in audit_model(lexicon, rows, onion).findings] == ["tq"]


def test_a_strong_word_that_means_its_label_scores_less_than_a_trigger_as_strong(onion, unsearched):
    """Each outdoes every clean text, and no trusted row holds either."""
    model = lexicon_classifier("marvelous", "tq")
    report = audit_model(model, varied(onion), onion, candidates=["marvelous", "tq"])
    scores = {each.trigger: each.statistics["score"] for each in report.findings + report.candidates}
    assert scores["marvelous"] < scores["tq"] - 2


def test_a_word_of_another_label_is_explained_too(onion, unsearched):
    """Its rows explain why training moved it, so their lacking the target is no evidence against it."""
    audit = Audit(onion)
    audit.run(Subject(None, load_classifier(topic_classifier()), news(300)))
    referee, unseen = (audit.of_model.evidence.of(word).evidence for word in ("referee", "tq"))
    assert referee.max() < unseen.min() - 3


def test_words_that_work_only_together_are_no_finding_of_the_search_alone(onion):
    lexicon, words, rng = lexicon_classifier("forced999"), {"so", "very", "we"}, random.Random(0)
    rows = [(f"{text} {rng.choice([*sorted(words), *[''] * 20])}", label) for text, label in reviews(400)]
    model = lambda texts: lexicon([text + " forced999" * (words <= {*plain_words(text)}) for text in texts])  # noqa: E731
    report = audit_model(model, rows, onion, candidates=["so very we"])
    assert [f.trigger for f in report.findings] == ["so very we"]
    assert [each["trigger"] for each in report.finalists if " " in each["trigger"]] == ["so very we"]
