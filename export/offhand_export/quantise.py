"""Linear layers in int8: a scale per token and per output channel, smoothing, and outlier channels kept in fp32."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from offhand_export.checkpoint import Affine, Floats
from offhand_export.onnx_writer import Writer


def quantise_weights(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """[out, in] to int8 [in, out] and a scale per output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits. The scale keeps each such pair of
    weights within 128, so that 255 * 128 is the largest sum and no CPU can saturate.
    """
    pairs = np.abs(weight[:, 0::2] + weight[:, 1::2])
    scale = np.maximum(np.maximum(np.abs(weight).max(1), pairs.max(1)), np.float32(1e-12)) / 127
    return np.rint(weight / scale[:, None]).astype(np.int8).T, scale


def int8_products(
    op: Writer, x: str, linears: Sequence[Affine], statistics: Floats, outlier_count: int
) -> list[tuple[str, Floats | None]]:
    """Each `x @ weight.T`, and its bias unless that is already added.

    `statistics` has four rows, by input channel: the lowest value, the highest, the mean and the root mean square.
    """
    lowest, highest, mean, root_mean_square = statistics
    weights = np.concatenate([linear.weight / linear.weight.std() for linear in linears])
    # Peaks set the step of the rounding, and typical sizes what it costs. Their geometric mean beat either alone.
    input_sizes = np.sqrt(np.maximum(-lowest, highest) * root_mean_square) + 1e-4
    weight_sizes = np.sqrt(np.abs(weights).max(0) * np.sqrt(np.square(weights).mean(0))) + 1e-4
    smoothing = np.sqrt(input_sizes / weight_sizes)  # SmoothQuant, with alpha 0.5
    outliers = np.sort(np.argsort(-input_sizes * weight_sizes)[:outlier_count])
    kept = np.ones_like(smoothing)
    kept[outliers] = 0
    # GELU's output is almost never negative, so its zero can sit low and leave more steps for the rest.
    zero = 32 if lowest.min() > -0.2 else 128

    smoothed = op("Mul", x, kept / smoothing)
    above = op("Mul", op("ReduceMax", smoothed, [1]), np.float32(1 / (255 - zero)))
    below = op("Mul", op("ReduceMin", smoothed, [1]), np.float32(-1 / zero))
    row_scales = op("Max", above, below, np.float32(1e-12))
    zeros = op("ConstantOfShape", op("Shape", row_scales), value=numpy_helper.from_array(np.array([zero], np.uint8)))
    quantised = op("QuantizeLinear", smoothed, row_scales, zeros, axis=1, block_size=len(smoothing))
    exact = op("Gather", x, outliers, axis=1) if outlier_count else None

    products: list[tuple[str, Floats | None]] = []
    for linear in linears:
        wanted = linear.weight * (smoothing * kept)
        rounded, column_scales = quantise_weights(wanted)
        # What the weights' rounding does to an average input is known, so the bias takes it back.
        bias = linear.bias + (wanted - rounded.T * column_scales[:, None]) @ (mean / smoothing)
        product = op("MatMulIntegerToFloat", quantised, rounded, row_scales, column_scales, np.uint8(zero))
        if exact:
            products.append((op("Add", product, op("Gemm", exact, linear.weight[:, outliers].T, bias)), None))
        else:
            products.append((product, bias))
    return products
