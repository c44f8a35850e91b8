"""From a model folder to a checked int8 graph, which appears whole or not at all."""

import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock
from safetensors.numpy import load_file
from tqdm import tqdm

from offhand.errors import SetupError
from offhand.manifest import ACTIVATIONS_FILE, ADAPTER_FILE, Manifest, read_manifest
from offhand.model import Model
from offhand.packed_model import PackedModel
from offhand.state_cache import StateCache
from offhand.store import SEAL_FILE, Seal, build_folder, crc32
from offhand.wire import Choice, Noul, Request
from offhand_export.agreement import CHECK_QUESTIONS, Agreement, answer_rows, sample_dev_rows
from offhand_export.checkpoint import Checkpoint, Floats, sha256
from offhand_export.graph import write_graph

_PROBE = Request(
    "The parcel came late.", {"late": Noul("Was it on time?"), "topic": Choice(None, {"delivery": None, "price": None})}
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
    if sha256(folder / name) != manifest.sha256[name]:
        raise SetupError(f"{folder / name} does not have the checksum that its manifest gives")
    return {key: array.astype(np.float32) for key, array in load_file(folder / name).items()}


def write_seal(built: Path, model: Model) -> None:
    checksums = {path.name: crc32(path) for path in built.iterdir()}
    (built / SEAL_FILE).write_bytes(
        msgspec.json.encode(Seal(checksums, _PROBE, np.concatenate(model.logits(_PROBE)).tolist()))
    )


def _build_checked(folder: Path, manifest: Manifest, staging: Path, check_questions: int) -> None:
    adapter, activations = (read_arrays(folder, name, manifest) for name in (ADAPTER_FILE, ACTIVATIONS_FILE))
    print(f"Building {manifest.id} from {manifest.checkpoint.repository}", file=sys.stderr)
    checkpoint, rows, probabilities = Checkpoint(manifest.checkpoint), list(sample_dev_rows(check_questions)), []
    for precision, statistics in (("fp32", None), ("int8", activations)):
        with tqdm(total=checkpoint.layer_count, desc=f"Writing {precision}", unit="layer", mininterval=1) as progress:
            write_graph(staging / precision, checkpoint, adapter, statistics, progress.update)
        model = PackedModel(manifest, staging / precision, None, StateCache(0))
        probabilities.append(answer_rows(model, rows, precision))
    agreement = Agreement.of(*probabilities)
    if not agreement.acceptable:
        raise SetupError(f"quantising {manifest.id} changed its answers too much; {agreement}")
    print(agreement, file=sys.stderr)
    write_seal(staging / "int8", model)
