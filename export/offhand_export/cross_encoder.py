"""Export any NLI checkpoint with optimum, to be served with a row per option. Needs the extra `optimum`."""

import json
import shutil
import sys
import tempfile
from datetime import date
from pathlib import Path

import msgspec

from offhand.errors import SetupError
from offhand.manifest import CheckpointPin, CrossEncoder, Manifest, write_manifest
from offhand.row_model import RowModel
from offhand.stages import GRAPH_FILE, TOKENIZER_FILE
from offhand_export.agreement import CHECK_QUESTIONS, Agreement, answer_rows, sample_dev_rows
from offhand_export.build import write_seal
from offhand_export.checkpoint import sha256

_SHORT_ROW_CHARACTERS = 300  # the check reads every state once for each option


def export_graphs(source: str, task: str, fp32: Path, int8: Path) -> None:
    """Per channel and `MatMul` only, which is the fastest dynamic int8. Seven-bit weights saturate on no CPU."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from optimum.exporters.onnx import main_export

    try:
        main_export(source, fp32, task=task, do_validation=False)
    except (OSError, ValueError, KeyError) as error:
        raise SetupError(f"optimum cannot export {source}: {error}") from None
    if not (fp32 / TOKENIZER_FILE).exists():
        raise SetupError(f"{source} has no fast tokenizer ({TOKENIZER_FILE})")
    int8.mkdir()
    shutil.copyfile(fp32 / TOKENIZER_FILE, int8 / TOKENIZER_FILE)
    quantize_dynamic(
        fp32 / GRAPH_FILE,
        int8 / GRAPH_FILE,
        ["MatMul"],
        per_channel=True,
        reduce_range=True,
        weight_type=QuantType.QInt8,
    )


def export_cross_encoder(source: str, name: str, folder: Path, *, timing_only: bool = False) -> None:
    """Keeps int8 only if it agrees with fp32, or if it is `timing_only`."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        fp32, int8 = Path(scratch, "fp32"), Path(scratch, "int8")
        export_graphs(source, "text-classification", fp32, int8)
        settings = _read_settings(source, fp32)
        manifest = Manifest(
            id=name,
            description=f"{source}, with a row per option",
            release_date=date.today().isoformat(),
            checkpoint=CheckpointPin(source, "main", {}),
            sha256={},
        )
        kept = int8 if timing_only or _int8_agrees(manifest, settings, fp32, int8) else fp32
        for path in (*kept.glob(f"{GRAPH_FILE}*"), kept / TOKENIZER_FILE):
            path.rename(folder / path.name)
    settings = msgspec.structs.replace(settings, precision=kept.name)
    write_seal(folder, RowModel(manifest, settings, folder, None))
    checksums = {path.name: sha256(path) for path in sorted(folder.iterdir())}
    write_manifest(folder, msgspec.structs.replace(manifest, sha256=checksums, cross_encoder=settings))


def _read_settings(source: str, exported: Path) -> CrossEncoder:
    config, tokenizer = (
        json.loads((exported / name).read_bytes()) for name in ("config.json", "tokenizer_config.json")
    )
    labels = {label.lower(): int(index) for index, label in config.get("id2label", {}).items()}
    if "entailment" not in labels or len(labels) < 2:
        raise SetupError(f"{source} is not an NLI checkpoint: none of its classes is named entailment")
    # The RoBERTa family counts its positions from past the padding token.
    reserved = (
        config["pad_token_id"] + 1
        if "roberta" in config["model_type"] or config["model_type"] in ("camembert", "mpnet")
        else 0
    )
    max_tokens = min(
        config.get("max_position_embeddings", 512) - reserved, tokenizer.get("model_max_length", sys.maxsize)
    )
    return CrossEncoder(labels["entailment"], int(max_tokens), config["pad_token_id"], "fp32")


def _int8_agrees(manifest: Manifest, settings: CrossEncoder, fp32: Path, int8: Path) -> bool:
    rows = list(sample_dev_rows(CHECK_QUESTIONS, max_characters=_SHORT_ROW_CHARACTERS))
    agreement = Agreement.of(
        *(answer_rows(RowModel(manifest, settings, folder, None), rows, folder.name) for folder in (fp32, int8))
    )
    print(f"{agreement}. Keeping {'int8' if agreement.acceptable else 'fp32'}.", file=sys.stderr)
    return agreement.acceptable
