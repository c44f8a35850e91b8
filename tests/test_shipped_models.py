"""The models besides the default. Each is downloaded and built."""

import pytest

from helpers import BASE_ID
from offhand import Choice, Engine, Noul
from offhand_bench.workloads import THREE

pytestmark = pytest.mark.slow

PAYOUTS = "Help! My payouts have been failing for 3 days."


def test_a_released_id_keeps_its_answers():
    with Engine("offhand-base-0.1.0") as engine:
        reply = engine.predict(PAYOUTS, THREE)
    assert reply.model == "offhand-base-0.1.0"
    assert reply.answers["urgent"].noul == pytest.approx(0.90, abs=0.04)
    assert reply.answers["team"].probabilities["billing"] == pytest.approx(0.95, abs=0.04)


def test_large_answers():
    with Engine("offhand-large") as engine:
        failing, thanks = engine.predict_batch([PAYOUTS, "Thanks, all is well now."], THREE, model="offhand-large")
    assert failing.model.startswith("offhand-large-")
    assert failing.answers["urgent"].noul > 0.5 > thanks.answers["urgent"].noul


def test_other_languages_go_to_the_multilingual_model(built):
    questions = {
        "topic": Choice("What is it about?", dict.fromkeys(["weather", "football", "cooking"])),
        "rain": Noul("Is it raining?"),
    }
    states = ["ฝนตกหนักทั้งวัน", "오늘은 하루 종일 비가 와요.", "Der Stürmer schoss zwei Tore."]
    with Engine(["base", "multilingual"]) as engine:
        *wet, goals = engine.predict_batch(states, questions, model="offhand-auto")
        assert engine.predict("It is raining.", questions, model="offhand-auto").model == BASE_ID
    assert all(reply.model.startswith("offhand-multilingual-") for reply in (*wet, goals))
    assert [reply.answers["topic"].choice for reply in (*wet, goals)] == [*["weather"] * len(wet), "football"]
    assert all(reply.answers["rain"].noul > 0.5 > goals.answers["rain"].noul for reply in wet)
