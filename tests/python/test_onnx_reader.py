"""The ONNX reader: small graphs against ONNX Runtime, users' converters, external data and bad files."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import lazulite as lz

ROOT = Path(__file__).resolve().parents[2]


def parse(text, opset=17, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in initializers.items()
    )
    return model


def load(model):
    return lz.load(model.SerializeToString())


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


def run(module, inputs):
    results = module(*inputs)
    return [each.numpy() for each in (results if isinstance(results, tuple) else (results,))]


def assert_agrees(model, *input_lists):
    """With ONNX Runtime, also after a trip through a .lz file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    loaded = load(model)
    for module in loaded, lz.load(lz.save_to_bytes(loaded)):
        for inputs in input_lists:
            expected = session.run(None, dict(zip(module.input_names, inputs, strict=True)))
            for actual, wanted in zip(run(module, inputs), expected, strict=True):
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
                assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def one_node(op, opset, inputs, outputs=1, **attributes):
    """Every size of the first input is free. The others are initializers, or None."""
    domain, _, op = op.rpartition("::")
    names = [f"x{i}" if value is not None else "" for i, value in enumerate(inputs)]
    node = helper.make_node(op, names, [f"y{i}" for i in range(outputs)], domain=domain, **attributes)
    model = parse("() => () {}", opset, **{n: v for n, v in zip(names[1:], inputs[1:], strict=True) if n})
    dtype = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    model.graph.input.append(helper.make_tensor_value_info("x0", dtype, [None] * inputs[0].ndim))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
    model.graph.node.append(node)
    return model


def case(op, opset, *inputs, **attributes):
    return pytest.param(op, opset, inputs, attributes, id=f"{op}-{opset}")


def scales(*values):
    return np.array(values, np.float32)


def recurrent(op, gates, *more, **attributes):
    weights = floats(2, gates * 3, 4), floats(2, gates * 3, 3), floats(2, gates * 6)
    lengths = ints([5, 2], np.int32)
    return case(op, 14, floats(5, 2, 4), *weights, lengths, floats(2, 2, 3), *more,
                hidden_size=3, direction="bidirectional", outputs=2, **attributes)  # fmt: skip


IMAGE = floats(2, 4, 7, 6)
TOKENS = floats(2, 3, 16)
REGIONS = np.array([[0, 0, 5, 6], [1.5, -2, 3, 4], [2, 2, 2, 2]], np.float32), ints([0, 1, 1])
BYTES = np.random.default_rng(0).integers(0, 256, (3, 2000), np.uint8)
WORDS = ints([[4, 0, 2], [1, 3, 3]], np.int32)
MS = "com.microsoft::"
# fmt: off
VARIANTS = [
    case("Slice", 9, IMAGE, starts=[1, -3], ends=[100, -1], axes=[1, 2]),
    case("Pad", 10, IMAGE, pads=[0, 0, 1, -1, 0, 1, 2, 0], value=1.5),
    case("Pad", 13, ints([[1, 2]]), ints([1, 0, 0, 1]), ints(2**60 + 1)),
    case("Clip", 10, IMAGE, min=-0.5),
    case("Softmax", 11, IMAGE),
    case("Hardmax", 11, IMAGE, axis=2),
    case("Squeeze", 11, floats(1, 3, 1), axes=[-1]),
    case("Split", 11, IMAGE, axis=1, split=[1, 3], outputs=2),
    case("TopK", 9, IMAGE, k=2, outputs=2),
    case("ReduceL2", 11, IMAGE, axes=[1, -1], keepdims=0),
    case("ReduceMean", 13, ints([[1, 2], [-3, -8]], np.int32), axes=[1]),
    case("Reshape", 13, IMAGE, ints([0, -1, 0])),
    case("Flatten", 13, floats(0, 3, 2), axis=2),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Upsample", 9, IMAGE, scales(1, 1, 2.5, 3)),
    case("Resize", 10, IMAGE, scales(1, 1, 0.6, 2)),
    case("Resize", 11, IMAGE, scales(), scales(), ints([2, 4, 3, 10]), nearest_mode="floor",
         coordinate_transformation_mode="tf_half_pixel_for_nn"),
    case("Resize", 13, floats(1, 1, 10, 6), None, scales(1, 1, 0.7, 5 / 6), mode="linear"),
    case("Conv", 11, IMAGE, floats(4, 2, 3, 2), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 11, IMAGE, floats(4, 2, 3, 4), floats(2), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("MaxPool", 12, IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("MaxPool", 12, IMAGE, kernel_shape=[2, 3], storage_order=1, outputs=2),
    case("AveragePool", 11, IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("GlobalLpPool", 11, IMAGE, p=3),
    case("LRN", 13, IMAGE, size=3, alpha=0.5),
    case("BatchNormalization", 7, IMAGE, floats(4), floats(4), floats(4), floats(4) ** 2),
    case("GridSample", 16, IMAGE, floats(2, 3, 3, 2), mode="bicubic", padding_mode="border"),
    case("RoiAlign", 10, IMAGE, *REGIONS, output_height=2, output_width=3),
    case("RoiAlign", 16, IMAGE, *REGIONS, output_height=2, output_width=3, spatial_scale=0.75),
    case("RoiAlign", 16, IMAGE, *REGIONS, output_height=2, mode="max", sampling_ratio=2),
    case("MatMulInteger", 10, BYTES, BYTES.T.copy(), ints(3, np.uint8)),
    recurrent("RNN", 1),
    recurrent("RNN", 1, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.3], clip=1.0),
    recurrent("GRU", 3),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4, floats(2, 2, 3)),
    recurrent("LSTM", 4, None, floats(2, 9), clip=0.8),
    recurrent("LSTM", 4, input_forget=1),
    case(MS + "QuickGelu", 17, TOKENS),
    case(MS + "FastGelu", 17, TOKENS, floats(16)),
    case(MS + "FusedMatMul", 17, TOKENS, floats(3, 2, 16), transB=1, transBatchB=1, alpha=0.5),
    case(MS + "FusedGemm", 17, floats(2, 3), floats(3, 4), floats(4), activation="LeakyRelu",
         activation_alpha=0.2),
    case(MS + "FusedConv", 17, IMAGE, floats(4, 4, 1, 1), None, IMAGE, activation="Clip",
         activation_params=[0.0, 1.0]),
    case(MS + "SkipSimplifiedLayerNormalization", 17, TOKENS, floats(1, 3, 16), floats(16), floats(16) ** 2),
    case(MS + "Attention", 17, TOKENS, floats(16, 24), floats(24), ints([3, 2, 1, 0], np.int32), None,
         floats(1, 2, 3, 3), num_heads=2),
    case(MS + "Attention", 17, TOKENS, floats(16, 24), floats(24), None, floats(2, 2, 2, 5, 4), num_heads=2,
         unidirectional=1, outputs=2),
    case(MS + "MultiHeadAttention", 17, TOKENS, floats(2, 4, 16), floats(2, 4, 8), floats(40),
         ints([[1, 1, 0, 1], [0, 1, 1, 1]], np.int32), num_heads=2),
    case(MS + "MultiHeadAttention", 17, TOKENS, TOKENS / 2, -TOKENS, None, None, None, floats(2, 2, 2, 8),
         -floats(2, 2, 2, 8), num_heads=2, unidirectional=1, outputs=3),
    case(MS + "RotaryEmbedding", 17, TOKENS, ints([2]), floats(9, 4), -floats(9, 4), interleaved=1),
    case(MS + "GroupQueryAttention", 17, floats(1, 3, 64), None, None, floats(1, 1, 2, 16),
         -floats(1, 1, 2, 16), ints([4], np.int32), ints(5, np.int32), floats(9, 8), -floats(9, 8),
         num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size=2, outputs=3),
    case(MS + "GroupQueryAttention", 17, floats(2, 1, 16), floats(2, 1, 8), -floats(2, 1, 8),
         floats(2, 1, 6, 8), -floats(2, 1, 6, 8), ints([4, 2], np.int32), ints(5, np.int32), num_heads=2,
         kv_num_heads=1, outputs=3),
    case(MS + "EmbedLayerNormalization", 17, WORDS, WORDS % 2, floats(5, 4), floats(6, 4), floats(2, 4),
         floats(4), -floats(4), ints([[1, 1, 0], [1, 0, 0]], np.int32), outputs=3),
    case(MS + "QEmbedLayerNormalization", 17, WORDS, WORDS % 2, BYTES.T[:5], BYTES.T[5:9], BYTES.T[9:11],
         BYTES.T[11], BYTES.T[12], WORDS * 0 + 1, *[np.float32(0.01)] * 5, *[np.uint8(100)] * 5, outputs=2),
    case(MS + "QAttention", 17, BYTES[:, :8].reshape(2, 3, 4), BYTES.reshape(-1, 12)[:4] // 2, floats(12),
         np.float32(0.01), np.float32(0.01), ints([3, 2], np.int32), np.uint8(128), np.uint8(64),
         num_heads=2),
    case(MS + "QLinearWhere", 17, ints([True, False, True], bool), BYTES[:, 0], np.float32(0.1), np.uint8(9),
         BYTES[:, 1], np.float32(0.3), np.uint8(99), np.float32(0.27), np.uint8(70)),
    case("SimplifiedLayerNormalization", 17, TOKENS, floats(16)),
    case("ai.onnx.ml::Scaler", 17, floats(2, 2), offset=[1.0, 2.0], scale=[0.5, 3.0]),
    case(MS + "MatMulNBits", 17, floats(2, 40), BYTES[:, :24].reshape(3, 3, 8), floats(9), BYTES[0, :6], K=40,
         N=3, bits=4, block_size=16),
    case(MS + "GatherBlockQuantized", 17, BYTES[:, :16], ints([2, 0]), floats(3, 2), block_size=16),
]
# fmt: on


@pytest.mark.parametrize(("op", "opset", "inputs", "attributes"), VARIANTS)
def test_variant_over_free_sizes(op, opset, inputs, attributes):
    assert_agrees(one_node(op, opset, inputs, **attributes), inputs[:1])


def test_fused_ops_that_onnx_runtime_has_no_cpu_kernel_for():
    def result(op, *inputs, **attributes):
        return run(load(one_node(MS + op, 17, inputs, **attributes)), inputs[:1])[0]

    x, bias = torch.from_numpy(IMAGE), floats(6)
    first, second = (x + torch.from_numpy(bias)).chunk(2, -1)
    grouped = F.group_norm(x.movedim(-1, 1), 2, *[torch.from_numpy(bias)] * 2)
    rows = floats(2, 1, 1, 6)
    for actual, expected in [
        (result("BiasAdd", IMAGE, bias, IMAGE), 2 * IMAGE + bias),
        (result("BiasSplitGelu", IMAGE, bias), first * F.gelu(second)),
        (result("GroupNorm", IMAGE, bias, bias, groups=2, activation=1), F.silu(grouped).movedim(1, -1)),
        (
            result("BiasSoftmax", IMAGE, rows, axis=3, is_inner_broadcast=1),
            (x + torch.from_numpy(rows)).softmax(-1),
        ),
    ]:
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_pytorchs_aligned_corners_use_the_rounded_size():
    inputs = IMAGE, None, scales(1, 1, 0.6, 1.3)
    model = one_node("Resize", 13, inputs, mode="linear", coordinate_transformation_mode="align_corners")
    model.producer_name = "pytorch"
    assert_agrees(model, [IMAGE])


@pytest.mark.parametrize("producer", ["pytorch", "another"])
def test_aligned_corners_keep_their_meaning_when_written(producer, tmp_path):
    inputs = IMAGE, None, scales(1, 1, 0.6, 1.3)
    model = one_node("Resize", 13, inputs, mode="linear", coordinate_transformation_mode="align_corners")
    model.producer_name = producer
    module = load(model)
    lz.save(module, tmp_path / "again.onnx")
    assert_allclose(run(lz.load(tmp_path / "again.onnx"), [IMAGE])[0], run(module, [IMAGE])[0], atol=1e-5)


def test_nearest_resizing_keeps_large_integers():
    x = ints([[2**62 + 1, -(2**62) - 1]])
    assert_array_equal(run(load(one_node("Resize", 13, [x, None, scales(1, 2)])), [x])[0], x.repeat(2, 1))


HEADS = """(float[N, L, 12] x) => (y, z, w) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
    int64[2] heads = {-1, 4}, int64[2] wide = {-1, 5}, int64[1] minus = {-1}> {
  shape = Shape(x)
  leading = Slice(shape, zero, two)
  by_head = Concat<axis = 0>(leading, heads)
  y = Reshape(x, by_head)
  batch = Gather(shape, zero)
  target = Concat<axis = 0>(batch, wide)
  keeps = Equal(target, minus)
  sizes = Where(keeps, one, target)
  z = Expand(two, sizes)
  w = Squeeze(batch)
}"""


def test_fixed_sizes_survive_shape_arithmetic():
    model = parse(HEADS)
    assert_agrees(model, [floats(2, 3, 12)], [floats(1, 5, 12)])
    outputs = lz.load(lz.save_to_bytes(load(model)))(lz.input([-1, -1, 12]))
    assert [each.shape for each in outputs] == [(-1, -1, 3, 4), (-1, 1, 5), ()]


NESTED = """(float[N] x, int64 rounds) => (y, trail) <float limit = {20}, bool go = {1}> {
  y, trail = Loop(rounds, go, x) <body = outer (int64 i, bool c, float[N] a) => (more, b, s) {
    s = ReduceSum<keepdims = 0>(a)
    small = Less(s, limit)
    b = If(small) <
      then_branch = grows () => (float[N] grown) {
        grown = Loop(i, "", a) <body = inner (int64 j, bool d, float[N] p) => (bool e, float[N] q) {
          e = Identity(d)
          scaled = Mul(x, w)
          q = Add(p, scaled)
        }>
      },
      else_branch = stays () => (float[N] same) { same = Neg(a) }>
    more = Identity(small)
  }>
}"""


def test_nested_control_flow_captures_outer_tensors_and_trains():
    model = parse(NESTED, w=scales(1, 2))
    x = scales(1, 1)
    assert_agrees(model, [x, ints(3)], [x, ints(2**62)])
    module = load(model)
    y, _ = module(x, ints(3))
    assert_array_equal(lz.grad(y.sum(), [dict(module.named_parameters())["w"]])[0].numpy(), [3, 3])
    assert run(module, [x, ints(0)])[1].shape == (0,)


SEQUENCES = """(float[N, M] x, int64[K] sizes) => (joined, stacked, last, count)
    <int64 one = {1}, int64 zero = {0}> {
  parts = SplitToSequence<axis = 1>(x, sizes)
  count = SequenceLength(parts)
  empty = SequenceEmpty()
  wide, sums = Loop(count, "", empty, empty) <body = each (int64 i, bool c, a, b) => (d, wider, longer) {
    d = Identity(c)
    part = SequenceAt(parts, i)
    twice = Concat<axis = 1>(part, part)
    wider = SequenceInsert(a, twice, zero)
    total = ReduceMax<axes = [1], keepdims = 0>(part)
    longer = SequenceInsert(b, total)
  }>
  shorter = SequenceErase(wide, one)
  joined = ConcatFromSequence<axis = -1>(shorter)
  stacked = ConcatFromSequence<axis = 1, new_axis = 1>(sums)
  columns = SplitToSequence<axis = 1, keepdims = 0>(x)
  last = SequenceAt(columns, one)
}"""


def test_sequences_pass_through_loops():
    assert_agrees(parse(SEQUENCES), [floats(2, 6), ints([1, 3, 2])], [floats(3, 5), ints([1, 1, 2, 1])])


def test_a_long_sequence_keeps_its_items():
    text = """(float[4096] x) => (y) {
      items = SplitToSequence(x)
      longer = SequenceInsert(items, w)
      y = ConcatFromSequence<axis = 0>(longer)
    }"""
    assert_array_equal(run(load(parse(text, w=scales(1, 2))), [floats(4096)])[0], [*floats(4096), 1, 2])


def test_a_sum_with_a_range_of_fixed_length_can_be_written_again(tmp_path):
    text = """(int64[200] x) => (y) <int64 start = {0}, int64 stop = {200}, int64 step = {1}> {
      positions = Range(start, stop, step)
      y = Add(positions, x)
    }"""
    lz.save(load(parse(text)), tmp_path / "model.onnx")
    assert_array_equal(run(lz.load(tmp_path / "model.onnx"), [np.arange(200)])[0], 2 * np.arange(200))


def test_a_sequence_is_mapped_by_the_standards_body():
    text = """(float[N, 2] x, float[2] shift) => (y) {
      rows = SplitToSequence(x)
      moved = SequenceMap(rows) <body = each (float[1, 2] row) => (float[1, 2] sum) { sum = Add(row, shift) }>
      maybe = Optional(moved)
      present = OptionalGetElement(maybe)
      y = ConcatFromSequence<axis = 0>(present)
    }"""
    assert_array_equal(run(load(parse(text)), [floats(3, 2), scales(1, 2)])[0], floats(3, 2) + scales(1, 2))


def test_a_branch_follows_a_weight_that_changes():
    text = """(float[2] x) => (y) {
      scaled = Mul(x, w)
      total = ReduceSum(w)
      zero = Constant<value_float = 0.0>()
      up = Greater(total, zero)
      y = If(up) <then_branch = a () => (p) { p = Identity(scaled) },
                  else_branch = b () => (q) { q = Neg(scaled) }>
    }"""
    module = load(parse(text, w=scales(1, 2)))
    module.load_state_dict({"w": scales(-1, -2)})
    assert_array_equal(run(module, [scales(1, 1)])[0], [1, 2])


def test_a_branch_of_another_rank_fails_by_name_only_when_it_is_due():
    model = parse("""(float[N, M] x) => (y) <int64[1] one = {1}> {
      columns = Shape<start = 1>(x)
      single = Equal(columns, one)
      y = If(single) <then_branch = a () => (p) { p = Squeeze(x, one) },
                      else_branch = b () => (q) { q = Identity(x) }>
    }""")
    assert_agrees(model, [floats(3, 1)])
    with pytest.raises(lz.ShapeError, match='the If "y" can take only its then_branch'):
        run(load(model), [floats(3, 2)])


def test_local_functions_take_attributes_and_call_each_other():
    opsets = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    model = parse(f"""(float[N] x) => (y) {{
      a = local.Twice<slope = 0.5>(x)
      y = local.Twice(a)
    }}
    {opsets} Twice <slope: float = 0.25> (x) => (y) {{
      a = local.Leak<alpha: float = @slope>(x)
      y = Add(a, a)
    }}
    {opsets} Leak <alpha> (x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}""")
    assert_array_equal(run(load(model), [scales(1, -8)])[0], [4, -4])


def test_nodes_may_be_out_of_order_and_unused_ones_unknown():
    model = parse("(float[2] x) => (y, x) { y = Neg(a) unused = Mystery(y) a = Relu(x) }")
    assert_array_equal(run(load(model), [scales(1, -1)]), [[-1, 0], [1, -1]])


def test_gradients_pass_straight_through_quantisation():
    text = """(float[N, 2] x) => (y) <float scale = {0.5}, int8 zero = {0}> {
      q = QuantizeLinear(w, scale, zero)
      rounded = DequantizeLinear(q, scale, zero)
      y = MatMul(x, rounded)
    }"""
    module = load(parse(text, w=np.array([[0.3], [100]], np.float32)))
    y = module(np.array([[2, 1]], np.float32))
    assert y.item() == 2 * 0.5 + 63.5
    assert [name for name, _ in module.named_parameters()] == ["w"]
    assert_array_equal(lz.grad(y.sum(), list(module.parameters()))[0].numpy(), [[2], [0]])


def test_weights_of_four_bits():
    text = """(float[1, 3] x) => (y) {
      r = DequantizeLinear<axis = 0, block_size = 2>(w, s)
      y = MatMul(x, r)
    }"""
    model = parse(text, 21, s=floats(2, 3))
    model.graph.initializer.append(
        helper.make_tensor("w", onnx.TensorProto.INT4, [3, 3], [-8, -3, -1, 0, 1, 2, 5, 7, -6])
    )
    assert_agrees(model, [floats(1, 3)])


def test_random_ops_follow_their_distributions():
    text = """(float[1, 2] x) => (u, n, m, b) {
      u = RandomUniform<shape = [4000], low = 1.0, high = 3.0>()
      n = RandomNormalLike<mean = 5.0, scale = 2.0, dtype = 11>(u)
      m = Multinomial<sample_size = 4000>(x)
      p = Reciprocal(u)
      b = Bernoulli(p)
    }"""
    uniform, normal, classes, flags = run(load(parse(text)), [np.log([[1, 3]], dtype=np.float32)])
    assert (normal.dtype, classes.dtype) == (np.float64, np.int32)
    moments = [uniform.mean(), normal.mean(), normal.std(), classes.mean(), flags.mean()]
    assert_allclose(moments, [2, 5, 2, 0.75, np.log(3) / 2], rtol=0.05)


UNKNOWN = """(float[N] x, bool c) => (y) {
  [first] a = local.Scale<by = 3.0>(x, "", k)
  [second] b = local.Scale<by = 2.0>(a, "", k)
  y = If(c) <then_branch = t () => (p) { [inner] p = Mystery(b) },
             else_branch = e () => (q) { q = Neg(b) }>
}"""


def test_unknown_ops_are_reported_together_and_can_be_registered():
    model = parse(UNKNOWN, k=scales(1, 2))
    with pytest.raises(
        lz.FileError, match=r'Mystery \(node "inner"\), local::Scale \(node "first" and 1 more\)'
    ):
        load(model)
    seen = []

    def scale(node):
        seen.append((node.name, node.version, node.inputs[1], node.constants[0], node.constants[2].tolist()))
        return node.inputs[0] * node.attributes["by"] + node.inputs[2]

    try:
        lz.register_converter("onnx", "local::Scale", scale)
        lz.register_converter("onnx", "Mystery", lambda node: 1 / 0)
        with pytest.raises(lz.Error, match=r'node "inner" \(Mystery\): ZeroDivisionError'):
            load(model)
        lz.register_converter("onnx", "Mystery", lambda node: [node.inputs[0].square()])
        module = load(model)
    finally:
        lz.register_converter("onnx", "local::Scale", None)
        lz.register_converter("onnx", "Mystery", None)
    assert seen[0] == ("first", 1, None, None, [1, 2])
    assert_array_equal(run(module, [scales(1, 1), np.array(True)])[0], [81, 144])
    assert [name for name, _ in module.named_parameters()] == ["k"]
    assert "Mystery" not in lz.converted_ops("onnx")
    with pytest.raises(lz.Error, match='only for "onnx"'):
        lz.register_converter("onxx", "Mystery", scale)


def external(folder, location, **entries):
    """The path of a model in `folder` whose weight [1, 2] is at `location`."""
    model = parse("(float[2] x) => (y) { y = Mul(x, w) }", w=scales(1, 2))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_from_the_models_folder_only(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    (folder / "parts").mkdir(parents=True)
    (tmp_path / "model2").mkdir()
    for path in folder / "parts/w.bin", tmp_path / "w.bin", tmp_path / "model2/w.bin":
        path.write_bytes(b"abc" + scales(1, 2).tobytes())
    (folder / "link.bin").symlink_to("../model2/w.bin")
    (folder / "up").symlink_to(tmp_path)
    (folder / "near.bin").symlink_to("parts/w.bin")
    monkeypatch.chdir(folder)
    for location in "parts/w.bin", "near.bin":
        module = lz.load(external(folder, location, offset=3, length=8).name)
        assert_array_equal(run(module, [scales(3, 3)])[0], [3, 6])
    for location in "../w.bin", "parts/../../w.bin", tmp_path / "w.bin", "link.bin", "up/w.bin":
        with pytest.raises(lz.FileError, match=r'the tensor "w": .*outside the model\'s folder'):
            lz.load(external(folder, location, offset=3))
    for location, entries, cause in [
        ("gone.bin", {}, "No such file"),
        ("parts", {}, "is a folder"),
        ("parts/w.bin", {"offset": 4}, "past the end"),
        ("parts/w.bin", {"offset": -1}, "no number of bytes"),
        ("parts/w.bin", {"length": 4}, "has 4 bytes"),
    ]:
        with pytest.raises(lz.FileError, match=cause):
            lz.load(external(folder, location, **entries))
    with pytest.raises(lz.FileError, match="in memory has no folder"):
        lz.load(external(folder, "parts/w.bin").read_bytes())


def test_a_download_cache_may_link_a_model_and_its_data_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "1f").write_bytes(scales(1, 2).tobytes())
    (snapshot / "w.bin").symlink_to(blobs / "1f")
    (snapshot / "model.onnx").symlink_to(external(blobs, "w.bin"))
    assert_array_equal(run(lz.load(snapshot / "model.onnx"), [scales(3, 3)])[0], [3, 6])


def functions(count, body):
    opsets = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    chain = "".join(f"{opsets} F{i} (x) => (y) {{ {body(i)} }}" for i in range(count))
    return f"(float[2] x) => (y) {{ y = local.F0(x) }} {chain} {opsets} F{count} (x) => (y) {{ y = Neg(x) }}"


def growing_loops(depth):
    body = "b0 = Concat<axis = 0>(a0, a0)"
    for i in range(depth):
        loop = f"Loop(n, go, x) <body = g (int64 i{i}, bool c{i}, a{i}) => (c{i}, b{i}) {{ {body} }}>"
        body = f"b{i + 1} = {loop}"
    return f"(float[2] x, int64 n, bool go) => (b{depth}) {{ {body} }}"


BAD_MODELS = {
    "depends on its own output": "(float[2] x) => (y) { y = Add(x, z) z = Neg(y) }",
    "already defined": "(float[2] x) => (y) { y = Neg(x) y = Abs(x) }",
    'nothing defines the tensor "z"': "(float[2] x) => (y) { y = Add(x, z) }",
    r'node "y" \(Add\): input 1 is missing': "(float[2] x) => (y) { y = Add(x) }",
    '"axis" must be an integer': "(float[2] x) => (y) { y = Softmax<axis = 0.5>(x) }",
    r'node "y" \(MatMul\): .*2 columns': "(float[3, 2] x) => (y) { y = MatMul(x, x) }",
    'the input "x": it has no shape': "(float[] x) => (y) { y = Neg(x) }",
    'the input "x": the element type STRING': "(string[2] x) => (y) { y = Identity(x) }",
    'the output "y": .*not sequences': "(float[2] x) => (y) { y = SequenceConstruct(x) }",
    "it has 1 elements": "(float[2] x) => (y) <float[1000000, 1000000] w = {1}> { y = Add(x, w) }",
    "a function calls itself": functions(1, lambda i: "y = local.F0(x)"),
    "it has 2 outputs, but their sizes": "(float[2] x, int64[1000000] s) => (y) { y, z = Split(x, s) }",
    "needs at least 1": "(float[1, 2, 2] x) => (y) { y = LRN<size = -9223372036854775807>(x) }",
    "do not settle within the limit": growing_loops(24),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_refused_with_its_cause(cause):
    with pytest.raises(lz.Error, match=cause):
        load(parse(BAD_MODELS[cause]))


def test_opsets_outside_the_range_are_refused():
    with pytest.raises(lz.FileError, match="uses opset 6, but those from 7"):
        load(parse("(float[2] x) => (y) { y = Add(x, x) }", 6))
    newest = onnx.defs.onnx_opset_version()
    assert load(parse("(float[2] x) => (y) { y = Neg(x) }", newest)).output_names == ["y"]
    with pytest.raises(lz.FileError, match=f"opset {newest + 1}, but those from 7 to {newest}"):
        load(parse("(float[2] x) => (y) { y = Neg(x) }", newest + 1))


def test_every_truncation_is_refused():
    model = parse(NESTED, w=scales(1, 2))
    del model.opset_import[1:]
    contents = model.SerializeToString()
    for size in range(len(contents)):
        with pytest.raises(lz.FileError):
            lz.load(contents[:size])


def test_changed_bytes_give_a_model_or_an_error():
    models = [parse(NESTED, w=scales(1, 2)), parse(SEQUENCES), parse(HEADS)]
    models += [one_node(*each.values[:3], **each.values[3]) for each in VARIANTS]
    dice = random.Random(0)
    refused = 0
    for model in models * 8:
        contents = bytearray(model.SerializeToString())
        contents[dice.randrange(min(len(contents), 600))] = dice.choice(
            [0, 1, 2, 3, 7, 127, dice.randrange(256)]
        )
        try:
            lz.load(bytes(contents))
        except lz.Error:
            refused += 1
    assert 0 < refused < len(models) * 8


def test_the_table_of_ops_is_current():
    # Other tests register converters in this process.
    source = "import generate_onnx_ops; print(generate_onnx_ops.page(), end='')"
    page = subprocess.check_output([sys.executable, "-B", "-c", source], cwd=ROOT / "tools", text=True)
    is_current = (ROOT / "docs/onnx-ops.md").read_text() == page
    assert is_current, "run: ./run python tools/generate_onnx_ops.py"
