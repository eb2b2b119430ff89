"""Quantised ONNX graphs run on integer kernels, whose sums are exact on every CPU."""

import ctypes
import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import lazulite as lz

node = helper.make_node


def load(nodes, x, **tensors):
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in tensors.items()]
    graph = helper.make_graph(nodes, "test", [given], [helper.make_empty_tensor_value_info("y")], stored)
    return lz.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString())


def run(model, x):
    """The result, and the kernels that computed it."""
    model(x).numpy()
    with lz.Profiler() as profiler:
        y = model(x).numpy()
    return y, " ".join(row[0] for row in profiler.rows())


def convolve(x, w, strides, pads, dilations, group):
    rank = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    x = x.reshape(len(x), group, -1, *x.shape[2:])
    w = w.astype(np.float64).reshape(group, -1, *w.shape[1:])
    axes = list(zip(x.shape[3:], w.shape[3:], strides, dilations, strict=True))
    y = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        window = [slice(t * d, n - (k - 1 - t) * d, s) for t, (n, k, s, d) in zip(tap, axes, strict=True)]
        pixels = x[..., *window]
        y = y + w[..., *tap] @ pixels.reshape(*pixels.shape[:3], -1)
    return y.reshape(len(x), -1, *pixels.shape[3:])


def conv(x, w, strides=1, pads=0, dilations=1, group=1):
    rank = len(x) - 2
    lists = {"strides": (strides, rank), "pads": (pads, 2 * rank), "dilations": (dilations, rank)}
    return x, w, {name: np.broadcast_to(*given).tolist() for name, given in lists.items()} | {"group": group}


CONVOLUTIONS = {
    "pointwise": conv((2, 19, 7, 9), (24, 19, 1, 1)),
    "pointwise in many regions": conv((1, 16, 40, 41), (70, 16, 1, 1)),
    "pointwise with heavy weights": conv((1, 300, 3, 3), (530, 300, 1, 1)),
    "strided pointwise": conv((2, 8, 9, 10), (15, 8, 1, 1), 2, [1, 0, 0, 1]),
    "pixels that are staged apart": conv((2, 1024, 4, 3), (17, 1024, 2, 2), 1, 1),
    "stem": conv((2, 3, 37, 30), (33, 3, 7, 7), 2, 3),
    "padding beyond the window": conv((1, 2, 2, 2), (13, 2, 2, 2), 1, 5),
    "dilated": conv((1, 5, 12, 13), (9, 5, 3, 2), [1, 2], [2, 0, 1, 3], [2, 3]),
    "grouped": conv((2, 9, 8, 8), (54, 3, 3, 3), 1, 1, group=3),
    "channel multiplier": conv((1, 4, 6, 6), (8, 1, 3, 3), 1, 1, group=4),
    "wide rows": conv((2, 2, 3, 500), (9, 2, 2, 3), 1, 1),
    "one axis": conv((3, 6, 700), (10, 6, 5), 2, [1, 3], 2),
    "Winograd by 4": conv((2, 32, 30, 27), (40, 32, 3, 3), 1, 1),
    "Winograd by 4, in blocks of channels": conv((1, 240, 24, 24), (48, 240, 3, 3), 1, [1, 0, 1, 2]),
    "Winograd by 2": conv((1, 128, 9, 10), (64, 128, 3, 3), 1, 1),
    "many small images": conv((23, 10, 3, 4), (20, 10, 3, 2), 1, 1),
    "Winograd on many small images": conv((37, 64, 4, 7), (48, 64, 3, 3), 1, 1),
    "depthwise": conv((2, 40, 30, 29), (40, 1, 3, 3), 1, 1, group=40),
    "depthwise with a stride": conv((1, 7, 15, 14), (7, 1, 5, 5), 2, 2, group=7),
    "dilated depthwise": conv((2, 18, 11, 16), (18, 1, 2, 4), [2, 3], [0, 4, 3, 1], [3, 2], group=18),
    "depthwise on one axis": conv((1, 20, 1000), (20, 1, 7), 4, 3, 2, group=20),
}


def codes(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def check_convolution(name):
    rng = np.random.default_rng(0)
    x_shape, w_shape, window = CONVOLUTIONS[name]
    x, w = codes(rng, x_shape, np.uint8), codes(rng, w_shape, np.int8)
    # The largest sums of either sign, where pairs of products pass 16 bits.
    x[0, ..., : x_shape[-1] // 2] = 255
    w[0], w[-1] = -128, 127
    for zero in 0, 131:
        model = load([node("ConvInteger", ["x", "w", "zero"], ["y"], **window)], x, w=w, zero=np.uint8(zero))
        y, kernels = run(model, x)
        assert "integerConv" in kernels
        assert_array_equal(y, convolve(x.astype(int) - zero, w, **window))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_sums_of_convolutions_are_exact(name):
    check_convolution(name)


def test_they_are_exact_in_the_layout_for_vnni():
    subprocess.run([sys.executable, __file__], check=True)


@pytest.mark.parametrize("rows", [1, 5, 13, 300])
@pytest.mark.parametrize(
    ("x_zero", "w_zero"),
    [(np.uint8(7), np.int8(0)), (np.int8(-3), np.int8(0)), (np.uint8(200), np.arange(37, dtype=np.uint8))],
)
def test_the_sums_of_products_are_exact(rows, x_zero, w_zero, rng):
    x, w = codes(rng, (2, rows, 1001), x_zero.dtype), codes(rng, (1001, 37), w_zero.dtype)
    product = node("MatMulInteger", ["x", "w", "x_zero", "w_zero"], ["y"])
    y, kernels = run(load([product], x, w=w, x_zero=x_zero, w_zero=w_zero), x)
    assert "integerMatmul" in kernels
    assert_array_equal(y, (x.astype(int) - x_zero) @ (w.astype(int) - w_zero))


def rounding(x, y, name):
    settings = [f"{name}_scale", f"{name}_zero"]
    return [
        node("QuantizeLinear", [x, *settings], [y + "_q"]),
        node("DequantizeLinear", [y + "_q", *settings], [y]),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_qdq_block_stays_in_bytes_and_rounds_halves_to_even(dtype, rng):
    # With powers of two as scales, floats are exact too, and ties are frequent.
    x = rng.integers(-40, 40, (2, 20, 8, 8)).astype(np.float32) / 8
    w, bias = rng.integers(-3, 4, (20, 20, 3, 3), np.int8), rng.integers(-9, 9, 20).astype(np.float32) / 4
    scales = 2.0 ** rng.integers(-4, -1, 20).astype(np.float32)
    lowest = np.iinfo(dtype).min
    grids = {"a": (0.25, 101), "b": (0.125, 33), "c": (0.25, 5)}
    settings = {f"{name}_scale": np.float32(scale) for name, (scale, _) in grids.items()}
    settings |= {f"{name}_zero": dtype(zero + lowest) for name, (_, zero) in grids.items()}
    nodes = [
        *rounding("x", "a", "a"),
        node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        node("Conv", ["a", "weights", "bias"], ["sums"], pads=[1] * 4),
        node("Relu", ["sums"], ["positive"]),
        *rounding("positive", "b", "b"),
        node("Add", ["a", "b"], ["joined"]),
        *rounding("joined", "c", "c"),
        node("MaxPool", ["c"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        *rounding("pooled", "y", "c"),
    ]

    def rounded(values, name):
        scale, zero = grids[name]
        return (np.clip(np.round(values / scale) + zero, 0, 255) - zero) * scale

    a = rounded(x, "a")
    sums = convolve(a, w * scales[:, None, None, None], [1, 1], [1] * 4, [1, 1], 1) + bias[:, None, None]
    c = rounded(a + rounded(np.maximum(sums, 0), "b"), "c")
    y, kernels = run(load(nodes, x, w=w, scales=scales, bias=bias, **settings), x)
    assert_array_equal(y, c.reshape(2, 20, 4, 2, 4, 2).max((3, 5)))
    assert "integerConv" in kernels and "byteMaxPool" in kernels and "clamp" not in kernels


@pytest.mark.parametrize("axis", [0, 1])
def test_scales_along_the_depth_and_float_inputs_stay_right(axis, rng):
    x, w = rng.standard_normal((3, 16), np.float32), codes(rng, (16, 16), np.int8)
    scales = rng.uniform(0.01, 0.02, 16).astype(np.float32)
    weights = node("DequantizeLinear", ["w", "scales"], ["weights"], axis=axis)
    real = w * np.expand_dims(scales, 1 - axis)
    y, kernels = run(load([weights, node("MatMul", ["x", "weights"], ["y"])], x, w=w, scales=scales), x)
    assert_allclose(y, x @ real, atol=1e-5)
    assert "packedMatmul" in kernels

    nodes = [weights, *rounding("x", "a", "a"), node("MatMul", ["a", "weights"], ["y"])]
    y, kernels = run(load(nodes, x, w=w, scales=scales, a_scale=np.float32(0.125), a_zero=np.int8(0)), x)
    assert_allclose(y, np.round(x * 8) / 8 @ real, atol=1e-5)
    assert ("integerMatmul" in kernels) == (axis == 1)


def test_casts_to_bytes_wrap_and_leave_other_readers_their_integers():
    x = np.arange(-300, 300, dtype=np.float32) + 0.5
    assert_array_equal(lz.array(x).astype("uint8").numpy(), x.astype(np.int64).astype(np.uint8))
    large = lz.array(np.full(40, 2**24 + 1, np.int32))
    assert_array_equal(lz.where(large.astype("float32") > 0, large + 2, 0).numpy(), 2**24 + 3)


if __name__ == "__main__":
    # Highway's baseline takes four bytes a step, as VNNI does. Better targets have the lower bits.
    HWY_AVX2 = 1 << 9
    ctypes.CDLL(lz._core.__file__)._ZN3hwy14DisableTargetsEl(ctypes.c_int64(2 * HWY_AVX2 - 1))
    for case in CONVOLUTIONS:
        check_convolution(case)
