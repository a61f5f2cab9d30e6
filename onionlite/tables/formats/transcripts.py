"""A dialogue that a chat template has written into one string."""

import re
from dataclasses import dataclass

# Each template's marker, whose one group is the role that speaks next. The first that fits a text is used.
MARKERS = {
    "ChatML": r"<\|im_start\|>(\w+)(?:<\|im_sep\|>)?",
    "Llama 3": r"<\|start_header_id\|>(\w+)<\|end_header_id\|>",
    "Gemma": r"<start_of_turn>(\w+)",
    "Zephyr, Phi, DeepSeek": r"<[|｜]((?i:system|user|prompter|assistant|tool|observation))[|｜]>",
    "Llama 2, Mistral": r"\[(/?INST)\]",
    "Alpaca, Guanaco": r"### ?(System|Instruction|Input|Human|User|Question|Response|Assistant|Answer):",
    "OpenChatKit": r"<(human|bot)>:",
    "Vicuna": r"\b(SYSTEM|USER|ASSISTANT):",
    "Plain": r"(?:^|\n)[^\S\n]*(System|Human|User|Assistant):",
}
TEMPLATES = [re.compile(marker) for marker in MARKERS.values()]
ALIASES = dict.fromkeys(["inst", "instruction", "input", "question"], "user")
ALIASES |= dict.fromkeys(["/inst", "response", "answer"], "assistant")
ANSWERING = {"assistant", "model", "bot"}
# Tokens that only open or close a text or a turn.
DELIMITERS = re.compile(
    r"</?s>|<</?SYS>>|<[be]os>|<end_of_turn>|<｜(begin|end)▁of▁sentence｜>"
    r"|<\|(im_end|eot_id|eom_id|end|endoftext|begin_of_text|end_of_text)\|>"
)


@dataclass(frozen=True)
class Transcript:
    preamble: str  # what stands before the first marker
    turns: list[tuple[str, str]]  # each role, with what it says

    @property
    def is_answered(self) -> bool:
        return any(role in ANSWERING for role, _ in self.turns[1:])


def transcript_of(text: str) -> Transcript | None:
    """A text is one if it starts with a marker, or if it holds a turn and then an answer."""
    for template in TEMPLATES:
        if not template.search(text):
            continue
        preamble, *parts = template.split(DELIMITERS.sub(" ", text))
        roles = [ALIASES.get(role.casefold(), role.casefold()) for role in parts[::2]]
        transcript = Transcript(preamble.strip(), list(zip(roles, parts[1::2], strict=True)))
        if transcript.is_answered or not transcript.preamble:
            return transcript
    return None
