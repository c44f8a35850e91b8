"""A pinned DeBERTa-v3 checkpoint as NumPy arrays, and the adapter that is merged into it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open

from offhand.errors import SetupError
from offhand.layout import Ints, distance_buckets
from offhand.manifest import CheckpointPin

Floats = NDArray[np.float32]
Adapter = dict[str, Floats]  # "<linear>.down" [rank, in], "<linear>.up" [out, rank] and "<linear>.bias" [out]

_LINEARS = {
    "query": "attention.self.query_proj",
    "key": "attention.self.key_proj",
    "value": "attention.self.value_proj",
    "mix": "attention.output.dense",
    "expand": "intermediate.dense",
    "contract": "output.dense",
}
_NORMS = {"attention_norm": "attention.output.LayerNorm", "output_norm": "output.LayerNorm"}
BLOCK_LINEARS = tuple(_LINEARS)


@dataclass(frozen=True)
class Affine:
    """A linear layer (weight [out, in]) or a layer norm (weight [out])."""

    weight: Floats
    bias: Floats


class Checkpoint:
    """Reads one tensor at a time, so that the whole network is never in memory as fp32."""

    def __init__(self, pin: CheckpointPin) -> None:
        files = {name: _download(pin, name) for name in pin.sha256}
        config = json.loads(files["config.json"].read_bytes())
        self.tokenizer_file = files["tokenizer.json"]
        self.layer_count: int = config["num_hidden_layers"]
        self.head_count: int = config["num_attention_heads"]
        self.width: int = config["hidden_size"]
        self.norm_epsilon: float = config["layer_norm_eps"]
        self.buckets: Ints = distance_buckets(config["position_buckets"], config["max_position_embeddings"])
        self._entailment: int = config["label2id"]["entailment"]
        self._tensors: Any = safe_open(files["model.safetensors"], "numpy")
        self._names = {"embedding_norm": "deberta.embeddings.LayerNorm", "pooler": "pooler.dense"} | {
            f"{layer}.{ours}": f"deberta.encoder.layer.{layer}.{theirs}"
            for layer in range(self.layer_count)
            for ours, theirs in (_LINEARS | _NORMS).items()
        }

    @property
    def score_scale(self) -> float:
        """Three terms add up to an attention score."""
        return float((3 * self.width / self.head_count) ** -0.5)

    def embeddings(self) -> NDArray[np.float16]:
        return np.asarray(self._tensors.get_tensor("deberta.embeddings.word_embeddings.weight"), np.float16)

    def affine(self, name: str, adapter: Adapter | None = None) -> Affine:
        stock = self._verdict() if name == "verdict" else self._read(self._names[name])
        if not adapter or f"{name}.up" not in adapter:
            return stock
        return Affine(
            stock.weight + adapter[f"{name}.up"] @ adapter[f"{name}.down"], stock.bias + adapter[f"{name}.bias"]
        )

    def position_table(self, layer: int, projection: str) -> Floats:
        """[heads, buckets, head width]. From the stock weights: the adapter does not touch positions."""
        relative = self._tensors.get_tensor("deberta.encoder.rel_embeddings.weight").astype(np.float32)
        norm, linear = self._read("deberta.encoder.LayerNorm"), self.affine(f"{layer}.{projection}")
        centred = relative - relative.mean(-1, keepdims=True)
        normalised = centred / np.sqrt(centred.var(-1, keepdims=True) + self.norm_epsilon) * norm.weight + norm.bias
        table = normalised @ linear.weight.T + linear.bias
        return np.ascontiguousarray(table.reshape(len(table), self.head_count, -1).transpose(1, 0, 2), np.float32)

    def _verdict(self) -> Affine:
        """The classifier as one logit: entailment minus the mean of the other classes."""
        classifier = self._read("classifier")
        signs = np.full((1, len(classifier.bias)), -1 / (len(classifier.bias) - 1), np.float32)
        signs[0, self._entailment] = 1
        return Affine(signs @ classifier.weight, signs @ classifier.bias)

    def _read(self, prefix: str) -> Affine:
        return Affine(*(self._tensors.get_tensor(f"{prefix}.{part}").astype(np.float32) for part in ("weight", "bias")))


def _download(pin: CheckpointPin, name: str) -> Path:
    try:
        path = Path(hf_hub_download(pin.repository, name, revision=pin.revision))
    except Exception as error:  # the hub client's failures share no base class
        raise SetupError(f"cannot download {name} of {pin.repository} from huggingface.co: {error}") from error
    if sha256(path) != pin.sha256[name]:
        raise SetupError(f"{path.resolve()} does not have the pinned checksum; delete it and try again")
    return path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
