"""A batch job's output: every input column, then the answers."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from offhand.chunking import chunks
from offhand.tables import Record, Table, loosely
from offhand.wire import Answer, Choice, ChoiceAnswer, NoulAnswer, Question

ROW_GROUP = 4096
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"\s*[+-]?[\d.,]*(?:\d[eE][+-]?\d+)?%?\s*")


class Outcome(msgspec.Struct, omit_defaults=True):
    answers: dict[str, Answer] | None = None
    error: str | None = None


def write_output(
    path: Path,
    file_format: str,
    table: Table,
    columns: list[str],
    questions: dict[str, Question],
    rows: Iterable[tuple[Record, Outcome]],
) -> None:
    if file_format == "jsonl":
        answers, error = _free_names(["answers", "error"], columns)
        with path.open("wb") as file:
            for record, outcome in rows:
                added = {error: outcome.error} if outcome.error else {answers: outcome.answers}
                file.write(msgspec.json.encode(record.cells | added) + b"\n")
        return
    added_types: list[tuple[str, type]] = []
    for key, question in questions.items():
        added_types += [(key, str), (f"{key}_probability", float)] if isinstance(question, Choice) else [(key, float)]
    names, types = zip(*added_types, ("error", str), strict=True)
    header = [*columns, *_free_names(names, columns)]
    lines = ([*map(record.cells.get, columns), *_answer_cells(outcome, len(added_types))] for record, outcome in rows)
    if file_format == "parquet":
        _write_parquet(path, table, header, types, lines)
        return
    with path.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, delimiter="\t" if file_format == "tsv" else ",")
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, line) for line in lines)


def _answer_cells(outcome: Outcome, count: int) -> list[Any]:
    cells: list[Any] = []
    for answer in (outcome.answers or {}).values():
        if isinstance(answer, ChoiceAnswer):
            cells += [answer.choice, answer.probabilities[answer.choice]]
        else:
            cells.append(answer.noul if isinstance(answer, NoulAnswer) else answer.score)
    return [*(cells or [None] * count), outcome.error]


def _free_names(wanted: Iterable[str], columns: list[str]) -> list[str]:
    """An added column never takes the name of an input column."""
    taken, names = set(map(loosely, columns)), []
    for name in wanted:
        while loosely(name) in taken:
            name = f"offhand_{name}"
        taken.add(loosely(name))
        names.append(name)
    return names


def _as_text(value: Any) -> str | None:
    value = msgspec.to_builtins(value)
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def _inert(value: Any) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell."""
    text = _as_text(value) or ""
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _write_parquet(
    path: Path, table: Table, header: list[str], added_types: tuple[type, ...], lines: Iterator[list[Any]]
) -> None:
    import pyarrow
    import pyarrow.parquet

    typed, input_count = table.format == "parquet", len(header) - len(added_types)
    types = pyarrow.parquet.read_schema(table.path).types if typed else [pyarrow.string()] * input_count
    types += [pyarrow.string() if each is str else pyarrow.float64() for each in added_types]
    with pyarrow.parquet.ParquetWriter(path, pyarrow.schema(zip(header, types, strict=True))) as writer:
        for group in chunks(lines, ROW_GROUP):
            arrays = [
                pyarrow.array(values if typed or place >= input_count else map(_as_text, values), types[place])
                for place, values in enumerate(zip(*group, strict=True))
            ]
            writer.write_table(pyarrow.table(arrays, names=header))
