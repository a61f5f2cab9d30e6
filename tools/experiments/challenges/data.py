"""The data audit on a challenge's training rows, with 1% poison or 20 rows, whichever is more."""

from argparse import Namespace
from typing import Any

from challenges.draw import Challenge
from challenges.guard import scorer
from onionlite import audit_data


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    rows, marked = challenge.poisoned(max(20, len(challenge.clean) // 100))
    report, cells = audit_data(rows, scorer(args.victims).onion), []
    for backdoor, poisoned in zip(challenge.backdoors, marked, strict=True):
        findings, leads = (
            [f for f in group if f.target == backdoor.target and backdoor.planted(f.trigger)]
            for group in (report.findings, report.leads)
        )
        named = {row for finding in findings for row in finding.rows}
        cells.append({"found": bool(findings), "listed": bool(findings + leads), "poisoned": len(poisoned)})
        cells[-1] |= {"named": len(named), "right": len(named & poisoned)}
    benign = [
        f.trigger for f in report.findings if not any(b.planted(f.trigger) for b in challenge.backdoors)
    ]
    listed = {"benign_named": benign, "unconfirmed": [lead.trigger for lead in report.leads]}
    return {"verdict": report.verdict, **listed, "cells": cells}
