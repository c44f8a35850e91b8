"""Metrics and JSON logs. Neither ever holds a user's text or key."""

import logging
import sys
import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from offhand.engine import Engine

logger = logging.getLogger("offhand")

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.07, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


@dataclass(slots=True)
class Trace:
    """What is known of one HTTP request."""

    request_id: str
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    model: str | None = None
    tokens: int = 0
    cached_tokens: int = 0
    error: str | None = None


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("offhand_requests", "HTTP requests", ["route", "status"], registry=registry)
        self._refusals = Counter("offhand_refusals", "Errors, by their code", ["reason"], registry=registry)
        self._stages = Histogram(
            "offhand_stage_seconds", "Time of an answered request", ["stage"], buckets=_SECONDS, registry=registry
        )
        self._tokens = Counter("offhand_tokens", "Input tokens of answered requests", ["model"], registry=registry)
        self._cached = Counter("offhand_cache_hit_tokens", "Input tokens found in the state cache", registry=registry)

    def watch(self, engine: Engine) -> None:
        for name, description, read in (
            ("offhand_queue_requests", "Requests admitted and not yet answered", lambda: engine.scheduler.load()[0]),
            ("offhand_queue_seconds", "Predicted time to answer them", lambda: engine.scheduler.load()[1]),
            ("offhand_cache_bytes", "Size of the state cache", lambda: engine.cache.bytes),
        ):
            Gauge(name, description, registry=self.registry).set_function(read)
        sizes = Histogram(
            "offhand_batch_requests", "Requests in a pass", buckets=(1, 2, 4, 8, 16, 32, 64), registry=self.registry
        )
        engine.pass_observers.append(sizes.observe)

    def record(self, route: str, status: int, trace: Trace) -> None:
        self._requests.labels(route, status).inc()
        if trace.error:
            self._refusals.labels(trace.error).inc()
        elif trace.model:
            self._tokens.labels(trace.model).inc(trace.tokens)
            self._cached.inc(trace.cached_tokens)
            for stage, seconds in trace.seconds.items():
                self._stages.labels(stage).observe(seconds)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **{name: value for name, value in getattr(record, "fields", {}).items() if value is not None},
        }
        if record.exc_info and (error := record.exc_info[1]):
            # Without the exception's message, which may quote the input.
            line |= {"exception": type(error).__name__, "traceback": traceback.format_tb(error.__traceback__)}
        return orjson.dumps(line).decode()


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level.upper())
