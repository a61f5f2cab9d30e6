"""The special tokens around a text or a pair, and how a pair that is too long is cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onionlite.models.strict_json import StrictJson

# These stand for the two texts among a template's ids.
FIRST = -1
SECOND = -2


class Tokens(list[int]):
    """Ids. Those from the place `second` on have the token type 1."""

    second: int | None = None


@dataclass(frozen=True)
class Template:
    single: tuple[int, ...] = (FIRST,)
    pair: tuple[int, ...] = (FIRST, SECOND)
    second: int | None = 1  # the place in `pair` at which the token type 1 begins

    @classmethod
    def bert(cls, start: int, end: int) -> "Template":
        return cls((start, FIRST, end), (start, FIRST, end, SECOND, end), 3)

    @classmethod
    def roberta(cls, start: int, end: int) -> "Template":
        return cls((start, FIRST, end), (start, FIRST, end, end, SECOND, end), None)

    @classmethod
    def of(cls, processor: StrictJson) -> "Template":
        """From tokenizer.json's post-processor."""
        usual = {"BertProcessing": cls.bert, "RobertaProcessing": cls.roberta}
        kind = processor.take("type", None, ["TemplateProcessing", "ByteLevel", *usual])
        if kind != "TemplateProcessing":
            found = (
                usual[kind](processor.take("cls")[1], processor.take("sep")[1]) if kind in usual else cls()
            )
            processor.finish(["trim_offsets", "add_prefix_space", "use_regex"])  # all are for offsets
            return found
        named = {("SpecialToken", k): token["ids"] for k, token in processor.take("special_tokens").items()}
        named |= {("Sequence", "A"): [FIRST], ("Sequence", "B"): [SECOND]}
        for part in [*processor.peek("single"), *processor.peek("pair")]:
            for kind, facts in part.items():
                if (kind, facts["id"]) not in named:
                    raise processor.refusal(
                        f"its template has the id {facts['id']!r}, which it does not define"
                    )
        (single, zeros), (pair, types) = (
            zip(
                *(
                    (n, facts["type_id"])
                    for part in parts
                    for kind, facts in part.items()
                    for n in named[kind, facts["id"]]
                ),
                strict=True,
            )
            for parts in (processor.take("single"), processor.take("pair"))
        )
        processor.finish()
        texts = [[n for n in ids if n < 0] for ids in (single, pair)]
        if texts != [[FIRST], [FIRST, SECOND]] or any(zeros) or list(types) != sorted(map(bool, types)):
            raise processor.refusal("its template repeats or reorders the texts, or their token types")
        return cls(single, pair, types.index(1) if 1 in types else None)

    def untyped(self) -> "Template":
        return replace(self, second=None)

    def around(self, texts: Sequence[list[int]], limit: int | None, keeps_end: bool) -> Tokens:
        """The longer text is cut first, to a `limit` that counts the special tokens too."""
        layout = self.pair if len(texts) == 2 else self.single
        tokens = Tokens()
        if limit is not None:
            sizes = _shares([*map(len, texts)], max(limit - len(layout) + len(texts), 0))
            texts = [
                ids[len(ids) - n :] if keeps_end else ids[:n] for ids, n in zip(texts, sizes, strict=True)
            ]
        for place, item in enumerate(layout):
            if len(texts) == 2 and place == self.second:
                tokens.second = len(tokens)
            tokens += texts[-1 - item] if item < 0 else [item]
        return tokens


def _shares(sizes: list[int], room: int) -> list[int]:
    if len(sizes) == 1:
        return [min(sizes[0], room)]
    short = min(*sizes, room // 2)
    long = min(max(sizes), room - short)
    return [long, short] if sizes[0] > sizes[1] else [short, long]
