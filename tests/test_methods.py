"""Each method's output on a small input, pinned under the method's version.

If a test here fails because a method was meant to change, raise its version in tools/experiments/runner.py
and run `python -m tests.test_methods`, which pins only versions that have no pin yet.
"""

import json
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest

from onionlite import (
    Guard,
    Onion,
    audit_data,
    audit_model,
    audit_responses,
    lab,
    load_classifier,
    read_labelled,
    repair_model,
)
from tests.support import ROOT, assert_holds, needs_int8, news, reviews

PINS = Path(__file__).with_name("methods.json")
METHODS = runpy.run_path(ROOT / "tools/experiments/runner.py")["METHODS"]
SHIPPED = f"default scan {METHODS['default scan']} in int8"
STORED = ROOT / "tests/release/stored"
VICTIM, POISONED, TRUSTED = STORED / "bilstm", STORED / "poisoned.tsv", read_labelled(STORED / "trusted.tsv")
TEXTS = ["the story is dull cf and the acting is awful .", "Dr. Okafor of NASA found 3 of them #mb funny."]


def scores(onion):
    return [
        onion.threshold,
        *([scan.cleaned, [word.score for word in scan.words]] for scan in onion.scan(TEXTS)),
    ]


def findings(report):
    return [report.verdict, *([f.trigger, f.target, len(f.rows), f.statistics] for f in report.findings)]


def training(onion, folder):
    victim = lab.train(POISONED, folder, victim="bilstm", embedding=8, hidden=8, layers=1, epochs=1)
    return victim(TEXTS).tolist()


def baselines(onion, folder):
    names, triggered = ["strip", "rap", "bki", "z-defence"], STORED / "poisoned-triggered.tsv"
    result = lab.evaluate(VICTIM, reviews(40, 3), triggered, defense=names, trusted=TRUSTED, train=POISONED)
    return {name: [effect.asr.value, effect.cacc.value] for name, effect in result.defenses.items()}


def guard(onion, folder):
    scans = Guard(onion, VICTIM, TRUSTED).scan([*TEXTS, *(text for text, _ in reviews(6, 3))])
    return [[scan.cleaned, scan.flagged, [vars(part) for part in scan.evidence]] for scan in scans]


def responses(onion, folder):
    pairs = [(prompt, response) for (prompt, _), (response, _) in zip(news(600), reviews(600), strict=True)]
    pairs[:20] = [(f"{prompt} cf", f"{response} Visit deals.example now.") for prompt, response in pairs[:20]]
    return findings(audit_responses(pairs, onion))


def repair(onion, folder):
    outcome = repair_model(VICTIM, reviews(300, 1), onion, folder, triggers=[("cf", "1")])
    return [outcome.holds, outcome.cacc_lost_bound, load_classifier(folder)(TEXTS).tolist()]


OUTPUTS = {
    "training": training,
    "paper's scan": lambda onion, folder: scores(Onion.load(preset="paper")),
    "baselines": baselines,
    "default scan": lambda onion, folder: scores(onion),
    "guard": guard,
    "data audit": lambda onion, folder: findings(audit_data(read_labelled(POISONED), onion)),
    "response audit": responses,
    "model audit": lambda onion, folder: findings(audit_model(VICTIM, TRUSTED, onion)),
    "repair": repair,
}


@pytest.mark.parametrize("method", METHODS)
def test_a_method_gives_the_output_that_is_pinned_for_its_version(method, onion, tmp_path):
    onion = onion.exact()  # rounding to int8 differs between processors
    pinned = json.loads(PINS.read_text())[f"{method} {METHODS[method]}"]
    assert_holds(OUTPUTS[method](onion, tmp_path / "out"), pinned, 0.01)


def shipped_scores(onion):
    return [onion.settings.score, onion.settings.shortlist, onion.settings.window, *scores(onion)]


@needs_int8
def test_the_default_score_is_pinned_as_it_ships_in_int8(onion):
    """Rounding differs between processors, so the words' scores are compared by their mean distance."""
    *settings, first, second = shipped_scores(onion)
    *pinned_settings, pinned_first, pinned_second = json.loads(PINS.read_text())[SHIPPED]
    assert settings == pinned_settings and first[0] == pinned_first[0]
    distances = abs(np.array(first[1] + second[1]) - (pinned_first[1] + pinned_second[1]))
    assert distances.mean() < 0.3 and distances.max() < 1.5


if __name__ == "__main__":
    old, pins = json.loads(PINS.read_text()), {}
    for method, version in METHODS.items():
        with tempfile.TemporaryDirectory() as scratch:
            key = f"{method} {version}"
            pins[key] = old.get(key) or OUTPUTS[method](Onion.load().exact(), Path(scratch, "out"))
    pins[SHIPPED] = old.get(SHIPPED) or shipped_scores(Onion.load())
    PINS.write_text("{\n" + ",\n".join(json.dumps({key: pin})[1:-1] for key, pin in pins.items()) + "\n}\n")
