from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from helpers import BASE_ID, copy_of_base, text_of
from offhand import Choice, Engine, Noul, Score
from offhand.cpus import usable_cpus
from offhand.engine import Caller
from offhand.errors import InvalidRequest, ModelNotFound, SetupError, Unavailable
from offhand.store import find_model
from offhand.wire import Request
from offhand_bench.workloads import NINE, THREE
from offhand_export.agreement import sample_dev_rows

WET = {"wet": Noul("Is it wet?")}


def test_an_urgent_billing_message(engine):
    answers = engine.predict("Help! My payouts have been failing for 3 days.", THREE).answers
    assert answers["urgent"].noul > 0.5
    assert answers["team"].choice == "billing"
    assert round(answers["frustration"].score) == 1


@pytest.mark.parametrize(
    "teams",
    [
        {
            "billing": "Payments, invoices, refunds",
            "technical": "Bugs, outages",
            "sales": "Pricing, upgrades, new accounts",
        },
        THREE["team"].criteria,
    ],
)
def test_a_relaxed_pricing_enquiry(engine, teams):
    questions = THREE | {"team": Choice("Which team should handle this?", teams)}
    answers = engine.predict("Hi! No rush, but could you tell me about pricing for your team plan?", questions).answers
    assert answers["urgent"].noul < 0.5
    assert answers["team"].choice == "sales"
    assert round(answers["frustration"].score) == 0


@pytest.mark.parametrize("seed", range(4))
def test_an_answer_depends_on_nothing_but_its_state_and_question(engine, seed):
    random, rows = Random(seed), list(sample_dev_rows(60, max_characters=200))
    state, key, question = text_of(280, seed) if seed == 0 else rows[seed].state, *random.choice(list(NINE.items()))
    if seed % 2:
        question = Choice("What is it about?", dict.fromkeys(text_of(40, seed).split()))
    alone = engine.predict(state, {key: question}).answers[key]
    if isinstance(question, Choice):
        question = Choice(
            question.instructions, dict(random.sample(list(question.criteria.items()), len(question.criteria)))
        )
    crowded = [*random.choice(rows).questions.items(), ("renamed", question)]
    random.shuffle(crowded)
    mates = [Request(row.state, WET) for row in random.sample(rows, 2)]
    assert engine.answer_each([mates[0], Request(state, dict(crowded)), mates[1]])[1].answers["renamed"] == alone


def test_threads_get_the_answers_that_they_would_get_alone(engine):
    states = [f"It rained for {days} days." for days in range(6)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda state: engine.predict(state, WET), states))
    assert together == [engine.predict(state, WET) for state in states] == engine.predict_batch(states, WET)


def test_a_cached_state_gives_the_same_answers_and_only_to_its_tenant(engine):
    request = Request(text_of(300, seed=7), WET)
    first = engine.predict(request.state, WET)
    assert engine.prepare(request).prepared.cached_tokens > 280
    assert engine.prepare(request, Caller("another")).prepared.cached_tokens == 0
    assert engine.predict(request.state, WET) == first


def test_the_cache_stays_within_its_limit(built):
    with Engine(cache_mb=15) as small:
        small.predict_batch([text_of(140, seed) for seed in range(2)], WET)
        assert 0 < small.cache.bytes <= 15 * 2**20


def test_a_choice_of_255(engine):
    options = {str(number): None for number in range(254)} | {"dog": None}
    assert engine.predict("My puppy barks.", {"q": Choice("Which animal?", options)}).answers["q"].choice == "dog"


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Noul(), "questions.q.noul: needs instructions"),
        (Choice("?"), "1 to 255 options"),
        (Score("?", ["a"]), "2 to 10"),
    ],
)
def test_builders_are_checked(engine, question, message):
    with pytest.raises(InvalidRequest, match=message):
        engine.predict("", {"q": question})


def test_text_that_is_not_unicode_is_refused_by_name(engine):
    with pytest.raises(InvalidRequest, match="surrogate"):
        engine.predict("a\ud800", WET)


class Recorder:
    def __init__(self):
        self.events = []

    def __getattr__(self, event):
        return lambda *arguments: self.events.append((event, arguments[-1]))


class Faulty:
    def on_predict_start(self, request):
        raise RuntimeError


def test_several_models_hooks_routing_and_eviction(built, tmp_path):
    recorder, other = Recorder(), copy_of_base(tmp_path / "polyglot", multilingual=True)
    with Engine(
        ["base", other], hooks=[Faulty(), recorder], model_memory_mb=500, aliases={"jev-1.13.0": "base"}
    ) as engine:
        assert engine.predict("Ich habe mein Passwort vergessen.", WET, model="offhand-auto").model == "polyglot"
        assert [event for event, _ in recorder.events] == [
            "on_load", "on_error", "on_predict_start", "on_route", "on_evict", "on_load", "on_predict_end",
        ]  # fmt: skip
        assert ("on_evict", BASE_ID) in recorder.events
        for state, route, expected in [
            ("I forgot my password.", None, BASE_ID),
            ({"text": "パスワードを忘れました"}, None, "polyglot"),
            ("Hello", "de-CH", "polyglot"),
            ("Hallo, ich bin es", "en", BASE_ID),
            ("Hello", "polyglot", "polyglot"),
        ]:
            assert engine.registry.resolve(Request(state, WET, "offhand-auto", route)) == expected
        assert engine.registry.resolve(Request("", WET, "jev-1.13.0")) == BASE_ID
        with pytest.raises(ModelNotFound):
            engine.predict("", WET, model=str(other))
        assert isinstance(recorder.events[-1][1], ModelNotFound)
    with pytest.raises(Unavailable):
        engine.predict("", WET, model="polyglot")


def test_a_shipped_name_does_not_take_the_place_of_a_user_s_folder(tmp_path, monkeypatch):
    shipped, own = find_model("large"), copy_of_base(tmp_path / "large")
    monkeypatch.chdir(tmp_path)
    assert (find_model("large"), find_model("offhand-large")) == (own.resolve(), shipped)


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(SetupError, match="give one of base"):
        Engine("nonesuch")


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app",
            "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000",
        },
        {"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "20000 100000"},
        {
            "proc/self/cgroup": "3:cpu,cpuacct:/docker/x",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_the_thread_count_respects_the_cgroup_quota(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cpus(tmp_path) == 1
