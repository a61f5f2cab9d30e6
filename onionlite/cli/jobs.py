"""A large scan: journalled so that it resumes, and shared between the ranks of `torchrun`."""

import hashlib
import heapq
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from itertools import islice
from pathlib import Path

from onionlite.cli.options import under_torchrun
from onionlite.cli.stream import Record
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.hub.manifest import sha256
from onionlite.storage.journal import Journal
from onionlite.storage.locks import locked
from onionlite.tables.rows import Row
from onionlite.tables.table import Table


def ranks() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if not under_torchrun():
        return 0, 1
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class Job:
    table: Table
    output: Path

    @contextmanager
    def journalled(
        self, settings: object, scan: Callable[[Iterable[Row], int], Iterator[Record]]
    ) -> Iterator[Iterable[Record] | None]:
        """Scan this rank's rows into its journal. Rank 0 then gets every rank's records, in order."""
        rank, world = ranks()
        job = json.dumps([settings, sha256(self.table.path), asdict(self.table.options)], default=str)
        key = [hashlib.sha256(job.encode()).hexdigest(), world]
        journals = [Journal(_journal(self.output, n), key) for n in range(world)]
        if done := journals[rank].resume():
            say(f"resuming after {done:,} rows in {journals[rank].path}")
        for record in scan(islice(self.table, rank + done * world, None, world), done):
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


def _journal(output: Path, rank: int) -> Path:
    return output.with_name(f"{output.name}.partial-{rank}")


@contextmanager
def claim(table: Table | None, output: Path | None) -> Iterator[Job | None]:
    """Lock the output before any work. There is a job to resume only from one file to another."""
    rank, world = ranks()
    resumable = table and table.path.is_file() and output and (output.is_file() or not output.exists())
    if world > 1 and not resumable:
        raise OnionError("under torchrun, scan needs a FILE and -o OUT")
    if output is None:
        yield None
        return
    with locked(_journal(output, rank) if rank else output):
        yield Job(table, output) if resumable and table else None
