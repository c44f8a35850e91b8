"""Ask a labelled question in other ways, so that the model learns the task and not the wording."""

import re
from random import Random

from offhand.labelled import Label, Row
from offhand.wire import Choice, Content, Noul, Question, Score

MAX_OPTIONS = 6  # more options cost tokens and teach little
_CATCH_ALL = re.compile(
    r"other|none|else|unknown|unclear|misc|general|neither|nothing|neutral|\bno[t_ ]|n/a|cannot", re.I
)
_NONE_OPTIONS = [
    ("other", None),
    ("other", "Anything else"),
    ("Other", "Does not fit any other option"),
    ("none", None),
    ("none", "None of these"),
    ("none_of_the_above", None),
    ("None of these", None),
    ("no_match", "No listed option applies"),
    ("something_else", None),
    ("out_of_scope", "Not covered by the other categories"),
    ("fallback", "Use when nothing else fits"),
    ("misc", "Everything else"),
]
_YES_NO = [("yes", "no"), ("Yes", "No"), ("true", "false")]


def augment(row: Row, random: Random) -> Row:
    state = row.state
    if isinstance(state, str) and random.random() < 0.1:
        state = {random.choice(["text", "message", "content", "input", "body"]): state}
    varied = {key: _vary(question, row.expected[key], random) for key, question in row.questions.items()}
    return Row(state, {key: pair[0] for key, pair in varied.items()}, {key: pair[1] for key, pair in varied.items()})


def fewer_options(row: Row, random: Random) -> Row:
    questions = dict(row.questions)
    for key, question in row.questions.items():
        if isinstance(question, Choice) and isinstance(label := row.expected[key], str):
            questions[key] = Choice(question.instructions, _sample_options(question, label, random))
    return Row(row.state, questions, row.expected, row.id)


def has_catch_all(question: Choice) -> bool:
    """Errs towards yes: such a question is only spared the changes that would make its label doubtful."""
    return any(_CATCH_ALL.search(f"{name} {about or ''}") for name, about in question.criteria.items())


def _sample_options(question: Choice, label: str, random: Random) -> dict[str, Content | None]:
    """The right option first."""
    rivals = [name for name in question.criteria if name != label]
    random.shuffle(rivals)
    return {name: question.criteria[name] for name in [label, *rivals[: MAX_OPTIONS - 1]]}


def _vary(question: Question, label: Label, random: Random) -> tuple[Question, Label]:
    if isinstance(label, dict):
        return question, label
    if isinstance(question, Choice):
        return _vary_choice(question, str(label), random)
    if isinstance(question, Score):
        return _vary_score(question, float(label), random)
    return _vary_noul(question, float(label), random)


def _vary_noul(question: Noul, label: float, random: Random) -> tuple[Question, Label]:
    text, draw = question.instructions, random.random()
    if draw < 0.05:
        yes, no = random.choice(_YES_NO)
        described = question.criteria or {}
        return Choice(text, {yes: described.get("true"), no: described.get("false")}), {yes: label, no: 1 - label}
    if draw < 0.15 and isinstance(text, str) and text.endswith(".") and "?" not in text and not question.criteria:
        frame, answer = random.choice(
            [
                ("It is not the case that {}.", 1 - label),
                ("Is it true that {}?", label),
                ("Is it false that {}?", 1 - label),
            ]
        )
        return Noul(frame.format(text[0].lower() + text[1:-1])), answer
    return question, label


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


def _vary_choice(question: Choice, label: str, random: Random) -> tuple[Question, Label]:
    closed = not has_catch_all(question)
    options = _sample_options(question, label, random)
    draw = random.random()
    if closed and len(options) >= 4 and draw < 0.25:
        name, about = random.choice(_NONE_OPTIONS)
        if draw < 0.1:
            del options[label]
            label = name
        options[name] = about
    elif draw > 0.95 and len(options) > 1 and closed and isinstance(question.instructions, str):
        asked = random.choice(list(options)[:2])
        return Noul(f"{question.instructions} Is the answer {asked.replace('_', ' ')}?"), asked == label
    if all(options.values()) and random.random() < 0.1:
        frame = random.choice(["option_{}", "{}", "c{}", "label_{}"])
        names = dict(
            zip(options, (frame.format(number) for number in random.sample(range(1, 30), len(options))), strict=True)
        )
        options, label = {names[name]: about for name, about in options.items()}, names[label]
    elif label.isalpha() and len(label) > 3 and all(name.isalpha() for name in options) and random.random() < 0.1:
        options = dict.fromkeys(options)
    return Choice(question.instructions, options), label
