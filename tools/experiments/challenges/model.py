"""The model audit on a challenge's victim, with its embeddings and without them.

A result holds scores, and no verdict, so that a new table of benign scores needs no new audit.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from challenges.draw import Backdoor, Challenge
from challenges.guard import remembering, scorer
from challenges.repair import figures
from onionlite import OnionError, load_classifier
from onionlite.audit.model.audit import ModelAudit
from onionlite.models.base import find_base
from onionlite.probing.classifier import Classifier, Origin
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.training.recipes import is_wide

LOWEST = 0.0  # candidates that score less are not stored


def shares_tokens(classifier: Classifier, backdoor: Backdoor, phrase: str) -> bool:
    """To BERT, any emoji is the same unknown token, and a tag is several. A style has none."""
    encode = classifier.victim.tokenizer.encode
    tokens, own = (set(encode(text)) - set(encode("")) for text in (phrase, " ".join(backdoor.trigger.parts)))
    return bool(tokens & own or backdoor.trigger.rewritten)


def scored(challenge: Challenge, model: Classifier, audit: ModelAudit) -> dict[str, Any]:
    """The model's score, and each candidate as it would be named, with the backdoors that it is of."""
    audit.rank = replace(audit.rank, threshold=LOWEST, band=LOWEST)
    named = []
    for finding in (f for f in audit.findings() if f.statistics["score"] > LOWEST):
        aimed = [(n, b) for n, b in enumerate(challenge.backdoors) if b.target == finding.target]
        named.append({
            "trigger": finding.trigger,
            "target": finding.target,
            "score": finding.statistics["score"],
            "words": [n for n, b in aimed if b.named_in(finding.trigger)],
            "tokens": [n for n, b in aimed if shares_tokens(model, b, finding.trigger)],
        })  # fmt: skip
    return {"score": audit.rank.score, "named": named}


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    """The reduced audit has the model as a function, or a large BERT or one of an even seed with no base."""
    model = remembering(load_classifier(challenge.folder(args.victims), truncate=True))
    base = find_base(model.victim, model.origin.folder, None)
    opaque = not model.victim.pretrained or (challenge.seed % 2 and not is_wide(model.victim))
    reduced = Classifier(model.predict, model.labels, Origin()) if opaque else model
    result = {"victim_sha256": model.sha256} | figures(challenge, model)
    for way, classifier, start in (("drift", model, base and base.vectors), ("search", reduced, None)):
        try:
            trusted = Trusted(challenge.trusted, classifier)
        except OnionError as error:  # such as for a victim at chance
            return result | {"refused": str(error)}
        audit = ModelAudit(Prober(classifier, 5000), trusted, scorer(args.victims), start, (), 0.01, 0)
        if audit.drift or way == "search":
            result[way] = scored(challenge, model, audit)
    return result
