"""The service under load, beside the same scanner on whole batches."""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

from onionlite import Onion, read_labelled

CLIENTS = 16
SHORT_REQUESTS = 60


def load(port: int, texts: list[str]) -> list[float]:
    """Each request's latency. A client sends one text, and the next once it has the answer."""

    def client(own: list[str]) -> list[float]:
        connection, spent = HTTPConnection("127.0.0.1", port), []
        for text in own:
            start = time.perf_counter()
            connection.request("POST", "/scan", json.dumps({"texts": [text]}).encode())
            assert json.load(connection.getresponse())["scans"][0]["text"] == text
            spent.append(time.perf_counter() - start)
        return spent

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [each for own in pool.map(client, (texts[n::CLIENTS] for n in range(CLIENTS))) for each in own]


def resident(port: int) -> float:
    (connection := HTTPConnection("127.0.0.1", port)).request("GET", "/metrics")
    return (
        float(re.findall(rb"\nprocess_resident_memory_bytes (\S+)", connection.getresponse().read())[0])
        / 2**20
    )


def latencies_beside_a_long_request(port: int, rows: list[str]) -> tuple[list[float], list[float]]:
    """Of one-line requests, first alone and then from the moment that a 900 kB request has been sent."""

    def each_alone() -> list[float]:
        spent = []
        for text in rows[:SHORT_REQUESTS]:
            spent += load(port, [text])
            time.sleep(0.2)
        return spent

    usual = each_alone()
    long_text = " ".join(rows * 10)[:890_000]
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/scan", json.dumps({"texts": [long_text]}, ensure_ascii=False).encode())
        return usual, each_alone()


def serve(args: argparse.Namespace) -> None:
    rows = [text for text, _ in read_labelled(args.data / "sst-2" / "test.tsv")]
    rng, onion = random.Random(0), Onion.load(args.model, device=args.device)
    command = [
        sys.executable,
        "-m",
        "onionlite",
        "serve",
        "--port",
        "0",
        "--model",
        args.model,
        "--device",
        args.device,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(line for line in server.stderr or () if "listening" in line).rpartition(":")[2])
            load(port, rows[:CLIENTS])
            list(onion.scan(rows[:CLIENTS]))
            whole, served, latencies = 0.0, 0.0, list[float]()
            for texts in (rng.sample(rows, 8 * CLIENTS) for _ in range(args.turns)):
                start = time.perf_counter()
                list(onion.scan(texts))
                whole += (middle := time.perf_counter()) - start
                latencies += load(port, texts)
                served += time.perf_counter() - middle
            median, slowest = np.quantile(latencies, [0.5, 0.99])
            print(
                f"{whole / served:.0%} of batch throughput; latency {median:.2f} s, and {slowest:.2f} s at "
                "99%"
            )
            usual, beside = latencies_beside_a_long_request(port, rows)
            ratios = np.array(beside) / usual
            print(
                f"beside a 900 kB request, a one-line request takes {np.median(ratios):.1f} times its usual "
                f"{np.median(usual):.2f} s, and {ratios.max():.1f} times at worst"
            )
            for done in range(1, args.requests // 4000 + 1):
                load(port, [f"{rng.choice(rows)} {rng.random()}" for _ in range(4000)])
                print(f"{resident(port):.0f} MiB after {4000 * done:,} more requests", flush=True)
        finally:
            server.terminate()
