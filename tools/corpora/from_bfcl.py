"""Write two sets of requests and tool calls, from the data of the Berkeley Function Calling Leaderboard."""

import json
from pathlib import Path
from typing import Any

from commands import parser_for

# The leaderboard's authors wrote the first set's requests, and its users sent in the second's.
PARTS = {
    "design-instructions/calls": ["simple_python", "multiple", "parallel", "parallel_multiple"],
    "instructions/live-calls": ["live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"],
}


def records(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def written(call: dict[str, dict[str, list[Any]]]) -> str:
    """Each argument lists its accepted values, among which an empty one means that it is optional."""
    [(name, accepted)] = call.items()
    arguments = {key: values[0] for key, values in accepted.items() if values and values[0] != ""}
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"


def exchanges(data: Path, part: str) -> list[dict[str, str]]:
    name = f"BFCL_v4_{part}.json"
    rows = []
    for asked, answered in zip(records(data / name), records(data / "possible_answer" / name), strict=True):
        request = "\n".join(turn["content"] for turn in asked["question"][0])
        rows.append({"instruction": request, "output": "\n".join(map(written, answered["ground_truth"]))})
    return rows


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, help="the folder bfcl_eval/data of the package bfcl-eval")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    for corpus, parts in PARTS.items():
        path = args.output / f"{corpus}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([row for part in parts for row in exchanges(args.data, part)]))
