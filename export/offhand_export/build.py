"""From a model folder to a checked int8 graph, which appears whole or not at all."""

import hashlib
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import msgspec
import numpy as np
from filelock import FileLock
from safetensors.numpy import load
from tqdm import tqdm

from offhand.answers import calibrated
from offhand.errors import SetupError
from offhand.forward import Network, Work
from offhand.labelled import Row
from offhand.layout import Layout
from offhand.manifest import ACTIVATIONS_FILE, ADAPTER_FILE, Manifest, read_manifest
from offhand.steps import finish
from offhand.store import SEAL_FILE, Seal, build_folder, crc32
from offhand.wire import Choice, Noul, Request
from offhand_export.checkpoint import Checkpoint, Floats
from offhand_export.decision_packs import read_packs
from offhand_export.graph import write_graph

CHECK_QUESTIONS = 40
CLEAR_MARGIN = 0.1
_PROBE = Request("The parcel came late.", {"late": Noul("Was it on time?"), "topic": Choice(None, {"delivery": None, "price": None})})


@dataclass(frozen=True)
class Agreement:
    """Of int8 with fp32."""

    questions: int
    same_clear_answer: float  # among questions where fp32's margin is over CLEAR_MARGIN
    mean_change: float
    largest_change: float

    @classmethod
    def of(cls, exact: list[np.ndarray], quantised: list[np.ndarray]) -> "Agreement":
        pairs = list(zip(exact, quantised, strict=True))
        same = [a.argmax() == b.argmax() for a, b in pairs if len(a) > 1 and np.diff(np.sort(a)[-2:]) > CLEAR_MARGIN]
        changes = [np.abs(a - b) for a, b in pairs]
        return cls(len(pairs), float(np.mean(same or [1])), float(np.mean([c.mean() for c in changes])), float(max(c.max() for c in changes)))

    @property
    def acceptable(self) -> bool:
        """Loose enough for a small sample; a recipe that ruins the model misses it by far."""
        return self.same_clear_answer >= 0.9 and self.mean_change <= 0.03

    def __str__(self) -> str:
        return (
            f"int8 against fp32 on {self.questions} questions: {self.same_clear_answer:.1%} of clear answers the same, "
            f"probabilities moved by {self.mean_change:.4f} on average and {self.largest_change:.3f} at most"
        )


def build(folder: Path, *, force: bool = False, check_questions: int = CHECK_QUESTIONS) -> Path:
    manifest = read_manifest(folder)
    built = build_folder(manifest)
    built.parent.mkdir(parents=True, exist_ok=True)
    # The system releases the lock of a killed process, and the next holder clears what that one left.
    with FileLock(built.with_suffix(".lock")):
        if built.exists() and not force:
            return built
        staging = built.with_suffix(".partial")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            _build_checked(folder, manifest, staging, check_questions)
            if built.exists():
                built.rename(staging / "replaced")
            (staging / "int8").rename(built)
        finally:
            shutil.rmtree(staging)
    return built


def read_arrays(folder: Path, name: str, manifest: Manifest) -> dict[str, Floats]:
    content = (folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.sha256[name]:
        raise SetupError(f"{folder / name} does not have the checksum that its manifest gives")
    return {key: array.astype(np.float32) for key, array in load(content).items()}


def sample_dev_rows(question_count: int) -> Iterator[Row]:
    rows = [row for pack in read_packs("dev").values() for row in pack]
    for row in Random(0).sample(rows, len(rows)):
        yield row
        question_count -= len(row.questions)
        if question_count <= 0:
            return


def _build_checked(folder: Path, manifest: Manifest, staging: Path, check_questions: int) -> None:
    adapter, activations = (read_arrays(folder, name, manifest) for name in (ADAPTER_FILE, ACTIVATIONS_FILE))
    print(f"Building {manifest.id} from {manifest.checkpoint.repository}", file=sys.stderr)
    checkpoint = Checkpoint(manifest.checkpoint)
    layout, rows = Layout(checkpoint.tokenizer_file), list(sample_dev_rows(check_questions))
    probabilities = []
    for precision, statistics in (("fp32", None), ("int8", activations)):
        with tqdm(total=checkpoint.layer_count, desc=f"Writing {precision}", unit="layer", mininterval=1) as progress:
            write_graph(staging / precision, checkpoint, adapter, statistics, progress.update)
        network = Network(staging / precision)
        probabilities.append([
            calibrated(question, logits, manifest)
            for row in tqdm(rows, desc=f"Checking {precision}", unit="request", mininterval=1)
            for question, logits in zip(row.questions.values(), _logits(network, layout, row), strict=True)
        ])
    agreement = Agreement.of(*probabilities)
    if not agreement.acceptable:
        raise SetupError(f"quantising {manifest.id} changed its answers too much; {agreement}")
    print(agreement, file=sys.stderr)
    checksums = {path.name: crc32(path) for path in (staging / "int8").iterdir()}
    seal = Seal(checksums, _PROBE, np.concatenate(_logits(network, layout, _PROBE)).tolist())
    (staging / "int8" / SEAL_FILE).write_bytes(msgspec.json.encode(seal))


def _logits(network: Network, layout: Layout, request: Request | Row) -> list[Floats]:
    return finish(network.forward([Work(layout.example(request.state, request.questions))]))[0]
