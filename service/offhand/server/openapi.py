"""The OpenAPI document, generated from the wire types."""

from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from offhand import __version__
from offhand.wire import MAX_BATCH_REQUESTS, BatchResponse, Content, Question, Request, Response


class PredictRequest(Struct):
    """Needs either `questions` or `preset`."""

    state: Content
    questions: dict[str, Question] | None = None
    preset: str | None = None
    model: str | None = None
    route: str | None = None


class BatchRequest(Struct):
    requests: Annotated[list[PredictRequest], Meta(min_length=1, max_length=MAX_BATCH_REQUESTS)]


class ErrorSummary(Struct):
    code: str
    message: str


class Error(Struct):
    detail: dict[str, Any] | list[dict[str, Any]]
    error: ErrorSummary


_POSTS = {
    "/v1/systemone": ("Answer questions about a state", Request, Response),
    "/predict": ("The same, with an optional model and with presets", PredictRequest, Response),
    "/predict/batch": ("Answer several requests, in order", BatchRequest, BatchResponse),
}
_GETS = {"/v1/models": "List the models", "/presets": "List the presets", "/health": "Liveness", "/ready": "Readiness"}


@cache
def openapi_document() -> dict[str, Any]:
    types = [Request, Response, PredictRequest, BatchRequest, BatchResponse, Error, dict]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(types, references, strict=True)}
    # The structs give these a default for Python callers; on the wire they are required.
    for name, field in (("Request", "model"), ("Choice", "criteria"), ("Score", "criteria")):
        schemas[name]["required"].append(field)
        del schemas[name]["properties"][field]["default"]
    schemas["Request"]["properties"]["model"] = {"type": "string", "examples": ["offhand-latest"]}

    def operation(summary: str, reply: type) -> dict[str, Any]:
        replies = {
            "200": {"description": "Success", "content": content[reply]},
            "default": {"description": "An error", "content": content[Error]},
        }
        return {"summary": summary, "responses": replies}

    paths = {
        path: {"post": {**operation(summary, reply), "requestBody": {"required": True, "content": content[body]}}}
        for path, (summary, body, reply) in _POSTS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "offhand", "version": __version__},
        "paths": paths | {path: {"get": operation(summary, dict)} for path, summary in _GETS.items()},
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}, {}],
    }
