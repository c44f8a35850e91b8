"""The scheduling policy: what is admitted and what runs next. It has no clock and no threads.

Jobs queue in lanes by predicted time. Lane 0 holds those that fit the latency target, and each further lane
allows four times as long. Lanes take turns step by step, so that a short job passes a long one and neither starves.
"""

import math
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from offhand.errors import ContextTooLarge, Overloaded

LANE_RATIO = 4
PACK_FILL = 0.95  # of a lane's time; under overload, passes run later than predicted
ADMIT_FILL = 0.8  # lower, or the jobs of a full queue would have no time to share a pass
FIRST_LANE_WEIGHT = 4  # of the CPU, against 1 for each other busy lane


@dataclass(eq=False, slots=True)
class Job:
    """Admitted, run and answered as a whole."""

    items: list[Any]
    seconds: float  # predicted
    arrived: float
    deadline: float = math.inf
    future: Future[Any] = field(default_factory=Future)
    started: float = 0.0
    ended: float = 0.0
    alone: bool = False  # set when a pass that it shared has failed


@dataclass(eq=False, slots=True)
class Lane:
    waiting: deque[Job] = field(default_factory=deque)
    running: list[Job] = field(default_factory=list)
    running_s: float = 0.0  # spent on the running jobs
    turn_clock: float = 0.0  # time spent, divided by the lane's weight

    def wanted(self) -> list[Job]:
        return [job for job in (*self.running, *self.waiting) if not job.future.done()]

    def backlog_s(self) -> float:
        # A pass runs on for as long as any of its callers waits.
        running = self.running if any(not job.future.done() for job in self.running) else []
        waiting_s = sum(job.seconds for job in self.waiting if not job.future.done())
        return max(0.0, sum(job.seconds for job in running) - self.running_s) + waiting_s


class Lanes:
    def __init__(self, target_s: float, ceiling_s: float) -> None:
        self._target_s, self._ceiling_s = target_s, ceiling_s
        self._lanes: defaultdict[int, Lane] = defaultdict(Lane)

    def __len__(self) -> int:
        return sum(len(lane.wanted()) for lane in self._lanes.values())

    def backlog_s(self) -> float:
        return sum(lane.backlog_s() for lane in self._lanes.values())

    def check_ceiling(self, seconds: float) -> None:
        if seconds > self._ceiling_s:
            raise ContextTooLarge(
                f"this request would take {seconds:.1f} s or more on this machine, over the ceiling of "
                f"{self._ceiling_s:g} s; split it, or have the operator raise --max-request-seconds"
            )

    def check(self, job: Job) -> None:
        """Raises unless the job can be answered in time. An empty lane takes any job below the ceiling."""
        self.check_ceiling(job.seconds)
        number = self._number(job)
        lane = self._lanes[number]
        busy = {number, *(other for other, each in self._lanes.items() if each.wanted())}
        slowdown = sum(map(_weight, busy)) / _weight(number)
        wait_s = lane.backlog_s() * slowdown
        needed_s = wait_s + job.seconds * slowdown
        if job.arrived + needed_s > job.deadline:
            raise Overloaded(
                f"the deadline cannot be met: an answer would take about {needed_s * 1000:.0f} ms", retry_after_s=wait_s
            )
        if lane.wanted() and needed_s > ADMIT_FILL * self._limit_s(number):
            raise Overloaded("the server is overloaded; try again shortly", retry_after_s=wait_s)

    def add(self, job: Job) -> None:
        lane = self._lanes[self._number(job)]
        if not lane.running and not lane.waiting:
            # An idle lane saves up no turns.
            lane.turn_clock = min((other.turn_clock for other in self._busy().values()), default=0.0)
        lane.waiting.append(job)

    def next_turn(self, now: float) -> Lane | None:
        """The lane whose pass takes the next step. If it has none, its next jobs become `running`."""
        while busy := self._busy():
            number = min(busy, key=lambda number: (busy[number].turn_clock, number))
            lane = busy[number]
            if not lane.running:
                self._pack(lane, PACK_FILL * self._limit_s(number), now)
            if lane.running:
                return lane
        return None

    def charge(self, lane: Lane, seconds: float) -> None:
        lane.running_s += seconds
        lane.turn_clock += seconds / _weight(0 if lane is self._lanes.get(0) else 1)

    def _pack(self, lane: Lane, allowance_s: float, now: float) -> None:
        """Take what waits, with no timer, as long as the shared pass makes none of them late."""
        lane.running_s, ends, due = 0.0, now, math.inf
        while lane.waiting:
            job = lane.waiting[0]
            if not job.future.done():
                ends += job.seconds
                if lane.running and (ends > due or job.alone or lane.running[0].alone):
                    return
                due = min(due, job.deadline, job.arrived + allowance_s)
                job.started = now
                lane.running.append(job)
            lane.waiting.popleft()

    def _busy(self) -> dict[int, Lane]:
        return {number: lane for number, lane in self._lanes.items() if lane.running or lane.waiting}

    def _number(self, job: Job) -> int:
        return math.ceil(math.log(job.seconds / self._target_s, LANE_RATIO)) if job.seconds > self._target_s else 0

    def _limit_s(self, number: int) -> float:
        return self._target_s * float(LANE_RATIO**number)


def _weight(number: int) -> int:
    return 1 if number else FIRST_LANE_WEIGHT
