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
        fixed = {"BertProcessing": cls.bert, "RobertaProcessing": cls.roberta}
        kind = processor.take("type", None, ["TemplateProcessing", "ByteLevel", *fixed])
        if kind == "TemplateProcessing":
            return cls._spelled_out(processor)
        template = cls()
        if kind in fixed:
            template = fixed[kind](processor.take("cls")[1], processor.take("sep")[1])
        processor.finish(["trim_offsets", "add_prefix_space", "use_regex"])  # all are for offsets
        return template

    @classmethod
    def _spelled_out(cls, processor: StrictJson) -> "Template":
        special = processor.take("special_tokens")
        defined = {("SpecialToken", name): token["ids"] for name, token in special.items()}
        defined |= {("Sequence", "A"): [FIRST], ("Sequence", "B"): [SECOND]}

        def ids_and_types(key: str) -> tuple[tuple[int, ...], list[int]]:
            ids = []
            types = []
            for part in processor.take(key):
                for kind, facts in part.items():
                    if (kind, facts["id"]) not in defined:
                        raise processor.refusal(
                            f"its template has the id {facts['id']!r}, which it does not define"
                        )
                    of_part = defined[kind, facts["id"]]
                    ids += of_part
                    types += [facts["type_id"]] * len(of_part)
            return tuple(ids), types

        single, single_types = ids_and_types("single")
        pair, pair_types = ids_and_types("pair")
        processor.finish()
        texts = [[item for item in ids if item < 0] for ids in (single, pair)]
        are_types_in_order = not any(single_types) and pair_types == sorted(map(bool, pair_types))
        if texts != [[FIRST], [FIRST, SECOND]] or not are_types_in_order:
            raise processor.refusal("its template repeats or reorders the texts, or their token types")
        return cls(single, pair, pair_types.index(1) if 1 in pair_types else None)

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
            if item == FIRST:
                tokens += texts[0]
            elif item == SECOND:
                tokens += texts[1]
            else:
                tokens.append(item)
        return tokens


def _shares(sizes: list[int], room: int) -> list[int]:
    if len(sizes) == 1:
        return [min(sizes[0], room)]
    short = min(*sizes, room // 2)
    long = min(max(sizes), room - short)
    return [long, short] if sizes[0] > sizes[1] else [short, long]
