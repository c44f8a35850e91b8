"""The quality benchmark's tasks, and its table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np

from offhand.errors import SetupError
from offhand.label_files import read_labelled
from offhand.labelled import Row, read_rows
from offhand.question_files import presets
from offhand.scoring import Graded, Summary, summarise
from offhand.terminal import print_table
from offhand.wire import Choice, Noul, kind_of
from offhand_bench.evaluation import with_interval
from offhand_bench.workloads import prose
from offhand_export.decision_packs import read_packs
from offhand_export.training.augment import has_catch_all

Tasks = dict[str, list[Row]]

_PRESET_CASES = Path(__file__).with_name("preset_cases")
# Worded unlike the ones that training adds.
_NONE_OPTIONS = [
    ("not_listed", None),
    ("neither", "None of the other options is right"),
    ("unmatched", "Anything not named here"),
]
_NEEDLES = [
    ("The lighthouse keeper was taken to hospital after a fall.", "Was a lighthouse keeper injured?"),
    ("A swarm of bees has settled in the museum's chimney.", "Are there bees at the museum?"),
    ("The ferry to the island will not sail until the spring.", "Is the ferry service suspended?"),
    ("Someone has forged the mayor's signature on the permit.", "Does the text report a forgery?"),
    ("The observatory's telescope mirror cracked in the frost.", "Was a telescope damaged?"),
    ("Our choir won first prize at the regional festival.", "Did a choir win a prize?"),
    ("Two goats escaped from the petting zoo overnight.", "Did any goats get loose?"),
]


def load_tasks(name: str, most_rows: int | None) -> Tasks:
    if needle := re.fullmatch(r"needle-(\d+)", name):
        return {name: _needles(int(needle[1]), most_rows or 42)}
    dev = [row for pack in read_packs("dev").values() for row in pack]
    if name == "packs":
        families = defaultdict(list)
        for row in _sample(dev, most_rows):
            families[f"packs: {row.id.partition('_')[0]}"].append(row)
        return dict(sorted(families.items()))
    if name == "presets":
        tasks = {
            f"preset: {key}": read_labelled(_PRESET_CASES / f"{key}.tsv", asked, "text", "utf-8")
            for key, (_, asked) in presets().items()
        }
    elif name == "none":
        tasks = _none_of_these(
            _sample([row for row in _one_question_each(dev) if _can_lose_its_answer(row)], most_rows)
        )
    elif name == "negation":
        tasks = {name: [negated for row in _one_question_each(dev) if (negated := _with_negation(row))]}
    elif Path(name).is_file():
        tasks = {Path(name).name.partition(".")[0]: list(read_rows(Path(name)))}
    else:
        raise SetupError(f"{name} is neither a file nor packs, presets, none, negation or needle-N")
    return {key: _sample(rows, most_rows) for key, rows in tasks.items()}


def summarise_tasks(graded: dict[str, list[Graded]]) -> dict[str, Summary]:
    everything = [each for group in graded.values() for each in group]
    kinds = {
        f"type: {kind}": [each for each in everything if kind_of(each.question) == kind]
        for kind in ("noul", "choice", "score")
    }
    return {name: summarise(group) for name, group in (graded | kinds | {"all": everything}).items() if group}


def special_figures(graded: dict[str, list[Graded]]) -> dict[str, float]:
    figures = {
        "mean accuracy of the tasks": float(
            np.mean([np.mean([each.right for each in group]) for group in graded.values()])
        )
    }
    if present := graded.get("none: right option present"):
        figures["none wins although the right option is present"] = float(
            np.mean([each.given.argmax() == len(each.given) - 1 for each in present])
        )
    if pairs := graded.get("negation"):
        sums = np.array([each.given[0] for each in pairs]).reshape(-1, 2).sum(1)
        figures["a question and its negation sum to within 0.1 of 1"] = float(np.mean(np.abs(sums - 1) <= 0.1))
    return figures


def print_summaries(summaries: dict[str, Summary]) -> None:
    print_table(
        ["task", "questions", "accuracy", "calibration error", "Brier", "Spearman"],
        [
            [
                name,
                each.count,
                with_interval(each.accuracy, each.accuracy_interval),
                with_interval(each.calibration_error, each.calibration_error_interval),
                with_interval(each.brier, each.brier_interval),
                each.rank_correlation,
            ]
            for name, each in summaries.items()
        ],
    )


def _sample(rows: list[Row], most: int | None) -> list[Row]:
    return Random(0).sample(rows, most) if most and most < len(rows) else rows


def _one_question_each(rows: Sequence[Row]) -> list[Row]:
    return [
        Row(row.state, {"q": row.questions[key]}, {"q": label}, row.id)
        for row in rows
        for key, label in row.expected.items()
    ]


def _can_lose_its_answer(row: Row) -> bool:
    question = row.questions["q"]
    return isinstance(question, Choice) and len(question.criteria) >= 4 and not has_catch_all(question)


def _none_of_these(rows: list[Row]) -> Tasks:
    present, removed = [], []
    for row, (none, about) in zip(rows, cycle(_NONE_OPTIONS)):
        question = row.questions["q"]
        assert isinstance(question, Choice)
        options = question.criteria | {none: about}
        others = {name: text for name, text in options.items() if name != row.expected["q"]}
        present.append(Row(row.state, {"q": Choice(question.instructions, options)}, row.expected, row.id))
        removed.append(Row(row.state, {"q": Choice(question.instructions, others)}, {"q": none}, row.id))
    return {"none: right option present": present, "none: right option removed": removed}


def _with_negation(row: Row) -> Row | None:
    question, label = row.questions["q"], row.expected["q"]
    text = question.instructions
    if (
        not isinstance(label, bool)
        or question.criteria
        or not isinstance(text, str)
        or not re.fullmatch(r"The [^.?]+\.", text)
    ):
        return None
    return Row(
        row.state,
        {"q": question, "not": Noul(f"It is untrue that t{text[1:]}")},
        {"q": label, "not": not label},
        row.id,
    )


def _needles(tokens: int, count: int) -> list[Row]:
    """Pairs of the same prose with and without one deciding sentence, which stands at the start, middle or end."""
    random, rows = Random(tokens), []
    for _, (sentence, asked), depth in zip(range(-(-count // 2)), cycle(_NEEDLES), cycle((0, 0.5, 1))):
        around = prose(tokens, random)
        place = round(depth * len(around))
        for found, sentences in ((True, [*around[:place], sentence, *around[place:]]), (False, around)):
            rows.append(Row(" ".join(sentences), {"q": Noul(asked)}, {"q": found}, f"at {depth}"))
    return rows
