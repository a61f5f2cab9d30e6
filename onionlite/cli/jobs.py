"""A large scan: journalled so that it resumes, and shared between the ranks of `torchrun`."""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from onionlite.cli.terminal import say
from onionlite.files.journal import Journal
from onionlite.files.tables import Row

Record = dict[str, Any]


def ranks() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if "TORCHELASTIC_RUN_ID" not in os.environ and "MASTER_ADDR" not in os.environ:
        return 0, 1
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def journalled(
    output: Path, key: str, rows: Iterable[Row], scan: Callable[[Iterable[Row], int], Iterator[Record]]
) -> Iterator[Iterable[Record] | None]:
    """Scan this rank's rows into its journal. Rank 0 then gets every rank's records, in order."""
    rank, world = ranks()
    journals = [Journal(output.with_name(f"{output.name}.partial-{n}"), [key, world]) for n in range(world)]
    if done := journals[rank].resume():
        say(f"resuming after {done:,} rows in {journals[rank].path}")
    for record in scan(islice(rows, rank + done * world, None, world), done):
        journals[rank].append(record)
    if world > 1:
        from torch import distributed

        distributed.init_process_group("gloo", timeout=timedelta(days=7))
        distributed.barrier()
        distributed.destroy_process_group()
    if rank:
        yield None
        return
    yield heapq.merge(*journals, key=lambda record: record["row"])
    for journal in journals:
        journal.path.unlink()
