"""States and questions as the text that the model reads. Training and serving both call this."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from offhand.wire import Choice, Content, Noul, Question

_SENTENCE_END = re.compile(r"(?<=[.!?;。！？])\s+|\n\s*")  # noqa: RUF001
_BACK_QUOTED = re.compile(r"`[^`\s]+`")
_LETTER = re.compile(r"[^\W\d]")


class Passage(NamedTuple):
    """A sentence or a JSON field: a state is cut only between these where possible."""

    text: str
    path: tuple[str, ...] = ()  # the fields that it stands inside


class QuestionText(NamedTuple):
    stem: str
    branches: list[str]


def render_state(state: Content) -> Iterator[Passage]:
    """Lazy, so that a caller can stop at its token limit."""
    if isinstance(state, str):
        return (Passage(sentence) for sentence in _SENTENCE_END.split(state))
    return _fields(state, (), "", "")


def state_text(state: Content) -> str:
    return " ".join(passage.text for passage in render_state(state))


def render_question(question: Question) -> QuestionText:
    """A noul gives its yes branch first; a choice or score gives a branch per option, in order."""
    instructions = _BACK_QUOTED.sub(lambda path: _words(path[0]), _flat(question.instructions))
    if isinstance(question, Noul):
        yes, no = (_flat((question.criteria or {}).get(side)) for side in ("true", "false"))
        if no:
            return QuestionText(instructions, [_labelled("Yes", yes), _labelled("No", no)])
        # One branch that holds the whole question is closest to what the checkpoint was trained on.
        return QuestionText("", [f"{instructions} Yes: {yes}" if instructions and yes else instructions or yes])
    if isinstance(question, Choice):
        return QuestionText(
            instructions, [_labelled(_words(name), _flat(about)) for name, about in question.criteria.items()]
        )
    last = len(question.criteria) - 1
    return QuestionText(
        instructions, [_level(_flat(level), index / last) for index, level in enumerate(question.criteria)]
    )


def _level(text: str, height: float) -> str:
    """A branch cannot see its neighbours, and a bare "3" means nothing without them."""
    if _LETTER.search(text):
        return _words(text)
    place = {0: "lowest", 0.5: "middle", 1: "highest"}.get(height, "low" if height < 0.5 else "high")
    return f"{text} ({place})"


def _labelled(name: str, description: str) -> str:
    return f"{name}: {description}" if name and description else name or description


def _words(identifier: str) -> str:
    return identifier.replace("_", " ")


def _flat(content: Content | None) -> str:
    return content if isinstance(content, str) else state_text(content) if content else ""


def _fields(value: Any, path: tuple[str, ...], before: str, after: str) -> Iterator[Passage]:
    """JSON without quotes: `user: Ann; messages: [0 {role: user; text: Hi}; 1 {...}]`."""
    if not value or not isinstance(value, dict | list | tuple):
        *sentences, last = _SENTENCE_END.split(_scalar(value))
        for index, sentence in enumerate([*sentences, last + after]):
            yield Passage(sentence, path) if index else Passage(before + sentence, path[:-1])
        return
    opening, closing = ("", "") if not path else "{}" if isinstance(value, dict) else "[]"
    for index, (key, child) in enumerate(value.items() if isinstance(value, dict) else enumerate(value)):
        name = _words(str(key))
        # Items that hold fields are numbered, so that `messages[2]` can be found.
        label = f"{name}: " if isinstance(value, dict) else f"{name} " if isinstance(child, dict | list) else ""
        start = "" if index else before + opening
        end = closing + after if index == len(value) - 1 else ";"
        yield from _fields(child, (*path, name), start + label, end)


def _scalar(value: Any) -> str:
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
