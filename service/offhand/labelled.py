"""Requests with their right answers: the rows that training, calibration and measurement share."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from offhand.wire import Choice, Content, Noul, Question

# A noul takes a boolean or a probability, a choice an option's name, a score a level's index (it may lie
# between two levels). A choice or a score also takes a probability per option or per index.
Label = bool | float | str | dict[str, float]


class Row(msgspec.Struct, frozen=True):
    state: Content
    questions: dict[str, Question]
    expected: dict[str, Label]
    id: str = ""


def read_rows(path: Path) -> Iterator[Row]:
    """JSON Lines, gzipped or not, in exactly the form of `Row`."""
    decoder = msgspec.json.Decoder(Row)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        yield from (decoder.decode(line) for line in lines if line.strip())


def outcomes(question: Question) -> list[str]:
    """The order that every distribution over a question's answers follows."""
    if isinstance(question, Noul):
        return ["true", "false"]
    return list(question.criteria) if isinstance(question, Choice) else [str(i) for i in range(len(question.criteria))]


def target(question: Question, label: Label) -> NDArray[np.float64]:
    names = outcomes(question)
    if isinstance(label, dict):
        weights = np.array([label.get(name, 0.0) for name in names], np.float64)
    elif isinstance(label, str):
        weights = np.array([name == label for name in names], np.float64)
    elif isinstance(question, Noul):
        weights = np.array([label, 1 - label], np.float64)
    else:
        weights = np.maximum(0.0, 1 - np.abs(np.arange(len(names)) - label))
    normalised: NDArray[np.float64] = weights / weights.sum()
    return normalised
