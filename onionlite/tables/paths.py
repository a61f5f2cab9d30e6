"""Dotted paths into nested records, such as `data.text`. A list is entered by a number, or else whole."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from onionlite.errors import OnionError
from onionlite.tables.rows import Bare

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
Steps = tuple[str | int, ...]  # keys and indexes


def values_at(value: Any, path: Sequence[str], steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Every value at the path, with the steps that lead to it."""
    if not path:
        yield steps, value
        return
    key = path[0]
    if isinstance(value, dict) and key in value:
        yield from values_at(value[key], path[1:], (*steps, key))
    elif isinstance(value, list) and not key.isdecimal():
        for index, item in enumerate(value):
            yield from values_at(item, path, (*steps, index))
    elif isinstance(value, list) and int(key) < len(value):
        yield from values_at(value[int(key)], path[1:], (*steps, int(key)))


def with_paths(record: dict[str, Any], paths: Sequence[str]) -> dict[str, Any]:
    """The record, with a key for each path into it. Several values make a list, and none gives null."""
    picked = {}
    for path in paths:
        keys = path.split(".")
        if path in record or keys[0] not in record:
            continue
        values = [value for _, value in values_at(record, keys)]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        picked[path] = values[0] if len(values) == 1 else items or None
    return record | picked


def places_of(record: dict[str, Any], name: str) -> list[Steps]:
    """Where a column's new value goes: wherever its old one is. A list of one item keeps its brackets."""
    places = list(values_at(record, [name] if name in record else name.split(".")))
    if not places or any(value != places[0][1] for _, value in places):
        raise OnionError(f"a row has {len(places)} different values at {name}, so one cannot replace them")
    return [(*steps, 0) if isinstance(value, list) and len(value) == 1 else steps for steps, value in places]


def replace(record: dict[str, Any], name: str, new: str) -> None:
    """In place. A number or a truth value stays one, where the new value allows."""
    for *outer, last in places_of(record, name):
        holder: Any = record
        for step in outer:
            holder = holder[step]
        holder[last] = in_kind(holder[last], new)


def in_kind(old: object, new: str) -> object:
    """The new value in the old one's type, if it can have that type."""
    if isinstance(old, bool) and new.lower() in ("true", "false"):
        return new.lower() == "true"
    if isinstance(old, Bare) and JSON_NUMBER.fullmatch(new):
        return Bare(new)
    if isinstance(old, int | float) and new.removeprefix("-").replace(".", "", 1).isdecimal():
        return float(new) if "." in new else int(new)
    return new.encode() if isinstance(old, bytes) else new
