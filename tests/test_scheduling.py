import threading
import time

import pytest

from offhand.errors import ContextTooLarge, Overloaded
from offhand.lanes import Job, Lanes
from offhand.scheduler import Scheduler


def admit(lanes, seconds, now=0.0, **terms):
    job = Job([], seconds, now, **terms)
    lanes.check(job)
    lanes.add(job)
    return job


@pytest.fixture
def lanes():
    return Lanes(target_s=0.5, ceiling_s=60)


def test_work_past_the_target_is_refused_with_the_wait(lanes):
    jobs = [admit(lanes, 0.2), admit(lanes, 0.2)]
    with pytest.raises(Overloaded) as refused:
        admit(lanes, 0.2)
    assert refused.value.retry_after_s == pytest.approx(0.4)
    jobs[0].future.cancel()
    admit(lanes, 0.2)
    assert len(lanes) == 2


def test_an_idle_server_takes_anything_below_the_ceiling(lanes):
    with pytest.raises(ContextTooLarge, match="ceiling of 60 s"):
        admit(lanes, 61)
    admit(lanes, 59)
    assert lanes.backlog_s() == 59


def test_a_deadline_that_cannot_be_met_is_refused(lanes):
    with pytest.raises(Overloaded, match="deadline"):
        admit(lanes, 0.2, deadline=0.1)


def test_short_jobs_pass_a_long_one_which_does_not_starve(lanes):
    long = admit(lanes, 30)
    lanes.charge(lanes.next_turn(0), 5)
    admit(lanes, 0.1)
    turns = []
    for _ in range(100):
        lane = lanes.next_turn(0)
        lanes.charge(lane, 0.01)
        turns.append(lane.running == [long])
    assert not turns[0]
    assert sum(turns) == pytest.approx(20, abs=1)


def test_a_pass_takes_what_waits_unless_that_makes_the_first_late(lanes):
    jobs = [admit(lanes, 0.13) for _ in range(3)]
    assert lanes.next_turn(now=0.1).running == jobs[:2]


def test_the_jobs_of_a_full_queue_still_share_passes(lanes):
    jobs = [admit(lanes, 0.035) for _ in range(11)]
    assert lanes.next_turn(now=0.35).running == jobs[:3]


def test_only_the_culprit_of_a_failed_pass_fails(lanes):
    gate, passes = threading.Event(), []

    def run_items(items):
        gate.wait()
        passes.append(list(items))
        yield
        return [1 / item for item in items]

    scheduler = Scheduler(Lanes(100, 100), run_items)
    jobs = [Job([item], 0.01, time.monotonic()) for item in (1, 2, 0, 4)]
    for job in jobs:
        scheduler.submit(job, may_refuse=True)
    gate.set()
    assert [jobs[index].future.result() for index in (0, 1, 3)] == [[1], [0.5], [0.25]]
    assert isinstance(jobs[2].future.exception(), ZeroDivisionError)
    assert any(0 in items and len(items) > 1 for items in passes)
    scheduler.close()


def test_a_pass_ends_when_its_caller_leaves_or_its_deadline_passes(lanes):
    def endless(_):
        while True:
            yield

    scheduler, now = Scheduler(lanes, endless), time.monotonic()
    abandoned, late = Job([0], 0.4, now, alone=True), Job([0], 0.01, now, deadline=now + 0.05)
    for job in (abandoned, late):
        scheduler.submit(job, may_refuse=False)
    abandoned.future.cancel()
    assert isinstance(late.future.exception(timeout=30), Overloaded)
    assert scheduler.load() == (0, 0)
    scheduler.close()
