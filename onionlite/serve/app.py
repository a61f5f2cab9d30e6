"""The HTTP application: its routes, its token, and the limits on a request."""

import asyncio
import hmac
import json
import os
import time
from dataclasses import replace
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from onionlite.errors import OnionError
from onionlite.scoring.results import Defense, Scan, as_record
from onionlite.serve.batching import Batcher, Queueing, Waiting
from onionlite.serve.metrics import Metrics
from onionlite.serve.openapi import document

TOKEN = "ONIONLITE_TOKEN"
MOST_DEPTH = 8  # of a body's nesting
QUEUED_BODIES = 8  # the queue's size, in bodies of the largest size
GONE = 499  # the status under which a request is counted whose client left


def create_app(
    scanner: Defense,
    *,
    token: str | None = None,
    batch_wait: float = 0.01,
    batch_size: int = 64,
    max_queue: int = 1024,
    max_body: int = 1 << 20,
    max_texts: int = 256,
    body_timeout: float = 10.0,
) -> Starlette:
    """An ASGI application around an `Onion` or a `Guard`. The `token` is ONIONLITE_TOKEN by default.

    The times are in seconds, `max_body` is in bytes, and the other sizes count texts.
    """
    if not (0 <= batch_wait <= 60 and min(batch_size, max_queue, max_body, max_texts, body_timeout) > 0):
        raise OnionError("the wait must be from 0 to 60 seconds, and every limit above zero")
    secret = (os.environ.get(TOKEN, "") if token is None else token).strip().encode()
    metrics = Metrics(getattr(scanner, "false_alarms", None))
    batcher = Batcher(
        scanner, Queueing(batch_wait, batch_size, max_queue, QUEUED_BODIES * max_body), metrics.scanned
    )
    metrics.queued.set_function(lambda: batcher.queued)

    async def scan(request: Request) -> Response:
        start = time.monotonic()
        _authorize(request, secret)
        try:
            body = await asyncio.wait_for(_body(request, max_body), body_timeout)
        except asyncio.TimeoutError:
            raise HTTPException(408, f"the body took over {body_timeout:g} seconds to arrive") from None
        texts, with_words = _parsed(body, max_texts)
        waiting = Waiting(texts, len(body))
        if not batcher.submit(waiting):
            raise HTTPException(503, "the queue is full; try again", {"Retry-After": "1"})
        scans = await _unless_gone(request, asyncio.wrap_future(waiting.answer))
        metrics.requests.labels("200").inc()
        metrics.seconds.observe(time.monotonic() - start)
        return _json({"scans": [_record(number, each, with_words) for number, each in enumerate(scans, 1)]})

    async def health(_: Request) -> Response:
        return _json({"status": "ok"})

    async def describe(_: Request) -> Response:
        return _json(document(max_texts, bool(secret)))

    async def scrape(request: Request) -> Response:
        _authorize(request, secret)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def refusal(request: Request, error: Any) -> Response:
        if request.scope.get("endpoint") is scan:
            metrics.requests.labels(str(error.status_code)).inc()
        return _json({"error": error.detail}, error.status_code, error.headers)

    routes = [
        Route("/scan", scan, methods=["POST"]),
        Route("/healthz", health),
        Route("/metrics", scrape),
        Route("/openapi.json", describe),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal})


def _record(number: int, scan: Scan, with_words: bool) -> dict[str, Any]:
    """A client passes `cleaned` on, so that never holds text which was not scanned."""
    record = as_record(number, scan if with_words else replace(scan, words=()))
    if scan.error:
        record["cleaned"] = None
    if not with_words:
        del record["words"]
    return record


def _json(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, since a text may hold a lone surrogate."""
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def _authorize(request: Request, secret: bytes) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if secret and not (
        hmac.compare_digest(given.strip().encode("latin-1"), secret) and scheme.lower() == "bearer"
    ):
        raise HTTPException(
            401, "give the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
        )


async def _body(request: Request, most: int) -> bytes:
    body = bytearray()
    declared = request.headers.get("Content-Length", "")
    too_large = HTTPException(413, f"the body is over the limit of {most:,} bytes")
    if declared.isdecimal() and float(declared) > most:
        raise too_large
    try:
        async for block in request.stream():
            body += block
            if len(body) > most:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(GONE, "the client left") from None
    return bytes(body)


def _parsed(body: bytes, most: int) -> tuple[list[Any], bool]:
    """The texts, and whether their words are wanted. An item that is no text gets its own error record."""
    too_deep = HTTPException(400, f"the body is nested past the limit of {MOST_DEPTH} levels")
    try:
        level = [content := json.loads(body)]
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise HTTPException(400, "the body is not JSON in UTF-8") from None
    for _ in range(MOST_DEPTH):
        nests = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [item for nest in nests for item in nest]
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep
    if not (isinstance(content, dict) and isinstance(texts := content.get("texts"), list)):
        raise HTTPException(400, 'the body must be {"texts": [...]}')
    if len(texts) > most:
        raise HTTPException(413, f"there are {len(texts):,} texts, and the limit is {most:,}")
    with_words = content.get("words", True)
    if not isinstance(with_words, bool):
        raise HTTPException(400, '"words" must be true or false')
    return texts, with_words


async def _unless_gone(request: Request, answer: "asyncio.Future[Any]") -> Any:
    """Cancelling the answer tells the scanner to drop the work."""
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done() and leaving.result()["type"] == "http.disconnect":
            raise HTTPException(GONE, "the client left")
        return await answer
    except asyncio.CancelledError:
        raise HTTPException(503, "the service is stopping; try again", {"Retry-After": "1"}) from None
    finally:
        leaving.cancel()
        answer.cancel()
