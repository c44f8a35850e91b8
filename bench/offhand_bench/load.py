"""Timed HTTP requests against a System One URL: in a closed loop, or at a fixed arrival rate."""

import os
import re
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import msgspec
import numpy as np

from offhand.client import RETRIED_STATUSES, connection_error, read_reply, server_root
from offhand.wire import Request, Response

MOST_IN_FLIGHT = 512
TIMEOUT_S = 600
PAUSE_AFTER_REFUSAL_S = 0.05  # or a closed loop would measure how fast it can be refused


@dataclass(frozen=True, slots=True)
class Sample:
    status: int  # 0 if there was no reply
    ms: float
    tokens: int = 0
    outside_pass_ms: float | None = None  # the server's own account of it


@dataclass
class Result:
    workload: str
    load: str
    answered: int
    refused: int
    errors: dict[int, int]  # by status
    tokens: float | None
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    answers_per_s: float
    outside_pass_ms: float | None
    peak_memory_mb: float | None = None
    baseline_p50_ms: dict[str, float] | None = None

    @classmethod
    def of(cls, workload: str, load: str, samples: Sequence[Sample], seconds: float) -> "Result":
        good = [sample for sample in samples if sample.status == 200]
        failed = Counter(sample.status for sample in samples if sample.status not in (200, *RETRIED_STATUSES))
        p50, p95, p99 = (_percentile([sample.ms for sample in good], share) for share in (50, 95, 99))
        outside = [sample.outside_pass_ms for sample in good if sample.outside_pass_ms is not None]
        return cls(
            workload,
            load,
            len(good),
            len(samples) - len(good) - failed.total(),
            dict(failed),
            _percentile([sample.tokens for sample in good], 50),
            p50,
            p95,
            p99,
            round(len(good) / seconds, 3),
            _percentile(outside, 50),
        )


class Target:
    def __init__(self, url: str, model: str) -> None:
        key = os.environ.get("OFFHAND_API_KEY")
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        limits = httpx.Limits(max_connections=MOST_IN_FLIGHT, max_keepalive_connections=MOST_IN_FLIGHT)
        self._http = httpx.Client(base_url=server_root(url), headers=headers, timeout=TIMEOUT_S, limits=limits)
        self._model = model

    def body(self, request: Request) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(request, model=request.model or self._model))

    def warm_up(self, body: bytes) -> None:
        """Raises what the server said, if it is not an answer."""
        try:
            read_reply(self._http.post("/v1/systemone", content=body), Response)
        except httpx.HTTPError as error:
            raise connection_error(error) from error

    def send(self, body: bytes, due: float | None = None) -> Sample:
        """Timed from `due`, so that a late start counts against the server that caused it."""
        started = due or time.perf_counter()
        try:
            reply = self._http.post("/v1/systemone", content=body)
        except httpx.HTTPError:
            return Sample(0, (time.perf_counter() - started) * 1000)
        ms = (time.perf_counter() - started) * 1000
        if reply.status_code != 200:
            return Sample(reply.status_code, ms)
        stages = {
            name: float(value)
            for name, value in re.findall(r"(\w+);dur=([\d.]+)", reply.headers.get("server-timing", ""))
        }
        outside = stages["total"] - stages["inference"] if {"total", "inference"} <= stages.keys() else None
        return Sample(200, ms, reply.json()["usage"]["input_tokens"], outside)

    def closed_loop(self, bodies: Sequence[bytes], clients: int) -> list[Sample]:
        """Each request is sent until it is admitted, so that the server stays as busy as the clients can keep it."""
        give_up = time.perf_counter() + TIMEOUT_S

        def persist(body: bytes) -> list[Sample]:
            samples = [self.send(body)]
            while samples[-1].status in RETRIED_STATUSES and time.perf_counter() < give_up:
                time.sleep(PAUSE_AFTER_REFUSAL_S * clients**0.5)
                samples.append(self.send(body))
            return samples

        with ThreadPoolExecutor(clients) as pool:
            return [sample for samples in pool.map(persist, bodies) for sample in samples]

    def open_loop(self, bodies: Sequence[bytes], rate: float) -> list[Sample]:
        with ThreadPoolExecutor(MOST_IN_FLIGHT) as pool:
            started, futures = time.perf_counter(), []
            for index, body in enumerate(bodies):
                due = started + index / rate
                time.sleep(max(0, due - time.perf_counter()))
                futures.append(pool.submit(self.send, body, due))
            return [future.result() for future in futures]


def _percentile(values: Sequence[float], share: int) -> float | None:
    return round(float(np.percentile(values, share)), 2) if values else None
