"""Answering a stream of requests a few at a time, in constant memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from offhand.errors import OffhandError
from offhand.wire import Request, Response

T = TypeVar("T")
AnswerEach = Callable[[list[Request]], list[Response | OffhandError]]

CHUNK_ROWS = 32  # enough to fill a pass; a kill loses no more work than this


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while chunk := list(islice(source, size)):
        yield chunk


def answer_in_chunks(
    answer_each: AnswerEach, requests: Iterable[Request | None]
) -> Iterator[Response | OffhandError | None]:
    for chunk in chunks(requests, CHUNK_ROWS):
        results = iter(answer_each(list(filter(None, chunk))))
        yield from (next(results) if request else None for request in chunk)
