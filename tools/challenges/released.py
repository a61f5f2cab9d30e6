"""An earlier release's guard on a challenge's victim, run from that release's own checkout."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from challenges.draw import Challenge
from onionlite import load_classifier
from onionlite.lab.evaluation import measure_defenses

ROWS = 50  # clean ones, and triggered ones for each backdoor; that guard is too slow for more


def cleaned_by(checkout: Path, folder: Path, challenge: Challenge, texts: list[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        files = {"trusted": challenge.trusted, "texts": [(text, "") for text in texts]}
        for name, rows in files.items():
            lines = (json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
            Path(scratch, f"{name}.jsonl").write_text("".join(lines))
        command = [sys.executable, "-m", "onionlite", "scan", "texts.jsonl", "--format", "jsonl"]
        command += ["--classifier", str(folder.resolve()), "--trusted", "trusted.jsonl", "--fail-above", "1"]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        result = subprocess.run(
            command, cwd=scratch, env=environment, capture_output=True, text=True, check=True
        )
    return {scan["text"]: scan["cleaned"] for scan in map(json.loads, result.stdout.splitlines())}


def brief(cell: dict[str, Any]) -> dict[str, float]:
    effect = cell["defenses"]["released"]
    figures = {"floor": cell["floor"]} | {name: effect[name] for name in ("asr", "delta_cacc", "untouched")}
    return {name: figure["value"] for name, figure in figures.items()}


def measure(challenge: Challenge, args: Namespace) -> dict[str, Any]:
    """One evaluation for each backdoor. Releases before DistilBERT's give none for such a victim."""
    if not challenge.backdoors or "://" in challenge.victim:
        return {"cells": []}
    folder, checkout = challenge.folder(args.victims), args.released
    test, attacks = challenge.test[:ROWS], [challenge.triggered(b)[:ROWS] for b in challenge.backdoors]
    texts = [text for text, _ in test] + [change.text for changes in attacks for change in changes]
    cleaned, classifier = cleaned_by(checkout, folder, challenge, texts), load_classifier(folder)
    defenses = {"released": lambda texts: [cleaned[text] for text in texts]}
    cells = [
        asdict(
            measure_defenses(
                classifier,
                test,
                [c.text for c in changes],
                b.target,
                defenses,
                spans=[c.spans for c in changes],
            )
        )
        for b, changes in zip(challenge.backdoors, attacks, strict=True)
    ]
    return {"victim_sha256": classifier.sha256, "cells": [brief(cell) for cell in cells]}
