"""The rows of a user's CSV, TSV, JSONL or Parquet file, streamed. Batch jobs and label files are both read here."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from offhand.delimited import SAMPLE_ROWS, Dialect, find_dialect, read_lines
from offhand.errors import InvalidRequest, SetupError
from offhand.wire import Content

FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
UNPLACED = "unplaced_text"  # the column that keeps what a bad row has outside the table's columns


class Record(NamedTuple):
    place: str  # such as "line 7"
    cells: dict[str, Any]
    problem: str | None = None

    def column(self, name: str) -> str | None:
        return match_name(name, self.cells)

    def state(self, column: str | None, without: Iterable[str | None] = ()) -> Content:
        """One column's content, or else the whole row."""
        if self.problem:
            raise InvalidRequest(self.problem)
        if column is None:
            left_out = {*without}
            return {name.strip(): _as_json(value) for name, value in self.cells.items() if name not in left_out}
        found = self.column(column)
        value = None if found is None else _as_json(self.cells[found])
        if value is None or value == "":
            raise InvalidRequest(f"the column {column} is empty")
        return value if isinstance(value, str | dict | list) else msgspec.json.encode(value).decode()


class Table:
    """Can be iterated more than once. Names in `wanted` help to tell the header from a title above it."""

    def __init__(self, path: Path, encoding: str, wanted: Sequence[str] = ()) -> None:
        self.path, self.encoding, self.format = (
            path,
            encoding,
            format_of(path.with_suffix("") if path.suffix == ".gz" else path),
        )
        self._dialect: Dialect | None = None
        if self.format in ("csv", "tsv"):
            loose = set(map(loosely, wanted))
            self._dialect = find_dialect(self._text, lambda name: loosely(name) in loose)
        sample = list(islice(self, SAMPLE_ROWS))
        named = (
            self._dialect.columns.values() if self._dialect else (name for record in sample for name in record.cells)
        )
        self.columns = list(dict.fromkeys(named))
        if not sample:
            raise SetupError(
                f"{path} has no rows" + (f" below its header ({', '.join(self.columns)})" if self.columns else "")
            )
        if all(record.problem for record in sample):
            raise SetupError(f"{path}, {sample[0].place}: {sample[0].problem}")

    def require(self, column: str) -> None:
        if match_name(column, self.columns) is None:
            raise SetupError(f"{self.path} has no column {column}; it has {', '.join(map(repr, self.columns))}")
        if (
            self._dialect
            and sum(
                loosely(name.removesuffix(f" ({place + 1})")) == loosely(column)
                for place, name in self._dialect.columns.items()
            )
            > 1
        ):
            raise SetupError(f"{self.path} has more than one column named {column}")

    def __iter__(self) -> Iterator[Record]:
        if self.format == "parquet":
            return self._parquet()
        if self.format == "jsonl":
            return (_json_record(number, line) for number, line in enumerate(self._text(), 1) if line.strip())
        return self._delimited(self._dialect) if self._dialect else iter(())

    def _text(self) -> Iterator[str]:
        try:
            with (gzip.open if self.path.suffix == ".gz" else open)(
                self.path, "rt", encoding=self.encoding, newline=""
            ) as file:
                yield from file
        except (UnicodeError, LookupError) as error:
            raise SetupError(
                f"cannot read {self.path} as text ({error}); "
                "save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
            ) from None

    def _delimited(self, dialect: Dialect) -> Iterator[Record]:
        for line in read_lines(self._text(), dialect.separator, dialect.spaced):
            if line.number <= dialect.header_line:
                continue
            padded = line.cells + [""] * dialect.width
            cells = {name: padded[place] for place, name in dialect.columns.items()}
            outside = [cell for place, cell in enumerate(line.cells) if place not in dialect.columns and cell.strip()]
            problem = None
            if outside:
                cells[UNPLACED] = dialect.separator.join(outside)
                problem = f"more cells than the header has; a cell that holds {dialect.separator!r} needs quotes"
            elif line.broken_quotes and dialect.separator != "\t":  # in TSV a quote is often just a character
                problem = "a quote is not closed, or text follows the closing quote"
            yield Record(f"line {line.number}", cells, problem)

    def _parquet(self) -> Iterator[Record]:
        import pyarrow.parquet

        try:
            batches = pyarrow.parquet.ParquetFile(self.path).iter_batches(batch_size=256)
            for number, cells in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Record(f"row {number}", cells)
        except pyarrow.ArrowException as error:
            raise SetupError(f"cannot read {self.path}: {error}") from None


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise SetupError(f"cannot tell the format of {path}: its name must end in one of {', '.join(FORMATS)}")
    return FORMATS[path.suffix.lower()]


def loosely(name: str) -> str:
    """What is left of a name when case, padding and the way its words are joined do not count."""
    return " ".join(name.replace("_", " ").casefold().split())


def match_name(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is spelt the same, or else the only one that is loosely the same."""
    alike = [each for each in names if loosely(each) == loosely(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def _json_record(number: int, line: str) -> Record:
    try:
        return Record(f"line {number}", msgspec.json.decode(line, type=dict[str, Any]))
    except (msgspec.DecodeError, RecursionError) as error:
        return Record(f"line {number}", {UNPLACED: line.rstrip("\r\n")}, f"not a JSON object on one line: {error}")


def _as_json(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else msgspec.to_builtins(value)
