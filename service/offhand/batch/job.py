"""A batch job. Answers go to a journal, a line for each row; the output appears whole when the last is in."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, tee
from pathlib import Path
from typing import BinaryIO

import msgspec
from filelock import FileLock, Timeout
from tqdm import tqdm

from offhand.batch.output import Outcome, write_output
from offhand.errors import OffhandError, SetupError
from offhand.question_files import make_request
from offhand.tables import Record, Table, format_of
from offhand.terminal import plain
from offhand.wire import Question, Request, Response

JOURNAL_VERSION = 1
REPORTED_ROWS = 10

# Gives one result for each request, in order. None stands for a row that is already known to be bad.
Answerer = Callable[[Iterable[Request | None]], Iterator[Response | OffhandError | None]]


class BatchJob:
    def __init__(
        self,
        table: Table,
        column: str | None,
        questions: dict[str, Question],
        output: Path,
        answerer_identity: object,
        overwrite: bool,
    ) -> None:
        self._table, self._column, self._questions, self._output, self._overwrite = (
            table,
            column,
            questions,
            output,
            overwrite,
        )
        if format_of(output) == "parquet":
            import pyarrow  # noqa: F401  (missed now, not after the last row)
        if column:
            table.require(column)
        if output.exists() and not overwrite:
            raise SetupError(f"{output} exists; give --overwrite to replace it")
        self._journal = output.with_name(f"{output.name}.progress")
        with table.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        job = hashlib.sha256(
            msgspec.json.encode([content, table.encoding, column, questions, answerer_identity])
        ).hexdigest()
        self._heading = msgspec.json.encode({"version": JOURNAL_VERSION, "job": job}) + b"\n"

    def run(self, answer: Answerer) -> int:
        """Returns the exit status: 1 if any row was bad."""
        lock = Path(f"{self._journal}.lock")
        try:
            with FileLock(lock, blocking=False):
                try:
                    return self._run(answer)
                finally:
                    lock.unlink(missing_ok=True)
        except Timeout:
            raise SetupError(f"another job is writing {self._output}") from None

    def _run(self, answer: Answerer) -> int:
        columns, total = dict.fromkeys(self._table.columns), 0
        for record in self._table:
            columns |= dict.fromkeys(record.cells)
            total += 1
        with self._journal.open("a+b") as journal:
            done = self._resume(journal)
            asked, kept = tee(map(self._request, islice(self._table, done, None)))
            results = answer(request if isinstance(request, Request) else None for request in asked)
            for request, result in tqdm(
                zip(kept, results, strict=True), total=total, initial=done, unit="row", mininterval=1
            ):
                outcome = (
                    Outcome(result.answers) if isinstance(result, Response) else Outcome(error=str(result or request))
                )
                journal.write(msgspec.json.encode(outcome) + b"\n")
                journal.flush()
        partial = self._output.with_name(f"{self._output.name}.partial")
        write_output(partial, format_of(self._output), self._table, list(columns), self._questions, self._answered())
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(self._output)
        bad_rows = self._report_bad_rows()
        self._journal.unlink()
        print(f"{total - bad_rows} of {total} rows answered in {self._output}", file=sys.stderr)
        return 1 if bad_rows else 0

    def _request(self, record: Record) -> Request | OffhandError:
        try:
            return make_request(record.state(self._column), self._questions)
        except OffhandError as error:
            return error

    def _resume(self, journal: BinaryIO) -> int:
        """Returns how many rows are done, and drops a line that a kill left unfinished."""
        journal.seek(0)
        heading = journal.readline()
        if heading != self._heading:
            if heading.endswith(b"\n") and journal.readline() and not self._overwrite:
                raise SetupError(
                    f"{self._journal} is the progress of a job with another input, model or questions; "
                    "give --overwrite to start again"
                )
            journal.truncate(0)
            journal.write(self._heading)
            return 0
        done, size = 0, len(heading)
        for line in journal:
            if line.endswith(b"\n"):
                done, size = done + 1, size + len(line)
        journal.truncate(size)
        return done

    def _answered(self) -> Iterator[tuple[Record, Outcome]]:
        with self._journal.open("rb") as journal:
            yield from zip(
                self._table, map(msgspec.json.Decoder(Outcome).decode, islice(journal, 1, None)), strict=True
            )

    def _report_bad_rows(self) -> int:
        count = 0
        for record, outcome in self._answered():
            count += bool(outcome.error)
            if outcome.error and count <= REPORTED_ROWS:
                print(f"{self._table.path}, {record.place}: {plain(outcome.error, 300)}", file=sys.stderr)
        return count
