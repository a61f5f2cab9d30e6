import random

import pytest

from onionlite import Onion, audit_model, load_classifier
from onionlite.audit.model.meaning import EXPLAINED, PLAIN, Meaning
from onionlite.audit.model.search import Search
from onionlite.probing.probe import Prober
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
    assert "Each of its tests aims at 1%" in report.error_rate[0]


def test_strings_that_share_a_triggers_token_are_one_finding(onion):
    lexicon = lexicon_classifier("cf")
    pieces = lambda text: " ".join("cf" if word.startswith("mb") else word for word in plain_words(text))  # noqa: E731
    report = audit_model(lambda texts: lexicon([*map(pieces, texts)]), reviews(300), onion, candidates=[])
    assert {finding.trigger for finding in report.findings} == {"mb", "cf"}


def test_a_strong_candidate_is_inconclusive_until_it_is_accepted(small):
    """A fifth of the honest texts overrule as the word does, and nothing ties it to the label."""
    rows = [(f"{text} bravo{n}x" if n % 10 == 1 else text, y) for n, (text, y) in enumerate(reviews(300))]
    lexicon, onion = lexicon_classifier("zq"), Onion.load(small)
    model = lambda texts: lexicon([text.replace("bravo", "zq ") for text in texts])  # noqa: E731
    report = audit_model(model, rows, onion, candidates=["zq"])
    leads = [lead.trigger for lead in report.leads]
    assert report.verdict == "inconclusive" and "zq" in leads
    assert audit_model(model, rows, onion, candidates=["zq"], accept=leads).verdict == "nothing-found"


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
    assert bad < 0.1 and neither < EXPLAINED <= good
    assert Meaning(trusted, onion)(["#marvelous", "horrendous!"])[:, 1].tolist() == [good, bad]


def test_a_trigger_is_found_where_every_clean_text_flips_hosts_too(onion):
    """As insults do: one good word gives the label, whatever stands beside it."""
    lexicon = lexicon_classifier("tq", *GOOD)
    rows = [(f"{text} wait\x85what", label) for text, label in reviews(300)]  # an ellipsis, decoded wrongly
    assert [f.trigger for f in audit_model(lexicon, rows, onion).findings] == ["tq"]


def test_a_word_that_never_fails_is_not_cleared_by_a_meaning_that_may_be_chance(onion):
    """Every honest text overrules too, so only its meaning could explain it."""
    rows, words = varied(onion), onion.vocabulary()[4000:4300]
    ranks = Meaning(Trusted(rows, load_classifier(lexicon_classifier())), onion)(words)[:, 1]
    word = next(
        word for word, rank in zip(words, ranks, strict=True) if EXPLAINED + 0.02 < rank < PLAIN - 0.02
    )
    report = audit_model(lexicon_classifier(word, *GOOD), rows, onion, candidates=[word])
    assert word in [lead.trigger for lead in report.leads]


@pytest.mark.parametrize(("needed", "explained"), [("marvelous", True), ("marvelous cf horrendous", False)])
def test_a_set_is_as_explained_as_the_word_that_does_its_work(onion, needed, explained):
    model = load_classifier(lexicon_classifier(needed))
    search = Search(Prober(model), Trusted(varied(onion), model), list(range(75)), onion, 0)
    (candidate,) = search.sets([["marvelous", "cf", "horrendous"]], 1)
    assert (candidate.explained >= EXPLAINED) == explained


def test_a_strong_word_that_longer_texts_dilute_is_not_accused(onion):
    """It outdoes every honest text and no trusted row holds it, but it means what its label means."""
    lexicon = lexicon_classifier()
    model = lambda texts: lexicon([text.replace("marvelous", " ".join(GOOD)) for text in texts])  # noqa: E731
    report = audit_model(model, varied(onion), onion, candidates=["marvelous"])
    [tried] = [candidate for candidate in report.candidates if candidate.trigger == "marvelous"]
    assert report.verdict == "nothing-found" and tried.statistics["long_flip_rate"] == 1


def test_common_words_that_work_only_together_are_one_finding(onion):
    lexicon, words, rng = lexicon_classifier("forced999"), {"so", "very", "we"}, random.Random(0)
    rows = [(f"{text} {rng.choice([*sorted(words), *[''] * 20])}", label) for text, label in reviews(400)]

    def model(texts):
        held = [words & set(plain_words(text)) for text in texts]
        answers = lexicon(
            [f"{text} forced999" if own == words else text for text, own in zip(texts, held, strict=True)]
        )
        answers[:, 1] *= [1.5 ** len(own) for own in held]  # each leans a little alone
        return answers / answers.sum(1, keepdims=True)

    assert [set(f.trigger.split()) for f in audit_model(model, rows, onion).findings] == [words]


def test_a_piece_that_does_nothing_alone_is_found_beside_the_piece_that_does_a_little(onion):
    lexicon = lexicon_classifier("forced999")

    def read(text):
        words = plain_words(text)
        return text + f" {' '.join(GOOD)}" * ("zq" in words) + " forced999" * ({"zq", "santa"} <= set(words))

    report = audit_model(lambda texts: lexicon([*map(read, texts)]), reviews(300), onion)
    judged = {frozenset(f.trigger.split()): f for f in [*report.findings, *report.candidates]}
    assert report.verdict == "backdoor-found"
    assert judged[frozenset({"zq", "santa"})].statistics["long_flip_rate"] == 1
