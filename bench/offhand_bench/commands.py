"""The commands that measure."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path
from random import Random

import msgspec

from offhand.client import DEFAULT_MODEL
from offhand.commands import given_questions, open_answerer, refuse_to_overwrite
from offhand.errors import OffhandError, SetupError
from offhand.label_files import read_labelled
from offhand.scoring import grade
from offhand.settings import BASE
from offhand.tables import Table
from offhand.terminal import plain, print_table
from offhand.wire import Request, parse_request
from offhand_bench import evaluation, latency
from offhand_bench import quality as quality_tasks
from offhand_bench.baselines import load_baselines
from offhand_bench.bulk import time_interfaces
from offhand_bench.hardware import describe_hardware
from offhand_bench.load import TIMEOUT_S, Target
from offhand_bench.local_server import LocalServer
from offhand_bench.workloads import DEFAULT_WORKLOADS, WORKLOADS


def bench(flags: Namespace) -> int:
    refuse_to_overwrite([flags.json, flags.plot], [flags.requests])
    workloads = _workloads(flags)
    baselines = load_baselines(flags.threads) if flags.baselines else {}
    clients = flags.clients or ([] if flags.rate or baselines else [1])
    options = ["--model", flags.model or BASE, "--max-request-seconds", str(TIMEOUT_S)]
    options += ["--threads", str(flags.threads)] if flags.threads else []
    options += ["--cache-mb", "0"] if flags.requests else []  # a file's requests come round again
    with nullcontext() if flags.url else LocalServer(*options) as server:
        target = Target(server.url, DEFAULT_MODEL) if server else Target(flags.url, flags.model or DEFAULT_MODEL)
        run = latency.Run(target, flags.count, server.memory_mb if server else None)
        results = [
            each
            for name, requests in workloads.items()
            for each in run.workload(name, requests, clients, flags.rate or [], baselines)
        ]
    latency.print_results(results)
    _write_json(flags.json, {"hardware": describe_hardware(), "threads": flags.threads, "results": results})
    if flags.plot:
        flags.plot.write_text(latency.plot_results(results), "utf-8")
    return int(any(each.errors for each in results))


def bulk(flags: Namespace) -> None:
    results = list(time_interfaces(flags.model, flags.rows or [100, 10_000]))
    print_table(
        ["interface", "rows", "tokens/s", "share of best", "peak MB"], [list(vars(each).values()) for each in results]
    )
    _write_json(flags.json, {"hardware": describe_hardware(), "results": results})


def quality(flags: Namespace) -> None:
    refuse_to_overwrite([flags.json], [Path(task) for task in flags.tasks if Path(task).exists()])
    tasks = {key: rows for name in flags.tasks for key, rows in quality_tasks.load_tasks(name, flags.rows).items()}
    with open_answerer(flags, TIMEOUT_S) as answerer:
        graded = {name: grade(answerer.answer_each, rows, name) for name, rows in tasks.items()}
    summaries, figures = quality_tasks.summarise_tasks(graded), quality_tasks.special_figures(graded)
    quality_tasks.print_summaries(summaries)
    for name, value in figures.items():
        print(f"{name}: {value:.3f}")
    _write_json(flags.json, {"tasks": summaries, "figures": figures})


def evaluate(flags: Namespace) -> int:
    refuse_to_overwrite([flags.json, flags.html], [flags.file, flags.questions])
    rows = read_labelled(flags.file, given_questions(flags), flags.column, flags.encoding)
    with open_answerer(flags) as answerer:
        reports = evaluation.report(grade(answerer.answer_each, rows, "Answering"), flags.precision)
    evaluation.print_report(reports, flags.precision)
    _write_json(flags.json, {"version": 1, "questions": reports})
    if flags.html:
        flags.html.write_text(
            evaluation.html_report(
                f"{flags.model or 'The default model'} on {flags.file.name}", reports, flags.precision
            ),
            "utf-8",
        )
    missed = [key for key, each in reports.items() if each.summary.accuracy < (flags.min_accuracy or 0)]
    if missed:
        print(f"offhand: accuracy is below {flags.min_accuracy:g} for {plain(', '.join(missed))}", file=sys.stderr)
    return int(bool(missed))


def _workloads(flags: Namespace) -> dict[str, Iterator[Request]]:
    if flags.requests:
        return {flags.requests.name: cycle(list(_read_requests(flags.requests)))}
    names = flags.workload or DEFAULT_WORKLOADS
    if unknown := [name for name in names if name not in WORKLOADS]:
        raise SetupError(f"no workload {unknown[0]}; there are {', '.join(WORKLOADS)}")
    # Unseeded, so that a second run against the same server does not find the first one's text in its cache.
    return {name: WORKLOADS[name](Random()) for name in names}


def _read_requests(path: Path) -> Iterator[Request]:
    for record in Table(path, "utf-8-sig"):
        try:
            yield parse_request(record.state(None))
        except OffhandError as error:
            raise SetupError(f"{path}, {record.place}: {error}") from None


def _write_json(path: Path | None, figures: object) -> None:
    if path:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(figures)) + b"\n")
