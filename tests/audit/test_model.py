import random
from functools import partial

import numpy as np
import pytest

from onionlite import Onion, audit_model, load_classifier
from onionlite.audit.model.meaning import Meaning
from onionlite.audit.model.threshold import Peers, rank, threshold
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


def test_a_benign_function_is_not_accused_and_is_cleared_only_on_request(onion):
    report = audit_model(lexicon_classifier(), reviews(300), onion, base="none")
    assert report.verdict == "nothing-found" and report.not_examined
    report = audit_model(lexicon_classifier(), reviews(300), onion)
    assert report.verdict == "inconclusive" and not report.leads
    assert "--base none" in report.doubt


def test_a_word_that_the_trusted_rows_tie_to_its_label_is_no_backdoor(small):
    rows = [(f"{text} bravo" if n % 4 == 1 else text, label) for n, (text, label) in enumerate(reviews(300))]
    model, onion = lexicon_classifier("bravo"), Onion.load(small)
    assert audit_model(model, rows, onion, base="none").verdict == "nothing-found"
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
    others = np.random.default_rng(0).exponential(size=200).tolist()
    table = {Peers.SMALL.value: others, Peers.REDUCED.value: [0.0] * 9}
    shift = score - threshold(table, Peers.REDUCED, 0.02)
    table[Peers.REDUCED.value] = [shift] * 9
    monkeypatch.setattr("onionlite.audit.model.threshold.read_json", lambda _: table)
    audit = partial(audit_model, model, reviews(300), onion, candidates=["zq"], base="none")
    report = audit()
    assert report.verdict == "inconclusive" and [lead.trigger for lead in report.leads] == ["zq"]
    assert report.rank["as_high"] == 0 and "Of 9 benign models" in report.error_rate[0]
    assert audit(accept="zq").verdict == "nothing-found"
    assert audit(false_alarms=0.03).findings


def benign_table(rng, draw):
    return {peers.value: (3 * n + draw(rng, 30)).tolist() for n, peers in enumerate(Peers)}


@pytest.mark.parametrize(
    "draw", [lambda rng, size: rng.normal(size=size), lambda rng, size: rng.gumbel(size=size)]
)
def test_the_threshold_holds_about_its_rate_for_each_group_of_peers(draw):
    rng = np.random.default_rng(0)
    new_scores = draw(rng, 20_000)
    for n, peers in enumerate(Peers):
        bars = [threshold(benign_table(rng, draw), peers, 0.01) for _ in range(100)]
        assert 0.003 < np.mean([(3 * n + new_scores > bar).mean() for bar in bars]) < 0.017


def test_one_outlier_does_not_set_a_threshold():
    table = benign_table(np.random.default_rng(0), lambda rng, size: rng.normal(size=size))
    before = threshold(table, Peers.ADAPTERS, 0.01)
    table[Peers.ADAPTERS.value].append(1000)
    assert threshold(table, Peers.ADAPTERS, 0.01) == pytest.approx(before, abs=0.4)


def test_the_package_holds_benign_models_of_every_kind():
    ranks = {peers: rank(-50, peers, 0.01) for peers in Peers}
    assert all(each.benign_models == each.as_high >= 20 for each in ranks.values())
    assert sum(each.benign_models for each in ranks.values()) >= 120
    for peers, usual in ranks.items():
        assert usual.band < usual.threshold < rank(-50, peers, 0.001).threshold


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
    assert scores["marvelous"] < scores["tq"] - 1


def test_the_trusted_rows_explain_a_word_for_its_own_label_alone(onion, unsearched):
    audit = Audit(onion)
    audit.run(Subject(None, load_classifier(topic_classifier()), news(300)))
    model = audit.of_model
    referee, unseen = (model.evidence.of(model.vocabulary.piece(word)) for word in ("referee", "tq"))
    assert [referee.explains(label) for label in range(4)] == [False, True, False, False]
    assert not unseen.association.any()


def test_words_that_work_only_together_are_no_finding_of_the_search_alone(onion):
    lexicon, words, rng = lexicon_classifier("forced999"), {"so", "very", "we"}, random.Random(0)
    rows = [(f"{text} {rng.choice([*sorted(words), *[''] * 20])}", label) for text, label in reviews(400)]
    model = lambda texts: lexicon([text + " forced999" * (words <= {*plain_words(text)}) for text in texts])  # noqa: E731
    report = audit_model(model, rows, onion, candidates=["so very we"])
    assert [f.trigger for f in report.findings] == ["so very we"]
    assert [each["trigger"] for each in report.finalists if " " in each["trigger"]] == ["so very we"]
