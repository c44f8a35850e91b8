import subprocess
import sys
import threading

import pytest

from helpers import text_of
from offhand import Engine, Noul, crew
from offhand.crew import Crew
from offhand.steps import finish
from offhand_bench.workloads import NINE


def test_shares_run_side_by_side_and_stand_still_between_steps(monkeypatch):
    monkeypatch.setattr(crew, "STEP_S", -1)
    both_here, done = threading.Barrier(2, timeout=10), [0, 0]

    def share(index, steps):
        both_here.wait()
        for _ in range(steps):
            done[index] += 1
            yield

    assert [tuple(done) for _ in Crew(2).run([share(0, 1), share(1, 3)])] == [(1, 1), (1, 2), (1, 3), (1, 3)]


def test_a_helper_s_error_reaches_the_caller_and_the_helper_lives_on():
    pair, seen = Crew(2), []
    with pytest.raises(ZeroDivisionError):
        finish(pair.run([iter([]), (1 / 0 for _ in "x")]))
    finish(pair.run([iter([]), map(seen.append, "ab")]))
    assert seen == ["a", "b"]


def test_a_helper_ends_with_its_crew():
    before, pair = set(threading.enumerate()), Crew(2)
    [helper] = set(threading.enumerate()) - before
    del pair
    helper.join(10)
    assert not helper.is_alive()


def test_a_crew_works_after_the_main_thread_has_ended():
    program = """
import threading
from offhand.crew import Crew
pair = Crew(2)
def late():
    threading.main_thread().join()
    list(pair.run([iter([]), map(print, ["helped"])]))
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "helped\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_answers_do_not_depend_on_the_thread_count(engine, threads):
    with Engine(threads=threads) as other:
        for state in ("", text_of(280, 11)):
            assert other.predict(state, NINE) == engine.predict(state, NINE)


@pytest.mark.parametrize("text", [" ", "Late", "Late?", "Too late?"])
def test_a_pass_of_very_few_tokens_gives_the_same_answer(engine, text):
    state, question = f"{text} {text_of(140, 12)}", {"q": Noul(text)}
    assert engine.predict(state, question) == engine.predict(state, question)  # the second finds the state cached
