"""A model folder: `manifest.json`, an adapter and its activation statistics."""

from pathlib import Path

import msgspec

from offhand.errors import SetupError
from offhand.layout import LAYOUT_VERSION

MANIFEST_FORMAT = 1
MANIFEST_FILE = "manifest.json"
ADAPTER_FILE = "adapter.safetensors"
ACTIVATIONS_FILE = "activations.safetensors"


class CheckpointPin(msgspec.Struct, frozen=True):
    repository: str
    revision: str
    sha256: dict[str, str]


class QuestionCalibration(msgspec.Struct, frozen=True):
    """Fitted to one question of a user's: `logits / temperature + bias`, a bias per outcome."""

    temperature: float
    biases: dict[str, float]


class CrossEncoder(msgspec.Struct, frozen=True):
    """Any NLI checkpoint, exported by optimum and served with a row per option."""

    entailment_class: int
    max_tokens: int
    pad_token: int
    precision: str


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = MANIFEST_FORMAT
    id: str
    description: str
    release_date: str
    layout: int = LAYOUT_VERSION
    checkpoint: CheckpointPin
    sha256: dict[str, str]  # of the other files in the folder
    temperatures: dict[str, float] = msgspec.field(default_factory=lambda: {"noul": 1.0, "choice": 1.0, "score": 1.0})
    calibrations: dict[str, QuestionCalibration] = {}  # by `offhand.answers.fingerprint`
    multilingual: bool = False
    cross_encoder: CrossEncoder | None = None  # set when the folder holds a whole graph and no adapter


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict)
        for field, known in (("format", MANIFEST_FORMAT), ("layout", LAYOUT_VERSION)):
            if document.get(field) != known:
                raise SetupError(
                    f"{path} has {field} {document.get(field)}; this release reads {known}. Upgrade offhand"
                )
        return msgspec.convert(document, Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise SetupError(f"cannot read {path}: {error}") from None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
