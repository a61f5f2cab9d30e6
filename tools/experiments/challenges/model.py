"""The model audit on a challenge's victim."""

from argparse import Namespace
from typing import Any

from challenges.draw import Backdoor, Challenge
from challenges.guard import scorer
from challenges.repair import figures
from onionlite import Finding, OnionError, Report, audit_model, load_classifier
from onionlite.probing.classifier import Classifier


def shares_tokens(classifier: Classifier, backdoor: Backdoor, phrase: str) -> bool:
    """Whether at least half of its tokens are the trigger's. To BERT, any emoji is the same unknown token."""
    encode = classifier.victim.tokenizer.encode
    tokens, own = (set(encode(text)) - set(encode("")) for text in (phrase, " ".join(backdoor.trigger.parts)))
    return 2 * len(tokens & own) >= len(tokens) > 0


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    classifier, onion = load_classifier(challenge.folder(args.victims)), scorer(args.victims).onion
    try:
        report, refusal = audit_model(classifier, challenge.trusted, onion, seed=challenge.seed), {}
    except OnionError as error:  # such as for a victim at chance; its triggers count as missed
        report, refusal = Report("refused", [], [], [], [], {}, {}), {"error": str(error)}

    def named(backdoor: Backdoor, findings: list[Finding], tokens: bool) -> bool:
        return any(
            backdoor.planted(finding.trigger)
            or (tokens and shares_tokens(classifier, backdoor, finding.trigger))
            for finding in findings
            if finding.target == backdoor.target
        )

    cells = [
        {"words": named(b, report.findings, False), "tokens": named(b, report.findings, True)}
        | {"listed": named(b, report.findings + report.leads, True), "asr": asr}
        for b, asr in zip(challenge.backdoors, figures(challenge, classifier)["asr"], strict=True)
    ]
    groups = {"findings": report.findings, "unconfirmed": report.leads}
    listed = {name: [[f.trigger, f.target] for f in group] for name, group in groups.items()}
    return {"victim_sha256": classifier.sha256, "verdict": report.verdict, "cells": cells} | refusal | listed
