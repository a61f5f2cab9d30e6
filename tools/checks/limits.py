"""Feed `onionlite scan -` a 100 MB line and then 10,000 rows, under a 3 GB cap on memory. Linux only."""

import json
import re
import resource
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from subprocess import PIPE, Popen

from commands import parser_for
from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table

CAP = 3 * 10**9


def resident(process: Popen[str], field: str = "VmRSS") -> str:
    kilobytes = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
    return f"{int(kilobytes) / 1024:,.0f} MiB"


def ask(process: Popen[str], texts: list[str]) -> list[dict]:
    print(*texts, sep="\n", file=process.stdin, flush=True)
    return [json.loads(process.stdout.readline()) for _ in texts]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("file", help="texts, which are repeated as needed")
    parser.add_argument("--preset", default="default")
    args = parser.parse_args()
    rows = cycle(" ".join(row.text.split()) for row in Table(args.file, TableOptions(), False).strict())
    command = [sys.executable, "-m", "onionlite", "scan", "-", "--preset", args.preset]
    command += ["--format", "jsonl", "--on-error", "record"]
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as scan:
        ask(scan, ["the model has loaded"])
        start = time.monotonic()
        [refusal] = ask(scan, ["word " * 20_000_000])
        print(f"100 MB line: {time.monotonic() - start:.2f} s, {refusal['error']}")
        for done in range(50, 10_001, 50):
            ask(scan, list(islice(rows, 50)))
            if done in (1000, 10_000):
                print(f"{done:,} rows: {resident(scan)}, peak {resident(scan, 'VmHWM')}", flush=True)
