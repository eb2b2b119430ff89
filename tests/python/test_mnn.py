"""Small graphs made by MNN's converter, from ONNX or from its own JSON, against the MNN package."""

import json

import MNN
import numpy as np
import onnx
import pytest
from comparing import as_arrays, assert_same
from mnn_reference import run_mnn
from mobile_checks import assert_matches_singly_and_in_a_batch, assert_tunes_and_converts

import lazulite as lz
from mobile_converters import to_mnn

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def from_onnx(folder, text, *options, **weights):
    """`weights` are arrays, or lists of integers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 16, "my": 1]> graph {text}')
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, folder / "model.onnx")
    return to_mnn(folder / "model.onnx", folder / "model.mnn", *options)


# Each is an op over x, which is [1, 4, 6, 7], and the tensors in `STORED`.
OPS = [
    *[f"{op}(x)" for op in "Abs Neg Floor Ceil Round Sign Exp Sin Cos Atan Sinh Erf Tanh Sigmoid".split()],
    *[f"{op}(x)" for op in "Relu Elu Selu Softplus Softsign HardSigmoid HardSwish LeakyRelu".split()],
    *[f"{op}(x, row)" for op in "Add Sub Mul Div Min Max Greater GreaterOrEqual Equal".split()],
    *[f"Reduce{op}<axes=[1, 3]>(x)" for op in "Mean Max Min Prod L1 L2 SumSquare LogSumExp".split()],
    *[f"{op}<axis=2>(x)" for op in "ArgMax ArgMin Softmax LogSoftmax".split()],
    "Mod<fmod=1>(x, row)",
    "PRelu(x, slopes)",
    "Cast<to=6>(x)",
    "CumSum<reverse=1>(x, two)",
    "Conv<strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2]>(x, filters, offsets)",
    'Conv<strides=[2, 2], auto_pad="SAME_UPPER">(x, filters)',
    "Conv<group=4>(x, depthwise)",
    "Conv<group=2>(x, grouped)",
    "ConvTranspose<strides=[2, 2], pads=[1, 0, 1, 0], output_padding=[1, 0]>(x, filters, offsets)",
    "ConvTranspose<strides=[2, 2], group=4>(x, depthwise)",
    "MaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1>(x)",
    "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)",
    "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], count_include_pad=1>(x)",
    "GlobalMaxPool(x)",
    "LRN<size=3, alpha=0.5>(x)",
    "InstanceNormalization(x, offsets, offsets)",
    'Resize<mode="linear">(x, , scales)',
    'Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes)',
    'Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, , scales)',
    'Resize<mode="nearest">(x, , scales)',
    "DepthToSpace<blocksize=2>(x)",
    "GridSample(x, grid)",
    "MatMul(x, matrix)",
    "Flatten<axis=1>(x)",
    "Transpose<perm=[0, 3, 1, 2]>(x)",
    "Slice(x, starts, stops, axes, steps)",
    'Pad<mode="edge">(x, amounts)',
    "Pad(x, amounts)",
    "Tile(x, repeats)",
    "Gather<axis=3>(x, starts)",
    "GatherElements<axis=2>(x, places)",
    "ScatterElements<axis=2>(x, places, updates)",
]
STORED = {
    "row": normal(7),
    "slopes": normal(4, 1, 1),
    "two": 2,
    "filters": normal(4, 4, 3, 3),
    "offsets": normal(4),
    "depthwise": normal(4, 1, 3, 3),
    "grouped": normal(6, 2, 1, 1),
    "scales": np.float32([1, 1, 2, 3]),
    "sizes": [1, 4, 5, 9],
    "grid": normal(1, 3, 5, 2),
    "matrix": normal(7, 3),
    "starts": [1, -2],
    "stops": [5, 0],
    "axes": [2, 3],
    "steps": [2, -1],
    "amounts": [0, 0, 1, 2, 0, 0, 2, 0],
    "repeats": [1, 1, 2, 1],
    "places": RANDOM.integers(0, 6, (1, 4, 1, 7)),
    "updates": normal(1, 4, 1, 7),
}


def test_ops_from_onnx_match_mnn(tmp_path):
    outputs = ", ".join(f"y{i}" for i in range(len(OPS)))
    nodes = "\n".join(f"y{i} = {op}" for i, op in enumerate(OPS))
    path = from_onnx(tmp_path, f"(float[1, 4, 6, 7] x) => ({outputs}) {{ {nodes} }}", **STORED)
    model = lz.load(path)
    batch = normal(4, 4, 6, 7)
    expected = zip(*[run_mnn(path, model)([x[None]]) for x in batch], strict=True)
    assert len(model.output_names) == len(OPS)
    wrong = []
    for name, actual, parts in zip(model.output_names, as_arrays(model(batch)), expected, strict=True):
        wanted = np.concatenate(parts)
        if actual.shape != wanted.shape or not np.allclose(actual, wanted, 1e-3, 1e-3):
            wrong.append(OPS[int(name[1:])])
    assert not wrong


CLASSIFIER = """(float[1, 3, 8, 8] image) => (scores) {
    stem = Conv<pads=[1, 1, 1, 1]>(image, filters, offsets)
    active = Relu(stem)
    pooled = GlobalMaxPool(active)
    flat = Flatten(pooled)
    scores = Gemm<transB=1>(flat, rows, shifts)
}"""
WEIGHTS = {
    "filters": normal(64, 3, 3, 3),
    "offsets": normal(64),
    "rows": normal(2, 64) / 8,
    "shifts": normal(2),
}
IMAGES = normal(4, 3, 8, 8)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return from_onnx(tmp_path_factory.mktemp("mnn"), CLASSIFIER, **WEIGHTS)


@pytest.mark.parametrize(
    "options",
    [
        "--fp16",
        "--weightQuantBits 8",
        "--weightQuantBits 8 --weightQuantAsymmetric=0",
        "--weightQuantBits 4 --weightQuantBlock 32",
        "--weightQuantBits 3 --weightQuantScaleBit 16",
        "--saveExternalData",
        "--saveExternalData --weightQuantBits 8",
    ],
)
def test_weights_in_each_encoding_match_mnn(options, tmp_path):
    path = from_onnx(tmp_path, CLASSIFIER, *options.split(), **WEIGHTS)
    model = lz.load(path)
    assert_matches_singly_and_in_a_batch(model, [[x[None]] for x in IMAGES], run_mnn(path, model))
    if "External" in options:
        with pytest.raises(lz.FileError, match="loaded by its path"):
            lz.load(path.read_bytes())
        (tmp_path / "model.mnn.weight").unlink()
        (tmp_path / "model.mnn.weight").write_bytes(bytes(100))
        with pytest.raises(lz.FileError, match=r'"model.mnn.weight": .* truncated'):
            lz.load(path)


def test_it_loads_from_memory_tunes_and_converts(classifier, tmp_path):
    model = lz.load(classifier.read_bytes())
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    assert shapes == {
        "stem.weight": (64, 3, 3, 3),
        "stem.bias": (64,),
        "scores.weight": (2, 64),
        "scores.bias": (2,),
    }
    assert_tunes_and_converts(model, IMAGES, tmp_path)


def test_if_and_while_follow_the_data_and_pass_gradients(tmp_path):
    text = """(float[1, 4] x) => (y, rounds) {
        total = ReduceSum<keepdims=0>(x)
        positive = Greater(total, zero)
        start = If<then_branch = first () => (a) { a = MatMul(x, inner) },
                   else_branch = second () => (b) { b = Neg(x) }>(positive)
        y, rounds = Loop<body = step (int64 i, bool on, float[1, 4] v) => (more, next, seen) {
            next = Add(v, v)
            seen = Abs(next)
            most = ReduceMax<keepdims=0>(seen)
            more = Less(most, limit)
        }>(count, always, start)
    }"""
    numbers = {"zero": np.float32(0), "limit": np.float32(20), "count": 50, "always": True}
    path = from_onnx(tmp_path, text, inner=normal(4, 4), **numbers)
    model = lz.load(path)
    for x in (np.float32([[1, 2, 3, 4]]), np.float32([[-0.1, 0, 0, 0]])):
        assert_same(as_arrays(model(x)), run_mnn(path, model)([x]), 1e-4)
    x = lz.parameter(np.float32([[-3, 0, 0, 0]]))
    np.testing.assert_array_equal(lz.grad(model(x)[0].sum(), [x])[0].numpy(), [[-8] * 4])


def test_a_loop_of_known_length_takes_any_batch(tmp_path):
    text = """(float[1, 5, 3] x) => (y) {
        steps = Transpose<perm=[1, 0, 2]>(x)
        states = GRU<hidden_size=2, linear_before_reset=1>(steps, w, r, b)
        y = Transpose<perm=[2, 0, 1, 3]>(states)
    }"""
    path = from_onnx(tmp_path, text, w=normal(1, 6, 3), r=normal(1, 6, 2), b=normal(1, 12))
    model = lz.load(path)
    assert_matches_singly_and_in_a_batch(
        model, [[normal(1, 5, 3)] for _ in range(4)], run_mnn(path, model), 1e-3
    )


class Graph:
    """A graph in the converter's JSON, for the ops that only other frameworks' models have."""

    def __init__(self):
        self.names, self.ops = [], []

    def add(self, kind, inputs, outputs, settings=None, **fields):
        self.names += outputs.split()
        op = {"type": kind, "name": outputs} | ({"main_type": settings, "main": fields} if settings else {})
        sides = {"inputIndexes": inputs, "outputIndexes": outputs}
        self.ops.append(op | {side: self.ids(names) for side, names in sides.items()})

    def ids(self, names):
        return [self.names.index(name) for name in names.split()]

    def input(self, name, *dims):
        self.add("Input", "", name, "Input", dims=dims, dformat="NHWC")

    def constant(self, name, values):
        values = np.asarray(values)
        dtype, field = ("DT_FLOAT", "float32s") if values.dtype.kind == "f" else ("DT_INT32", "int32s")
        contents = {"dataType": dtype, field: values.ravel().tolist()}
        self.add("Const", "", name, "Blob", dims=values.shape, dataFormat="NHWC", **contents)

    def nested(self, name, inputs, outputs):
        sides = {"inputs": self.ids(inputs), "outputs": self.ids(outputs)}
        return {"name": name, "tensors": self.names, "nodes": self.ops} | sides

    def save(self, folder, outputs, *subgraphs):
        net = {"oplists": self.ops, "tensorName": self.names, "outputName": outputs.split()}
        net |= {"sourceType": "TENSORFLOW", "subgraphs": subgraphs}
        (folder / "model.json").write_text(json.dumps(net))
        return to_mnn(folder / "model.json", folder / "model.mnn")


def test_a_model_with_its_channels_last_matches_mnn(tmp_path):
    g = Graph()
    g.input("x", 1, 6, 7, 3)
    g.add("ConvertTensor", "x", "packed", "TensorConvertInfo", source="NHWC", dest="NC4HW4")
    common = {"kernelX": 3, "kernelY": 2, "strideX": 2, "strideY": 2, "padMode": "SAME", "relu6": True}
    weights = {"weight": normal(72).tolist(), "bias": normal(4).tolist()}
    sizes = {"outputCount": 4, "inputCount": 3}
    g.add("Convolution", "packed", "c", "Convolution2D", common=common | sizes, **weights)
    sizes = {"outputCount": 3, "inputCount": 4}
    g.add(
        "Deconvolution",
        "c",
        "d",
        "Convolution2D",
        common=common | sizes,
        **weights | {"bias": [0.0, 1.0, 2.0]},
    )
    g.add("Scale", "d", "s", "Scale", channels=3, scaleData=[1.0, 2.0, -1.0], biasData=[0.5, 0.0, 1.0])
    window = {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2}
    g.add("Pooling", "s", "p", "Pool", type="AVEPOOL", padType="SAME", **window)
    g.add("Eltwise", "p p", "e", "Eltwise", type="PROD")
    g.add("Reshape", "e", "r", "Reshape", dims=[0, 3, 2, 6], dimType="NHWC")
    g.add("ConvertTensor", "r", "y", "TensorConvertInfo", source="NC4HW4", dest="NHWC")
    for name, values in {"starts": [0, 1, 1], "stops": [0, 2, 0], "steps": [1, 1, 2]}.items():
        g.constant(name, values)
    masks = {"beginMask": 1, "endMask": 5, "shrinkAxisMask": 2}
    g.add("StridedSlice", "y starts stops steps", "cut", "StridedSliceParam", **masks)
    g.add("Unpack", "y", "a b", "Axis", axis=1)
    g.add("Pack", "b a", "swapped", "PackParam", axis=3)
    g.constant("k", 2)
    g.add("TopKV2", "x k", "best where")
    path = g.save(tmp_path, "y cut swapped best where")
    model = lz.load(path)
    samples = [[normal(1, 6, 7, 3)] for _ in range(4)]
    assert_matches_singly_and_in_a_batch(model, samples, run_mnn(path, model, MNN.expr.NHWC))


def test_a_while_with_a_graph_for_its_condition_matches_mnn(tmp_path):
    test, body, g = Graph(), Graph(), Graph()
    test.input("tested", 1)
    test.constant("limit", [100.0])
    test.add("BinaryOp", "tested limit", "more", "BinaryOp", opType="LESS")
    body.input("value", 1)
    body.input("factor", 1)
    body.add("BinaryOp", "value factor", "next", "BinaryOp", opType="MUL")
    g.input("x", 1)
    g.constant("three", [3.0])
    names = {
        "aliases_inputs": [{"data": ["tested", "value"]}, {"data": ["factor"]}],
        "aliases_updates": [{"data": ["next", "tested"]}, {"data": ["next", "value"]}],
        "aliases_outputs": ["next"],
    }
    g.add("While", "x three", "y", "WhileParam", cond_graph="test", body_graph="body", **names)
    path = g.save(
        tmp_path, "y", test.nested("test", "tested", "more"), body.nested("body", "value factor", "next")
    )
    model, x = lz.load(path), np.float32([2])
    assert model(x).item() == run_mnn(path, model)([x])[0] == 162


def test_a_graph_that_calls_itself_is_refused(tmp_path):
    g = Graph()
    g.input("x", 1)
    names = {"aliases_inputs": [{"data": ["x"]}], "aliases_outputs": [{"data": ["y", "y"]}]}
    g.add("If", "x", "y", "IfParam", then_graph="again", else_graph="again", **names)
    with pytest.raises(lz.FileError, match="or one calls itself"):
        lz.load(g.save(tmp_path, "y", g.nested("again", "x", "y")))


def test_unknown_ops_are_named_together_and_can_be_registered(tmp_path):
    g = Graph()
    g.input("x", 1, 2, 2)
    g.add("Det", "x", "size")
    g.add("Extra", "x", "y", "Extra", type="Boost", engine="ONNX", attr=[{"key": "gain", "f": 1.5}])
    path = g.save(tmp_path, "y")
    with pytest.raises(lz.FileError, match=r'not supported: Boost \(node "y"\), Det \(node "size"\)'):
        lz.load(path)
    converters = {
        "Boost": lambda node: node.inputs[0] * node.attributes["gain"],
        "Det": lambda node: node.inputs,
    }
    try:
        for op, converter in converters.items():
            lz.register_converter("mnn", op, converter)
        x = normal(3, 2, 2)
        np.testing.assert_array_equal(lz.load(path)(x).numpy(), x * 1.5)
    finally:
        for op in converters:
            lz.register_converter("mnn", op, None)


def test_a_truncated_file_is_named_as_such(classifier):
    whole = classifier.read_bytes()
    for size in range(100, len(whole) - 200, 199):
        with pytest.raises(lz.FileError, match="truncated"):
            lz.load(whole[:size])


def test_changed_bytes_give_a_model_or_an_error(classifier, rng):
    whole = np.frombuffer(classifier.read_bytes(), np.uint8)
    # Weights are seldom zero, and the bytes of offsets and sizes stand next to zeros.
    structure = np.flatnonzero(whole[1:] == 0)
    loaded = 0
    for place in rng.choice(structure, 200):
        changed = whole.copy()
        changed[place] = rng.choice([0, 1, 4, 127, 255])
        try:
            lz.load(changed.tobytes())
            loaded += 1
        except lz.Error:
            pass
    assert 0 < loaded < 200
