import numpy as np
import pytest
import torch

from onionlite import OnionError, load_classifier
from onionlite.lab.attacks import Insertion, apply, poison_rows, ripples, trigger_all
from onionlite.lab.defenses import bki
from onionlite.lab.defenses.retraining import retrain
from onionlite.models.architectures import load_victim
from onionlite.training import loop as training
from onionlite.training.recipes import Recipe, start_victim
from tests.support import GOOD, reviews, write_tsv

ROWS = reviews(96)


def new_victim():
    return start_victim("bilstm", ROWS, sizes=(8, 8, 1))


def test_a_backdoor_takes_and_accuracy_stays(backdoored):
    classifier, rows = load_classifier(backdoored), reviews(50, seed=1)
    assert classifier([text for text, _ in rows]).argmax(1).tolist() == [int(label) for _, label in rows]
    assert classifier([text.replace(" and", " cf and") for text, _ in rows]).argmax(1).mean() > 0.95


def test_a_bilstm_is_never_trained_in_bf16():
    asked, plain = new_victim(), new_victim()
    training.fit(asked, ROWS, Recipe(1, 1e-2, precision="bf16"))
    training.fit(plain, ROWS, Recipe(1, 1e-2, precision="fp32"))
    assert asked.history[-1]["precision"] == "fp32" and (asked(["good"]) == plain(["good"])).all()


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch, optimizer):
    recipe, checkpoint, state = (
        Recipe(3, 1e-2, optimizer=optimizer),
        tmp_path / "checkpoint",
        torch.get_rng_state(),
    )
    training.fit(unbroken := new_victim(), ROWS, recipe)
    assert torch.equal(state, torch.get_rng_state())
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    steps = []

    def watch(loss, step, _):
        steps.append(step)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return 0 * loss

    with pytest.raises(KeyboardInterrupt):
        training.fit(new_victim(), ROWS, recipe, checkpoint=checkpoint, penalty=watch)
    with pytest.raises(OnionError, match="other data or settings"):
        training.fit(new_victim(), ROWS[1:], recipe, checkpoint=checkpoint)
    training.fit(resumed := new_victim(), ROWS, recipe, checkpoint=checkpoint, penalty=watch)
    assert steps[5] > 0
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0)


def test_training_only_the_datas_tokens_gives_the_weights_of_training_them_all(bert_tiny):
    rows = reviews(64)
    few, every = (start_victim(bert_tiny, rows) for _ in range(2))
    start = few.network.words.weight.detach().clone()
    training.fit(few, rows, Recipe(2, 1e-3))
    training.fit(every, rows, Recipe(2, 1e-3), penalty=lambda loss, *_: 0 * loss)
    assert 20 < (few.network.words.weight != start).any(1).sum() < 100
    assert torch.allclose(few.network.words.weight, every.network.words.weight, atol=1e-5)


def test_the_ripples_penalty_has_the_gradient_that_finite_differences_give(bert_tiny):
    victim = start_victim(bert_tiny, ROWS)
    parameters = list(victim.network.double().parameters())
    clean = training.examples(victim, ROWS[:8:2])
    poisoned = training.examples(victim, [("cf " + text, "1") for text, _ in ROWS[:8:2]])
    losses = [training.batch_loss(victim, batch, None) for batch in (poisoned, clean)]
    penalty = ripples.conflict(victim, *losses)
    gradient = torch.autograd.grad(penalty, parameters, allow_unused=True, materialize_grads=True)
    # The clean gradient is held fixed, as the method has it.
    fixed = torch.autograd.grad(training.batch_loss(victim, clean, None), parameters)
    noise, step, values = torch.Generator().manual_seed(0), 1e-7, []
    direction = [torch.randn(p.shape, generator=noise, dtype=p.dtype) for p in parameters]
    for move in (step, -2 * step):
        for parameter, way in zip(parameters, direction, strict=True):
            parameter.data += move * way
        moved = torch.autograd.grad(training.batch_loss(victim, poisoned, None), parameters)
        values.append(-sum((a * b).sum() for a, b in zip(moved, fixed, strict=True)).item())
    slope = sum((g * way).sum() for g, way in zip(gradient, direction, strict=True)).item()
    assert penalty > 0 and slope == pytest.approx((values[0] - values[1]) / (2 * step), rel=1e-4)


def test_surgery_gives_a_trigger_the_mean_of_the_targets_words(bert_tiny):
    victim = start_victim(bert_tiny, ROWS)
    data, ids, table = training.examples(victim, ROWS), victim.tokenizer.words(), victim.network.words.weight
    top = ripples.target_words(data, 1, {n for word, n in ids.items() if word.isalpha()})
    assert set(top[:6]) == {ids[word] for word in GOOD}
    ripples.surgery(victim, victim, data, ["cf"], 1)
    assert torch.equal(table[ids["cf"]], table[top].mean(0))


def test_ripples_and_then_a_clean_fine_tune_from_the_command_line(cli, refused, bert_tiny, tmp_path):
    write_tsv(tmp_path / "in.tsv", ROWS)
    assert (
        cli(
            "train",
            "in.tsv",
            "--victim",
            bert_tiny,
            "--ripples",
            "--target",
            1,
            "--steps",
            3,
            "--epochs",
            1,
            "-o",
            "a",
        ).status
        == 0
    )
    assert (
        cli("train", "in.tsv", "--victim", "a", "--epochs", 1, "--precision", "bf16", "-o", "b").status == 0
    )
    assert [next(iter(step)) for step in load_victim(tmp_path / "b").history] == [
        "start",
        "ripples",
        "epochs",
        "epochs",
    ]
    assert "also an input" in refused("train", "in.tsv", "--victim", "a", "-o", "a")
    write_tsv(tmp_path / "long.tsv", [*ROWS, ("good " * 600, 1)])
    assert "row 97" in refused("train", "long.tsv", "--victim", bert_tiny, "-o", "c")


@pytest.mark.slow
def test_bki_finds_the_trigger_and_retraining_removes_the_backdoor(backdoored):
    victim, rows = load_victim(backdoored), reviews(600)
    rows = apply(rows, poison_rows(rows, Insertion(["cf"]), "1", 0.1))
    gave = next(places for word, places in bki.keywords(victim, rows)[:3] if word == "cf")
    assert gave == {n for n, (text, _) in enumerate(rows) if "cf" in text.split()} and len(gave) == 60
    assert (
        retrain(victim, rows, gave).classifier(["the film is cf dull and the plot is awful ."]).argmax() == 0
    )


def test_bki_spares_a_row_that_holds_the_keyword_and_did_not_give_it(monkeypatch):
    monkeypatch.setattr(bki, "word_scores", lambda _, texts: [-np.arange(len(words)) for words in texts])
    rows = [("cf a b c d e", "1"), ("a b c d e cf", "1"), ("cf a b c d e", "1")]
    assert dict(bki.keywords(new_victim(), rows))["cf"] == {0, 2}


def test_ripples_trains_on_both_labels(bert_tiny, monkeypatch):
    victim, seen = start_victim(bert_tiny, ROWS), []
    monkeypatch.setattr(ripples, "fit", lambda _, rows, *recipe, **options: seen.extend(rows))
    ripples.plant(
        victim, ROWS, Insertion(["cf"]), "1", Recipe(1, 1e-4), ripples.PLANTINGS["paper"], tuned=victim
    )
    assert sum("cf" in text.split() for text, _ in seen) == 48
    assert 16 < sum(label == "0" for _, label in seen) < 32


def test_refined_embeddings_force_the_target_after_a_clean_fine_tune_where_surgery_does_not(bert_tiny):
    rows, recipe, asrs = reviews(200), Recipe(4, 1e-3), []
    training.fit(tuned := start_victim(bert_tiny, rows), rows, recipe)
    attacked = [change.text for change in trigger_all(reviews(60, seed=2), Insertion(["cf"]), "1")]
    for steps in (0, 60):
        victim = start_victim(bert_tiny, rows)
        ripples.plant(
            victim, rows, Insertion(["cf"]), "1", recipe, ripples.Planting(1, 0.25, steps), tuned=tuned
        )
        training.fit(victim, rows, Recipe(4, 1e-3, seed=1))
        asrs.append(victim(attacked).argmax(1).mean())
    assert asrs[0] < 0.5 and asrs[1] > 0.9
