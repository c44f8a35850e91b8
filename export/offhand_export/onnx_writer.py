"""A small vocabulary for writing ONNX graphs by hand, with the weights streamed to a file beside them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from offhand.stages import WEIGHTS_FILE

Operand = str | NDArray[Any] | np.generic | list[int]
_PAGE_BYTES = 4096  # the runtime maps weights into memory
_CONTRIB_OPERATORS = {"MatMulIntegerToFloat", "FusedMatMul", "BiasGelu"}


@dataclass
class Scope:
    nodes: list[NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)

    def graph(self, outputs: Sequence[str], inputs: Sequence[onnx.ValueInfoProto] = ()) -> GraphProto:
        described = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        return helper.make_graph(self.nodes, f"to_{outputs[0]}", inputs, described, self.constants)


class Writer:
    def __init__(self, weights: BinaryIO) -> None:
        self.root = self._scope = Scope()
        self._weights = weights
        self._numbers = count()

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.node(operator, operands, 1, **attributes)[0]

    def node(self, operator: str, operands: Sequence[Operand], output_count: int, **attributes: Any) -> list[str]:
        inputs = [operand if isinstance(operand, str) else self.constant(np.asarray(operand)) for operand in operands]
        outputs = [f"{operator}_{next(self._numbers)}" for _ in range(output_count)]
        domain = "com.microsoft" if operator in _CONTRIB_OPERATORS else ""
        self._scope.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], domain=domain, **attributes))
        return outputs

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{next(self._numbers)}"
        if array.nbytes < 16 * _PAGE_BYTES:
            self._scope.constants.append(numpy_helper.from_array(array, name))
            return name
        self._weights.write(bytes(-self._weights.tell() % _PAGE_BYTES))
        tensor = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": WEIGHTS_FILE, "offset": self._weights.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self._weights.write(np.ascontiguousarray(array).data)
        self._scope.constants.append(tensor)
        return name

    @contextmanager
    def subgraph(self) -> Iterator[Scope]:
        outer, self._scope = self._scope, Scope()
        yield self._scope
        self._scope = outer

    def optional_input(self, name: str, dtype: type[np.generic], rank: int) -> onnx.ValueInfoProto:
        """An input with a default, which a stage that does not use it need not be given."""
        default = numpy_helper.from_array(np.zeros([1] * rank, dtype), name)
        self.root.constants.append(default)
        return helper.make_tensor_value_info(name, default.data_type, [None] * rank)


def model_of(graph: GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="offhand")
