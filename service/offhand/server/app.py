"""The routes."""

import asyncio
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import HTMLResponse
from starlette.responses import Response as HttpResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from offhand import __version__
from offhand.client import DEADLINE_HEADER
from offhand.errors import BadRequest, InvalidRequest, MethodNotAllowed, NotFound, OffhandError, Unavailable
from offhand.question_files import parse_with_preset, presets
from offhand.registry import AUTO
from offhand.server.answering import CASCADE, UPSTREAM, Answered, Answering, Call, run
from offhand.server.body import read_body
from offhand.server.observe import Metrics
from offhand.server.openapi import openapi_document
from offhand.server.replies import error_reply, json_reply, response_body
from offhand.settings import MEGABYTE, Settings
from offhand.wire import MAX_BATCH_REQUESTS, Request, convert, decode_json, parse_request

SMALL_BODY_BYTES = 4096
_PLAYGROUND = Path(__file__).with_name("playground.html")
_PLAYGROUND_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'"
)


class _Batch(msgspec.Struct):
    requests: list[Any]


class _StrictRoute(Route):
    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Starlette's own 405 is plain text."""
        if self.methods and scope["method"] not in self.methods:
            allowed = ", ".join(sorted(self.methods))
            reply = error_reply(MethodNotAllowed(f"{self.path} takes {allowed}"), None)
            reply.headers["allow"] = allowed
            await reply(scope, receive, send)
        else:
            await super().handle(scope, receive, send)


class Service:
    """It answers probes at once, and questions when `answering` has been set."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self.answering: Answering | None = None
        self.stopping = False

    def router(self) -> Router:
        table: list[tuple[str, Callable[[HttpRequest], Any], list[str]]] = [
            ("POST", self._system_one, ["/v1/systemone", "/systemone"]),
            ("POST", self._predict, ["/predict"]),
            ("POST", self._predict_batch, ["/predict/batch"]),
            ("POST", _not_a_chat_model, ["/v1/chat/completions", "/v1/responses", "/v1/messages"]),
            ("GET", self._models, ["/v1/models", "/v1/systemone/models"]),
            ("GET", _presets, ["/presets"]),
            ("GET", self._health, ["/health"]),
            ("GET", self._ready, ["/ready"]),
            ("GET", self._show_metrics, ["/metrics"]),
            ("GET", _openapi, ["/openapi.json"]),
            ("GET", _playground, ["/"]),
        ]
        routes = [_StrictRoute(path, endpoint, methods=[method]) for method, endpoint, paths in table for path in paths]
        return Router(routes, redirect_slashes=False, default=_not_found)

    async def _system_one(self, http: HttpRequest) -> HttpResponse:
        return self._reply(*await self._answer(http, _parse_system_one))

    async def _predict(self, http: HttpRequest) -> HttpResponse:
        return self._reply(*await self._answer(http, lambda document: [parse_with_preset(document)]))

    async def _predict_batch(self, http: HttpRequest) -> HttpResponse:
        answered = await self._answer(http, _parse_batch, batch=True)
        handed = [index for index, each in enumerate(answered) if UPSTREAM in each.sources]
        headers = {"x-offhand-handed-on": ",".join(map(str, handed))} if handed else None
        return json_reply(
            {"results": [response_body(each.response, self._settings.dialect) for each in answered]}, headers=headers
        )

    def _reply(self, answered: Answered) -> HttpResponse:
        sources = "; ".join(f"{model}={','.join(map(str, places))}" for model, places in answered.sources.items())
        headers = {"x-offhand-answered-by": sources} if sources else None
        return json_reply(response_body(answered.response, self._settings.dialect), headers=headers)

    async def _answer(
        self, http: HttpRequest, parse: Callable[[Any], list[Request]], batch: bool = False
    ) -> list[Answered]:
        answering, key, deadline = self._started(), http.scope["key"], _deadline(http)
        try:
            key.spend()
            body = await read_body(
                http, int(self._settings.max_body_mb * MEGABYTE), self._settings.body_timeout_seconds
            )
            call = Call(key.caller, deadline, http.scope["trace"], len(body) <= SMALL_BODY_BYTES and not batch, batch)
            requests = await run(lambda: parse(decode_json(body)), call.small)
            key.overdraw(len(requests) - 1)
            return await _unless_client_leaves(asyncio.ensure_future(answering.answer(requests, call)), http)
        except Exception as error:
            if answering.engine.hooks:
                await asyncio.to_thread(answering.engine.hooks.fire, "on_error", error)
            raise

    async def _models(self, http: HttpRequest) -> HttpResponse:
        answering, caller = self._started(), http.scope["key"].caller
        registry = answering.engine.registry
        others = {AUTO: "Picks a model by the state's language"}
        if answering.upstream:
            others |= {
                UPSTREAM: "Hands every question to the upstream",
                CASCADE: f"{registry.default}, and the upstream where that is unsure",
            }
        models = []
        for name, model_id in (registry.names | dict.fromkeys(others, registry.default)).items():
            manifest = registry.installed[model_id].manifest
            description = others.get(name) or (manifest.description if name == model_id else f"Alias of {model_id}")
            if caller.may_use(registry.names.get(name, name), registry.names):
                models.append({"name": name, "description": description, "release_date": manifest.release_date})
        data = [{"id": model["name"], "object": "model", "type": "systemone"} for model in models]
        return json_reply({"models": models, "object": "list", "data": data})

    async def _health(self, _: HttpRequest) -> HttpResponse:
        models = list(self.answering.engine.registry.installed) if self.answering else []
        return json_reply(
            {"status": "ok", "version": __version__, "backend": "onnxruntime", "device": "cpu", "models": models}
        )

    async def _ready(self, _: HttpRequest) -> HttpResponse:
        if self.stopping:
            raise Unavailable("the server is stopping", retry_after_s=1)
        self._started()
        return json_reply({"status": "ready"})

    async def _show_metrics(self, _: HttpRequest) -> HttpResponse:
        return HttpResponse(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _started(self) -> Answering:
        if not self.answering:
            raise Unavailable("the server is starting: its model is being built or loaded", retry_after_s=2)
        return self.answering


def _parse_system_one(document: Any) -> list[Request]:
    request = parse_request(document)
    if request.model is None:
        raise InvalidRequest("this field is required", ["model"])
    return [request]


def _parse_batch(document: Any) -> list[Request]:
    documents = convert(document, _Batch).requests
    if not 1 <= len(documents) <= MAX_BATCH_REQUESTS:
        raise InvalidRequest(f"needs 1 to {MAX_BATCH_REQUESTS} requests, got {len(documents)}", ["requests"])
    requests = []
    for index, each in enumerate(documents):
        try:
            requests.append(parse_with_preset(each))
        except OffhandError as error:
            raise error.within("requests", index) from None
    return requests


def _deadline(http: HttpRequest) -> float:
    try:
        allowed_ms = float(http.headers.get(DEADLINE_HEADER, math.inf))
    except ValueError:
        allowed_ms = math.nan
    if not allowed_ms >= 0:
        raise BadRequest(f"{DEADLINE_HEADER} must be a number of milliseconds")
    return time.monotonic() + allowed_ms / 1000


async def _unless_client_leaves(work: asyncio.Future[list[Answered]], http: HttpRequest) -> list[Answered]:
    """uvicorn does not cancel a handler whose client has gone. Once the body is read, it only reports that."""
    gone = asyncio.ensure_future(http.receive())
    gone.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        if gone.done():
            raise ClientDisconnect from None
        raise
    finally:
        gone.cancel()


async def _presets(_: HttpRequest) -> HttpResponse:
    return json_reply(
        {
            name: {"description": about, "questions": msgspec.to_builtins(asked)}
            for name, (about, asked) in presets().items()
        }
    )


async def _openapi(_: HttpRequest) -> HttpResponse:
    return json_reply(openapi_document())


async def _playground(_: HttpRequest) -> HttpResponse:
    return HTMLResponse(_PLAYGROUND.read_bytes(), headers={"content-security-policy": _PLAYGROUND_POLICY})


async def _not_a_chat_model(_: HttpRequest) -> HttpResponse:
    raise BadRequest("this server answers typed questions and generates no text; use POST /v1/systemone")


async def _not_found(scope: Scope, _: Receive, __: Send) -> None:
    if scope["path"].startswith("/v1/v1/"):
        raise NotFound("the path has /v1 twice: set the client's base URL to the server's root, without /v1")
    raise NotFound("no such route; questions go to POST /v1/systemone")
