"""Train by a recipe. Seeded, and resumable at any checkpoint."""

import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from offhand.layout import Layout
from offhand.manifest import ADAPTER_FILE, read_manifest
from offhand.store import find_model
from offhand_export.build import read_arrays
from offhand_export.checkpoint import Checkpoint
from offhand_export.training.int8_products import products_in_int8
from offhand_export.training.loop import Trainer
from offhand_export.training.mixture import batches
from offhand_export.training.network import Network
from offhand_export.training.recipe import Recipe

CHECKPOINT_EVERY_STEPS = 10


def train(recipe: Recipe, data_folders: Sequence[Path], work: Path, workers: int) -> Network:
    torch.manual_seed(recipe.seed)
    checkpoint, adapter = Checkpoint(recipe.checkpoint), None
    if recipe.parent:
        parent = find_model(recipe.parent)
        adapter = read_arrays(parent, ADAPTER_FILE, read_manifest(parent))
    network = Network(checkpoint, adapter)
    work.mkdir(parents=True, exist_ok=True)
    for number, run in enumerate(recipe.runs(), 1):
        before = [parameter.detach().clone() for parameter in network.parameters()]
        network.freeze(run.frozen_layers)
        state_file = work / (f"{recipe.id}.pt" if number == 1 else f"{recipe.id}-{number}.pt")
        _run(Trainer(network, run.peak_rate, workers), run, data_folders, state_file)
        for parameter, earlier in zip(network.parameters(), before, strict=True):
            parameter.data.lerp_(earlier, 1 - run.kept)
    return network


def _run(trainer: Trainer, recipe: Recipe, data_folders: Sequence[Path], state_file: Path) -> None:
    if (done := _resume(trainer, state_file)) == recipe.steps:
        return
    mixture = batches(recipe, Layout(trainer.network.checkpoint.tokenizer_file), data_folders)
    first = next(mixture)
    losses, tokens, started = [], 0, time.monotonic()
    with products_in_int8(trainer.network, first) if recipe.int8 else nullcontext():
        # Earlier batches are drawn again and dropped, so that a resumed run sees what an unbroken one would.
        for step, lessons in zip(range(1, recipe.steps + 1), chain([first], mixture), strict=False):
            tokens += sum(map(len, lessons))
            if step <= done:
                continue
            losses.append(trainer.step(lessons, (step - 1) / recipe.steps))
            if step % CHECKPOINT_EVERY_STEPS == 0 or step == recipe.steps:
                _save(trainer, state_file, step)
                elapsed = time.monotonic() - started
                print(
                    f"step {step}/{recipe.steps}  loss {np.mean(losses):.3f}  {tokens} tokens  {elapsed:.0f} s",
                    file=sys.stderr,
                )
                losses = []


def _save(trainer: Trainer, path: Path, step: int) -> None:
    state = {"step": step, "network": trainer.network.state_dict(), "optimiser": trainer.optimiser.state_dict()}
    torch.save(state, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def _resume(trainer: Trainer, path: Path) -> int:
    if not path.exists():
        return 0
    state = torch.load(path, weights_only=True)
    trainer.network.load_state_dict(state["network"])
    trainer.optimiser.load_state_dict(state["optimiser"])
    return int(state["step"])
