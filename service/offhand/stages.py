"""What the exporter writes and the service reads.

The graph is one ONNX session with one copy of the weights, and its `stage` input picks the part that runs:

    ATTEND_BLOCKS   masked attention inside a batch of blocks   -> context, log of the softmax's sum
    ATTEND_READ     attention of some queries to some keys      -> the same
    FIRST_DENSE     normalise embeddings, project for layer 0   -> hidden, queries, keys and values
    FIRST_DENSE+n   finish layer n-1, project for layer n       -> the same; after the last layer, logits
"""

from pathlib import Path

import msgspec

GRAPH_VERSION = 2  # part of a built model's key: raise it whenever the exporter's output changes
ATTEND_BLOCKS, ATTEND_READ, FIRST_DENSE = range(3)

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "weights.bin"
EMBEDDINGS_FILE = "embeddings.npy"
TOKENIZER_FILE = "tokenizer.json"
SHAPE_FILE = "shape.json"


class Shape(msgspec.Struct, frozen=True):
    layer_count: int
    head_count: int
    width: int
    buckets: list[int]  # the position tables' row for each distance; distance 0 is in the middle


def read_shape(folder: Path) -> Shape:
    return msgspec.json.decode((folder / SHAPE_FILE).read_bytes(), type=Shape)
