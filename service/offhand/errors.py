"""The errors that a caller can get. Each knows its status and its names on the wire."""

from collections.abc import Sequence
from typing import Any, ClassVar


class OffhandError(Exception):
    """Base of every error that offhand raises on purpose."""

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"
    error_type: ClassVar[str] = "api_error"

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.retry_after_s = retry_after_s

    def within(self, *loc: str | int) -> "OffhandError":
        """The same error, about a part of a larger request."""
        return type(self)(f"{self.message} (in {'.'.join(map(str, loc))})", retry_after_s=self.retry_after_s)

    def envelope(self) -> dict[str, Any]:
        """Clients read either `detail` or `error`, so the body has both."""
        return {
            "detail": {"error_type": self.error_type, "message": self.message},
            "error": {"code": self.code, "message": self.message},
        }


class BadRequest(OffhandError):
    status, code, error_type = 400, "bad_request", "api_usage_error"


class Unauthorized(OffhandError):
    status, code, error_type = 401, "unauthorized", "authentication_error"


class Forbidden(OffhandError):
    status, code, error_type = 403, "forbidden", "permission_error"


class NotFound(OffhandError):
    status, code, error_type = 404, "not_found", "api_usage_error"


class ModelNotFound(NotFound):
    code = "model_not_found"


class MethodNotAllowed(OffhandError):
    status, code, error_type = 405, "method_not_allowed", "api_usage_error"


class RequestTimeout(OffhandError):
    status, code, error_type = 408, "request_timeout", "api_usage_error"


class PayloadTooLarge(OffhandError):
    status, code, error_type = 413, "payload_too_large", "api_usage_error"


class ContextTooLarge(OffhandError):
    status, code, error_type = 413, "context_too_large", "max_tokens_exceeded"

    def __init__(self, message: str, *, retry_after_s: float | None = None) -> None:
        # Applications search the exception's text for this word, then split the request.
        prefix = "" if self.error_type in message else f"{self.error_type}: "
        super().__init__(prefix + message, retry_after_s=retry_after_s)


class UnsupportedMediaType(OffhandError):
    status, code, error_type = 415, "unsupported_media_type", "api_usage_error"


class InvalidRequest(OffhandError):
    status, code = 422, "unprocessable_entity"

    def __init__(self, message: str, loc: Sequence[str | int] = (), *, retry_after_s: float | None = None) -> None:
        path = ".".join(map(str, loc))
        super().__init__(f"{path}: {message}" if path else message, retry_after_s=retry_after_s)
        self.reason = message
        self.loc = tuple(loc)

    def within(self, *loc: str | int) -> "InvalidRequest":
        return InvalidRequest(self.reason, [*loc, *self.loc])

    def envelope(self) -> dict[str, Any]:
        details = [{"loc": ["body", *self.loc], "msg": self.reason, "type": "value_error"}]
        return {"detail": details, "error": {"code": self.code, "message": self.message, "details": details}}


class RateLimited(OffhandError):
    status, code, error_type = 429, "rate_limited", "rate_limit_error"


class Unavailable(OffhandError):
    status, code = 503, "unavailable"


class Overloaded(OffhandError):
    status, code, error_type = 529, "overloaded", "system_overloaded"


class SetupError(OffhandError):
    """A model, file or setting that the user has to mend. The command line prints it without a traceback."""


class UpstreamFailed(OffhandError):
    status, code = 502, "upstream_failed"


class ConnectionFailed(OffhandError):
    """The client got no reply."""

    status, code = 502, "connection_failed"


def error_class(status: int, code: object) -> type[OffhandError]:
    """The class that a reply names: by its code, or else by its status."""
    classes: list[type[OffhandError]] = [OffhandError, *OffhandError.__subclasses__(), ModelNotFound]
    by_status = (each for each in classes if each.status == status)
    return next((each for each in classes if each.code == code), None) or next(by_status, OffhandError)
