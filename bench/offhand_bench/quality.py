"""The quality benchmark's tasks, and its table."""

import re
from collections import defaultdict
from pathlib import Path
from random import Random

import numpy as np

from offhand.errors import SetupError
from offhand.label_files import read_labelled
from offhand.labelled import Row, read_rows
from offhand.question_files import presets
from offhand.scoring import Graded, Summary, summarise
from offhand.terminal import print_table
from offhand.wire import kind_of
from offhand_bench import probes
from offhand_bench.evaluation import with_interval
from offhand_bench.probes import Tasks
from offhand_export.decision_packs import family_of, read_packs

HAYSTACKS = 4

_PRESET_CASES = Path(__file__).with_name("preset_cases")


def load_tasks(name: str, most_rows: int | None) -> Tasks:
    if needle := re.fullmatch(r"needle-(\d+)", name):
        return {f"needle: {needle[1]} tokens": probes.haystacks(int(needle[1]), most_rows or HAYSTACKS)}
    dev = [row for pack in read_packs("dev").values() for row in pack]
    if name == "packs":
        return _by_family(_sample(dev, most_rows))
    if (family := name.replace("packs-", "packs: ")) in (families := _by_family(dev)):
        tasks = {family: families[family]}
    elif name == "presets":
        tasks = {
            f"preset: {key}": read_labelled(_PRESET_CASES / f"{key}.tsv", asked, "text", "utf-8")
            for key, (_, asked) in presets().items()
        }
    elif name == "none":
        tasks = probes.none_of_these(probes.one_question_each(dev))
    elif name == "negation":
        tasks = probes.negated(probes.one_question_each(dev))
    elif Path(name).is_file():
        tasks = {Path(name).name.partition(".")[0]: list(read_rows(Path(name)))}
    else:
        raise SetupError(f"{name} is neither a file nor packs, packs-FAMILY, presets, none, negation or needle-N")
    return {key: _sample(rows, most_rows) for key, rows in tasks.items()}


def summarise_tasks(graded: dict[str, list[Graded]]) -> dict[str, Summary]:
    everything = [each for group in graded.values() for each in group]
    kinds = {
        f"type: {kind}": [each for each in everything if kind_of(each.question) == kind]
        for kind in ("noul", "choice", "score")
    }
    return {name: summarise(group) for name, group in (graded | kinds | {"all": everything}).items() if group}


def special_figures(graded: dict[str, list[Graded]]) -> dict[str, float]:
    accuracies = [np.mean([each.right for each in group]) for group in graded.values()]
    return {"mean accuracy of the tasks": float(np.mean(accuracies))} | dict(probes.probe_figures(graded))


def print_summaries(summaries: dict[str, Summary]) -> None:
    print_table(
        ["task", "questions", "accuracy", "calibration error", "Brier", "Spearman", "F1"],
        [
            [
                name,
                each.count,
                with_interval(each.accuracy, each.accuracy_interval),
                with_interval(each.calibration_error, each.calibration_error_interval),
                with_interval(each.brier, each.brier_interval),
                each.rank_correlation,
                each.f1,
            ]
            for name, each in summaries.items()
        ],
    )


def _sample(rows: list[Row], most: int | None) -> list[Row]:
    return Random(0).sample(rows, most) if most and most < len(rows) else rows


def _by_family(rows: list[Row]) -> Tasks:
    families = defaultdict(list)
    for row in rows:
        families[f"packs: {family_of(row.id)}"].append(row)
    return dict(sorted(families.items()))
