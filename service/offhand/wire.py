"""The System One request and response, and the one place where a request is checked."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from offhand.errors import ContextTooLarge, InvalidRequest

MAX_OPTIONS = 255
MAX_LEVELS = 10
MAX_QUESTIONS = 2048
MAX_BATCH_REQUESTS = 1024
MAX_DEPTH = 64
# Far above what the token limits let through. They bound the work that is done before tokens can be counted.
MAX_CHARACTERS = 655_360
MAX_VALUES = 131_072

Content = str | dict[str, Any] | list[Any]
T = TypeVar("T")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Noul(Struct, tag="noul", tag_field="type", omit_defaults=True, frozen=True):
    """A yes/no question. `criteria` may describe the outcomes `true` and `false`."""

    instructions: Content | None = None
    criteria: dict[str, Any] | None = None


class Choice(Struct, tag="choice", tag_field="type", omit_defaults=True, frozen=True):
    """Pick one option. `criteria` maps each name to a description, or to None to go by the name."""

    instructions: Content | None = None
    criteria: Annotated[dict[str, Content | None], Meta(min_length=1, max_length=MAX_OPTIONS)] = {}


class Score(Struct, tag="score", tag_field="type", omit_defaults=True, frozen=True):
    """Place the state on a scale. `criteria` lists the levels, lowest first."""

    instructions: Content | None = None
    criteria: Annotated[list[Content], Meta(min_length=2, max_length=MAX_LEVELS)] = []


Question = Noul | Choice | Score
Questions = Mapping[str, Question | Mapping[str, Any]]


class Request(Struct, omit_defaults=True, frozen=True):
    """Typed questions about one state."""

    state: Content
    questions: Annotated[dict[str, Question], Meta(min_length=1, max_length=MAX_QUESTIONS)]
    model: str | None = None
    route: str | None = None  # with the model `offhand-auto`: a model's id, or the state's language


class NoulAnswer(Struct, tag="noul", tag_field="type", frozen=True):
    """`noul` is the probability of yes."""

    noul: float


class ChoiceAnswer(Struct, tag="choice", tag_field="type", frozen=True):
    choice: str
    confidence: float
    probabilities: dict[str, float]


class ScoreAnswer(Struct, tag="score", tag_field="type", frozen=True):
    """`score` is the mean level, counted from 0."""

    score: float
    confidence: float
    legend: dict[str, Content]
    probabilities: dict[str, float]


Answer = NoulAnswer | ChoiceAnswer | ScoreAnswer


class Usage(Struct, frozen=True):
    input_tokens: int
    output_tokens: int = 0


class Response(Struct, frozen=True):
    """One answer per question, and the exact id of the model that gave them."""

    model: str
    answers: dict[str, Answer]
    usage: Usage


class BatchResponse(Struct, frozen=True):
    results: list[Response]


class _Envelope(Struct):
    state: Content
    questions: dict[str, Any]
    model: str | None = None
    route: Any = None


# Ignoring these would change what the caller meant.
_UNSUPPORTED = {
    "assets": "images are unsupported",
    "stream": "streaming is unsupported",
    "tools": "tools are unsupported",
    "system": "a system prompt is unsupported; put it in a question's instructions",
    "thread_id": "threads are unsupported; send the whole conversation as the state",
}


def kind_of(question: Question) -> str:
    return str(question.__struct_config__.tag)


def decode_json(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"the body is not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise InvalidRequest(f"nested more than {MAX_DEPTH} levels deep") from None


def parse_request(document: Any) -> Request:
    envelope = convert(document, _Envelope)
    for field, reason in _UNSUPPORTED.items():
        if document.get(field):
            raise InvalidRequest(reason, [field])
    questions = parse_questions(envelope.questions)
    _check_size([envelope.state], "state")
    return Request(
        envelope.state, questions, envelope.model, envelope.route if isinstance(envelope.route, str) else None
    )


def parse_questions(questions: Questions) -> dict[str, Question]:
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InvalidRequest(f"needs 1 to {MAX_QUESTIONS} questions, got {len(questions)}", ["questions"])
    if "" in questions:
        raise InvalidRequest("a question's id must not be empty", ["questions"])
    # Building a struct checks nothing, so those are checked like any other document.
    documents = {key: _as_document(question) for key, question in questions.items()}
    _check_size(list(documents.values()), "questions")
    return {key: _parse_question(document, ["questions", key]) for key, document in documents.items()}


def convert(value: Any, expected: type[T], loc: list[str] | None = None) -> T:
    """`msgspec.convert`, with its complaint turned into an error that names the field."""
    try:
        return msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
        steps = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", reason):
            reason, steps = "this field is required", [*steps, missing[1]]
        raise InvalidRequest(reason, [*(loc or []), *steps]) from None


def _as_document(question: Any) -> Any:
    return (
        {"type": kind_of(question), **msgspec.structs.asdict(question)} if isinstance(question, Question) else question
    )


def _parse_question(document: Any, loc: list[str]) -> Question:
    if not isinstance(document, dict):
        raise InvalidRequest("a question must be an object", loc)
    kind, criteria = document.get("type"), document.get("criteria")
    if kind not in ("noul", "choice", "score"):
        reason = "images are unsupported" if kind == "box" else "must be noul, choice or score"
        raise InvalidRequest(reason, [*loc, "type"])
    loc = [*loc, kind]
    size = len(criteria) if isinstance(criteria, dict | list | tuple) else 0
    if kind == "choice":
        if not 1 <= size <= MAX_OPTIONS:
            raise InvalidRequest(f"needs an object of 1 to {MAX_OPTIONS} options, got {size}", [*loc, "criteria"])
        return convert(document, Choice, loc)
    if kind == "score":
        if not 2 <= size <= MAX_LEVELS:
            raise InvalidRequest(f"needs an array of 2 to {MAX_LEVELS} levels, got {size}", [*loc, "criteria"])
        return convert(document, Score, loc)
    noul = convert(document, Noul, loc)
    outcomes = [(noul.criteria or {}).get(side) for side in ("true", "false")]
    if not all(isinstance(outcome, str | dict | list | None) for outcome in outcomes):
        raise InvalidRequest("true and false take a string, an object, an array or null", [*loc, "criteria"])
    if not noul.instructions and not any(outcomes):
        raise InvalidRequest("needs instructions, or a description of true or false", loc)
    return noul


def _check_size(level: list[Any], field: str) -> None:
    characters = values = 0
    for _ in range(MAX_DEPTH + 1):
        children: list[Any] = []
        for value in level:
            if isinstance(value, str):
                characters += len(value)
                if not value.isascii() and _SURROGATE.search(value):
                    raise InvalidRequest("holds a lone surrogate, which is not valid Unicode", [field])
            elif isinstance(value, dict | list | tuple):
                values += len(value)
                children += [*value, *value.values()] if isinstance(value, dict) else value
        for count, limit, unit in ((characters, MAX_CHARACTERS, "characters"), (values, MAX_VALUES, "JSON values")):
            if count > limit:
                raise ContextTooLarge(f"there are more than {limit} {unit} in the {field}")
        if not children:
            return
        level = children
    raise InvalidRequest(f"nested more than {MAX_DEPTH} levels deep", [field])
