"""A request's body, read and decompressed within limits of size and time."""

import asyncio
import sys
import zlib
from contextlib import suppress
from typing import Any

from starlette.requests import Request

from offhand.errors import InvalidRequest, PayloadTooLarge, RequestTimeout, UnsupportedMediaType

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_FRAMES = 64  # clients send one; a body of nothing but empty frames would take seconds
_DECOMPRESSORS: dict[str, Any] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "zstd": zstd.ZstdDecompressor,
}


async def read_body(request: Request, max_bytes: int, timeout_s: float) -> bytes:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise InvalidRequest("images are unsupported; send JSON, not multipart/form-data")
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", *_DECOMPRESSORS):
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
    content, rest = bytearray(), bytes(body)
    with suppress(zlib.error, zstd.ZstdError):
        for _ in range(MAX_FRAMES):
            frame = _DECOMPRESSORS[encoding]()
            content += frame.decompress(rest, max_bytes + 1 - len(content))
            _check_size(len(content), max_bytes)
            if not frame.eof:
                break
            if not (rest := frame.unused_data):
                return bytes(content)
    raise InvalidRequest(f"the body is not valid {encoding} of at most {MAX_FRAMES} frames")


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise PayloadTooLarge(f"the body is over the limit of {max_bytes} bytes, which also holds after decompression")
