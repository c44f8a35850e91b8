"""The command line. Each command's code is imported only when it runs, so that --help is quick."""

import argparse
import io
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from offhand import __version__
from offhand.errors import OffhandError
from offhand.settings import BASE, add_flags, number

FAILED = 2  # 1 is for a job that ran and found fault: bad rows, or a missed gate
_EXTRAS = {
    "torch": "train",
    "optimum": "optimum",
    "transformers": "optimum",
    "pyarrow": "parquet",
    "ray": "ray",
    "opentelemetry": "otel",
}
_COUNT, _SHARE = number(int, 1), number(float, 0, 1)


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that is not UTF-8
    try:
        return pkgutil.resolve_name(flags.handler)(flags) or 0
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        message = f'this needs the extra {extra}; in a clone of offhand, run: pip install ".[{extra}]"'
    except (OffhandError, OSError) as error:
        message = str(error)
    except KeyboardInterrupt:
        return 130
    print(f"offhand: {message}", file=sys.stderr)
    return FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="offhand", description="Typed questions about a piece of state, answered on a CPU."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (_add_serving, _add_model_making, _add_measuring):
        add(commands)
    return parser


def _command(commands: Any, name: str, handler: str, summary: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    command.set_defaults(handler=handler)
    return command


def _add_serving(commands: Any) -> None:
    add_flags(_command(commands, "serve", "offhand.commands:serve", "run the HTTP service"))

    ask = _command(commands, "ask", "offhand.commands:ask", "answer questions about one text")
    ask.add_argument("text", nargs="?", default="-", help="the state; standard input if absent or -")
    ask.add_argument("--json-state", action="store_true", help="read the state as JSON")
    _add_questions(ask, required=True)
    _add_answerer(ask)

    batch = _command(commands, "batch", "offhand.commands:batch", "answer questions about every row of a file")
    _add_table(batch, "a CSV, TSV, JSONL or Parquet file", questions_required=True)
    batch.add_argument("-o", "--output", type=Path, required=True, help="its suffix gives the format")
    batch.add_argument(
        "--overwrite", action="store_true", help="replace the output, and the progress of another job on it"
    )
    batch.add_argument("--ray", action="store_true", help="run on Ray Data: the cluster at RAY_ADDRESS, or a local one")
    _add_answerer(batch)

    _command(commands, "models", "offhand.commands:models", "list the shipped models")
    presets = _command(
        commands, "presets", "offhand.commands:presets", "list the presets, or print one as a question file"
    )
    presets.add_argument("name", nargs="?")


def _add_model_making(commands: Any) -> None:
    export = _command(commands, "export", "offhand_export.commands:export", "build a model's int8 graph")
    _add_model(export)
    export.add_argument("--force", action="store_true", help="build it again")
    export.add_argument(
        "--check", type=_COUNT, metavar="N", help="build it again, and compare int8 with fp32 on N questions"
    )
    export.add_argument(
        "--from", dest="source", metavar="MODEL", help="instead, export this NLI checkpoint with optimum"
    )
    export.add_argument("--name", help="with --from: the id to serve it under")
    export.add_argument("-o", "--output", type=Path, help="with --from: the model folder to write")

    for name, summary in (
        ("calibrate", "fit a model's probabilities to your labels"),
        ("tune", "train a model further on your labels"),
    ):
        command = _command(commands, name, f"offhand_export.commands:{name}", summary)
        _add_table(command, "labelled rows", questions_required=False)
        _add_model(command)
        command.add_argument("--name", required=True, help="the new model's id")
        command.add_argument("-o", "--output", type=Path, required=True, help="the model folder to write")
    command.add_argument("--epochs", type=_COUNT, default=3, help="passes over your rows [default 3]")

    train = _command(commands, "train", "offhand_export.commands:train", "train a shipped model from its recipe")
    train.add_argument("folder", type=Path, help="holds recipe.toml, and receives the model")
    train.add_argument(
        "--data", type=Path, action="append", default=[], help="a folder with the recipe's public sets; repeatable"
    )
    train.add_argument("--work", type=Path, required=True, help="for checkpoints; the same folder resumes the run")


def _add_measuring(commands: Any) -> None:
    evaluate = _command(commands, "eval", "offhand_bench.commands:evaluate", "measure a model on your labels")
    _add_table(evaluate, "labelled rows", questions_required=False)
    _add_answerer(evaluate)
    evaluate.add_argument(
        "--precision", type=_SHARE, default=0.95, help="find the threshold that reaches this [default 0.95]"
    )
    evaluate.add_argument("--min-accuracy", type=_SHARE, help="exit with 1 if any question is below this")
    evaluate.add_argument("--html", type=Path, help="write a report with plots")
    _add_json(evaluate)

    bench = _command(commands, "bench", "offhand_bench.commands:bench", "measure latency and throughput")
    _add_answerer(bench, "measure this System One server; without it, one is started")
    bench.add_argument(
        "--workload",
        action="append",
        metavar="NAME",
        help="short, page, nine, 77, 255, 2k, 3k, 30k, chat or cached; repeatable [default the first four]",
    )
    bench.add_argument(
        "--requests", type=Path, metavar="FILE", help="instead, your own request bodies, one on each line"
    )
    bench.add_argument(
        "--count", type=_COUNT, default=30, help="timed requests for each line of the table [default 30]"
    )
    bench.add_argument(
        "--clients", type=_COUNT, action="append", help="closed loop with this many clients; repeatable [default 1]"
    )
    bench.add_argument(
        "--rate",
        type=number(float, 0.001),
        action="append",
        help="open loop at this many requests a second; repeatable",
    )
    bench.add_argument(
        "--baselines", action="store_true", help="time two baselines side by side (needs the extra optimum)"
    )
    bench.add_argument("--plot", type=Path, help="write latency against load as SVG")
    _add_json(bench)

    bulk = _command(
        commands, "bench-bulk", "offhand_bench.commands:bulk", "time the Python API, /predict/batch and offhand batch"
    )
    _add_model(bulk)
    bulk.add_argument("--rows", type=_COUNT, action="append", help="repeatable [default 100 and 10000]")
    _add_json(bulk)

    quality = _command(
        commands, "bench-quality", "offhand_bench.commands:quality", "measure accuracy and calibration by task"
    )
    quality.add_argument(
        "tasks",
        nargs="*",
        default=["packs"],
        help="files of labelled rows, or packs, packs-FAMILY, presets, none, negation or needle-N [default packs]",
    )
    quality.add_argument("--rows", type=_COUNT, help="a seeded sample of this many rows from each")
    _add_answerer(quality)
    _add_json(quality)


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", default=BASE, help="a shipped model or a model folder [default base]")


def _add_answerer(
    command: argparse.ArgumentParser, about_url: str = "ask this System One server instead of a local model"
) -> None:
    command.add_argument("--url", help=f"{about_url}. Its key is read from OFFHAND_API_KEY")
    command.add_argument(
        "--model", help="a shipped model or a model folder [default base]; with --url, the model to ask for"
    )
    command.add_argument("--threads", type=_COUNT, help="for a local model")


def _add_questions(command: argparse.ArgumentParser, required: bool) -> None:
    source = command.add_mutually_exclusive_group(required=required)
    source.add_argument("--questions", type=Path, metavar="FILE", help="a JSON or YAML question file")
    source.add_argument("--preset", help="one of `offhand presets`")


def _add_table(command: argparse.ArgumentParser, about: str, questions_required: bool) -> None:
    command.add_argument("file", type=Path, help=about)
    _add_questions(command, questions_required)
    command.add_argument("--column", help="the column that holds the state; without it, the whole row is the state")
    command.add_argument("--encoding", default="utf-8-sig", help="of the file [default UTF-8]")


def _add_json(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", type=Path, metavar="FILE", help="write the figures as JSON")
