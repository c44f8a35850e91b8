"""Many rows through each interface, against the engine's best speed."""

import csv
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import msgspec
import psutil

from offhand.client import Client
from offhand.engine import Engine
from offhand.errors import SetupError
from offhand.settings import MEGABYTE
from offhand.wire import Request
from offhand_bench.hardware import sampling
from offhand_bench.local_server import LocalServer
from offhand_bench.workloads import THREE, short_message

BEST_ROWS = 100


@dataclass(frozen=True)
class BulkResult:
    interface: str
    rows: int
    tokens_per_s: float
    share_of_best: float
    peak_memory_mb: int


def time_interfaces(model: str, row_counts: list[int]) -> Iterator[BulkResult]:
    random, this_process = Random(0), psutil.Process()
    with Engine(model) as engine, LocalServer("--model", model) as server, Client(server.url) as client:
        # The best case: requests that are already tokenised, and logits that nobody decodes.
        items = [engine.prepare(Request(short_message(random), THREE)) for _ in range(BEST_ROWS)]
        started = time.perf_counter()
        engine.logits(items)
        best = sum(item.prepared.token_count for item in items) / (time.perf_counter() - started)
        yield BulkResult("engine alone", BEST_ROWS, round(best), 1.0, round(_memory_mb([this_process])))
        interfaces: dict[str, tuple[Callable[[list[str]], object], Callable[[], float]]] = {
            "Python API": (lambda states: engine.predict_batch(states, THREE), lambda: _memory_mb([this_process])),
            "/predict/batch": (lambda states: client.predict_batch(states, THREE), server.memory_mb),
            "offhand batch, with its start": (
                lambda states: _run_batch_command(states, model),
                lambda: _memory_mb([child for child in this_process.children() if child.pid != server.process.pid]),
            ),
        }
        for count in row_counts:
            for name, (run, read_memory_mb) in interfaces.items():
                states = [short_message(random) for _ in range(count)]
                tokens = sum(engine.prepare(Request(state, THREE)).prepared.token_count for state in states)
                with sampling(read_memory_mb) as memory:
                    started = time.perf_counter()
                    run(states)
                    speed = tokens / (time.perf_counter() - started)
                yield BulkResult(name, count, round(speed), round(speed / best, 3), round(max(memory)))


def _memory_mb(processes: list[psutil.Process]) -> float:
    return sum(process.memory_info().rss for process in processes) / MEGABYTE


def _run_batch_command(states: list[str], model: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "in.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["text"], *([state] for state in states)])
        Path(scratch, "questions.json").write_bytes(msgspec.json.encode(THREE))
        flags = [
            f"{scratch}/in.csv",
            "--questions",
            f"{scratch}/questions.json",
            "--column",
            "text",
            "-o",
            f"{scratch}/out.csv",
        ]
        if psutil.Popen([sys.executable, "-m", "offhand", "batch", *flags, "--model", model]).wait():
            raise SetupError("offhand batch failed")
