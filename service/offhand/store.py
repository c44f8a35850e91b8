"""Where model folders and their built graphs are, and having a missing graph built."""

import hashlib
import os
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

import offhand_models
from offhand.errors import SetupError
from offhand.manifest import MANIFEST_FILE, Manifest, read_manifest
from offhand.stages import GRAPH_VERSION
from offhand.wire import Request

SEAL_FILE = "seal.json"


class Seal(msgspec.Struct, frozen=True):
    """What the exporter saw, so that a later load can tell that the files and this CPU still agree with it."""

    crc32: dict[str, int]
    probe: Request
    probe_logits: list[float]


def shipped_models() -> dict[str, Path]:
    manifests = Path(offhand_models.__file__).parent.glob(f"*/{MANIFEST_FILE}")
    return {path.parent.name: path.parent for path in sorted(manifests)}


@cache
def shipped_names() -> dict[str, Path]:
    """Every name of every shipped model, such as base, offhand-base and its exact id."""
    return {
        name: folder
        for short_name, folder in shipped_models().items()
        for name in (short_name, f"offhand-{short_name}", read_manifest(folder).id)
    }


def find_model(name: str | Path) -> Path:
    """A shipped model's name or id, or a model folder."""
    # A user's folder comes first, so that no newly shipped name can take its place. The default is always ours.
    if name != "base" and (Path(name) / MANIFEST_FILE).is_file():
        return Path(name).resolve()
    if name in shipped_names():
        return shipped_names()[str(name)]
    raise SetupError(
        f"no model {str(name)!r}: give one of {', '.join(shipped_models())}, or a folder that has a {MANIFEST_FILE}"
    )


def home() -> Path:
    return Path(os.environ.get("OFFHAND_HOME") or user_cache_path("offhand"))


def build_folder(manifest: Manifest) -> Path:
    """Keyed by all that goes into the graph. Temperatures do not, so a calibrated model shares its parent's."""
    inputs = msgspec.json.encode([GRAPH_VERSION, manifest.layout, manifest.checkpoint, manifest.sha256], order="sorted")
    return home() / "built" / hashlib.sha256(inputs).hexdigest()[:24]


def ensure_built(folder: Path) -> Path:
    built = build_folder(read_manifest(folder))
    # A process of its own gives the exporter's memory back.
    command = [sys.executable, "-P", "-m", "offhand", "export", "--model", str(folder)]
    if (
        not built.exists()
        and subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False).returncode
    ):
        raise SetupError(f"could not build the model in {folder}; the exporter's message is above")
    return built


def crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
