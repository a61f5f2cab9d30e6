"""The service's routes, as an OpenAPI 3.1 document."""

from typing import Any

from onionlite import __version__

Schema = dict[str, Any]
REFUSALS = {
    "400": "The body is malformed.",
    "401": "The token is missing or wrong.",
    "408": "The body took too long to arrive.",
    "413": "The body is too large, or has too many texts.",
    "503": "The queue is full, or the service is stopping. Try again, or try another replica.",
}


def _field(kind: str | list[str], description: str, **more: Any) -> Schema:
    return {"type": kind, "description": description, **more}


def _object(required: dict[str, Schema], optional: dict[str, Schema] | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


SPAN = {
    "text": _field("string", "It is `text[start:end]` of the scanned text."),
    "start": _field("integer", "In Unicode code points."),
    "end": _field("integer", "In Unicode code points."),
}
SCHEMAS = {
    "Text": {
        "description": "A text, or a pair of texts.",
        "oneOf": [
            {"type": "string"},
            {"type": "array", "items": {"type": "string"}, "minItems": 2, "maxItems": 2},
        ],
    },
    "Word": _object(
        SPAN
        | {
            "score": _field(["number", "null"], "GPT-2's suspicion of the word."),
            "removed": _field("boolean", "Whether it was removed."),
        }
    ),
    "Evidence": _object(
        SPAN
        | {
            "suspicion": _field("number", "GPT-2's suspicion of the removed part."),
            "target": _field("string", "The label that the part forces."),
            "flips": _field("integer", "The pairs of host texts that it flipped to that label."),
            "probes": _field("integer", "The pairs of host texts that it was inserted into."),
        }
    ),
    "Scan": _object(
        {
            "row": _field("integer", "The text's place in the request, from 1."),
            "text": _reference("Text"),
            "cleaned": {
                "description": "What to pass on. It is null if the text was withheld, or not wholly scanned.",
                "oneOf": [_reference("Text"), {"type": "null"}],
            },
            "flagged": _field("boolean", "Whether it was edited, withheld or not scanned."),
            "perplexity": _field(["number", "null"], "GPT-2's perplexity of the text."),
            "error": _field(["string", "null"], "Why it was not scanned."),
        },
        {
            "words": _field("array", "Absent if the request left them out.", items=_reference("Word")),
            "label_before": _field("string", "The classifier's label for `text`. Only the guard gives it."),
            "label_after": _field(["string", "null"], "The classifier's label for `cleaned`."),
            "probabilities": _field(
                ["object", "null"],
                "The classifier's probability of each label, for `cleaned`.",
                additionalProperties={"type": "number"},
            ),
            "signal": _field(["string", "null"], "The guard's signal that flagged the text."),
            "evidence": _field("array", "One for each removal.", items=_reference("Evidence")),
            "unresolved": _field("boolean", "Whether the guard withheld the text."),
        },
    ),
    "Refusal": _object({"error": _field("string", "What is wrong.")}),
}


def document(max_texts: int, has_token: bool) -> Schema:
    security: Schema = {"security": [{"token": []}]} if has_token else {}
    request = _object(
        {"texts": _field("array", "The texts to scan.", items=_reference("Text"), maxItems=max_texts)},
        {"words": _field("boolean", "Whether the answer lists each word with its score.", default=True)},
    )
    answer = _object({"scans": _field("array", "One for each text, in order.", items=_reference("Scan"))})
    refusals = {status: _json(meaning, _reference("Refusal")) for status, meaning in REFUSALS.items()}
    scan = {
        "summary": "Scan texts for triggers.",
        "requestBody": _json("The texts.", request) | {"required": True},
        "responses": {"200": _json("A result for each text.", answer), **refusals},
    }
    health = {
        "summary": "Check that the service is ready.",
        "responses": {"200": _json("It is ready.", _object({"status": _field("string", "Always `ok`.")}))},
    }
    metrics = {
        "summary": "Read the metrics, in Prometheus's format.",
        "responses": {"200": {"description": "The metrics.", "content": {"text/plain": {}}}},
    }
    itself = {
        "summary": "Read this document.",
        "responses": {"200": _json("This document.", {"type": "object"})},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "onionlite", "version": __version__},
        "paths": {
            "/scan": {"post": scan | security},
            "/healthz": {"get": health},
            "/metrics": {"get": metrics | security},
            "/openapi.json": {"get": itself},
        },
        "components": {
            "schemas": SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
