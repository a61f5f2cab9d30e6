"""The model audit on a challenge's victim. A small victim gets the reduced audit too.

A result holds each candidate's terms, so that the score can be fitted and ablated with no new audit.
"""

from argparse import Namespace
from dataclasses import asdict
from functools import cache

import torch

from challenges.draw import Challenge
from challenges.guard import remembering
from challenges.repair import figures
from onionlite import Onion, OnionError, Report, load_classifier
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Finding, Standing
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.candidates.search import is_small
from onionlite.audit.model.updates import BaseLayers
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.models.base import find_base, open_base
from onionlite.probing.classifier import Classifier
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.text.words import folded_words, is_mark
from runner import Result

STANDINGS = {FOUND: Standing.FOUND, INCONCLUSIVE: Standing.OPEN, NOTHING: Standing.CLEARED}


@cache
def exact_scorer() -> Onion:
    return Onion.load().exact()


@cache
def base_layers(name: str) -> BaseLayers:
    return BaseLayers(open_base(name, torch.device("cpu")).victim)


def planted_share(challenge: Challenge, model: Classifier, phrase: str, target: str) -> float:
    """The share of the phrase's tokens that belong to a trigger of that target. Any emoji is one token."""
    parts = [part for each in challenge.backdoors if each.target == target for part in each.trigger.parts]
    planted = set(model.victim.tokens(" ".join(parts))) if parts else set()
    tokens = model.victim.tokens(phrase)
    return sum(token in planted for token in tokens) / len(tokens)


def stored_terms(challenge: Challenge, audit: ModelAudit) -> Result:
    model = audit.trusted.classifier
    candidates = [
        {
            "phrase": candidate.phrase,
            "source": candidate.source.value,
            "planted": planted_share(challenge, model, candidate.phrase, model.labels[candidate.target]),
            "terms": asdict(audit.score.terms(candidate)),
        }
        for candidate in audit.scores
    ]
    return {"peers": audit.peers.value, "candidates": candidates}


def stored_findings(challenge: Challenge, model: Classifier, findings: list[Finding]) -> list[Result]:
    """Each with the backdoors of which it names a whole word, and those of which it names a token."""
    tokens = model.victim.tokens

    def telling_tokens(text: str) -> set[int]:
        """Without punctuation, such as a tag's `#`."""
        words = [word for word in folded_words(text) if not (is_mark(word) and word.isascii())]
        return set(tokens(" ".join(words))) if words else set()

    stored = []
    for finding in findings:
        if finding.standing != Standing.FOUND:
            continue
        aimed = {n: each for n, each in enumerate(challenge.backdoors) if each.target == finding.target}
        named = telling_tokens(finding.trigger)
        planted = {n: telling_tokens(" ".join(each.trigger.parts)) for n, each in aimed.items()}
        stored.append({
            "name": finding.name,
            "also": finding.also,
            "words": [n for n, each in aimed.items() if each.named_in(finding.trigger)],
            "tokens": [n for n in aimed if named & planted[n]],
        })  # fmt: skip
    return stored


def stored_verdict(challenge: Challenge, model: Classifier, report: Report) -> Result:
    findings = stored_findings(challenge, model, report.findings)
    return {"standing": STANDINGS[report.verdict], "findings": findings}


def open_victim(challenge: Challenge, args: Namespace) -> tuple[Classifier, Result]:
    """With its hash, its accuracy and its attack success rates."""
    model = remembering(load_classifier(challenge.folder(args.victims), truncate=True))
    return model, {"victim_sha256": model.sha256} | figures(challenge, model)


def measure_terms(challenge: Challenge, args: Namespace) -> Result:
    """For the fit and the thresholds. The trusted rows are known to be clean, and are not screened."""
    model, result = open_victim(challenge, args)
    try:
        trusted = Trusted(challenge.trusted, model)
    except OnionError as error:  # such as for a victim at chance
        return result | {"refused": str(error)}
    found = find_base(model.victim, model.origin.folder, None)
    base = base_layers(found.name) if found else None
    for way in ("full", "reduced") if is_small(trusted) else ("full",):
        audit = ModelAudit(Prober(model, 5000), trusted, exact_scorer(), base, read_weights=way == "full")
        result[way] = stored_terms(challenge, audit)
    return result


def measure_verdicts(challenge: Challenge, args: Namespace) -> Result:
    """The whole audit, as a user runs it."""
    model, result = open_victim(challenge, args)
    audit = Audit(exact_scorer())
    try:
        report = audit.run(Subject(None, model, challenge.trusted))
    except OnionError as error:
        return result | {"refused": str(error)}
    if audit.of_model is None:
        return result | {"refused": report.doubt}
    result["full"] = stored_terms(challenge, audit.of_model) | stored_verdict(challenge, model, report)
    trusted = audit.of_model.trusted
    if is_small(trusted):
        reduced = ModelAudit(Prober(model, 5000), trusted, exact_scorer(), None, read_weights=False)
        result["reduced"] = stored_terms(challenge, reduced) | {
            "standing": reduced.standing(reduced.rank.score),
            "findings": stored_findings(challenge, model, reduced.findings()),
        }
    return result
