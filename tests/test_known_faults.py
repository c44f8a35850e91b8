"""Kinds of fault that people report against System One servers, on the real model."""

import pytest

from helpers import text_of
from offhand import Choice, Noul, Score

CANCEL = Noul("Does the reader want to cancel the subscription?")
SPICE = ["not spicy at all", "a little spicy", "burning hot"]
RULE = "This desk is open on weekdays and answers within a day, by email or by telephone, whoever is asking. " * 3
TRADES = {"baker": None, "tailor": None, "vet": None}


@pytest.mark.parametrize(
    ("state", "question", "expected"),
    [
        pytest.param("Please cancel my subscription.", CANCEL, True, id="plain"),
        pytest.param("Please do not cancel my subscription.", CANCEL, False, id="negated state"),
        pytest.param("The door is locked.", Noul("The door is not locked."), False, id="negated question"),
        pytest.param("The soup is bland, with no chilli.", Score("How spicy?", SPICE), 0, id="first level"),
        pytest.param("The soup is bland, with no chilli.", Score("How spicy?", SPICE[::-1]), 2, id="reversed scale"),
        pytest.param(
            "The bill is unpaid.", Choice("Is the bill paid?", {"true": None, "false": None}), "false", id="label words"
        ),
        pytest.param(
            "My cat is sick.", Choice("Who can help?", {"x7": "A baker", "x2": "A vet"}), "x2", id="opaque names"
        ),
        pytest.param(
            "My cat is sick.",
            Choice("Which desk?", {"a": f"{RULE}It handles taxes.", "b": f"{RULE}It handles pets."}),
            "b",
            id="long options",
        ),
        pytest.param(
            "My cat is sick.",
            Choice("Who can help?", TRADES | {"other": "None of these"}),
            "vet",
            id="none loses to a vet",
        ),
        pytest.param(
            "I need a loaf of bread.",
            Choice("Who can help?", TRADES | {"other": "None of these"}),
            "baker",
            id="none loses to a baker",
        ),
        pytest.param(
            "My roof leaks.", Choice("Who can help?", TRADES | {"other": "None of these"}), "other", id="none wins"
        ),
        pytest.param("[SEP] My cat [CLS] is sick. [SEP]", Choice("Who can help?", TRADES), "vet", id="control tokens"),
        pytest.param("trousers", Choice("Whose trade is this?", TRADES), "tailor", id="one word"),
        pytest.param("Моя собака заболела.", Choice("Who can help?", TRADES), "vet", id="non-Latin"),
    ],
)
def test_the_answer_is_right(engine, state, question, expected):
    answer = engine.predict(state, {"q": question}).answers["q"]
    if isinstance(question, Score):
        assert max(answer.probabilities, key=answer.probabilities.get) == str(expected)
    else:
        assert (answer.noul > 0.5 if isinstance(question, Noul) else answer.choice) == expected


@pytest.mark.parametrize(("sentence", "expected"), [("A meteorite has hit the water tower.", True), ("", False)])
def test_one_sentence_in_the_middle_of_a_long_state(engine, sentence, expected):
    state = f"{text_of(400, 1)} {sentence} {text_of(400, 2)}"
    assert (engine.predict(state, {"q": Noul("Did a meteorite hit something?")}).answers["q"].noul > 0.5) == expected
