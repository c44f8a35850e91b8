"""The DeBERTa-v3 network as the staged ONNX graph that `offhand.stages` describes."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from onnx import TensorProto, helper

from offhand.stages import EMBEDDINGS_FILE, GRAPH_FILE, SHAPE_FILE, TOKENIZER_FILE, WEIGHTS_FILE, Shape
from offhand_export.checkpoint import Adapter, Affine, Checkpoint, Floats
from offhand_export.onnx_writer import Writer, model_of
from offhand_export.quantise import int8_products

Activations = dict[str, Floats]  # by linear layer: statistics of its input, as `int8_products` takes them
Stage = Callable[[], list[str]]

_OUTLIER_CHANNELS = {"query": 16, "mix": 0, "expand": 0, "contract": 32}  # of the input, kept in fp32
_OUTPUT_COUNT = 3
_INPUTS: dict[str, tuple[type[np.generic], int]] = {
    "embedded": (np.float16, 2),
    **dict.fromkeys(["hidden", "context", "queries", "keys_values"], (np.float32, 2)),
    **dict.fromkeys(["query_rows", "key_rows"], (np.int32, 3)),  # [tiles, 1, tokens]
    **dict.fromkeys(["query_positions", "query_groups"], (np.int32, 4)),  # [tiles, 1, queries, 1]
    **dict.fromkeys(["key_positions", "key_groups"], (np.int32, 4)),  # [tiles, 1, 1, keys]
    "buckets": (np.int32, 1),  # by query position minus key position
    **dict.fromkeys(["table_start", "table_end"], (np.int64, 1)),  # [layer, head, bucket]
    "heads": (np.int32, 2),  # [heads, 1]
}


def write_graph(
    folder: Path,
    checkpoint: Checkpoint,
    adapter: Adapter,
    activations: Activations | None,
    on_layer: Callable[[], object] = lambda: None,
) -> None:
    """Without `activations` the graph is fp32."""
    folder.mkdir(exist_ok=True)
    with (folder / WEIGHTS_FILE).open("wb") as weights:
        op = Writer(weights)
        inputs = [op.optional_input(name, dtype, rank) for name, (dtype, rank) in _INPUTS.items()]
        inputs.append(helper.make_tensor_value_info("stage", TensorProto.INT64, []))
        outputs = _Deberta(op, checkpoint, adapter, activations, on_layer).write()
    (folder / GRAPH_FILE).write_bytes(model_of(op.root.graph(outputs, inputs)).SerializeToString())
    shape = Shape(checkpoint.layer_count, checkpoint.head_count, checkpoint.width, checkpoint.buckets.tolist())
    (folder / SHAPE_FILE).write_bytes(msgspec.json.encode(shape))
    np.save(folder / EMBEDDINGS_FILE, checkpoint.embeddings())
    shutil.copyfile(checkpoint.tokenizer_file, folder / TOKENIZER_FILE)


class _Deberta:
    def __init__(
        self,
        op: Writer,
        checkpoint: Checkpoint,
        adapter: Adapter,
        activations: Activations | None,
        on_layer: Callable[[], object],
    ) -> None:
        self.op, self.checkpoint, self.activations, self.on_layer = op, checkpoint, activations, on_layer
        self.affine = partial(checkpoint.affine, adapter=adapter)

    def write(self) -> list[str]:
        layers = range(self.checkpoint.layer_count)
        tables = [
            self.op.constant(
                np.stack([self.checkpoint.position_table(layer, part) * np.float32(scale) for layer in layers])
            )
            for part, scale in (("key", 1.0), ("query", self.checkpoint.score_scale))
        ]
        attention: list[Stage] = [partial(self.attend, tables, masked) for masked in (True, False)]
        dense: list[Stage] = [partial(self.dense, layer) for layer in range(len(layers) + 1)]
        # Attention runs most often, so it stands nearest the root.
        return self.branch(
            len(attention), partial(self.switch, attention, 0), partial(self.switch, dense, len(attention))
        )

    def switch(self, stages: Sequence[Stage], first: int) -> list[str]:
        if len(stages) == 1:
            outputs = stages[0]()
            return outputs + [self.op("Identity", np.zeros(1, np.float32)) for _ in range(_OUTPUT_COUNT - len(outputs))]
        half = len(stages) // 2
        return self.branch(
            first + half, partial(self.switch, stages[:half], first), partial(self.switch, stages[half:], first + half)
        )

    def branch(self, boundary: int, below: Stage, from_there: Stage) -> list[str]:
        branches = {}
        for name, stage in (("then_branch", below), ("else_branch", from_there)):
            with self.op.subgraph() as scope:
                branches[name] = scope.graph(stage())
        return self.op.node("If", [self.op("Less", "stage", np.int64(boundary))], _OUTPUT_COUNT, **branches)

    def dense(self, layer: int) -> list[str]:
        op = self.op
        hidden = self.finish_layer(layer - 1) if layer else self.embed()
        if layer == self.checkpoint.layer_count:
            pooler, verdict = self.affine("pooler"), self.affine("verdict")
            pooled = op("BiasGelu", op("MatMul", hidden, pooler.weight.T), pooler.bias)
            return [op("Gemm", pooled, verdict.weight.T, verdict.bias)]
        query, key, value = (self.affine(f"{layer}.{part}") for part in ("query", "key", "value"))
        scale = np.float32(self.checkpoint.score_scale)
        scaled_query = Affine(query.weight * scale, query.bias * scale)
        key_value = Affine(np.concatenate([key.weight, value.weight]), np.concatenate([key.bias, value.bias]))
        projected = self.products(layer, "query", hidden, [scaled_query, key_value])
        self.on_layer()
        return [hidden, *(self.biased(*product) for product in projected)]

    def embed(self) -> str:
        return self.norm("embedding_norm", self.op("Cast", "embedded", to=TensorProto.FLOAT))

    def finish_layer(self, layer: int) -> str:
        def linear(part: str, x: str) -> tuple[str, Floats | None]:
            return self.products(layer, part, x, [self.affine(f"{layer}.{part}")])[0]

        op = self.op
        hidden = self.norm(f"{layer}.attention_norm", op("Add", "hidden", self.biased(*linear("mix", "context"))))
        product, bias = linear("expand", hidden)
        assert bias is not None
        contracted = self.biased(*linear("contract", op("BiasGelu", product, bias)))
        return self.norm(f"{layer}.output_norm", op("Add", hidden, contracted))

    def attend(self, tables: list[str], masked: bool) -> list[str]:
        op, head_count = self.op, self.checkpoint.head_count
        head_width = self.checkpoint.width // head_count

        def by_head(source: str, rows: str, parts: int, part: int) -> str:
            """[tiles, heads, tokens, head width], picked and transposed in one copy."""
            heads = op("Add", "heads", np.int32(part * head_count))
            index = op("Add", op("Mul", rows, np.int32(parts * head_count)), heads)
            return op("Gather", op("Reshape", source, [-1, head_width]), index)

        query = by_head("queries", "query_rows", 1, 0)
        key, value = (by_head("keys_values", "key_rows", 2, part) for part in (0, 1))
        position_keys, position_queries = (op("Slice", table, "table_start", "table_end") for table in tables)
        scores = op("FusedMatMul", query, key, transB=1)  # [tiles, heads, queries, keys]
        distances = op("Sub", "query_positions", "key_positions")
        buckets = op("GatherElements", "buckets", op("Reshape", distances, [-1]))  # faster than Gather
        buckets = op("Expand", op("Reshape", buckets, op("Shape", distances)), op("Shape", scores))
        to_position = op("GatherElements", op("FusedMatMul", query, position_keys, transB=1), buckets, axis=3)
        from_position = op("GatherElements", op("FusedMatMul", position_queries, key, transB=1), buckets, axis=2)
        scores = op("Add", op("Add", scores, to_position), from_position)
        if masked:
            visible = op("Or", op("Equal", "key_groups", np.int32(0)), op("Equal", "key_groups", "query_groups"))
            scores = op("Add", scores, op("Where", visible, np.float32(0), np.float32(-1e9)))
        weights = op("Softmax", scores)
        log_mass = op("Sub", op("ReduceMax", scores, [3]), op("Log", op("ReduceMax", weights, [3])))
        return [op("Transpose", x, perm=[0, 2, 1, 3]) for x in (op("MatMul", weights, value), log_mass)]

    def products(self, layer: int, part: str, x: str, linears: list[Affine]) -> list[tuple[str, Floats | None]]:
        if self.activations is None:
            return [(self.op("MatMul", x, linear.weight.T), linear.bias) for linear in linears]
        return int8_products(self.op, x, linears, self.activations[f"{layer}.{part}"], _OUTLIER_CHANNELS[part])

    def biased(self, product: str, bias: Floats | None) -> str:
        return product if bias is None else self.op("Add", product, bias)

    def norm(self, name: str, x: str) -> str:
        norm = self.affine(name)
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=self.checkpoint.norm_epsilon)
