"""Threads that each take a share of a step.

ONNX Runtime spreads a matrix product over its threads, but runs most other operators on one. Two calls side by side
keep two cores busy throughout.
"""

import threading
import time
import weakref
from collections.abc import Sequence
from queue import SimpleQueue

from offhand.steps import Steps

MAX_SIZE = 2  # each member reads all the weights, so further cores go to the operators' own threads
STEP_S = 0.01

_Outcomes = SimpleQueue[bool | Exception]
_Tasks = SimpleQueue[tuple[Steps[None], float, _Outcomes] | None]


class Crew:
    def __init__(self, threads: int) -> None:
        self.size = min(threads, MAX_SIZE)
        self.operator_threads = threads - self.size + 1  # the runtime counts the calling thread as one of its own
        self._tasks: _Tasks = SimpleQueue()
        # Not an executor: that refuses work once the main thread has ended, while a user's other threads still ask.
        for _ in range(self.size - 1):
            threading.Thread(target=_help, args=(self._tasks,), name="offhand-crew", daemon=True).start()
            weakref.finalize(self, self._tasks.put, None).atexit = False

    def run(self, shares: Sequence[Steps[None]]) -> Steps[None]:
        """Advances up to `size` shares side by side. Nothing runs while this is paused."""
        while shares:
            until = time.perf_counter() + STEP_S
            helped: list[_Outcomes] = [SimpleQueue() for _ in shares[1:]]
            for share, outcome in zip(shares[1:], helped, strict=True):
                self._tasks.put((share, until, outcome))
            outcomes = [_advance(shares[0], until), *(outcome.get() for outcome in helped)]
            for error in outcomes:
                if isinstance(error, Exception):
                    raise error
            shares = [share for share, unfinished in zip(shares, outcomes, strict=True) if unfinished]
            yield


def _help(tasks: _Tasks) -> None:
    while task := tasks.get():
        task[2].put(_advance(*task[:2]))
        del task  # or an abandoned pass would keep its model in memory


def _advance(share: Steps[None], until: float) -> bool | Exception:
    """Whether there may be more to do, or what went wrong."""
    try:
        return any(time.perf_counter() > until for _ in share)
    except Exception as error:
        return error
