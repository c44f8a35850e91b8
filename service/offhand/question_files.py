"""Question sets kept as data: users' own files, and the presets, which have the same format."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from offhand.errors import InvalidRequest, OffhandError, SetupError
from offhand.wire import Content, Question, Questions, Request, parse_questions, parse_request

QUESTION_FILE_VERSION = 1
PRESETS_FOLDER = Path(__file__).with_name("presets")


class _TextLoader(yaml.SafeLoader):
    """Reads every plain value but null as text: options named yes, no, on or 1.0 stay what they say."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _without_repeats(
            [(str(key.value), self.construct_object(value, deep=True)) for key, value in node.value]
        )


def read_questions(path: str | Path) -> dict[str, Question]:
    """A JSON or YAML file: `{version, description, questions}`, or just the questions by id."""
    return read_question_file(Path(path))[1]


def read_question_file(path: Path) -> tuple[str, dict[str, Question]]:
    """Returns the description too."""
    try:
        content = path.read_bytes()
        is_json = path.suffix.lower() == ".json"
        document = (
            json.loads(content, object_pairs_hook=_without_repeats) if is_json else yaml.load(content, _TextLoader)
        )
        if not isinstance(document, dict):
            raise ValueError("it must hold questions by id")
        header = _lower_keys(document)
        if not isinstance(header.get("questions"), dict) or isinstance(header["questions"].get("type"), str):
            header = {"questions": document}
        if str(header.get("version", QUESTION_FILE_VERSION)) != str(QUESTION_FILE_VERSION):
            raise ValueError(f"it has version {header['version']}; this release reads {QUESTION_FILE_VERSION}")
        questions = {key: _tidy(key, question) for key, question in header["questions"].items()}
        return str(header.get("description", "")), parse_questions(questions)
    except (OSError, ValueError, RecursionError, yaml.YAMLError, OffhandError) as error:
        raise SetupError(f"cannot read questions from {path}: {error}") from None


@cache
def presets() -> dict[str, tuple[str, dict[str, Question]]]:
    return {path.stem: read_question_file(path) for path in sorted(PRESETS_FOLDER.glob("*.yaml"))}


def preset_questions(name: object) -> dict[str, Question]:
    if not isinstance(name, str) or name not in presets():
        raise InvalidRequest(f"must be one of {', '.join(presets())}", ["preset"])
    return presets()[name][1]


def parse_with_preset(document: Any) -> Request:
    """A request in which `preset` may stand in for `questions`."""
    if isinstance(document, dict) and document.get("preset") is not None:
        if document.get("questions") is not None:
            raise InvalidRequest("give either questions or a preset, not both", ["preset"])
        document = {**document, "questions": preset_questions(document["preset"])}
    return parse_request(document)


def make_request(
    state: Content, questions: Questions | None, preset: str | None = None, model: str | None = None
) -> Request:
    return parse_with_preset({"state": state, "questions": questions, "preset": preset, "model": model})


def _tidy(key: str, question: Any) -> Any:
    """Forgive how people type a question, but not a field that would be silently ignored."""
    if not isinstance(question, dict):
        return question
    question = _lower_keys(question)
    kind, criteria = str(question.get("type")).strip().lower(), question.get("criteria")
    unknown = question.keys() - {"type", "instructions", "criteria"}
    if kind == "choice" and isinstance(criteria, list):
        criteria = _without_repeats([(str(name), None) for name in criteria])
    elif kind == "score" and isinstance(criteria, list):
        criteria = [str(level) if isinstance(level, int | float) else level for level in criteria]
    elif kind == "noul" and isinstance(criteria, dict):
        criteria = {
            {"yes": "true", "no": "false"}.get(side, side): about for side, about in _lower_keys(criteria).items()
        }
        unknown |= criteria.keys() - {"true", "false"}
    if unknown:
        raise ValueError(f"the question {key} has the unknown field {min(unknown)}")
    return {**question, "type": kind, "criteria": criteria}


def _lower_keys(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in mapping.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key} stands twice")
        mapping[key] = value
    return mapping
