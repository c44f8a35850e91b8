"""Limits on a request's head. uvicorn alone waits for one for ever, and buffers it whatever its size."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**20


def limited_protocol(timeout_s: float) -> type[asyncio.Protocol]:
    class LimitedProtocol(HttpToolsProtocol):
        _head_timer: asyncio.TimerHandle | None = None
        _head_bytes = 0

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._time_head(self.timeout_keep_alive)

        def connection_lost(self, exc: Exception | None) -> None:
            self._time_head(None)
            super().connection_lost(exc)

        def data_received(self, data: bytes | memoryview) -> None:
            super().data_received(bytes(data))
            if self._head_timer:
                self._head_bytes += len(data)
                if self._head_bytes > MAX_HEAD_BYTES:
                    self.transport.close()

        def on_message_begin(self) -> None:
            self._time_head(timeout_s)
            super().on_message_begin()

        def on_headers_complete(self) -> None:
            self._time_head(None)
            super().on_headers_complete()

        def _time_head(self, seconds: float | None) -> None:
            if self._head_timer:
                self._head_timer.cancel()
            self._head_timer = None if seconds is None else self.loop.call_later(seconds, self.transport.close)
            self._head_bytes = 0

    return LimitedProtocol
