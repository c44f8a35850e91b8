"""Turn a trained adapter into a model folder."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from offhand.layout import Example
from offhand.manifest import ACTIVATIONS_FILE, ADAPTER_FILE, Manifest, write_manifest
from offhand_export.checkpoint import sha256
from offhand_export.graph import Activations
from offhand_export.training.network import Dense, Network
from offhand_export.training.statistics import channel_statistics, merge_statistics

_QUANTISED_INPUTS = ("query", "mix", "expand", "contract")  # key and value share the query's


def measure_activations(network: Network, examples: Iterable[Example]) -> Activations:
    seen: defaultdict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        seen[name].append(channel_statistics(inputs[0]))

    linears = {name: linear for name, linear in network.linears.items() if name.endswith(_QUANTISED_INPUTS)}
    hooks = [linear.register_forward_pre_hook(partial(record, name)) for name, linear in linears.items()]
    with torch.no_grad():
        for example in examples:
            network([Dense.of(example)])
    for hook in hooks:
        hook.remove()
    return {name: merge_statistics(parts) for name, parts in seen.items()}


def write_model_folder(folder: Path, manifest: Manifest, network: Network, activations: Activations) -> Manifest:
    """Writes the arrays, then `manifest` with their checksums."""
    folder.mkdir(parents=True, exist_ok=True)
    checksums = {}
    for name, arrays in ((ADAPTER_FILE, network.adapter()), (ACTIVATIONS_FILE, activations)):
        save_file({key: array.astype(np.float16) for key, array in arrays.items()}, folder / name)
        (folder / name).chmod(0o644)
        checksums[name] = sha256(folder / name)
    manifest = msgspec.structs.replace(manifest, sha256=checksums)
    write_manifest(folder, manifest)
    return manifest
