"""The batches that a recipe trains on."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from offhand.errors import SetupError
from offhand.labelled import Row, read_rows
from offhand.layout import Layout
from offhand_export.decision_packs import family_of, read_packs
from offhand_export.training.augment import augment
from offhand_export.training.haystacks import haystack_lessons
from offhand_export.training.lessons import Lesson
from offhand_export.training.recipe import Recipe

Source = Iterator[list[Lesson]]

MAX_MISSES = 1000  # rows in a row that are too long


def batches(recipe: Recipe, layout: Layout, data_folders: Sequence[Path]) -> Source:
    random = Random(recipe.seed)

    def lessons(name: str, groups: Iterator[list[Row]]) -> Source:
        misses = 0
        while misses < MAX_MISSES:
            drawn = [Lesson.of(augment(row, random), layout, recipe.fallback_weight) for row in next(groups)]
            kept = [lesson for lesson in drawn if len(lesson) <= recipe.max_example_tokens]
            misses = 0 if kept else misses + 1
            if kept:
                yield kept
        raise SetupError(f"hardly any row of {name} fits the recipe's max_example_tokens")

    def rounds(name: str) -> Iterator[list[Row]]:
        rows = read_public_set(name, data_folders)
        while True:
            yield from ([row] for row in random.sample(rows, len(rows)))

    sources = [(lessons("the packs", _twins(recipe)), 1 - recipe.public_share - recipe.haystack_share)]
    # Each set gets the same number of tokens, so those with short rows give more labels.
    for name in recipe.public_sets:
        sources.append((lessons(name, rounds(name)), recipe.public_share / len(recipe.public_sets)))
    if prose := [row for name in recipe.prose_sets for row in read_public_set(name, data_folders)]:
        sources.append((([lesson] for lesson in haystack_lessons(prose, layout, random)), recipe.haystack_share))
    sources = [(source, share) for source, share in sources if share > 0]
    # Staggered, so that the small sources do not all come first.
    due = [random.uniform(0, 100 / share) for _, share in sources]
    while True:
        batch: list[Lesson] = []
        while sum(map(len, batch)) < recipe.batch_tokens:
            turn = due.index(min(due))
            source, share = sources[turn]
            batch += (drawn := next(source))
            due[turn] += sum(map(len, drawn)) / share
        yield batch


def read_public_set(name: str, data_folders: Sequence[Path]) -> list[Row]:
    for folder in data_folders:
        for path in folder.glob(f"{name}.jsonl*"):
            if rows := list(read_rows(path)):
                return rows
    raise SetupError(f"the recipe needs rows in {name}.jsonl or {name}.jsonl.gz, and no --data folder has them")


def _twins(recipe: Recipe) -> Iterator[list[Row]]:
    """Two cases of a pack at a time: near twins in one batch show the model what tells them apart."""
    random = Random(recipe.seed)
    packs = [
        (random.sample(rows, len(rows)), repeats)
        for name, rows in read_packs("train").items()
        if (repeats := recipe.repeats.get(family_of(name))) != 0
    ]
    seen = recipe.cases_seen
    while True:
        pairs = []
        for rows, repeats in packs:
            pairs += [rows[start : start + 2] for start in range(0 if repeats else seen, len(rows), 2)] * (repeats or 1)
        yield from random.sample(pairs, len(pairs))
        seen = 0
