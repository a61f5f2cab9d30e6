"""Two passes at once, each on half of the cores.

Most steps of a pass are too small to share between cores, so two independent passes finish sooner.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

from onionlite import pausing

WORKERS = 2
Part = TypeVar("Part")
Result = TypeVar("Result")


def available() -> int:
    """The passes that this thread may run at once.

    Any thread but the main one does its own work. It may have to pause, and it may outlive the workers.
    """
    main = threading.main_thread()
    is_main = threading.current_thread() is main and main.is_alive()  # which it is not in an exit handler
    return WORKERS if is_main and torch.get_num_threads() % WORKERS == 0 else 1


def run_all(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """If the caller is interrupted, the workers stop at their next checkpoint."""
    abandoned = threading.Event()

    def stop_if_abandoned() -> None:
        if abandoned.is_set():
            raise CancelledError

    def run(part: Part) -> Result:
        pausing.set_hook(stop_if_abandoned)
        return work(part)

    try:
        return list(_pool(os.getpid(), torch.get_num_threads()).map(run, parts))
    finally:
        abandoned.set()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Each `process` has its own, since threads do not survive a fork."""
    pool = ThreadPoolExecutor(WORKERS, "onionlite-kernel")
    all_started = threading.Barrier(WORKERS)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call takes the process's default, and would undo the next
        torch.set_num_threads(threads // WORKERS)
        all_started.wait()

    # A thread's setting becomes the default for later threads too, so a spare thread puts that back.
    with ThreadPoolExecutor(1) as spare:
        default = spare.submit(torch.get_num_threads).result()
        list(pool.map(take_share, range(WORKERS)))
        spare.submit(torch.set_num_threads, default).result()
    return pool
