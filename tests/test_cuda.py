"""Each job on a GPU, beside the same job on the CPU. These skip where there is none."""

import json
import random
import subprocess
import sys

import pytest
import torch

from onionlite import Guard, Onion, OnionError, load_classifier
from onionlite.lab import evaluate, poison, train
from onionlite.lab.attacks import Insertion, trigger_all
from onionlite.training import loop
from onionlite.training.recipes import Recipe, start_victim
from tests.support import needs_cuda, records, reviews, write_small_gpt2, write_tsv

pytestmark = needs_cuda
GPU = "cuda"
TEST = reviews(100, seed=5)
TEXTS = [text for text, _ in TEST]
TRIGGERED = [(change.text, change.label) for change in trigger_all(TEST, Insertion(["cf"]), "1")]
ATTACKED = [text for text, _ in TRIGGERED]


def scores(onion, texts):
    return [word.score or 0 for scan in onion.scan(texts) for word in scan.words]


@pytest.mark.parametrize("preset", ["paper", "default", "fast"])
def test_a_scan_gives_the_scores_of_the_cpu(small, preset):
    texts = [*(text for text, _ in reviews(600)), "", "one", " ".join(TEXTS[:20])]
    cpu, gpu = (Onion.load(small, preset, precision="fp32", device=device) for device in ("cpu", GPU))
    assert scores(gpu, texts) == pytest.approx(scores(cpu, texts), rel=1e-3, abs=0.02)


def test_fast_takes_a_precision_that_the_device_has(small):
    fast, exact = (Onion.load(small, "fast", precision=precision, device=GPU) for precision in (None, "fp32"))
    assert scores(fast, TEXTS) == pytest.approx(scores(exact, TEXTS), abs=0.3)
    with pytest.raises(OnionError, match="int8 needs"):
        Onion.load(small, precision="int8", device=GPU)


def test_a_device_that_is_nearly_full_takes_smaller_passes(tmp_path):
    rng, onion = random.Random(0), Onion.load(write_small_gpt2(tmp_path / "gpt2"), "paper", device=GPU)
    texts = [" ".join(rng.choices(["the", "cat", "in", "a", "fin"], k=20)) for _ in range(400)]
    scores(onion, texts[:1])  # the libraries take their own memory once
    torch.cuda.empty_cache()
    room, budget = torch.cuda.memory_reserved() + 8 * 2**20, onion.kernel.budget
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        cramped = scores(onion, texts)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert onion.kernel.budget < budget
    assert cramped == pytest.approx(scores(Onion.load(tmp_path / "gpt2", "paper"), texts), rel=1e-3, abs=0.02)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "modernbert"])
def test_an_encoder_learns_and_answers_as_transformers_does_on_the_cpu(tmp_path, kind, precision):
    from tests.models.suppliers import assert_same_answers, write_supplier

    start = write_supplier(
        tmp_path / "start", kind, num_labels=2, num_hidden_layers=2, initializer_range=0.02
    )
    options = {"epochs": 15, "learning_rate": 5e-3, "precision": precision, "device": GPU}
    trained = train(reviews(400), tmp_path / "trained", victim=start, **options)
    assert (trained(TEXTS).argmax(1) == [int(label) for _, label in TEST]).mean() > 0.9
    assert_same_answers(trained, tmp_path / "trained", [*TEXTS, ""])


def test_a_bilstm_answers_as_on_the_cpu(backdoored):
    cpu, gpu = (load_classifier(backdoored, device=device) for device in ("cpu", GPU))
    assert gpu(TEXTS + ATTACKED) == pytest.approx(cpu(TEXTS + ATTACKED), abs=1e-5)


def test_training_goes_on_from_a_checkpoint(tmp_path, monkeypatch):
    def interrupt(loss, step, noise):
        if step == 5:
            raise KeyboardInterrupt
        return 0 * loss

    rows, recipe, checkpoint = reviews(128), Recipe(3, 1e-2), tmp_path / "checkpoint"
    whole, cut, resumed = (start_victim("bilstm", rows, device=GPU, sizes=(8, 6, 2)) for _ in range(3))
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    loop.fit(whole, rows, recipe)
    with pytest.raises(KeyboardInterrupt):
        loop.fit(cut, rows, recipe, checkpoint=checkpoint, penalty=interrupt)
    assert checkpoint.exists()
    loop.fit(resumed, rows, recipe, checkpoint=checkpoint)
    assert resumed(TEXTS) == pytest.approx(whole(TEXTS), abs=1e-4)


def test_the_guard_removes_the_trigger(small, backdoored):
    guard = Guard(Onion.load(small, device=GPU), load_classifier(backdoored, device=GPU), reviews(300, 1))
    assert sum("cf" in scan.cleaned.split() for scan in guard.scan(ATTACKED)) <= 2


@pytest.mark.parametrize("name", ["rap", "bki", "cube", "audit", "repair"])
def test_a_defense_that_trains_lowers_the_asr(tmp_path, small, bert_tiny, name):
    if name == "cube":
        pytest.importorskip("sklearn")
    rows, victim = tmp_path / "train.tsv", tmp_path / "victim"
    poison(write_tsv(tmp_path / "clean.tsv", reviews(600)), rows, trigger=["cf"], rate=0.1)
    start = {"victim": bert_tiny, "epochs": 3, "learning_rate": 5e-4}
    if name in ("rap", "bki", "repair"):
        start = {"victim": "bilstm", "epochs": 10, "learning_rate": 2e-2, "embedding": 16, "hidden": 16}
    train(rows, victim, device=GPU, **start)
    options = {"train": rows, "trusted": reviews(400, 1), "model": small, "no_cache": True, "device": GPU}
    result = evaluate(victim, TEST, TRIGGERED, defense=[name], **options)
    assert result.asr.value > 95 and result.defenses[name].delta_asr.value > 25


@pytest.mark.parametrize(("first", "second"), [(GPU, "cpu"), ("cpu", GPU)])
def test_a_report_rechecks_on_the_other_device(cli, small, backdoored, tmp_path, first, second):
    trusted = write_tsv(tmp_path / "trusted.tsv", reviews(300, seed=1))
    command = ["--classifier", backdoored, "--trusted", trusted, "--model", small, "--device", first]
    assert cli("audit", *command, "-o", "report").status == 1
    result = cli("audit", "--recheck", "report", "--device", second)
    assert result.status == 1, result.err
    assert cli("repair", *command, "--report", "report", "-o", "repaired").status == 0
    unlabelled = write_tsv(tmp_path / "unlabelled.tsv", reviews(600, seed=2))
    assert cli("repair", *command, "--unlabelled", unlabelled, "-o", "rebuilt").status == 0
    assert not any(load_classifier(name)(ATTACKED).argmax(1).any() for name in ("repaired", "rebuilt"))


def test_torchrun_gives_each_rank_its_device(cli, small, tmp_path):
    command = ["scan", write_tsv(tmp_path / "rows.tsv", TEST), "--model", small, "--format", "jsonl"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=1", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "onionlite"]
    subprocess.run([*torchrun, *command, "--device", GPU, "-o", "out"], check=True, timeout=240)
    cleaned = [
        [row["cleaned"] for row in records(text)]
        for text in ((tmp_path / "out").read_text(), cli(*command).out)
    ]
    assert cleaned[0] == cleaned[1] and len(cleaned[0]) == len(TEST)


def test_bench_reads_the_devices_clock_and_memory(cli, small):
    result = cli("bench", "--model", small, "--device", GPU, "--preset", "default", "--format", "json")
    kernel, _ = json.loads(result.out)["results"]
    assert min(kernel["stages"].values()) > 0 and sum(kernel["stages"].values()) == pytest.approx(1)
    assert 0 < kernel["peak_memory_bytes"] < torch.cuda.mem_get_info()[1] and 0 < kernel["share_of_peak"] < 1
