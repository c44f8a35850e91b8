"""What every request passes through: its id, access, the error envelope, the log line and the metrics."""

import asyncio
import logging
import re
import secrets
import time

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from offhand.errors import NotFound, OffhandError, Unavailable
from offhand.server.access import Access
from offhand.server.observe import Metrics, Trace, logger
from offhand.server.replies import error_reply

PROBE_PATHS = ("/health", "/ready")
OPEN_PATHS = (*PROBE_PATHS, "/")  # the playground is a static page, and asks for the key itself
PROBE_PORT_PATHS = (*PROBE_PATHS, "/metrics")
CLIENT_GONE = 499

_SAFE_ID = re.compile(r"[A-Za-z0-9._-]{1,128}")


class Gate:
    def __init__(
        self, app: ASGIApp, access: Access, metrics: Metrics, dialect: str | None, probe_port: int | None
    ) -> None:
        self._app, self._access, self._metrics, self._dialect, self._probe_port = (
            app,
            access,
            metrics,
            dialect,
            probe_port,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, headers = time.perf_counter(), CLIENT_GONE, Headers(scope=scope)
        trace = scope["trace"] = Trace(f"req_{secrets.token_hex(16)}")
        callers_id = given if _SAFE_ID.fullmatch(given := headers.get("x-request-id", "")) else None

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, trace.seconds["total"] = message["status"], time.perf_counter() - started
                added = {
                    "x-typesafe-request-id": trace.request_id,
                    "x-request-id": callers_id or trace.request_id,
                    "server-timing": ", ".join(
                        f"{stage};dur={seconds * 1000:.2f}" for stage, seconds in trace.seconds.items()
                    ),
                    **({"connection": "close"} if status == 408 else {}),
                }
                message["headers"] = [
                    *message["headers"],
                    *((name.encode(), value.encode()) for name, value in added.items()),
                ]
            await send(message)

        try:
            self._admit(scope, headers)
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            trace.error = "client_gone"
        except (Exception, asyncio.CancelledError) as raised:
            error = self._explain(raised, trace)
            trace.error = error.code
            await error_reply(error, self._dialect)(scope, receive, send_with_headers)
        # The route's own pattern: a path that matches none is the caller's text.
        route = getattr(scope.get("route"), "path", "other")
        self._metrics.record(route, status, trace)
        if route not in PROBE_PORT_PATHS and logger.isEnabledFor(logging.INFO):
            fields = {
                "request_id": trace.request_id,
                "callers_id": callers_id,
                "route": route,
                "status": status,
                "error": trace.error,
            }
            fields |= {
                "model": trace.model,
                "tokens": trace.tokens,
                "ms": round((time.perf_counter() - started) * 1000, 1),
            }
            logger.info("request", extra={"fields": fields})

    def _admit(self, scope: Scope, headers: Headers) -> None:
        if self._probe_port is not None and (scope.get("server") or (None, None))[1] == self._probe_port:
            if scope["path"] not in PROBE_PORT_PATHS:
                raise NotFound(f"this port serves only {', '.join(PROBE_PORT_PATHS)}")
        elif scope["path"] not in OPEN_PATHS:
            scope["key"] = self._access.identify(headers)

    def _explain(self, raised: BaseException, trace: Trace) -> OffhandError:
        if isinstance(raised, OffhandError) and raised.status != OffhandError.status:
            return raised
        if isinstance(raised, asyncio.CancelledError):  # by uvicorn, when the time to drain is over
            return Unavailable("the server stopped before the answer was ready")
        # The message of our own error holds no user's text, but it may hold paths, which callers need not see.
        cause = raised.message if isinstance(raised, OffhandError) else None
        logger.error(
            "request failed", exc_info=raised, extra={"fields": {"request_id": trace.request_id, "cause": cause}}
        )
        return OffhandError(f"the server failed; its log has the cause under {trace.request_id}")
