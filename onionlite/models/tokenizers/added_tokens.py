"""Which added tokens a folder has. Four files may list them, and transformers ranks the four as here."""

from typing import Any

from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.supplier import AddedToken

Stored = str | dict[str, Any]
LISTS = ("additional_special_tokens", "extra_special_tokens")
ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
EXTRA = "extra "  # before the role of a token from one of the lists


def content(token: Stored) -> str:
    return token if isinstance(token, str) else token["content"]


def special_tokens(
    folder: ModelFolder, settings: StrictJson, defaults: dict[str, str], extras: list[str]
) -> dict[str, Stored]:
    """By role, such as `cls_token`. `settings` is tokenizer_config.json, whose list replaces the `extras`."""
    config, older = (folder.json(f"{name}.json", True) for name in ("tokenizer_config", "special_tokens_map"))
    tokens: dict[str, Stored] = dict(defaults)
    lists: list[dict[str, Stored]] = []
    for values in [config] if "added_tokens_decoder" in config else [config, older]:
        source = settings if values is config else StrictJson(older, folder.path / "special_tokens_map.json")
        source.take("model_specific_special_tokens", None, [None, {}])
        for key in values:
            if key in LISTS and (listed := source.take(key)):
                lists.append(listed if isinstance(listed, dict) else {EXTRA + content(t): t for t in listed})
                if list(lists[-1]) != list(lists[0]):
                    raise source.refusal(f"{key} differs from another list of special tokens; keep one list")
                tokens |= lists[-1]
            elif key.endswith("_token") and not key.startswith("add_"):
                tokens[key] = source.take(key)
                if key not in ROLES and isinstance(tokens[key], dict):
                    raise source.refusal(f"{key} is an object, which transformers reads only in some files")
        if values is older:
            source.finish()
    tokens |= {} if lists else {EXTRA + token: token for token in extras}
    return {role: token for role, token in tokens.items() if token}


def added_tokens(
    folder: ModelFolder, settings: StrictJson, special: dict[str, Stored], ids: dict[str, int], native: bool
) -> list[AddedToken]:
    """`native` says that tokenizer.json is loaded whole, and not just for its vocabulary."""
    names = {content(token) for token in special.values()}
    in_file = {t.pop("id"): t for t in folder.json("tokenizer.json", True).get("added_tokens", [])}
    older = folder.json("added_tokens.json", True)
    listed = {n: {"content": token, "special": token in names} for token, n in older.items()} | in_file
    if (decoder := settings.take("added_tokens_decoder", None)) is not None:
        newer = {int(n): token for n, token in decoder.items()}
        # Versions of transformers differ on whether the other files then count.
        known = {content(token) for token in [*newer.values(), *(in_file.values() if native else [])]} | names
        if stray := [content(token) for token in listed.values() if content(token) not in known]:
            raise settings.refusal(f"added_tokens_decoder lacks {stray[0]!r}, which another file adds")
        listed = (in_file if native else {}) | newer
    numbered = {*ids, *map(content, listed.values())}
    new = {content(t): role.partition(" ")[0] for role, t in special.items() if content(t) not in numbered}
    if len(set(new.values())) > 1:  # their order, and so their ids, would be a guess
        raise settings.refusal(
            f"the new tokens {', '.join(new)} have no ids; list them in added_tokens_decoder"
        )
    tokens: dict[str, AddedToken] = {}
    unlisted = [
        {"content": token, "special": True} if isinstance(token, str) else token | {"special": True}
        for token in special.values()
    ]
    free = len(ids)
    for number, stored in [*sorted(listed.items()), *((None, token) for token in unlisted)]:
        token = StrictJson(stored, f"{folder.path}, the added token {content(stored)!r}")
        if (text := token.take("content")) in tokens and number is None:
            continue
        given = tokens[text].id if text in tokens else ids.get(text, free)
        if number not in (None, given):
            raise token.refusal(f"its id is said to be {number}, and transformers would give it {given}")
        free += given == free
        is_special = token.take("special", False)
        flags = [token.take(flag, False) for flag in ("single_word", "lstrip", "rstrip")]
        tokens[text] = AddedToken(
            text, given, is_special or text in names, token.take("normalized", not is_special), *flags
        )
        token.finish(["__type"])
    return list(tokens.values())
