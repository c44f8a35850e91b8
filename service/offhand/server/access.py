"""Who may call: API keys, their model lists and rate limits, and what protects a server that has no key."""

import hashlib
import hmac
import ipaddress
import math
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from offhand.engine import ANYONE, Caller
from offhand.errors import Forbidden, RateLimited, SetupError, Unauthorized
from offhand.settings import Settings


@dataclass(slots=True)
class Key:
    caller: Caller
    rate: float | None
    _allowance: float = math.inf
    _refilled: float = 0.0

    def spend(self) -> None:
        """A token bucket that holds one second's worth."""
        if self.rate is None:
            return
        now = time.monotonic()
        self._allowance = min(max(self.rate, 1), self._allowance + (now - self._refilled) * self.rate)
        self._refilled = now
        if self._allowance < 1:
            raise RateLimited(
                f"this key is limited to {self.rate:g} requests a second",
                retry_after_s=(1 - self._allowance) / self.rate,
            )
        self._allowance -= 1

    def overdraw(self, requests: int) -> None:
        """A batch counts as all its requests, and the debt is waited off."""
        self._allowance -= requests


class Access:
    def __init__(self, settings: Settings) -> None:
        entries = [(secret, None, settings.rate_limit) for secret in settings.api_keys]
        from_file = _read_key_file(Path(settings.api_key_file), settings.rate_limit) if settings.api_key_file else []
        self._keys = {
            (digest := _digest(secret.encode())): Key(Caller(digest.hex(), models), rate)
            for secret, models, rate in [*entries, *from_file]
        }
        self._keyless = Key(ANYONE, settings.rate_limit)
        self._loopback_names_only = not settings.no_auth and not settings.socket
        if not self._keys and self._loopback_names_only and not _is_loopback(settings.host):
            raise SetupError(
                f"listening on {settings.host} needs a key in OFFHAND_API_KEYS or --api-key-file, or --no-auth"
            )

    def identify(self, headers: Headers) -> Key:
        if not self._keys:
            self._refuse_other_origins(headers)
            return self._keyless
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        given = _digest(secret.strip().encode("latin-1"))
        matches = [key for digest, key in self._keys.items() if hmac.compare_digest(digest, given)]
        if scheme.lower() != "bearer" or not matches:
            raise Unauthorized("a valid API key is needed, as `Authorization: Bearer <key>`")
        return matches[0]

    def _refuse_other_origins(self, headers: Headers) -> None:
        """A web page can post to loopback, or point a name of its own at it. Browsers give both away."""
        host = headers.get("host", "localhost")
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            raise Forbidden("a server without a key does not answer web pages from other origins")
        if self._loopback_names_only and not _is_loopback(_host_name(host)):
            raise Forbidden("a server without a key answers only to localhost; behind a proxy, set a key or --no-auth")


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _read_key_file(path: Path, default_rate: float | None) -> list[tuple[str, frozenset[str] | None, float | None]]:
    entries = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        secret, *words = line.split()
        try:
            options = dict(word.split("=", 1) for word in words)
            rate = float(options.pop("rate")) if "rate" in options else default_rate
            models = frozenset(options.pop("models").split(",")) if "models" in options else None
            if options or (rate is not None and not rate > 0):
                raise ValueError
        except ValueError:
            # The line is not shown: it holds a key.
            raise SetupError(
                f"{path}, line {number}: after the key, only models=A,B and rate=N (above 0) may stand"
            ) from None
        entries.append((secret, models, rate))
    if not entries:
        raise SetupError(f"{path} holds no key")
    return entries
