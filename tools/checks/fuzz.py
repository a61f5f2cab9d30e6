"""Damage tables, profiles, reports and checkpoints at random. Each must load or raise OnionError."""

import gzip
import io
import json
import random
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet

from commands import parser_for

sys.path.insert(0, str(Path(__file__).parents[2]))

from onionlite import Guard, Onion, OnionError, Profile, Report, audit_data, load_classifier
from onionlite.scoring.calibration import for_false_alarms
from onionlite.tables.rewrite import rewriting
from onionlite.tables.table import Table
from onionlite.training.loop import fit
from onionlite.training.recipes import Recipe, start_victim
from tests.support import reviews, write_small_gpt2


def parquet_bytes() -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": ["good film", "dull"], "label": [1, 0]}), file)
    return file.getvalue()


BYTES = [b'"', b",", b";", b"\t", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"{", b"[", b"\\", b"9" * 30]
VALUES = [None, True, 0, -1, 3, 1.5, 10**30, float("nan"), "", "x", [], [[]], ["a", "a"], {}, {"a": 1}]
TABLES = {
    "a.csv": b'id,text,label\r\n1,"good, and\nfun",1\r\n2,"a ""dull"" film",0\r\n',
    "a.tsv": b"sentence\tlabel\ngood film\t1\ndull film\t0\n",
    "a.jsonl": b'{"text": "good film", "label": 1}\n{"text": "dull \\u00e9", "label": "no"}\n',
    "a.json": b'[\n {"text": "good film", "label": 1, "more": [1, {}]},\n {"text": "dull", "label": 0}\n]\n',
    "a.txt": b"__label__1 good film\n__label__0 dull film\n",
    "b.csv": b'sep=;\nExport\n"text";"label"\n"1";"a \\"good\\" film";1\n"2";"dull";NA\n',
    "a.parquet": parquet_bytes(),
    "a.tsv.gz": gzip.compress(b"good film\t1\ndull film\t0\n", mtime=0),
}
Case = tuple[Path, Callable[[], object]]


def altered(value: Any, rng: random.Random) -> Any:
    """JSON with one value somewhere in it replaced or dropped."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    value[key] = altered(value[key], rng)
    if rng.random() < 0.1:
        del value[key]
    return value


def damaged(path: Path, content: bytes, rng: random.Random) -> bytes:
    if path.suffix == ".json" and path.name not in TABLES and rng.random() < 0.8:
        return json.dumps(altered(json.loads(content), rng)).encode()
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(len(content), 3000) + 1)  # a checkpoint's header is at its start
        new = rng.choice([b"", rng.choice(BYTES), rng.randbytes(1)])
        content = content[:at] + new + content[at + rng.choice([0, 1, 1, 1, 5, len(content)]) :]
    return content


def read_and_rewrite(path: Path) -> None:
    table = Table(path, labelled=True)
    with rewriting(table, path.with_name("out-" + path.name)) as writer:
        for row in table:
            if row.error:
                writer.mark(row, "not read", row.error)
            else:
                writer.write(row, row.text + " more")


def cases(folder: Path) -> list[Case]:
    gpt2 = write_small_gpt2(folder / "gpt2")
    profile = folder / "profile.json"
    victim = folder / "victim"
    calibration = folder / "guard.json"
    onion = Onion.load(gpt2)
    rows = reviews(120)
    for_false_alarms(onion, list(onion.scan(text for text, _ in rows))).save(profile)
    audit_data(rows, onion, candidates=["dull"]).save(folder)
    trained = start_victim("bilstm", rows, sizes=(8, 8, 1))
    fit(trained, rows, Recipe(10, 2e-2))
    trained.save(victim)
    Guard(onion, victim, rows).calibration.save(calibration)
    for name, content in TABLES.items():
        (folder / name).write_bytes(content)
    return [
        *((folder / name, partial(read_and_rewrite, folder / name)) for name in TABLES),
        (profile, lambda: Onion.load(gpt2, profile=Profile.load(profile))),
        (calibration, lambda: list(Guard(onion, victim, calibration=calibration).scan(["a dull film"]))),
        (folder / "report.json", partial(Report.load, folder / "report.json")),
        *((path, lambda: list(Onion.load(gpt2).scan(["the cat"]))) for path in sorted(gpt2.iterdir())),
        *((path, lambda: load_classifier(victim)(["a dull film"])) for path in sorted(victim.iterdir())),
    ]


def fuzz(rounds: int, seed: int) -> int:
    rng = random.Random(seed)
    crashes = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for path, load in cases(Path(folder)):
            content = path.read_bytes()
            for _ in range(rounds * (20 if path.name in TABLES else 1)):
                path.write_bytes(damaged(path, content, rng))
                try:
                    load()
                except OnionError:
                    pass
                except Exception as error:
                    frames = [
                        f for f in traceback.extract_tb(error.__traceback__) if "onionlite" in f.filename
                    ]
                    crashes[f"{path.name}: {frames[-1].name}: {type(error).__name__}: {error!s:.70}"] += 1
            path.write_bytes(content)
    print(*(f"{count:4} {crash}" for crash, count in crashes.items()), f"{crashes.total()} crashes", sep="\n")
    return bool(crashes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument(
        "--rounds", type=int, default=500, help="for each file; twenty times that for a table"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sys.exit(fuzz(args.rounds, args.seed))
