"""Ask a labelled question in other ways, so that the model learns the task and not the wording."""

import re
from dataclasses import dataclass, field
from itertools import chain
from random import Random

from offhand.labelled import Label, Row
from offhand.render import state_text
from offhand.wire import Choice, Content, Noul, Question, Score
from offhand_export.decision_packs import negations

MAX_DESCRIBED_OPTIONS = 6  # more options cost tokens and teach little
MAX_BARE_OPTIONS = 10
_CATCH_ALL_NAME = re.compile(
    r"other|none|else|unknown|unclear|misc|general|neither|nothing|neutral|\bno[t_ ]|n/a|cannot", re.I
)
_CATCH_ALL_DESCRIPTION = re.compile(r"^(no|not|none|nothing|neither|other)\b|\belse\b|none of|any other|unclear", re.I)
# Unlike "none" or "unknown", these cannot mean anything but that no other option fits.
_FALLBACK_NAME = re.compile(r"other|misc|no.match|(some|any)thing.else|none.of.(these|the.above)", re.I)
_NONE_OPTIONS = [
    ("other", None),
    ("Other", None),
    ("other", "Anything else"),
    ("other", "None of the above"),
    ("Other", "Does not fit any other option"),
    ("none", None),
    ("none", "None of these"),
    ("none", "Nothing here applies"),
    ("none_of_the_above", None),
    ("None of these", None),
    ("no_match", None),
    ("no_match", "No listed option applies"),
    ("something_else", None),
    ("out_of_scope", "Not covered by the other categories"),
    ("fallback", "Use when nothing else fits"),
    ("misc", "Everything else"),
    ("unknown", "It is not one of the options"),
    ("not_applicable", "No option is suitable"),
    ("uncategorised", None),
    ("default", "All remaining cases"),
    ("z", "A different one"),
]
_YES_NO = [("yes", "no"), ("Yes", "No"), ("true", "false")]
_AFFIRMING_FRAMES = ["Is it true that {}?", "It is the case that {}.", "Is it correct that {}?"]
_DENYING_FRAMES = [
    "It is not the case that {}.",
    "It is not true that {}.",
    "It is false that {}.",
    "Is it false that {}?",
    "Is it wrong to say that {}?",
]
_DENYING_QUESTION_FRAMES = ["Is the answer to this question no? {}", "{} Is the answer no?"]


@dataclass
class Drill:
    """A row, and what else is known about its questions, by their keys."""

    row: Row
    fallbacks: dict[str, str] = field(default_factory=dict)  # the option that wins once the right one is gone
    option_weights: dict[str, list[float]] = field(default_factory=dict)  # how many options each kept one stands for
    opposites: list[tuple[str, str]] = field(default_factory=list)  # nouls whose answers add up to 1

    def ask(self, key: str, question: Question, label: Label) -> None:
        self.row.questions[key], self.row.expected[key] = question, label


def augment(row: Row, random: Random) -> Drill:
    state = row.state
    if isinstance(state, str) and random.random() < 0.1:
        state = {random.choice(["text", "message", "content", "input", "body"]): state}
    drill = Drill(Row(state, {}, {}))
    for key, question in row.questions.items():
        label = row.expected[key]
        if isinstance(label, dict):
            drill.ask(key, question, label)
        elif isinstance(question, Choice):
            _ask_choice(drill, key, question, str(label), random)
        elif isinstance(question, Score):
            drill.ask(key, *_vary_score(question, float(label), random))
        else:
            _ask_noul(drill, key, question, float(label), random)
    return drill


def fewer_options(row: Row, random: Random) -> Row:
    questions = dict(row.questions)
    for key, question in row.questions.items():
        if isinstance(question, Choice) and isinstance(label := row.expected[key], str):
            kept = _sample_options(question, label, row.state, random)
            questions[key] = Choice(question.instructions, {name: question.criteria[name] for name in kept})
    return Row(row.state, questions, row.expected, row.id)


def has_catch_all(question: Choice) -> bool:
    """Errs towards yes: such a question is only spared the changes that would make its label doubtful."""
    return any(
        _CATCH_ALL_NAME.search(name) or _CATCH_ALL_DESCRIPTION.search(str(about or ""))
        for name, about in question.criteria.items()
    )


def _sample_options(question: Choice, label: str, state: Content, random: Random) -> dict[str, float]:
    """The right option, its likeliest rivals and a sample of the rest, each with how many options it stands for."""
    most = MAX_DESCRIBED_OPTIONS if any(question.criteria.values()) else MAX_BARE_OPTIONS
    rivals = [name for name in question.criteria if name != label]
    random.shuffle(rivals)
    telling = _words(f"{label} {state_text(state)}")
    alike = [name for name in rivals if _words(name) & telling][: most // 2]
    rest = [name for name in rivals if name not in alike]
    sample = rest[: most - 1 - len(alike)]
    return dict.fromkeys([label, *alike], 1.0) | {name: len(rest) / len(sample) for name in sample}


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{4,}", text.lower()))


def _ask_noul(drill: Drill, key: str, question: Noul, label: float, random: Random) -> None:
    text = question.instructions
    if isinstance(text, str) and not question.criteria and (opposite := _opposite(text, random)):
        if _is_statement(text) and random.random() < 0.15:
            question = Noul(_framed(random.choice(_AFFIRMING_FRAMES), text))
        drill.ask(key, question, label)
        drill.ask(f"not {key}", Noul(opposite), 1 - label)
        drill.opposites.append((key, f"not {key}"))
    elif random.random() < 0.05:
        yes, no = random.choice(_YES_NO)
        described = question.criteria or {}
        options = {yes: described.get("true"), no: described.get("false")}
        drill.ask(key, Choice(text, options), {yes: label, no: 1 - label})
    else:
        drill.ask(key, question, label)


def _opposite(text: str, random: Random) -> str | None:
    if text in negations():
        return negations()[text]
    if _is_statement(text):
        return _framed(random.choice(_DENYING_FRAMES), text) if random.random() < 0.3 else None
    if text.endswith("?") and random.random() < 0.03:
        return random.choice(_DENYING_QUESTION_FRAMES).format(text)
    return None


def _is_statement(text: str) -> bool:
    return bool(re.fullmatch(r"(The|An?|It|They|There|Some\w*|No\w*|This|We|Our) [^.?]+\.", text))


def _framed(frame: str, statement: str) -> str:
    return frame.format(statement[0].lower() + statement[1:-1])


def _vary_score(question: Score, label: float, random: Random) -> tuple[Question, Label]:
    text, levels = question.instructions, question.criteria
    worded = all(isinstance(level, str) and level[:1].isalpha() for level in levels)
    if random.random() < 0.08 and worded and isinstance(text, str):
        if random.random() < 0.2:
            levels, label = levels[::-1], len(levels) - 1 - label
        return Score(
            f"{text} (1 = {levels[0]}, {len(levels)} = {levels[-1]})", [str(i + 1) for i in range(len(levels))]
        ), label
    return question, label


def _ask_choice(drill: Drill, key: str, question: Choice, label: str, random: Random) -> None:
    closed = not has_catch_all(question)
    weights = _sample_options(question, label, drill.row.state, random)
    options = {name: question.criteria[name] for name in weights}
    if closed and isinstance(question.instructions, str) and random.random() < 0.05:
        asked = random.choice(list(options)[:2])
        drill.ask(key, Noul(f"{question.instructions} Is the answer {asked.replace('_', ' ')}?"), asked == label)
        return
    if all(options.values()) and random.random() < 0.1:
        frame = random.choice(["option_{}", "{}", "c{}", "label_{}"])
        names = dict(
            zip(options, (frame.format(number) for number in random.sample(range(1, 30), len(options))), strict=True)
        )
        options, label = {names[name]: about for name, about in options.items()}, names[label]
    elif label.isalpha() and len(label) > 3 and all(name.isalpha() for name in options) and random.random() < 0.15:
        options = dict.fromkeys(options)
    if closed and len(options) >= 3 and random.random() < 0.75:
        name, about = random.choice([option for option in _NONE_OPTIONS if option[0] not in options])
        options[name], drill.fallbacks[key] = about, name
    elif own := [name for name in options if name != label and _FALLBACK_NAME.fullmatch(name)]:
        drill.fallbacks[key] = own[0]
    padded = zip(options, chain(weights.values(), [1.0]), strict=False)
    drill.option_weights[key] = [1 if name == drill.fallbacks.get(key) else weight for name, weight in padded]
    drill.ask(key, Choice(question.instructions, options), label)
