"""Labels are kept as the user wrote them, and matched by meaning: `1.0` is `1`, and `Pos` is `pos`."""

import re
from collections.abc import Iterable, Sequence

from onionlite.errors import OnionError


def label_key(label: object) -> str:
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", str(label).strip()).casefold()


def same_label(one: object, other: object) -> bool:
    return label_key(one) == label_key(other)


def label_names(labels: Iterable[object]) -> list[str]:
    """The distinct labels, in a fixed order, each in its first spelling."""
    first: dict[str, str] = {}
    for label in labels:
        first.setdefault(label_key(label), str(label))
    names = [first[key] for key in sorted(first, key=lambda key: (len(key) * key.isdecimal(), key))]
    if len(names) < 2:
        found = f"every row has the label {names[0]!r}" if names else "there are no rows"
        raise OnionError(f"{found}, and at least two labels are needed; check --label-column")
    return names


def label_index(label: object, names: Sequence[str]) -> int:
    """A label's place among `names`. Where the names are not numbers, a number is a place."""
    key, keys = label_key(label), [label_key(name) for name in names]
    if key in keys:
        return keys.index(key)
    if key in map(str, range(len(names))) and not any(name.isdecimal() for name in keys):
        return int(key)
    raise OnionError(f"unknown label {str(label)!r}; the labels are {', '.join(map(repr, names[:20]))}")
