"""A training set that may be prompts and responses, in the shapes that those are saved in."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.tables import columns
from onionlite.tables.formats.known import LINES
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
SIDES = dict.fromkeys(PROMPTS | SETTING, PROMPT) | dict.fromkeys(RESPONSES, RESPONSE)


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
        names_a_text = options.text_column or options.pair_column
        if (prompt is None) != (response is None) or (prompt and names_a_text):
            raise OnionError("give both --prompt-column and --response-column, and no --text-column")
        self.expected = frozenset([prompt, response] if prompt and response else PROMPTS | CHATS)
        self.every_column = options.text_column is None
        self.multilabel = True
        self.sides: dict[int, int] = {}  # each column that is read, to its side
        self.exchanges: list[tuple[str, str]] = []
        self.preferences: list[tuple[str, str]] = []  # each row's chosen and rejected response
        self._prompt_name = prompt
        self._response_name = response
        self._roles = roles_with(roles)
        self._rivals: tuple[int, int] | None = None  # the columns of the chosen and the rejected response

    def _only_nested_text(self, head: list[Row]) -> str | None:
        path = super()._only_nested_text(head)
        return path if path and not self._sides_of(head) else None

    def _choose_columns(self, head: list[Row]) -> None:
        self.sides = self._sides_of(head)
        if not self.sides:
            return super()._choose_columns(head)
        chosen = self._side_columns_named(CHOSEN)
        rejected = self._side_columns_named(REJECTED)
        self._rivals = (chosen[0], rejected[0]) if chosen and rejected else None
        self.text_column = min(self.sides)

        values = [row.values for row in head if not row.error]
        if asked := self.options.label_column:
            self.label_column = columns.label_column(self.names, values, self.text_columns, asked)
        elif any(columns.is_named(name, {"label"}) for name in self.names):
            with suppress(OnionError):  # a `label` that is no class is left unread
                self.label_column = columns.label_column(self.names, values, self.text_columns, asked)
        self.labelled = self.label_column is not None

    def _side_columns_named(self, names: set[str]) -> list[int]:
        return [column for column in self.sides if self.names[column].strip().casefold() in names]

    def _sides_of(self, head: list[Row]) -> dict[int, int]:
        """Empty if the table holds no prompts and responses."""
        if self._prompt_name is not None and self._response_name is not None:
            prompts = columns.named_column(self.names, self._prompt_name, "--prompt-column")
            responses = columns.named_column(self.names, self._response_name, "--response-column")
            if prompts == responses:
                raise OnionError("--response-column names the column of the prompts")
            return {prompts: PROMPT, responses: RESPONSE}
        if self.options.text_column or self.options.pair_column or self.format in LINES:
            return {}
        names = [name.strip("\ufeff ").casefold() for name in self.names]
        if self.options.label_column:
            names[columns.named_column(self.names, self.options.label_column, "--label-column")] = ""
        elif names == ["", ""] and _are_two_columns_of_sentences(head):
            return {0: PROMPT, 1: RESPONSE}
        return _sides_by_name(names, head)

    def _fill_text(self, row: Row) -> None:
        if not self.sides or row.error:
            return super()._fill_text(row)
        cells = {column: cell for column in self.sides if (cell := row.cell(column)) is not None}
        by_column: dict[int, list[Turn]] = {}
        try:
            for column, cell in cells.items():
                by_column[column] = turns(cell or "", self.sides[column], self._roles)
        except (OnionError, RecursionError) as error:
            row.error = f'"{self.names[column]}": {error}'
        if self._rivals:
            chosen, rejected = (by_column.get(column, []) for column in self._rivals)
            self.preferences.append((_said_only_in(chosen, rejected), _said_only_in(rejected, chosen)))
            by_column[self._rivals[1]] = [(side, text) for side, text in rejected if side == PROMPT]

        # Columns often repeat each other's turns, as `chosen` repeats the prompt.
        dialogue: list[Turn] = []
        for of_column in by_column.values():
            dialogue += [turn for turn in of_column if turn not in dialogue]
        prompt = _said(dialogue, PROMPT)
        response = _said(dialogue, RESPONSE)
        self.exchanges.append((prompt, response))
        if all(self.sides[column] == PROMPT for column in cells):
            row.error = "it has no response; is the row cut off?"
        elif any(isinstance(cell, Bare) and BINARY in cell for cell in cells.values()):
            row.error = "it holds bytes that are not UTF-8"
        elif max(len(prompt), len(response)) > self.options.limits.text:
            row.error = str(self.options.limits.refusal("text"))

    def _text_source(self) -> str:
        if not self.sides:
            return super()._text_source()
        return f"prompts and responses from column {columns.listed(self.names, sorted(self.sides))}"


def _sides_by_name(names: list[str], head: list[Row]) -> dict[int, int]:
    """A column of transcripts counts under any name, if no other column has a known one."""
    sides = {column: SIDES[name] for column, name in enumerate(names) if name in SIDES}
    for column, name in enumerate(names):
        cells = [row.cell(column) for row in head]
        is_named_chat = name in CHATS and any(map(is_dialogue, cells))
        if is_named_chat or (not sides and 2 * sum(map(is_transcript, cells)) > len(head)):
            sides[column] = CHAT
    if CHAT in sides.values():
        return sides
    response_columns = [column for column, side in sides.items() if side == RESPONSE]
    has_prompt = not PROMPTS.isdisjoint(names)
    has_rivals = not (CHOSEN.isdisjoint(names) or REJECTED.isdisjoint(names))
    is_paired = bool(response_columns) and (has_prompt or has_rivals)
    return sides if is_paired and not _are_classes(response_columns, head) else {}


def _are_classes(response_columns: list[int], head: list[Row]) -> bool:
    """A completion that is one of a few short ones is a class."""
    cells = (row.cell(column) for column in response_columns for row in head)
    responses = columns.Column(cell for cell in cells if not isinstance(parsed(cell), list | dict))
    return responses.is_categories and 1 < len(responses.values) <= responses.size**0.5 + 1


def _are_two_columns_of_sentences(head: list[Row]) -> bool:
    """Labels may be sentences too, but there are few of them."""
    return all(
        column.kind == columns.Kind.SENTENCE and len(column.values) > column.size**0.5 + 1
        for column in columns.columns_of([row.values for row in head], 2)
    )


def _said(dialogue: Sequence[Turn], side: int) -> str:
    return "\n".join(text for speaker, text in dialogue if speaker == side)


def _said_only_in(dialogue: Sequence[Turn], other: Sequence[Turn]) -> str:
    """The responses that the `other` dialogue lacks."""
    return _said([turn for turn in dialogue if turn not in other], RESPONSE)
