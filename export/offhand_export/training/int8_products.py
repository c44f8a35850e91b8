"""Run the frozen weights' products in int8 while training, forwards and backwards, as the served graph does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from offhand.session import open_session
from offhand.stages import GRAPH_FILE, WEIGHTS_FILE
from offhand_export.checkpoint import BLOCK_LINEARS, Affine, Floats
from offhand_export.onnx_writer import Writer, model_of
from offhand_export.quantise import int8_products
from offhand_export.training.lessons import Lesson, total_loss
from offhand_export.training.network import Network
from offhand_export.training.statistics import channel_statistics, merge_statistics

OUTLIER_CHANNELS = 16


@contextmanager
def products_in_int8(network: Network, sample: Sequence[Lesson]) -> Iterator[None]:
    """`sample` shows which channels of the inputs, and of the gradients, are large."""
    linears = {name: linear for name, linear in network.linears.items() if name.endswith(BLOCK_LINEARS)}
    inputs: defaultdict[str, list[Tensor]] = defaultdict(list)
    gradients: defaultdict[str, list[Tensor]] = defaultdict(list)

    def record(name: str, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        inputs[name].append(channel_statistics(arguments[0].detach()))
        if arguments[0].requires_grad:
            output.register_hook(lambda gradient: gradients[name].append(channel_statistics(_by_row(gradient))))  # type: ignore[no-untyped-call]

    hooks = [linear.register_forward_hook(partial(record, name)) for name, linear in linears.items()]
    torch.autograd.grad(total_loss(network, sample), network.learning_parameters())
    for hook in hooks:
        hook.remove()
    for name, linear in linears.items():
        weight = linear.weight.numpy()
        forwards, backwards = _Product(weight, merge_statistics(inputs[name])), None
        if name in gradients:
            statistics = merge_statistics(gradients[name])
            statistics[2] = 0  # the rows differ too much in size to have a mean
            backwards = _Product(weight.T, statistics)
        linear.product = partial(_apply, forwards, backwards)
    try:
        yield
    finally:
        for linear in linears.values():
            linear.product = linear.exact_product


def _by_row(gradient: Tensor) -> Tensor:
    """Each row is rounded on a scale of its own."""
    return gradient / (gradient.square().mean(1, keepdim=True).sqrt() + 1e-12)


class _Product:
    """`x @ weight.T`."""

    def __init__(self, weight: Floats, statistics: Floats) -> None:
        with TemporaryDirectory() as folder:
            with Path(folder, WEIGHTS_FILE).open("wb") as weights:
                op = Writer(weights)
                linear = Affine(weight, np.zeros(len(weight), np.float32))
                [(product, _)] = int8_products(op, "x", [linear], statistics, OUTLIER_CHANNELS)
            graph = op.root.graph([product], [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, None])])
            Path(folder, GRAPH_FILE).write_bytes(model_of(graph).SerializeToString())
            self._session = open_session(Path(folder, GRAPH_FILE), threads=1, keep_memory=False)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"x": x.detach().numpy()})[0])


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forwards: _Product, backwards: _Product | None, x: Tensor) -> Tensor:
        context.backwards = backwards
        return forwards(x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, context.backwards(*gradients)


_apply: Any = _Differentiable.apply
