"""Clients for offhand, or for any System One server. They have the engine's methods and result types."""

import asyncio
import os
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, Generic, Self, TypeVar

import httpx
import msgspec

from offhand.chunking import chunks
from offhand.errors import (
    ConnectionFailed,
    ContextTooLarge,
    InvalidRequest,
    OffhandError,
    PayloadTooLarge,
    UpstreamFailed,
    error_class,
)
from offhand.question_files import make_request
from offhand.wire import BatchResponse, Content, Questions, Request, Response

T = TypeVar("T")
Http = TypeVar("Http", bound=httpx.Client | httpx.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_MODEL = "jev-latest"  # an alias that every System One server knows
DEADLINE_HEADER = "x-offhand-deadline-ms"
RETRIED_STATUSES = (429, 503, 529)
FIRST_WAIT_S, LONGEST_WAIT_S = 0.25, 8.0
LONGEST_REQUESTED_WAIT_S = 60.0  # a server that asks for more is not waited for
DEFAULT_TIMEOUT_S = 90
BATCH_REQUESTS = 16  # in one call, so that each ends well within the timeout


class _Base(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        model: str = DEFAULT_MODEL,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        retries: int = 5,
        deadline_ms: float | None = None,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise ConnectionFailed(f"the server's URL must begin with http:// or https://, got {url}")
        key = os.environ.get("OFFHAND_API_KEY") if api_key is None else api_key
        headers = {"content-type": "application/json"}
        headers |= {"authorization": f"Bearer {key}"} if key else {}
        headers |= {DEADLINE_HEADER: f"{deadline_ms:f}"} if deadline_ms else {}
        self._http: Http = self._http_class(base_url=server_root(url), headers=headers, timeout=timeout_s)
        self._model, self._retries = model, retries

    def _request(self, state: Content, questions: Questions | None, preset: str | None, model: str | None) -> Request:
        return make_request(state, questions, preset, model or self._model)

    def _batches(
        self, states: Iterable[Content], questions: Questions | None, preset: str | None, model: str | None
    ) -> Iterator[Any]:
        requests = (self._request(state, questions, preset, model) for state in states)
        return ({"requests": batch} for batch in chunks(requests, BATCH_REQUESTS))

    def _wait_s(self, reply: httpx.Response, attempt: int) -> float | None:
        """How long to wait before the next attempt; None if there is none."""
        asked_s = _retry_after_s(reply) or 0.0
        if reply.status_code not in RETRIED_STATUSES or attempt >= self._retries or asked_s > LONGEST_REQUESTED_WAIT_S:
            return None
        return asked_s + min(LONGEST_WAIT_S, FIRST_WAIT_S * 2.0**attempt) * random.uniform(0.5, 1)


class Client(_Base[httpx.Client]):
    """`api_key` defaults to the variable OFFHAND_API_KEY."""

    _http_class = httpx.Client

    def predict(
        self, state: Content, questions: Questions | None = None, *, preset: str | None = None, model: str | None = None
    ) -> Response:
        return self._post("/v1/systemone", self._request(state, questions, preset, model), Response)

    def predict_batch(
        self,
        states: Iterable[Content],
        questions: Questions | None = None,
        *,
        preset: str | None = None,
        model: str | None = None,
    ) -> list[Response]:
        batches = self._batches(states, questions, preset, model)
        return [result for batch in batches for result in self._post("/predict/batch", batch, BatchResponse).results]

    def answer_each(self, requests: Iterable[Request]) -> list[Response | OffhandError]:
        """One call each, which any System One server takes. A request that is at fault leaves its error in place."""
        outcomes: list[Response | OffhandError] = []
        for request in requests:
            try:
                outcomes.append(self.predict(request.state, request.questions, model=request.model))
            except (ContextTooLarge, InvalidRequest, PayloadTooLarge) as error:
                outcomes.append(error)
        return outcomes

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, path: str, body: object, expected: type[T]) -> T:
        for attempt in count():
            try:
                reply = self._http.post(path, content=msgspec.json.encode(body))
            except httpx.HTTPError as error:
                raise connection_error(error) from error
            if (wait_s := self._wait_s(reply, attempt)) is None:
                break
            time.sleep(wait_s)
        return read_reply(reply, expected)


class AsyncClient(_Base[httpx.AsyncClient]):
    """`Client`, awaited."""

    _http_class = httpx.AsyncClient

    async def predict(
        self, state: Content, questions: Questions | None = None, *, preset: str | None = None, model: str | None = None
    ) -> Response:
        return await self.post("/v1/systemone", self._request(state, questions, preset, model), Response)

    async def predict_batch(
        self,
        states: Iterable[Content],
        questions: Questions | None = None,
        *,
        preset: str | None = None,
        model: str | None = None,
    ) -> list[Response]:
        batches = self._batches(states, questions, preset, model)
        return [
            result for batch in batches for result in (await self.post("/predict/batch", batch, BatchResponse)).results
        ]

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def post(self, path: str, body: object, expected: type[T]) -> T:
        for attempt in count():
            try:
                reply = await self._http.post(path, content=msgspec.json.encode(body))
            except httpx.HTTPError as error:
                raise connection_error(error) from error
            if (wait_s := self._wait_s(reply, attempt)) is None:
                break
            await asyncio.sleep(wait_s)
        return read_reply(reply, expected)


def server_root(url: str) -> str:
    """People copy the root, the root with /v1, or the whole endpoint."""
    return url.rstrip("/").removesuffix("/systemone").removesuffix("/chat/completions").removesuffix("/v1")


def connection_error(error: httpx.HTTPError) -> ConnectionFailed:
    return ConnectionFailed(f"no reply from {error.request.url.netloc.decode()}: {str(error) or type(error).__name__}")


def read_reply(reply: httpx.Response, expected: type[T]) -> T:
    if not reply.is_success:
        raise _error(reply)
    try:
        return msgspec.json.decode(reply.content, type=expected)
    except msgspec.DecodeError as error:
        raise UpstreamFailed(f"the server's reply is not in the expected format: {error}") from None


def _error(reply: httpx.Response) -> OffhandError:
    code, message = None, f"status {reply.status_code}: {reply.text[:500]}"
    with suppress(ValueError, LookupError, TypeError):  # another server's error body
        error = reply.json()["error"]
        message, code = str(error["message"]), error["code"]
    return error_class(reply.status_code, code)(message, retry_after_s=_retry_after_s(reply))


def _retry_after_s(reply: httpx.Response) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(reply.headers[header]) / per_second)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(reply.headers["retry-after"]).timestamp() - time.time())
    return None
