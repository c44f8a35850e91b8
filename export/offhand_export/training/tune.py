"""Continue a model's adapter on a user's rows, with general packs mixed in so that other questions keep working."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

import torch
from tqdm import tqdm

from offhand.cpus import usable_cpus
from offhand.errors import OffhandError, SetupError
from offhand.labelled import Row
from offhand.layout import Layout
from offhand.manifest import ACTIVATIONS_FILE, ADAPTER_FILE, Manifest
from offhand_export.build import read_arrays
from offhand_export.checkpoint import Checkpoint
from offhand_export.decision_packs import read_packs
from offhand_export.training.augment import Drill, fewer_options
from offhand_export.training.lessons import Lesson
from offhand_export.training.loop import Trainer
from offhand_export.training.network import Network
from offhand_export.training.package import write_model_folder

HELD_OUT_SHARE = 0.2
GENERAL_SHARE = 0.2  # of the tokens
BATCH_ROWS = 6
PEAK_RATE = 6e-4
MAX_ROW_TOKENS = 4096  # training's attention is dense, so its memory grows with the square


def hold_out(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Rows with the same state stay on the same side."""
    states = sorted({str(row.state) for row in rows})
    held = set(Random(0).sample(states, max(1, round(HELD_OUT_SHARE * len(states)))))
    return [row for row in rows if str(row.state) not in held], [row for row in rows if str(row.state) in held]


def tune(parent: Path, manifest: Manifest, rows: Sequence[Row], epochs: int, folder: Path) -> Manifest:
    random = Random(0)
    torch.manual_seed(0)
    checkpoint = Checkpoint(manifest.checkpoint)
    layout = Layout(checkpoint.tokenizer_file)
    network = Network(checkpoint, read_arrays(parent, ADAPTER_FILE, manifest))
    network.freeze(checkpoint.layer_count // 2)
    trainer = Trainer(network, PEAK_RATE, usable_cpus())
    general = [row for pack in read_packs("train").values() for row in pack if len(str(row.state)) < 400]
    order = [row for _ in range(epochs) for row in random.sample(rows, len(rows))]
    own_tokens = general_tokens = 0
    for start in (progress := tqdm(range(0, len(order), BATCH_ROWS), "Tuning", unit="step", mininterval=1)):
        lessons = [_lesson(row, layout, random) for row in order[start : start + BATCH_ROWS]]
        own_tokens += sum(map(len, lessons))
        while general_tokens < GENERAL_SHARE * (own_tokens + general_tokens):
            lessons.append(_lesson(random.choice(general), layout, random))
            general_tokens += len(lessons[-1])
        progress.set_postfix(loss=trainer.step(lessons, start / len(order)), refresh=False)
    # A short run hardly moves the activations' ranges, and the exporter checks int8 against fp32 in any case.
    return write_model_folder(folder, manifest, network, read_arrays(parent, ACTIVATIONS_FILE, manifest))


def _lesson(row: Row, layout: Layout, random: Random) -> Lesson:
    row = fewer_options(row, random)
    try:
        if (size := layout.example(row.state, row.questions).token_count) > MAX_ROW_TOKENS:
            raise SetupError(f"it has {size} tokens, and tuning takes at most {MAX_ROW_TOKENS} in a row")
    except OffhandError as error:
        raise SetupError(f"{row.id}: {error}") from None
    return Lesson.of(Drill(row), layout)
