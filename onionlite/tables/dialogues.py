"""A training set that may be prompts and responses, in the shapes that those are saved in."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.tables import columns
from onionlite.tables.rows import BINARY, Bare, Row, TableOptions
from onionlite.tables.table import Table
from onionlite.tables.turns import (
    CHAT,
    PROMPT,
    RESPONSE,
    Turn,
    is_dialogue,
    is_transcript,
    parsed,
    roles_with,
    turns,
)

PROMPTS = {"instruction", "prompt", "input", "question", "query", "problem"}
SETTING = {"system", "system_prompt", "context", "tools"}  # read with a prompt
CHOSEN = {"chosen", "chosen_response", "preferred_output"}
REJECTED = {"rejected", "rejected_response", "non_preferred_output"}
RESPONSES = {"output", "response", "completion", "answer", "solution", *CHOSEN, *REJECTED}
CHATS = {"messages", "conversations", "conversation", "history"}


class Dialogues(Table):
    """If it has `sides`, each row gives an exchange: all that is asked in it, and all that is answered.

    A rejected response is kept apart, beside the chosen one. The table may be labelled as well. With no
    sides it is a labelled table like any other.
    """

    def __init__(
        self,
        path: Path,
        options: TableOptions,
        prompt: str | None,
        response: str | None,
        roles: Sequence[str] = (),
    ) -> None:
        super().__init__(path, options, labelled=True)
        if (prompt is None) != (response is None) or (
            prompt and (options.text_column or options.pair_column)
        ):
            raise OnionError("give both --prompt-column and --response-column, and no --text-column")
        self.expected = frozenset([prompt, response] if prompt and response else PROMPTS | CHATS)
        self._asked, self._roles = (prompt, response), roles_with(roles)
        self.sides: dict[int, int] = {}  # each column that is read, to its side
        self._rivals: list[int] = []  # the columns of the chosen and the rejected response, if it has both
        self.exchanges: list[tuple[str, str]] = []
        self.preferences: list[tuple[str, str]] = []
        self.every_column, self.multilabel = options.text_column is None, True

    def _only_nested_text(self, head: list[Row]) -> str | None:
        path = super()._only_nested_text(head)
        return path if path and not self._choose(head) else None

    def _settle(self, head: list[Row]) -> None:
        self.sides = self._choose(head)
        if not self.sides:
            return super()._settle(head)
        named = [
            [n for n in self.sides if self.names[n].strip().casefold() in own] for own in (CHOSEN, REJECTED)
        ]
        self._rivals = [own[0] for own in named] if all(named) else []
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
        elif names == ["", ""] and all(
            map(_holds_sentences, columns.columns_of([row.values for row in head], 2))
        ):
            return {0: PROMPT, 1: RESPONSE}
        sides = dict.fromkeys(PROMPTS | SETTING, PROMPT) | dict.fromkeys(RESPONSES, RESPONSE)
        chosen = {n: sides[name] for n, name in enumerate(names) if name in sides}
        for n, name in enumerate(names):
            cells = [value for row in head for value in row.values[n : n + 1]]
            if (
                name in CHATS
                and any(map(is_dialogue, cells))
                or name not in RESPONSES
                and 2 * sum(map(is_transcript, cells)) > len(head)
                and not chosen
            ):
                chosen[n] = CHAT
        if CHAT in chosen.values():
            return chosen
        answers = columns.Column(
            value for n in chosen if chosen[n] == RESPONSE for row in head for value in row.values[n : n + 1]
            if not isinstance(parsed(value), list | dict)
        )  # fmt: skip
        # A completion that is one of a few short ones is a class.
        classes = answers.is_categories and 1 < len(answers.values) <= answers.size**0.5 + 1
        paired = PROMPTS & set(names) or (CHOSEN & set(names) and REJECTED & set(names))
        return chosen if paired and RESPONSE in chosen.values() and not classes else {}

    def _fill(self, row: Row) -> None:
        if not self.sides or row.error:
            return super()._fill(row)
        cells = {n: row.values[n] for n in self.sides if n < len(row.values) and row.values[n] is not None}
        read: dict[int, list[Turn]] = {}
        try:
            for n, cell in cells.items():
                read[n] = turns(cell or "", self.sides[n], self._roles)
        except (OnionError, RecursionError) as error:
            row.error = f'"{self.names[n]}": {error}'
        if self._rivals:
            chosen, rejected = (read.get(n, []) for n in self._rivals)
            own = ([turn for turn in a if turn not in b] for a, b in ((chosen, rejected), (rejected, chosen)))
            self.preferences.append((_said(next(own), RESPONSE), _said(next(own), RESPONSE)))
            read[self._rivals[1]] = [turn for turn in rejected if turn[0] == PROMPT]
        # Columns often repeat each other's turns, as `chosen` repeats the prompt.
        said: list[Turn] = []
        for own_turns in read.values():
            said += [turn for turn in own_turns if turn not in said]
        prompt, response = _said(said, PROMPT), _said(said, RESPONSE)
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


def _holds_sentences(column: columns.Column) -> bool:
    """Labels may be sentences too, but there are few of them."""
    return column.kind == columns.Kind.SENTENCE and len(column.values) > column.size**0.5 + 1


def _said(dialogue: Sequence[Turn], side: int) -> str:
    return "\n".join(text for own, text in dialogue if own == side)
