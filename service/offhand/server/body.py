"""A request's body, read and decompressed within limits of size and time."""

import asyncio
import gzip
import io
import sys
import zlib
from typing import Any

from starlette.requests import Request

from offhand.errors import InvalidRequest, PayloadTooLarge, RequestTimeout, UnsupportedMediaType

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Any] = {"gzip": gzip.open, "zstd": zstd.open}


async def read_body(request: Request, max_bytes: int, timeout_s: float) -> bytes:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise InvalidRequest("images are unsupported; send JSON, not multipart/form-data")
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", *_OPENERS):
        raise UnsupportedMediaType("Content-Encoding must be zstd or gzip, or absent")
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    body = bytearray()
    try:
        async with asyncio.timeout(timeout_s):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body), max_bytes)
    except TimeoutError:
        raise RequestTimeout(f"the body did not arrive within {timeout_s:g} s") from None
    return bytes(body) if encoding == "identity" else await asyncio.to_thread(_decompress, body, encoding, max_bytes)


def _decompress(body: bytearray, encoding: str, max_bytes: int) -> bytes:
    try:
        with _OPENERS[encoding](io.BytesIO(body)) as file:
            content: bytes = file.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise InvalidRequest(f"the body is not valid {encoding}") from None
    _check_size(len(content), max_bytes)
    return content


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise PayloadTooLarge(f"the body is over the limit of {max_bytes} bytes, which also holds after decompression")
