"""Linear layers in int8: a scale per token and per output channel, smoothing, and outlier channels kept in fp32."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from offhand_export.checkpoint import Affine, Floats
from offhand_export.onnx_writer import Writer

OUTLIER_CHANNELS = 16
SMOOTHING = 0.5  # SmoothQuant's alpha: the share of an input channel's range that moves into the weights


def quantise_weights(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """[out, in] to int8 [in, out] and a scale per output.

    Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits. The scale keeps each such pair of
    weights within 128, so that 255 * 128 is the largest sum and no CPU can saturate.
    """
    pairs = np.abs(weight[:, 0::2] + weight[:, 1::2])
    scale = np.maximum(np.maximum(np.abs(weight).max(1), pairs.max(1)), np.float32(1e-12)) / 127
    return np.rint(weight / scale[:, None]).astype(np.int8).T, scale


def int8_products(
    op: Writer, x: str, linears: Sequence[Affine], ranges: Floats, keep_outliers: bool
) -> list[tuple[str, Floats | None]]:
    """Each `x @ weight.T`, and its bias unless that is already added. `ranges` is [lowest, highest] by channel."""
    input_peaks = np.maximum(np.abs(ranges).max(0), 1e-4)
    weight_peaks = np.maximum(np.max([np.abs(linear.weight).max(0) for linear in linears], 0), 1e-4)
    smoothing = input_peaks**SMOOTHING / weight_peaks ** (1 - SMOOTHING)
    outliers = np.sort(np.argsort(-input_peaks * weight_peaks)[: OUTLIER_CHANNELS if keep_outliers else 0])
    kept = np.ones_like(smoothing)
    kept[outliers] = 0
    # GELU's output is almost never negative, so its zero can sit low and leave more steps for the rest.
    zero = 32 if ranges[0].min() > -0.2 else 128

    smoothed = op("Mul", x, kept / smoothing)
    above = op("Mul", op("ReduceMax", smoothed, [1]), np.float32(1 / (255 - zero)))
    below = op("Mul", op("ReduceMin", smoothed, [1]), np.float32(-1 / zero))
    row_scales = op("Max", above, below, np.float32(1e-12))
    zeros = op("ConstantOfShape", op("Shape", row_scales), value=numpy_helper.from_array(np.array([zero], np.uint8)))
    quantised = op("QuantizeLinear", smoothed, row_scales, zeros, axis=1, block_size=len(smoothing))
    exact = op("Gather", x, outliers, axis=1) if keep_outliers else None

    products: list[tuple[str, Floats | None]] = []
    for linear in linears:
        weights, column_scales = quantise_weights(linear.weight * (smoothing * kept))
        product = op("MatMulIntegerToFloat", quantised, weights, row_scales, column_scales, np.uint8(zero))
        if exact:
            products.append((op("Add", product, op("Gemm", exact, linear.weight[:, outliers].T, linear.bias)), None))
        else:
            products.append((product, linear.bias))
    return products
