"""The turns of a dialogue in one cell, in the shapes that chat, preference and agent data are saved in."""

import json
from collections.abc import Iterator, Mapping, Sequence

from onionlite.errors import OnionError
from onionlite.tables.formats.transcripts import transcript_of
from onionlite.tables.rows import Bare

# The sides that a column may hold.
PROMPT = 0
RESPONSE = 1
CHAT = 2  # both
ASKERS = "system developer user human prompter tool function observation ipython tool_response environment"
ANSWERERS = "assistant gpt chatgpt model bot ai bard bing function_call tool_call"
# The keys that say what a turn is, and what one of its parts or calls is. Within those, every key is content.
TURN_KEYS = ("role", "from", "type", "id", "tool_call_id", "weight")
PART_KEYS = ("type", "id")
Turn = tuple[int, str]  # its side and its text


def roles_with(given: Sequence[str]) -> dict[str, int]:
    """Each role's side. `given` holds further ones, as NAME=prompt or NAME=response."""
    roles = dict.fromkeys(ASKERS.split(), PROMPT) | dict.fromkeys(ANSWERERS.split(), RESPONSE)
    for role in given:
        name, _, side = role.rpartition("=")
        if not name or side not in ("prompt", "response"):
            raise OnionError("--role takes NAME=prompt or NAME=response")
        roles[name.strip().casefold()] = RESPONSE if side == "response" else PROMPT
    return roles


def parsed(cell: object) -> object:
    try:
        return json.loads(cell) if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")) else cell
    except (ValueError, RecursionError):
        return cell


def is_dialogue(cell: str | None) -> bool:
    return isinstance(parsed(cell), list) or is_transcript(cell)


def is_transcript(cell: str | None) -> bool:
    transcript = None if isinstance(cell, Bare) else transcript_of(cell or "")
    return transcript is not None and transcript.is_answered


def turns(cell: str, side: int, roles: Mapping[str, int]) -> list[Turn]:
    """A cell is text, a transcript, or a list of turns: each with its role, or a [prompt, response] pair."""
    value = parsed(cell)
    first = next(iter(value), None) if isinstance(value, list) else value
    if not (side == CHAT or isinstance(cell, Bare) or _is_turn(first)):
        value = cell  # a text that happens to be JSON
    if side == CHAT and cell and not is_dialogue(cell):
        raise OnionError("it is not a list of turns, nor a transcript with role markers as in the other rows")
    return [(side, text.strip()) for side, text in _turns(value, side, roles) if text.strip()]


def _is_turn(value: object) -> bool:
    keys = set(value) if isinstance(value, dict) else set()
    return bool(keys & {"role", "from"} and keys & {"content", "value", "tool_calls"})


def _turns(value: object, side: int, roles: Mapping[str, int]) -> Iterator[Turn]:
    if not value:
        return
    for turn in value if isinstance(value, list) else [value]:
        match turn:
            case {"role": role} | {"from": role} if side == CHAT or _is_turn(turn):
                assert isinstance(turn, dict)
                is_call = str(role).strip().casefold().endswith("_call")
                yield _side_of(role, roles), "\n".join(_contents(turn, is_call))
            case {"messages": list(inner), **rest}:  # as in OpenAI's preference format
                yield from _turns(inner, CHAT, roles)
                other_values = [item for item in rest.values() if not isinstance(item, bool)]
                yield side, "\n".join(_strings(other_values))
            case [str(prompt), str(response)] if side == CHAT:
                yield PROMPT, prompt
                yield RESPONSE, response
            case str() if transcript := transcript_of(turn):
                yield PROMPT if side == CHAT else side, transcript.preamble
                yield from ((_side_of(role, roles), text) for role, text in transcript.turns)
            case _ if side == CHAT:
                raise OnionError('a turn has no "role" or "from"')
            case _:
                yield side, "\n".join(_strings(turn))


def _side_of(role: object, roles: Mapping[str, int]) -> int:
    name = str(role).strip().casefold()
    if name not in roles:
        raise OnionError(f"the role {role!r} is unknown; give --role {role}=prompt or --role {role}=response")
    return roles[name]


def _contents(turn: Mapping[str, object], is_call: bool) -> Iterator[str]:
    """All that a turn says, with the parts of its content and every argument of its calls."""
    for key, value in turn.items():
        if key in ("content", "tool_calls") and isinstance(value, list):
            value = [_without(part, PART_KEYS) if isinstance(part, dict) else part for part in value]
        if key not in TURN_KEYS:
            yield from _strings(parsed(value) if is_call else value)


def _without(part: dict[str, object], keys: tuple[str, ...]) -> dict[str, object]:
    return {key: value for key, value in part.items() if key not in keys}


def _strings(value: object) -> Iterator[str]:
    """A call's `arguments` are often JSON within a string, whose escapes would hide their words."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _strings(parsed(item) if key == "arguments" else item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif value is not None:
        yield str(value)
