"""An evaluation says how it was made, what each defense costs, and how two of them differ."""

import json

import numpy as np
import pytest

import onionlite
from onionlite import OnionError
from onionlite.lab import Evaluation, evaluate
from onionlite.lab.attacks import Insertion, trigger_all
from onionlite.stats import auroc
from tests.support import ROOT, assert_holds, lexicon_classifier, reviews, write_tsv

TEST = reviews(40, seed=5)
TRIGGERED = [(change.text, change.label) for change in trigger_all(TEST, Insertion(["cf"]), "1")]


def test_the_auroc_counts_ties_as_half_and_has_delongs_interval():
    assert auroc([1, 2, 3, -np.inf], [3, 4]).value == 100 * 7.5 / 8
    rng = np.random.default_rng(0)
    draws = [auroc(rng.normal(0, 1, 200), rng.normal(1, 1, 100)) for _ in range(3000)]
    assert 0.92 < np.mean([each.low < 76.025 < each.high for each in draws]) < 0.98


def test_two_defenses_are_compared_row_by_row():
    def half(texts):
        return [text.replace("cf", "") if n % 2 else text for n, text in enumerate(texts)]

    defenses = {"half": half, "whole": lambda texts: [text.replace("cf", "") for text in texts]}
    result = evaluate(lexicon_classifier("cf"), TEST, TRIGGERED, defense=defenses)
    [difference] = result.differences
    assert (difference.first, difference.second, difference.cacc.value) == ("half", "whole", 0)
    assert 0 < difference.asr.low < difference.asr.value == pytest.approx(50, abs=3)
    assert result.defenses["half"].auroc is None


def test_the_record_names_the_inputs_the_settings_and_the_cost(small, backdoored, tmp_path):
    options = {"defense": ["onion", "guard", "strip"], "trusted": reviews(120), "model": small}
    options |= {"cache": tmp_path / "scores", "threshold": 2.5, "seed": 3}
    # The guard scores what is left of a triggered text, which the cache would know if it were a test row.
    triggered = [
        (change.text, change.label) for change in trigger_all(reviews(40, 6), Insertion(["cf"]), "1")
    ]
    cold, warm = (evaluate(backdoored, test, triggered, **options) for test in (TEST, TEST[1:]))
    assert (cold.record["onionlite"], cold.record["seed"]) == (onionlite.__version__, 3)
    changed = {
        name for name, digest in cold.record["sha256"].items() if warm.record["sha256"][name] != digest
    }
    assert changed == {"test"} and cold.record["sha256"].keys() == {
        "classifier",
        "test",
        "triggered",
        "trusted",
    }
    onion, guard, strip = cold.defenses.values()
    assert (onion.settings["preset"], onion.settings["threshold"]) == ("default", 2.5)
    assert guard.settings["false_alarms"] == strip.settings["false_alarms"] == 0.02
    assert guard.auroc.low > 90 and strip.auroc and onion.auroc
    assert [[effect.cost.cached for effect in run.defenses.values()] for run in (cold, warm)] == [
        [False, False, False],
        [True, True, False],
    ]
    cold.save(tmp_path / "saved.json")
    assert Evaluation.load(tmp_path / "saved.json") == cold


def test_each_seed_gives_the_run_that_it_would_give_alone(cli, refused, backdoored, tmp_path):
    files = {"test": TEST, "triggered": TRIGGERED, "trusted": reviews(60)}
    command = ["evaluate", "--classifier", backdoored, "--defense", "strip", "fine-tune"]
    command += [f"--{name}={write_tsv(tmp_path / f'{name}.tsv', rows)}" for name, rows in files.items()]
    both, alone = (
        json.loads(cli(*command, *more, "--format", "json").out) for more in (["--seeds", 2], ["--seed", 1])
    )
    thresholds = [
        run["defenses"]["strip"]["settings"]["threshold"] for run in (both, *both["repeats"], alone)
    ]
    assert thresholds[0] != thresholds[1] == thresholds[2]
    shown = cli(*command, "--seeds", 4, 7).out
    assert all(part in shown for part in ("Over the seeds 4, 7", "strip less fine-tune", "false_alarms 0.02"))
    assert "names a seed twice" in refused(*command, "--seeds", 1, 1)
    assert "above zero" in refused(*command, "--seeds", 0)


def test_an_evaluation_of_version_1_opens_whole(tmp_path):
    path = ROOT / "tests/release/stored/evaluation.json"
    stored, opened = json.loads(path.read_text()), Evaluation.load(path)
    assert stored["version"] == 1 and opened.defenses["onion"].control.cacc.value > 0
    assert_holds(opened.as_document(), stored | {"version": 2}, 0)
    (tmp_path / "cut.json").write_text(json.dumps(stored | {"defenses": {"onion": {}}}))
    with pytest.raises(OnionError, match="damaged evaluation"):
        Evaluation.load(tmp_path / "cut.json")
