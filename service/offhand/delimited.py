"""CSV and TSV as people save them: any common separator, a title above the header, empty rows and columns."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from offhand.errors import SetupError

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 100

csv.field_size_limit(2**22)  # the default is below what the model can read


class Line(NamedTuple):
    number: int
    cells: list[str]
    broken_quotes: bool = False

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool  # a space follows each separator
    header_line: int
    columns: dict[int, str]  # by place; a column that has neither name nor content is left out
    width: int


def read_lines(text: Iterable[str], separator: str, spaced: bool) -> Iterator[Line]:
    """Skips empty rows. A quote that never closes spoils its own line and not the lines below it."""
    source, returned, taken = enumerate(text, 1), deque[tuple[int, str]](), list[tuple[int, str]]()

    def feed() -> Iterator[str]:
        while numbered := (returned.popleft() if returned else next(source, None)):
            taken.append(numbered)
            yield numbered[1]

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True):
                line = Line(taken[0][0], cells)
                taken.clear()
                if line.filled:
                    yield line
            return
        except csv.Error:
            (number, first), *rest = taken
            taken.clear()
            returned.extendleft(reversed(rest))
            yield Line(number, first.rstrip("\r\n").split(separator), broken_quotes=True)


def find_dialect(open_text: Callable[[], Iterable[str]], is_wanted: Callable[[str], bool]) -> Dialect | None:
    """The separator under which the rows fit their header best. None if the file has no rows."""
    candidates = []
    for separator in SEPARATORS:
        sample = list(islice(read_lines(open_text(), separator, spaced=True), SAMPLE_ROWS))
        sample = [line for line in sample if not line.cells[0].lower().startswith("sep=")]  # Excel's hint
        if not sample:
            return None
        # A title fills fewer cells than a typical row does; a header fills at least as many.
        typical = median_low(line.filled for line in sample[len(sample) // 2 :])
        named = [line for line in sample if any(map(is_wanted, line.cells))]
        wide = (line for line in named or sample if line.filled >= typical - (not line.cells[0].strip()))
        header = next(wide, (named or sample)[0])
        rows = [line for line in sample if line.number > header.number]
        fit = sum(len(line.cells) == len(header.cells) and not line.broken_quotes for line in rows) / max(len(rows), 1)
        candidates.append(((bool(named), header.filled > 1, fit, header.filled), separator, header.number, rows))
    (is_named, *_), separator, header_line, rows = max(candidates, key=lambda candidate: candidate[0])
    names = next(line.cells for line in read_lines(open_text(), separator, spaced=False) if line.number >= header_line)
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:]) and not names[0].startswith(" ")
    if spaced:
        names = next(line.cells for line in read_lines(open_text(), separator, spaced) if line.number >= header_line)
    columns: dict[int, str] = {}
    for place, name in enumerate(names):
        if name.strip() or any("".join(line.cells[place : place + 1]).strip() for line in rows):
            columns[place] = name if name not in columns.values() else f"{name} ({place + 1})"
    # One cell, or a phrase with a comma, above an empty row.
    if not is_named and (spaced or len(columns) == 1) and rows and rows[0].number > header_line + 1:
        raise SetupError(
            f"line {header_line} may be a title or the header; give --column, or remove the title or the empty row"
        )
    return Dialect(separator, spaced, header_line, columns, len(names))
