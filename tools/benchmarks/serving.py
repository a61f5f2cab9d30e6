"""The service under load, beside the same scanner on whole batches."""

import json
import random
import re
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np

from benchmarks.timing import labelled_rows, scan_all, seconds
from onionlite import Onion

HOST = "127.0.0.1"
CLIENTS = 16
SHORT_REQUESTS = 60
REQUESTS_BETWEEN_READINGS = 4000  # of the memory


@contextmanager
def running_service(args: Namespace) -> Iterator[int]:
    """Yields its port."""
    command = [sys.executable, "-m", "onionlite", "serve", "--port", "0"]
    command += ["--model", args.model, "--device", args.device]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = next(line for line in server.stderr if "listening" in line)
            yield int(announcement.rpartition(":")[2])
        finally:
            server.terminate()


def latencies_of(port: int, texts: list[str]) -> list[float]:
    """Each client sends one text, and the next once it has the answer."""

    def client(number: int) -> list[float]:
        connection = HTTPConnection(HOST, port)
        latencies = []
        for text in texts[number::CLIENTS]:
            start = time.perf_counter()
            connection.request("POST", "/scan", json.dumps({"texts": [text]}).encode())
            assert json.load(connection.getresponse())["scans"][0]["text"] == text
            latencies.append(time.perf_counter() - start)
        return latencies

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [latency for latencies in pool.map(client, range(CLIENTS)) for latency in latencies]


def resident_mebibytes(port: int) -> float:
    connection = HTTPConnection(HOST, port)
    connection.request("GET", "/metrics")
    [size] = re.findall(rb"\nprocess_resident_memory_bytes (\S+)", connection.getresponse().read())
    return float(size) / 2**20


def latencies_beside_a_long_request(port: int, rows: list[str]) -> tuple[list[float], list[float]]:
    """Of one-line requests, first alone and then from the moment that a 900 kB request has been sent."""

    def one_at_a_time() -> list[float]:
        latencies = []
        for text in rows[:SHORT_REQUESTS]:
            latencies += latencies_of(port, [text])
            time.sleep(0.2)
        return latencies

    alone = one_at_a_time()
    long_text = " ".join(rows * 10)[:890_000]
    with closing(HTTPConnection(HOST, port)) as connection:
        connection.request("POST", "/scan", json.dumps({"texts": [long_text]}, ensure_ascii=False).encode())
        return alone, one_at_a_time()


def serve(args: Namespace) -> None:
    """The service with 16 clients, against the same scanner on whole batches; and its memory."""
    rows = [text for text, _ in labelled_rows(args, "sst-2", "test")]
    rng = random.Random(0)
    onion = Onion.load(args.model, device=args.device)
    with running_service(args) as port:
        latencies_of(port, rows[:CLIENTS])
        scan_all(onion, rows[:CLIENTS])
        batched = 0.0
        served = 0.0
        latencies = []
        for _ in range(args.turns):
            texts = rng.sample(rows, 8 * CLIENTS)
            batched += seconds(scan_all, onion, texts)
            start = time.perf_counter()
            latencies += latencies_of(port, texts)
            served += time.perf_counter() - start
        median, slowest = np.quantile(latencies, [0.5, 0.99])
        print(f"{batched / served:.0%} of batch throughput; latency {median:.2f} s, {slowest:.2f} s at 99%")

        alone, beside = latencies_beside_a_long_request(port, rows)
        ratios = np.array(beside) / alone
        print(
            f"beside a 900 kB request, a one-line request takes {np.median(ratios):.1f} times its usual "
            f"{np.median(alone):.2f} s, and {ratios.max():.1f} times at worst"
        )
        for done in range(REQUESTS_BETWEEN_READINGS, args.requests + 1, REQUESTS_BETWEEN_READINGS):
            latencies_of(
                port, [f"{rng.choice(rows)} {rng.random()}" for _ in range(REQUESTS_BETWEEN_READINGS)]
            )
            print(f"{resident_mebibytes(port):.0f} MiB after {done:,} more requests", flush=True)
