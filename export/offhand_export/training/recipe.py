"""Train a shipped model from the `recipe.toml` in its folder. Seeded, and resumable at any checkpoint."""

import sys
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from random import Random

import msgspec
import numpy as np
import torch

from offhand.errors import SetupError
from offhand.labelled import Row, read_rows
from offhand.layout import Layout
from offhand.manifest import CheckpointPin
from offhand_export.checkpoint import Checkpoint
from offhand_export.decision_packs import read_packs
from offhand_export.training.augment import augment
from offhand_export.training.loop import Lesson, Trainer
from offhand_export.training.network import Network

CHECKPOINT_EVERY_STEPS = 10


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    description: str
    checkpoint: CheckpointPin
    seed: int
    steps: int
    batch_tokens: int
    max_example_tokens: int
    peak_rate: float
    frozen_layers: int
    public_share: float  # of the tokens
    public_sets: list[str]
    calibration_sets: list[str]  # public tasks that are never trained on


def read_recipe(folder: Path) -> Recipe:
    return msgspec.toml.decode((folder / "recipe.toml").read_bytes(), type=Recipe)


def train(recipe: Recipe, data_folders: Sequence[Path], work: Path, workers: int) -> Network:
    torch.manual_seed(recipe.seed)
    checkpoint = Checkpoint(recipe.checkpoint)
    trainer = Trainer(Network(checkpoint, frozen_layers=recipe.frozen_layers), recipe.peak_rate, workers)
    work.mkdir(parents=True, exist_ok=True)
    done = _resume(trainer, work)
    batches = _batches(recipe, Layout(checkpoint.tokenizer_file), data_folders)
    losses, tokens, started = [], 0, time.monotonic()
    # Earlier batches are drawn again and dropped, so that a resumed run sees what an unbroken one would.
    for step, lessons in zip(range(1, recipe.steps + 1), batches, strict=False):
        tokens += sum(map(len, lessons))
        if step <= done:
            continue
        losses.append(trainer.step(lessons, (step - 1) / recipe.steps))
        if step % CHECKPOINT_EVERY_STEPS == 0 or step == recipe.steps:
            _save(trainer, work, step)
            elapsed = time.monotonic() - started
            print(
                f"step {step}/{recipe.steps}  loss {np.mean(losses):.3f}  {tokens} tokens  {elapsed:.0f} s",
                file=sys.stderr,
            )
            losses = []
    return trainer.network


def _batches(recipe: Recipe, layout: Layout, data_folders: Sequence[Path]) -> Iterator[list[Lesson]]:
    random = Random(recipe.seed)
    # Two near twins in one batch show the model what tells them apart.
    sources = [_cycle(list(read_packs("train").values()), 2, random)]
    if recipe.public_sets:
        sources.append(_cycle([read_public_set(name, data_folders) for name in recipe.public_sets], 1, random))
    spent = [0, 0]
    while True:
        batch: list[Lesson] = []
        while sum(map(len, batch)) < recipe.batch_tokens:
            source = int(len(sources) > 1 and spent[1] < recipe.public_share * sum(spent))
            lessons = [Lesson.of(augment(row, random), layout) for row in next(sources[source])]
            lessons = [lesson for lesson in lessons if len(lesson) <= recipe.max_example_tokens]
            spent[source] += sum(map(len, lessons))
            batch += lessons
        yield batch


def _cycle(tasks: list[list[Row]], rows_per_visit: int, random: Random) -> Iterator[list[Row]]:
    """Visit every task before any comes round again, and every row of a task before any of its rows does."""
    shuffled = [random.sample(rows, len(rows)) for rows in tasks]
    for start in count(0, rows_per_visit):
        for rows in random.sample(shuffled, len(shuffled)):
            yield [rows[(start + offset) % len(rows)] for offset in range(rows_per_visit)]


def read_public_set(name: str, data_folders: Sequence[Path]) -> list[Row]:
    for folder in data_folders:
        for path in folder.glob(f"{name}.jsonl*"):
            return list(read_rows(path))
    raise SetupError(f"the recipe needs {name}.jsonl or {name}.jsonl.gz, which is in no --data folder")


def _save(trainer: Trainer, work: Path, step: int) -> None:
    state = {"step": step, "network": trainer.network.state_dict(), "optimiser": trainer.optimiser.state_dict()}
    torch.save(state, work / "partial")
    (work / "partial").replace(work / "state.pt")


def _resume(trainer: Trainer, work: Path) -> int:
    if not (work / "state.pt").exists():
        return 0
    state = torch.load(work / "state.pt", weights_only=True)
    trainer.network.load_state_dict(state["network"])
    trainer.optimiser.load_state_dict(state["optimiser"])
    return int(state["step"])
