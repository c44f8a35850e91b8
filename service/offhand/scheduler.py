"""The one thread that runs passes, a step at a time, in the order that `Lanes` gives."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import InvalidStateError
from contextlib import suppress
from itertools import islice
from typing import Any

from offhand.errors import Overloaded, Unavailable
from offhand.lanes import Job, Lane, Lanes
from offhand.steps import Steps


class Scheduler:
    """`run_items` gives one result per item. Cancelling a job's future drops its work."""

    def __init__(self, lanes: Lanes, run_items: Callable[[Sequence[Any]], Steps[list[Any]]]) -> None:
        self._lanes, self._run_items = lanes, run_items
        self._passes: dict[Lane, Steps[list[Any]]] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="offhand-scheduler", daemon=True)
        self._thread.start()

    def submit(self, job: Job, *, may_refuse: bool) -> None:
        with self._changed:
            if self._closed:
                raise Unavailable("the engine is closed", retry_after_s=1)
            if may_refuse:
                self._lanes.check(job)
            self._lanes.add(job)
            self._changed.notify()

    def load(self) -> tuple[int, float]:
        """The number of admitted jobs, and their predicted seconds."""
        with self._changed:
            return len(self._lanes), self._lanes.backlog_s()

    def close(self) -> None:
        """Jobs that are still there fail."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                while not (lane := self._lanes.next_turn(time.monotonic())):
                    if self._closed:
                        return
                    self._changed.wait()
            self._step(lane)

    def _step(self, lane: Lane) -> None:
        started = time.monotonic()
        for job in lane.running:
            if self._closed:
                _settle(job, Unavailable("the engine is closed", retry_after_s=1))
            elif started > job.deadline:
                _settle(job, Overloaded("the deadline passed before the answer was ready", retry_after_s=0))
        ended = all(job.future.done() for job in lane.running) or self._advance(lane)
        with self._changed:
            self._lanes.charge(lane, time.monotonic() - started)
            if ended:
                self._passes.pop(lane, None)
                lane.waiting.extendleft(job for job in reversed(lane.running) if not job.future.done())
                lane.running = []

    def _advance(self, lane: Lane) -> bool:
        """Returns whether the pass has ended. Jobs that it leaves unsettled are tried again."""
        if lane not in self._passes:
            self._passes[lane] = self._run_items([item for job in lane.running for item in job.items])
        try:
            next(self._passes[lane])
        except StopIteration as stop:
            results = iter(stop.value)
            for job in lane.running:
                _settle(job, list(islice(results, len(job.items))))
        except Exception as error:
            for job in lane.running:
                job.alone = True
            if len(lane.running) == 1:
                _settle(lane.running[0], error)
        else:
            return False
        return True


def _settle(job: Job, outcome: list[Any] | Exception) -> None:
    job.ended = time.monotonic()
    with suppress(InvalidStateError):  # its caller has gone
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
