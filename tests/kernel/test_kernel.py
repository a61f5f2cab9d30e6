import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from onionlite import OnionError
from onionlite.kernel import forward, products, reference
from onionlite.kernel.kernel import Kernel, Prefixes
from onionlite.kernel.plan import branches, tree
from onionlite.models.folder import ModelFolder
from onionlite.models.gpt2 import load_gpt2
from onionlite.ragged import bounds_of
from tests.support import needs_cuda, needs_int8

# Few distinct tokens, so that prefixes really are shared.
batches = st.lists(st.lists(st.sampled_from([0, 1, 2, 263]), max_size=30), max_size=12)
BATCH = [[5, 9, 200, 7, 3, 3], [5, 9, 7, 3, 3], list(range(90)), [4], []]


@pytest.fixture(scope="module")
def model(small):
    return load_gpt2(ModelFolder(small))


def assert_agrees(results, model, sequences, tolerance=1e-4):
    for result, sequence in zip(results, sequences, strict=True):
        assert result == pytest.approx(reference.log_probs(model, sequence).numpy(), abs=tolerance)


def sights(plan, size):
    return [list(tile.keys[row]) for tile in plan.tiles(size) for row in tile.mask]


def variants(data, trunks):
    """Some (place, the tokens before it, another ending)."""
    places = [
        (int(start + n), trunk[:n])
        for start, trunk in zip(bounds_of(trunks)[:-1], trunks, strict=True)
        for n in range(len(trunk))
    ]
    return [(*data.draw(st.sampled_from(places)), ending) for ending in data.draw(batches) if places]


def as_arrays(cases):
    columns = [c[0] for c in cases], [token for c in cases for token in c[2]], [len(c[2]) for c in cases]
    return [np.array(column, np.int64) for column in columns]


@given(batches, st.integers(1, 9), st.data())
def test_the_plan_has_one_node_a_prefix_and_each_sees_just_its_own_past(sequences, size, data):
    plan, predictors = tree(sequences)
    assert len(plan.tokens) == len({tuple(s[:n]) for s in sequences for n in range(1, len(s))})
    seen = sights(plan, size)
    pasts = [[plan.tokens[key] for key in seen[node]] if node >= 0 else [] for node in predictors]
    assert pasts == [sequence[:n] for sequence in sequences for n in range(len(sequence))]
    cases = variants(data, sequences)
    places, endings, sizes = as_arrays(cases)
    more, predictors = branches(plan, predictors[places], endings, sizes)
    seen, tokens = seen + sights(more, size), [*plan.tokens, *more.tokens]
    pasts = [[tokens[key] for key in seen[node]] if node >= 0 else [] for node in predictors]
    assert pasts == [before + ending[:n] for _, before, ending in cases for n in range(len(ending))]


@pytest.mark.slow
@given(batches, st.sampled_from([1, 7, 500]), st.data())
def test_the_kernel_agrees_with_the_reference(model, trunks, budget, data):
    kernel, cases = Kernel(model, budget=budget), variants(data, trunks)
    assert_agrees(kernel.log_probs(trunks), model, trunks)
    wanted = [reference.log_probs(model, a + b)[max(len(a) - 1, 0) :].sum().item() for _, a, b in cases]
    assert Prefixes(kernel, trunks).instead(*as_arrays(cases)) == pytest.approx(wanted, abs=1e-3)


def test_padding_on_either_side_is_never_computed(model):
    ids, kernel = torch.tensor([[5, 9, 7, -1, -1], [-1, 5, 9, 7, 3], [-1] * 5]), Kernel(model)
    wanted = [reference.log_probs(model, row).sum().item() for row in ([5, 9, 7], [5, 9, 7, 3], [])]
    assert kernel.log_likelihoods(ids, ids >= 0).tolist() == pytest.approx(wanted, abs=1e-4)
    assert kernel.nodes == 3


def test_the_portable_path_and_many_vocabulary_blocks_agree(model, monkeypatch):
    monkeypatch.setattr(products, "native", lambda _: False)
    monkeypatch.setattr(forward, "VOCABULARY_BLOCK", 50)
    assert_agrees(Kernel(model).log_probs(BATCH), model, BATCH)
    assert products.quickest(torch.device("cpu")) != "int8"
    with pytest.raises(OnionError, match="int8 needs"):
        Kernel(model, "int8")


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_short_precisions_stay_close(model, precision):
    if precision == "int8" and not products.native("int8"):
        pytest.skip("this machine has no int8 products")
    assert_agrees(Kernel(model, precision).log_probs(BATCH), model, BATCH, tolerance=0.15)


@needs_int8
def test_in_int8_a_sequence_gets_the_same_bits_in_any_pass(model):
    rng = np.random.default_rng(0)
    sequences = [rng.integers(260, size=size).tolist() for size in rng.integers(2, 90, 25)]
    kernel = Kernel(model, "int8")
    alone = [kernel.log_probs([sequence])[0] for sequence in sequences]
    assert np.concatenate(kernel.log_probs(sequences)) == pytest.approx(np.concatenate(alone), abs=1e-5)


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def test_two_workers_share_the_passes_and_leave_torchs_threads_alone(model, two_threads):
    kernel = Kernel(model)
    sequences = [[first, *range(40)] for first in range(10)]
    both_running = threading.Barrier(2, timeout=30)

    def threads_of_a_worker(part):
        both_running.wait()
        return torch.get_num_threads()

    assert kernel.in_passes(np.full(10, 40), threads_of_a_worker) == [1, 1]
    assert_agrees(kernel.log_probs(sequences), model, sequences)
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


@pytest.mark.slow
def test_a_thread_or_an_exit_handler_can_scan_after_the_main_thread_has_ended(small):
    program = f"""
import atexit, threading, torch, onionlite
torch.set_num_threads(2)
onion = onionlite.Onion.load({str(small)!r})
texts = [f"film {{n}} is a good one" for n in range(40)]
list(onion.scan(texts))
atexit.register(lambda: print(len(list(onion.scan(texts)))))
threading.Thread(target=lambda: threading.main_thread().join() or print(len(list(onion.scan(texts))))).start()
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "40\n" * 2
    )


def test_a_workers_error_reaches_the_caller_and_the_next_pass_runs(model, two_threads):
    kernel = Kernel(model)
    with pytest.raises(OnionError, match="97 tokens"):
        kernel.log_probs([[first] * 97 for first in range(4)])
    assert_agrees(kernel.log_probs(BATCH), model, BATCH)


def test_passes_of_every_size_show_the_products_few_shapes(model):
    kernel, heights = Kernel(model), set()
    [block] = kernel.forward.blocks
    kernel.forward.blocks = [lambda x: heights.add(len(x)) or block(x)]
    for length in range(2, 66):
        kernel.log_probs([[1] * length])
    assert heights == {16, 32, 48, 64}


def test_a_shortlist_still_gives_probabilities(model):
    exact, short = (np.concatenate(Kernel(model, shortlist=n).log_probs(BATCH)) for n in (None, 100))
    assert (exact < short).all() and (short < 0).all()


def test_a_sequence_past_the_positions_is_refused(model):
    with pytest.raises(OnionError, match="97 tokens"):
        Kernel(model).log_probs([[1] * 97])


@needs_cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.15)])
def test_cuda_agrees_and_a_pass_never_waits_for_the_device(small, model, precision, tolerance):
    kernel = Kernel(load_gpt2(ModelFolder(small)).cuda(), precision)
    assert_agrees(kernel.log_probs(BATCH), model, BATCH, tolerance)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            kernel.forward.run(tree(BATCH)[0], None, keep=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
