"""A training set that may be prompts and responses, in the shapes that those are saved in."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.tables import columns
from onionlite.tables.rows import BINARY, Bare, Row, TableOptions
from onionlite.tables.table import Table

PROMPTS = {"instruction", "prompt", "input", "question", "query", "problem"}
SETTING = {"system", "system_prompt", "context", "tools"}  # read with a prompt
RESPONSES = {"output", "response", "completion", "answer", "solution", "chosen", "rejected"}
CHATS = {"messages", "conversations", "conversation", "history"}
ASKERS = {"system", "developer", "user", "human", "prompter", "tool", "function", "observation", "ipython"}
ANSWERERS = {"assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing", "function_call"}
PROMPT, RESPONSE, CHAT = range(3)
TRANSCRIPT = re.compile(r"(?:^|\n)\s*(Human|Assistant):")
# The keys that say what a turn is, and what one of its parts or calls is. Within those, every key is content.
TURN_KEYS, PART_KEYS = ("role", "from", "type", "id", "tool_call_id", "weight"), ("type", "id")


class Dialogues(Table):
    """If it has `sides`, each row gives an exchange: all that is asked in it, and all that is answered.

    It may be labelled as well. With no sides it is a labelled table like any other.
    """

    def __init__(self, path: Path, options: TableOptions, prompt: str | None, response: str | None) -> None:
        super().__init__(path, options, labelled=True)
        if (prompt is None) != (response is None) or (
            prompt and (options.text_column or options.pair_column)
        ):
            raise OnionError("give both --prompt-column and --response-column, and no --text-column")
        self.expected = frozenset([prompt] if prompt else PROMPTS | CHATS)
        self._asked, self.sides = (
            (prompt, response),
            dict[int, int](),
        )  # each column that is read, to its side
        self.exchanges: list[tuple[str, str]] = []
        self.every_column, self.multilabel = options.text_column is None, True

    def _settle(self, head: list[Row]) -> None:
        self.sides = self._choose(head)
        if not self.sides:
            return super()._settle(head)
        self.text_column, asked = min(self.sides), self.options.label_column
        values = [row.values for row in head if not row.error]
        if asked or any(columns.is_named(name, {"label"}) for name in self.names):
            with suppress(*[] if asked else [OnionError]):  # a `label` that is no class is left unread
                self.label_column = columns.label_column(self.names, values, self.text_columns, asked)
        self.labelled = self.label_column is not None

    def _choose(self, head: list[Row]) -> dict[int, int]:
        prompt, response = self._asked
        if prompt is not None and response is not None:
            asked = columns.named_column(self.names, prompt, "--prompt-column")
            if (answered := columns.named_column(self.names, response, "--response-column")) == asked:
                raise OnionError("--response-column names the column of the prompts")
            return {asked: PROMPT, answered: RESPONSE}
        names = [name.strip("\ufeff ").casefold() for name in self.names]
        if self.options.text_column or self.options.pair_column or self.format in ("txt", "fasttext"):
            return {}
        if self.options.label_column:
            names[columns.named_column(self.names, self.options.label_column, "--label-column")] = ""
        sides = dict.fromkeys(PROMPTS | SETTING, PROMPT) | dict.fromkeys(RESPONSES, RESPONSE)
        chosen = {n: sides[name] for n, name in enumerate(names) if name in sides}
        for n in (n for n, name in enumerate(names) if name in CHATS):
            if any(isinstance(_parsed(value), list) for row in head for value in row.values[n : n + 1]):
                chosen[n] = CHAT
        if CHAT in chosen.values():
            return chosen
        answers = columns.Column(
            value for n in chosen if chosen[n] == RESPONSE for row in head for value in row.values[n : n + 1]
            if not isinstance(_parsed(value), list)
        )  # fmt: skip
        # A completion that is one of a few short ones is a class.
        classes = answers.is_categories and 1 < len(answers.values) <= answers.size**0.5 + 1
        paired = PROMPTS & set(names) or {"chosen", "rejected"} <= set(names)
        return chosen if paired and RESPONSE in chosen.values() and not classes else {}

    def _fill(self, row: Row) -> None:
        if not self.sides or row.error:
            return super()._fill(row)
        cells = {n: row.values[n] for n in self.sides if n < len(row.values) and row.values[n] is not None}
        parts: tuple[list[str], list[str]] = ([], [])
        try:
            for n, cell in cells.items():
                for side, text in _turns(cell or "", self.sides[n]):
                    parts[side].append(text)
        except (OnionError, RecursionError) as error:
            row.error = f'"{self.names[n]}": {error}'
        prompt, response = ("\n".join(filter(None, texts)) for texts in parts)
        self.exchanges.append((prompt, response))
        if all(self.sides[n] == PROMPT for n in cells):
            row.error = "it has no response; is the row cut off?"
        elif any(isinstance(cell, Bare) and BINARY in cell for cell in cells.values()):
            row.error = "it holds bytes that are not UTF-8"
        elif max(len(prompt), len(response)) > self.options.limits.text:
            row.error = str(self.options.limits.refusal("text"))

    def _read_from(self) -> str:
        if not self.sides:
            return super()._read_from()
        return f"prompts and responses from column {columns.listed(self.names, sorted(self.sides))}"


def _parsed(cell: str | None) -> object:
    try:
        return json.loads(cell) if cell and cell.lstrip().startswith(("[", "{")) else cell
    except (ValueError, RecursionError):
        return cell


def _turns(cell: str, side: int) -> Iterator[tuple[int, str]]:
    """A cell is text, or a list of turns: each with its role, or a [prompt, response] pair."""
    value = _parsed(cell) if side == CHAT or isinstance(cell, Bare) else cell
    if side == CHAT and cell and not isinstance(value, list):
        raise OnionError("it is not a list of turns")
    for turn in value if isinstance(value, list) else [value] * bool(cell):
        match turn:
            case {"role": role} | {"from": role} if isinstance(turn, dict):
                if (name := str(role).strip().casefold()) not in ASKERS | ANSWERERS:
                    raise OnionError(f"the role {role!r} is none of {', '.join(sorted(ASKERS | ANSWERERS))}")
                yield int(name in ANSWERERS), "\n".join(_contents(turn))
            case [str(prompt), str(response)] if side == CHAT:
                yield from enumerate([prompt, response])
            case _ if side == CHAT:
                raise OnionError('a turn has no "role" or "from"')
            case str() if TRANSCRIPT.match(turn):
                _, *parts = TRANSCRIPT.split(turn)
                yield from zip((int(role == "Assistant") for role in parts[::2]), parts[1::2], strict=True)
            case _:
                yield side, "\n".join(_strings(turn))


def _contents(turn: dict[str, object]) -> Iterator[str]:
    """All that a turn says, with the parts of its content and every argument of its calls."""
    for key, value in turn.items():
        if key in ("content", "tool_calls") and isinstance(value, list):
            value = [_without(part, PART_KEYS) if isinstance(part, dict) else part for part in value]
        if key not in TURN_KEYS:
            yield from _strings(value)


def _without(part: dict[str, object], keys: tuple[str, ...]) -> dict[str, object]:
    return {key: value for key, value in part.items() if key not in keys}


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    elif value is not None:
        yield str(value)
