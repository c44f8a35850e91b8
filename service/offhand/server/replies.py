"""Responses and errors as JSON, in the server's dialect."""

import math
from typing import Any

import msgspec
import orjson
from starlette.responses import Response as HttpResponse

from offhand.errors import ContextTooLarge, ModelNotFound, OffhandError, Unauthorized
from offhand.wire import Response, ScoreAnswer

SHORTEST_RETRY_S = 0.25  # a client that came back sooner would use up its retries inside one burst


def json_reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> HttpResponse:
    return HttpResponse(orjson.dumps(body), status, headers, "application/json")


def response_body(response: Response, dialect: str | None) -> dict[str, Any]:
    body: dict[str, Any] = msgspec.to_builtins(response)
    for key, answer in response.answers.items():
        if not isinstance(answer, ScoreAnswer):
            continue
        if dialect == "piramyd":
            body["answers"][key] |= _by_label(answer)
        else:
            # It repeats the caller's JSON, whose integers and depth may be more than orjson writes.
            body["answers"][key]["legend"] = orjson.Fragment(msgspec.json.encode(answer.legend))
    return body


def error_reply(error: OffhandError, dialect: str | None) -> HttpResponse:
    as_hosted = dialect == "typesafe" and isinstance(error, ModelNotFound | ContextTooLarge)
    headers = {"www-authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}
    if error.status in (429, 503, 529):
        wait_s = max(error.retry_after_s or 0, SHORTEST_RETRY_S)
        headers = {"retry-after": str(math.ceil(wait_s)), "retry-after-ms": str(math.ceil(wait_s * 1000))}
    return json_reply(error.envelope(), 400 if as_hosted else error.status, headers)


def _by_label(answer: ScoreAnswer) -> dict[str, Any]:
    labels = [
        level if isinstance(level, str) else msgspec.json.encode(level).decode() for level in answer.legend.values()
    ]
    shares = list(answer.probabilities.values())
    probabilities = dict.fromkeys(labels, 0.0)
    for label, share in zip(labels, shares, strict=True):
        probabilities[label] = round(probabilities[label] + share, 4)
    return {"legend": labels[shares.index(max(shares))], "probabilities": probabilities}
