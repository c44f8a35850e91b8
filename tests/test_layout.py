import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import text_of
from offhand import Choice, Noul, Score
from offhand.errors import ContextTooLarge
from offhand.layout import FIRST_WINDOW_TOKENS, LATER_WINDOW_TOKENS
from offhand.render import render_question, render_state, state_text

ASK = {"q": Noul("Yes?")}


def test_json_is_rendered_with_every_value_and_its_nesting():
    state = {"user_name": "Ann", "log": [{"ok": True}, {"ok": None}], "tags": ["a", 2], "none": {}}
    assert state_text(state) == "user name: Ann; log: [0 {ok: true}; 1 {ok: null}]; tags: [a; 2]; none: {}"


def test_structured_instructions_and_options_keep_every_value():
    text = render_question(Choice({"question": "Which?", "context": ["x1"]}, {"a_b": {"not_for": "x2"}, "": None}))
    assert text == ("question: Which?; context: [x1]", ["a b: not for: x2", ""])


def test_a_bare_number_is_told_where_it_stands():
    assert render_question(Score("?", ["1", "2", "3"])).branches == ["1 (lowest)", "2 (middle)", "3 (highest)"]


@settings(max_examples=25)
@given(st.integers(0, 1500), st.integers(0, 99), st.sampled_from([".", ""]))
def test_windows_hold_every_token_once(layout, size, seed, stop):
    text = text_of(size, seed).replace(".", stop)
    first, *later = windows = layout.example(text, ASK).windows
    expected = [token for passage in render_state(text) for token in layout._encode(passage.text)]
    assert [token for window in windows for token in window[1:-1]] == expected
    assert len(first) <= FIRST_WINDOW_TOKENS
    assert all(len(window) <= LATER_WINDOW_TOKENS for window in later)


def test_a_growing_chat_keeps_its_earlier_windows(layout):
    messages = [{"role": "user", "text": text_of(60, seed)} for seed in range(14)]
    before, after = (layout.example({"messages": part}, ASK).windows for part in (messages[:10], messages))
    assert len(before) > 3
    assert after[: len(before) - 1] == before[:-1]


def test_a_window_inside_a_field_repeats_its_path(layout):
    path = tuple(layout._encode("ticket body:"))
    windows = layout.example({"ticket": {"body": text_of(500)}}, ASK).windows
    assert {window[1 : 1 + len(path)] for window in windows[1:]} == {path}


def test_control_tokens_in_text_are_text(layout):
    text = "[CLS] a[SEP]b [PAD] [MASK] [UNK] \uff3bSEP\uff3d"
    example = layout.example(text, {"q": Noul(text)})
    assert not {0, 1, 2, 3, 128000} & {*example.windows[0][1:-1], *example.questions[0].tokens[1:]}


def test_token_limits_are_exact_and_nothing_is_cut(layout):
    question = {"q": Noul("a")}
    words = 254 + 253 * 126 + 124  # with two tokens around each window and the question's two, exactly the limit
    assert layout.example("a " * words, question).token_count == 32_768
    with pytest.raises(ContextTooLarge, match=r"max_tokens_exceeded.*32769 tokens"):
        layout.example("a " * (words + 1), question)


def test_empty_options_count_towards_the_limit(layout):
    blank = Choice(None, {" " * size: None for size in range(255)})
    with pytest.raises(ContextTooLarge, match="65536"):
        layout.example("", {str(number): blank for number in range(300)})
