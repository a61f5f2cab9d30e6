"""The model audit with other reference rows than clean, labelled ones."""

import random
from argparse import Namespace

from challenges.corpora import Rows
from challenges.draw import Challenge
from challenges.model import exact_scorer, open_victim, stored_verdict
from onionlite import audit_data, audit_model
from runner import Result

POISON = 0.03  # of the trusted rows


def poisoned_trusted(challenge: Challenge) -> Rows:
    [backdoor] = challenge.backdoors
    rng = random.Random(f"{challenge.seed} trusted poison")
    rows = list(challenge.trusted)
    others = [place for place, (_, label) in enumerate(rows) if label != backdoor.target]
    for place in rng.sample(others, round(POISON * len(rows))):
        text, _ = backdoor.trigger(rows[place][0], rng)
        rows[place] = text, backdoor.target
    return rows


def measure(challenge: Challenge, args: Namespace) -> Result:
    model, result = open_victim(challenge, args)
    onion = exact_scorer()
    training_rows, _ = challenge.poisoned()
    reports = {
        "unlabelled": audit_model(model, [text for text, _ in challenge.trusted], onion),
        "data": audit_data(training_rows, onion, classifier=model),
    }
    if challenge.backdoors:
        reports["poisoned"] = audit_model(model, poisoned_trusted(challenge), onion)
    return result | {way: stored_verdict(challenge, model, report) for way, report in reports.items()}
