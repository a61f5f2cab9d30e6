import mmap
import platform

import pytest
import torch

from onionlite import OnionError
from onionlite.kernel import bench
from onionlite.models import random_gpt2
from onionlite.models.device import find_device, has_bf16

CPU = torch.device("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU starts")
def test_a_gpu_that_is_counted_but_cannot_start_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(OnionError, match=r"'cuda' cannot start \(.+\); use --device cpu"):
        find_device("cuda")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("present", [False, True])
def test_an_arm_processor_uses_bf16_if_it_has_it(monkeypatch, present):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: present)
    assert has_bf16(CPU) is present


@pytest.mark.slow
def test_peak_memory_forgets_what_came_before():
    if bench.peak_memory(CPU) is None:
        pytest.skip("this system keeps one peak for a process's life")
    with mmap.mmap(-1, 400_000_000) as pages:  # unlike a tensor's, these surely go back to the system
        torch.frombuffer(pages, dtype=torch.uint8).fill_(1)
    before = bench.peak_memory(CPU)
    bench.forget_peak(CPU)
    assert 0 < bench.peak_memory(CPU) < before - 300_000_000


def test_bench_times_random_weights_offline_and_names_a_speed_up_for_another_score(
    cli, refused, monkeypatch, tmp_path
):
    monkeypatch.setenv("ONIONLITE_HOME", str(tmp_path / "empty"))
    monkeypatch.setitem(random_gpt2.SIZES, "gpt2", (16, 1, 2))
    monkeypatch.setattr(bench, "peak_flops", lambda *_: 1e12)
    command = ["bench", "--random-weights", "--offline", "--length", 5, "--texts", 2]
    shown = cli(*command).out
    assert "weights random" in shown and "The speed-up of default and fast is for another score." in shown
    assert "need the size of one of" in refused(*command, "--model", "bert-tiny")
