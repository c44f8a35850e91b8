"""A user's labelled rows, with the labels as people type them."""

import re
from pathlib import Path
from typing import Any

from offhand.errors import OffhandError, SetupError
from offhand.labelled import Label, Row, outcomes
from offhand.question_files import make_request
from offhand.tables import Record, Table, loosely, match_name
from offhand.wire import Choice, Noul, Question

_YES, _NO = ("yes", "y", "true", "t"), ("no", "n", "false", "f")
_NUMBER = re.compile(r"(\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?\s*%?")


def read_labelled(path: Path, questions: dict[str, Question] | None, column: str | None, encoding: str) -> list[Row]:
    """Rows of `{state, questions, expected}`; or, given `questions`, a table with a label column for each."""
    table = Table(path, encoding, [column] if column else list(questions or ()))
    if questions is None:
        if not all(match_name(name, table.columns) for name in ("state", "questions")):
            raise SetupError(
                f"{path} does not hold rows of state, questions and expected; for a table, give --questions or --preset"
            )
    else:
        present = [key for key in questions if any(loosely(key) == loosely(name) for name in table.columns)]
        labels = present or ([] if _labels_column(table.columns) else list(questions))
        for name in filter(None, (column, *labels)):
            table.require(name)
    rows = []
    for record in table:
        try:
            row = _row(record, questions, column)
        except (OffhandError, ValueError) as error:
            raise SetupError(f"{path}, {record.place}: {error}") from None
        if row.expected:
            rows.append(row)
    if not rows:
        raise SetupError(f"{path} has no labels")
    return rows


def parse_label(question: Question, given: Any) -> Label:
    if isinstance(given, dict):
        return _recorded(question, given)
    text = str(given).strip()
    if isinstance(question, Noul):
        label = 1.0 if text.lower() in _YES else 0.0 if text.lower() in _NO else _number(text)
        if label is not None and label <= 1:
            return label
        raise ValueError(f"{given!r} is not yes, no or a probability")
    names = outcomes(question) if isinstance(question, Choice) else [str(level) for level in question.criteria]
    if isinstance(question, Choice):
        if (name := _named(text, names)) is not None:
            return name
        raise ValueError(f"{given!r} is not one of the options: {', '.join(names[:20])}")
    return _level(given, text, names)


def _level(given: Any, text: str, names: list[str]) -> float:
    """In a table, "3" is the level of that name if there is one. A JSON number is always an index, as in an answer."""
    if isinstance(given, str) and (name := _named(text, names)) is not None:
        return float(names.index(name))
    index = _number(text)
    named_by_numbers = isinstance(given, str) and any(_number(name) is not None for name in names)
    if index is not None and index <= len(names) - 1 and not named_by_numbers:
        return index
    by_index = "" if named_by_numbers else f", or an index from 0 to {len(names) - 1}"
    raise ValueError(f"{given!r} is not one of the levels: {', '.join(names)}{by_index}")


def _named(text: str, names: list[str]) -> str | None:
    if (name := match_name(text, names)) is not None:
        return name
    value = _number(text)  # a spreadsheet writes 3 as 3.0
    return next((name for name in names if value is not None and _number(name) == value), None)


def _recorded(question: Question, given: dict[str, Any]) -> Label:
    """An answer in the wire format, or a probability for each outcome."""
    if isinstance(question, Noul) and "noul" in given:
        return parse_label(question, given["noul"])
    shares = given["probabilities"] if isinstance(given.get("probabilities"), dict) else given
    names = outcomes(question)
    weights = {match_name(outcome, names): _number(str(share)) for outcome, share in shares.items()}
    checked = {name: share for name, share in weights.items() if name is not None and share is not None}
    if len(checked) < len(shares) or not any(checked.values()):
        raise ValueError(
            f"probabilities must be numbers of 0 or more, not all 0, for the outcomes {', '.join(names[:20])}"
        )
    return checked


def _number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text.lower()):
        return None
    return float(text.rstrip("% ").replace(",", ".")) / (100 if text.endswith("%") else 1)


def _labels_column(columns: list[str]) -> str | None:
    """`answers` is what `offhand batch` writes, so that a larger model's answers can serve as labels."""
    return match_name("expected", columns) or match_name("answers", columns)


def _row(record: Record, questions: dict[str, Question] | None, column: str | None) -> Row:
    holder = _labels_column(list(record.cells))
    labels = record.cells[holder] if holder and isinstance(record.cells[holder], dict) else None
    if questions is None:
        request = make_request(record.state("state"), record.cells.get(record.column("questions") or ""))
        if labels is None:
            raise ValueError("expected must be an object with a label for each question's id")
        if unasked := [key for key in labels if match_name(key, request.questions) is None]:
            raise ValueError(f"there is a label for {unasked[0]}, but no such question")
    else:
        # The labels must never be part of the state.
        hidden = [holder] if labels is not None else [record.column(key) for key in questions]
        request = make_request(record.state(column, hidden), questions)
    cells = record.cells if labels is None else labels
    expected = {}
    for key, question in request.questions.items():
        given = cells[name] if (name := match_name(key, cells)) else None
        if given is not None and str(given).strip():
            try:
                expected[key] = parse_label(question, given)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
    return Row(request.state, {key: request.questions[key] for key in expected}, expected, record.place)
