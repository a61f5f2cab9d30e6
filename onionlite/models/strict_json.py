"""A supplier's JSON settings. Each key is honoured, known not to matter, or refused by name."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError


class StrictJson:
    """Taking a key honours it. `finish` refuses any that was not taken."""

    def __init__(self, values: Mapping[str, Any], place: Path | str) -> None:
        self._left = dict(values)
        self._place = place

    def take(self, key: str, default: Any = ..., allowed: Collection[Any] | None = None) -> Any:
        if default is ... and key not in self._left:
            raise OnionError(f"{self._place} has no {key}")
        value = self._left.pop(key, default)
        if allowed is not None and value not in list(allowed):
            raise self.refusal(
                f"{key} is {value!r:.60}, and onionlite runs only {' or '.join(map(repr, allowed))}"
            )
        if type(default) in (int, float) and allowed is None and not isinstance(value, int | float):
            raise self.refusal(f"{key} is {value!r:.60}, and not a number")
        return value

    def peek(self, key: str) -> Any:
        return self._left.get(key)

    def others(self, known: Collection[str]) -> list[str]:
        return sorted(self._left.keys() - set(known))

    def parts(self, key: str, within: str) -> list["StrictJson"]:
        """One step of a tokenizer, or those of a sequence."""
        step = self.take(key, None) or {"type": "Sequence", within: []}
        steps = step[within] if step.get("type") == "Sequence" else [step]
        return [StrictJson(each, f"{self._place}, {key}") for each in steps]

    def part(self, key: str) -> "StrictJson":
        return StrictJson(self.take(key, None) or {}, f"{self._place}, {key}")

    def finish(self, inert: Collection[str] = (), fixed: Mapping[str, tuple[Any, ...]] | None = None) -> None:
        """`fixed` keys may have just the values that ask for what we do anyway."""
        for key, values in (fixed or {}).items():
            self.take(key, values[0], values)
        if unknown := self.others(inert):
            raise self.refusal(f"onionlite does not honour {', '.join(unknown)}")

    def finish_loosely(
        self, inert: Collection[str], fixed: Mapping[str, tuple[Any, ...]], refused: Collection[str]
    ) -> list[str]:
        """Returns the keys that transformers never reads. Its private keys are refused too."""
        ignored = [key for key in self.others([*inert, *fixed, *refused]) if not key.startswith("_")]
        self.finish([*inert, *ignored], fixed)
        return ignored

    def refusal(self, cause: str) -> OnionError:
        return OnionError(
            f"{self._place}: {cause}, so it might not run what production runs; "
            "fix the folder, or wrap production's own code as module:function"
        )
