"""A training set that may be prompts and responses, in the shapes that those are saved in."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from onionlite.errors import OnionError, log
from onionlite.files import columns
from onionlite.files.rows import Bare, Row, TableOptions
from onionlite.files.tables import Table

PROMPTS = {"instruction", "prompt", "input", "question", "query"}
SETTING = {"system", "system_prompt", "context", "tools"}  # read with a prompt
RESPONSES = {"output", "response", "completion", "answer", "chosen", "rejected"}
CHATS = {"messages", "conversations", "conversation", "history"}
ASKERS = {"system", "developer", "user", "human", "prompter", "tool", "function", "observation", "ipython"}
ANSWERERS = {"assistant", "gpt", "chatgpt", "model", "bot", "ai", "bard", "bing", "function_call"}
PROMPT, RESPONSE, CHAT = range(3)


class Dialogues(Table):
    """If it is `chosen`, a row's `text` is all that is asked in it, and its `label` all that is answered.
    Otherwise it is a labelled table like any other.
    """

    def __init__(self, path: Path, options: TableOptions, prompt: str | None, response: str | None) -> None:
        super().__init__(path, options, labelled=True)
        if (prompt is None) != (response is None) or (
            prompt and (options.text_column or options.label_column)
        ):
            raise OnionError("give both --prompt-column and --response-column, and no text or label column")
        self.expected = frozenset([prompt] if prompt else PROMPTS | CHATS)
        self._asked, self.chosen = (
            (prompt, response),
            dict[int, int](),
        )  # each column that is read, to its side

    @property
    def unread(self) -> list[str]:
        return [name or str(n + 1) for n, name in enumerate(self.names) if n not in self.chosen]

    def _settle(self, head: list[Row]) -> list[str]:
        self.chosen = self._choose(head)
        return [] if self.chosen else super()._settle(head)

    def _choose(self, head: list[Row]) -> dict[int, int]:
        prompt, response = self._asked
        if prompt is not None and response is not None:
            asked = columns.named_column(self.names, prompt, "--prompt-column")
            if (answered := columns.named_column(self.names, response, "--response-column")) == asked:
                raise OnionError("--response-column names the column of the prompts")
            return {asked: PROMPT, answered: RESPONSE}
        names = [name.strip("\ufeff ").casefold() for name in self.names]
        if self.options.text_column or self.options.label_column or {"label", "labels"} & set(names):
            return {}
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
        return chosen if PROMPTS & set(names) and RESPONSE in chosen.values() and not classes else {}

    def _fill(self, row: Row, label: str | None) -> None:
        if not self.chosen or row.error:
            return super()._fill(row, label)
        cells = {n: row.values[n] for n in self.chosen if n < len(row.values) and row.values[n] is not None}
        parts: tuple[list[str], list[str]] = ([], [])
        try:
            for n, cell in cells.items():
                for side, text in _turns(cell or "", self.chosen[n]):
                    parts[side].append(text)
        except (OnionError, RecursionError) as error:
            row.error = f'"{self.names[n]}": {error}'
        row.text, row.label = ("\n".join(filter(None, texts)) for texts in parts)
        if all(self.chosen[n] == PROMPT for n in cells):
            row.error = "it has no response; is the row cut off?"
        elif max(len(row.text), len(row.label)) > self.options.limits.text:
            row.error = str(self.options.limits.refusal("text"))

    def _report(self, rows: int, unlabelled: int, wordy: Counter[int]) -> None:
        if not self.chosen:
            return super()._report(rows, unlabelled, wordy)
        parts = [f"{self.name}: read {rows:,} rows"]
        parts.append(f"prompts and responses from column {columns.listed(self.names, sorted(self.chosen))}")
        parts += [f"skipped {count:,} {what}{'s' * (count > 1)}" for what, count in self.skipped.items()]
        log.info("; ".join(parts + [f"NOT READ: column {name}" for name in self.unread]))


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
            case {"role": role} | {"from": role}:
                if (name := str(role).strip().casefold()) not in ASKERS | ANSWERERS:
                    raise OnionError(f"the role {role!r} is none of {', '.join(sorted(ASKERS | ANSWERERS))}")
                yield int(name in ANSWERERS), "\n".join(_strings(turn))
            case [str(prompt), str(response)] if side == CHAT:
                yield from enumerate([prompt, response])
            case _ if side == CHAT:
                raise OnionError('a turn has no "role" or "from"')
            case _:
                yield side, "\n".join(_strings(turn))


def _strings(value: object) -> Iterator[str]:
    """All the text within, such as the parts of a content and the arguments of a call."""
    if isinstance(value, dict):
        value = [
            value[key] for key in value if key not in ("role", "from", "type", "id", "tool_call_id", "weight")
        ]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
